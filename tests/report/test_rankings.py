from pathlib import Path

import numpy as np
import pytest

from rlfw.core.objectives import EVAL_RETURN
from rlfw.report.configs import SplitConfig
from rlfw.report.curves import band
from rlfw.report.groups import group_runs
from rlfw.report.rankings import rankings
from rlfw.report.runs import Run
from tests.report.folders import (
    config,
    episodes,
    evaluations,
    iqms,
    ranking,
    report,
    run,
    seeds,
    sweep,
)

FIFO = {"buffer.name": "fifo"}


def game(name, keys=None):
    return {"env.name": "atari", "env.game": name, **(keys or {})}


def test_two_seeds_are_too_few_however_wide_the_gap():
    sweep("my sweep", {"uniform": [500, 501], "fifo": [1, 2]})
    verdict = ranking("my sweep").verdict
    assert (verdict.code, verdict.winner, verdict.seeds_needed) == ("too_few_seeds", None, 3)
    assert verdict.commands == ["rlfw resume 'my sweep' seed=2,3,4"]


def test_a_search_is_offered_no_resume_with_more_seeds():
    sweep("s", {"uniform": [5], "fifo": [1]}, search={"n_trials": 2})
    verdict = ranking("s").verdict
    assert (verdict.code, verdict.commands) == ("too_few_seeds", [])


@pytest.mark.parametrize(
    ("scores", "winner"),
    [
        ([500, 500, 500], "buffer=uniform"),
        ([480, 410, 500], "buffer=uniform"),
        ([200, 300, 500], None),
    ],
)
def test_three_seeds_win_with_a_clear_lead(scores, winner):
    seeds(scores)
    seeds([90, 120, 160], FIFO)
    assert ranking().verdict.winner == winner


def test_the_leader_must_beat_every_rival():
    seeds(range(20, 25))
    seeds(range(10, 15), FIFO)
    seeds([0, 0, 0, 0, 99], {"buffer.name": "deque"})
    assert "not tell buffer=uniform from buffer=deque" in ranking().verdict.message


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "count"), [(2, 8), (6, 6)])
def test_equal_settings_rarely_have_a_winner_and_a_far_better_one_mostly_wins(settings, count):
    setups = [
        SplitConfig.of(config(seed, {"agent.k": k}))
        for k in range(settings)
        for seed in range(count)
    ]
    rng = np.random.default_rng(0)

    def winner(lead):
        scores = rng.normal(size=len(setups)) + lead * (np.arange(len(setups)) < count)
        runs = [
            Run(folder=Path(), config=s, status="finished", summary={"eval_return": y}, sweep=None)
            for s, y in zip(setups, scores.tolist(), strict=True)
        ]
        return rankings(group_runs(runs))[0].verdict.winner

    # At most 5% of 200, and two standard errors.
    assert sum(winner(0) is not None for _ in range(200)) <= 16
    assert sum(winner(4) == "agent.k=0" for _ in range(20)) >= 17


def test_a_leader_with_a_failed_seed_does_not_win():
    seeds([5, 6, 7, 8])
    run(None, seed=4, status="failed", rows=evaluations((10, -99)))
    seeds([1, 2, 3, 4], FIFO)
    result = ranking()
    assert (result.verdict.code, result.rows[0].failed) == ("leader_failed", 1)
    assert iqms(result)["buffer=uniform"] == 6.5


def test_a_half_trained_setting_is_unranked_and_holds_back_the_verdict():
    seeds([5, 6, 7, 8])
    seeds([1, 2, 3, 4], FIFO)
    run(None, {"buffer.name": "deque"}, status="interrupted", rows=evaluations((9, 1), (50, 99)))
    result = ranking()
    assert [(row.rank, row.provisional) for row in result.rows] == [
        (1, False),
        (2, False),
        (None, True),
    ]
    assert (iqms(result)["buffer=deque"], result.verdict.code) == (99, "unfinished")


def test_a_half_trained_seed_is_not_averaged_with_finished_ones():
    run(10)
    run(None, seed=1, status="running", rows=evaluations((50, 0)))
    assert list(iqms(ranking()).values()) == [10]


def test_equal_scores_share_a_rank():
    for buffer, score in {"a": 500, "b": 500, "c": 9}.items():
        run(score, {"buffer.name": buffer})
    assert [row.rank for row in ranking().rows] == [1, 1, 3]


def test_bandits_rank_by_the_lowest_regret():
    run(9, {"env.name": "bandit"}, normalized_regret=80)
    run(1, {"env.name": "bandit", **FIFO}, normalized_regret=20)
    result = ranking()
    assert list(iqms(result).items()) == [("buffer=fifo", 20), ("buffer=uniform", 80)]
    assert result.rows[1].improvement.value == 1


def test_without_evaluation_recent_training_returns_are_ranked_apart():
    run(5)
    run(None, FIFO, rows=episodes((10, 0), (89, 0), (90, 10), (100, 20)))
    evaluated, trained = report().rankings
    assert (iqms(evaluated), iqms(trained)) == ({"buffer=uniform": 5}, {"buffer=fifo": 15})
    assert trained.measure == "training return"


def test_games_are_summed_in_human_normalised_scores_however_they_are_spelled():
    # Random play and a human score -20.7 and 14.6 in Pong, and 1.7 and 30.5 in Breakout.
    run(14.6, game("Pong"))
    run(16.1, game("break-out"))
    run(-20.7, game("pong", FIFO))
    run(59.3, game("breakout", FIFO))
    overall, breakout, pong = report().rankings
    assert iqms(overall) == pytest.approx({"buffer=uniform": 75, "buffer=fifo": 100})
    assert iqms(pong) == {"buffer=uniform": 14.6, "buffer=fifo": -20.7}
    assert breakout.title == "breakout"


def test_the_aggregate_says_what_it_leaves_out():
    for name in ("pong", "breakout", "alien", "tetris"):
        run(1, game(name))
    run(1, game("pong", FIFO))
    run(1, game("breakout", FIFO))
    run(1, game("pong", {"buffer.name": "deque"}))
    overall = report().rankings[0]
    assert [task.title for task in overall.tasks] == ["breakout", "pong"]
    assert [text.split(": ")[1] for text in overall.cautions] == [
        "buffer=deque.",
        "alien.",
        "tetris.",
    ]


def test_a_band_spans_the_steps_that_all_runs_share_at_their_median_time():
    run(None, status="running", rows=evaluations((10, 0), (30, 20), (50, 99)))
    slow = [row | {"seconds": row["step"]} for row in evaluations((20, 30), (30, 40))]
    run(None, seed=1, status="running", rows=slow)
    joined = band(ranking().rows[0], EVAL_RETURN)
    assert np.array(joined.curve).tolist() == [[20, 30], [11, 16.5], [20, 30]]
    assert joined.bounds is None
