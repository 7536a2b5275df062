import csv
import json
import math
from pathlib import Path

import pytest

from rlfw.envs.atari_scores import ATARI_5, BASELINES
from tests.report import folders
from tests.report.folders import config, run, seeds


@pytest.fixture
def three():
    for buffer, scores in {"deque": [1, 2, 3], "fifo": [2.5, 4, 5], "uniform": [7, 8, 9]}.items():
        for seed, score in enumerate(scores):
            rows = folders.evaluations((50, 0), (100, score))
            rows[1] |= {"eval/info/falls": score**2}
            keys, at = {"buffer.name": buffer}, f"runs/{buffer}/{seed}"
            run(score, keys, seed=seed, at=at, rows=rows, metrics=["eval/info/falls"])


def settings(cli, *arguments):
    (ranking,) = json.loads(cli("report", "runs", "--json", *arguments).out)["rankings"]
    return {one["setting"]: one for one in ranking["settings"]}


@pytest.mark.usefixtures("three")
class TestOptions:
    def test_a_label_goes_to_a_setting_by_its_name_or_its_folder(self, cli):
        labels = "--label", "buffer=uniform", "Ours", "--label", "runs/fifo", "Queue"
        assert list(settings(cli, *labels)) == ["Ours", "Queue", "buffer=deque"]

    @pytest.mark.parametrize("baseline", ["Old", "buffer=deque", "runs/deque"])
    def test_each_setting_is_compared_with_the_baseline(self, cli, baseline):
        found = settings(cli, "--label", "buffer=deque", "Old", "--baseline", baseline)
        assert found["buffer=uniform"]["p_beats_baseline"]["value"] == 1
        assert found["buffer=fifo"]["p_beats_baseline"]["value"] == pytest.approx(8 / 9)
        assert found["Old"]["p_beats_baseline"] is None

    def test_any_metric_can_rank(self, cli):
        found = settings(cli, "--rank-by", "eval/info/falls", "--minimize")
        assert next(iter(found)) == "buffer=deque"
        assert found["buffer=deque"]["iqm"]["value"] == pytest.approx(14 / 3)

    def test_the_curves_have_the_iqm_at_each_step_and_the_envs_metrics(self, cli):
        settings(cli, "--curves", "c.csv")
        rows = csv.DictReader(Path("c.csv").read_text().splitlines())
        own = [(r["metric"], r["step"], float(r["iqm"])) for r in rows if "deque" in r["setting"]]
        assert own == [
            ("eval/mean_return", "50", 0),
            ("eval/mean_return", "100", 2),
            ("eval/info/falls", "100", pytest.approx(14 / 3)),
        ]

    def test_the_page_draws_a_reference_and_a_metric(self, cli):
        cli("report", "runs", "--reference", "Solved=6.5", "--metric", "eval/info/falls")
        page = Path("runs/report.html").read_text()
        assert ">Solved</text>" in page
        assert ">eval/info/falls</text>" in page

    def test_a_label_stays_text_in_latex(self, cli):
        cli("report", "runs", "-o", "t.tex", "--label", "buffer=fifo", r"[50%_\input{x}&")
        (line,) = (one for one in Path("t.tex").read_text().splitlines() if "50" in one)
        assert line.startswith(r"{[}50\%\_\textbackslash{}input\{x\}\& & 3 & 100 & 3.83 & --")

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["--label", "ring", "x"], "fits no setting"),
            (["--baseline", "runs"], "fits several settings"),
            (["--label", "buffer=fifo", "buffer=deque"], "two settings the name"),
            (["--metric", "eval/info/fall"], "Did you mean eval/info/falls?"),
            (["--reference", "high"], "needs a number"),
            (["--curves", "c.txt"], "must be a .csv file"),
        ],
    )
    def test_a_wrong_option_is_refused(self, cli, arguments, message):
        done = cli("report", "runs", *arguments)
        assert done.status == 2
        assert message in done.err


def test_runs_are_ranked_by_the_objective_of_their_sweep():
    for buffer, cost in (("deque", 1), ("fifo", 2)):
        keys = {"buffer.name": buffer, "sweep.objective": "cost", "sweep.goal": "minimize"}
        run(cost, keys, rows=[{"step": 100, "seconds": 1, "cost": cost}])
    assert list(folders.iqms(folders.ranking()).items()) == [
        ("buffer=deque", 1),
        ("buffer=fifo", 2),
    ]


def test_parents_that_differ_only_by_seed_make_one_setting():
    seeds([1, 2, 3], {"run.init_from": None, "agent.epsilon_start": 1.0})
    for name, steps in (("short", 10), ("long", 20)):
        for seed in range(3):
            keys = {"run.init_from": str(Path(name, str(seed)).absolute())}
            parent = {"config": config(seed, {"run.steps": steps})}
            run(steps, keys | {"agent.epsilon_start": 0.2}, seed=seed, parent=parent)
    assert {row.name: row.seeds for row in folders.ranking().rows} == {
        "run.init_from=long": 3,
        "run.init_from=short": 3,
        "run.init_from=null": 3,
    }


def test_the_five_games_give_an_estimate_of_the_median_of_all():
    for game, percent in zip(ATARI_5, (99, 9, 999, -20, 99), strict=True):
        random, human = BASELINES[game]
        run(random + percent / 100 * (human - random), {"env.name": "atari", "env.game": game})
    (row,) = folders.report().rankings[0].rows
    logarithm = 2 * 0.3820 + 0.0679 + 3 * 0.3108 + 0 * 0.1241 + 2 * 0.0805
    assert math.log10(1 + row.estimates["atari_5_median"].value) == pytest.approx(logarithm)


def fine_tuned(path, seed, **parents_keys):
    parent = {"config": config(0, {f"run.{key}": one for key, one in parents_keys.items()})}
    run(1, {"run.init_from": f"/elsewhere/{path}"}, seed=seed, parent=parent)


def test_parents_that_are_crossed_with_the_seeds_stay_apart():
    for seed in range(3):
        fine_tuned("pool/0", seed)
        fine_tuned("pool/1", seed)
    seeds_by_name = {row.name: row.seeds for row in folders.ranking().rows}
    assert seeds_by_name == {"run.init_from=pool/0": 3, "run.init_from=pool/1": 3}


def test_a_second_generation_is_one_setting_too():
    for seed in range(3):
        fine_tuned(f"second/{seed}", seed, init_from=f"/first/{seed}")
    assert [row.seeds for row in folders.ranking().rows] == [3]


def test_a_run_that_never_saw_a_flag_scores_zero_on_it(cli):
    rows = folders.evaluations((50, 0), (100, 1))
    run(1, rows=rows, seed=0)
    won = [rows[0], rows[1] | {"eval/info/won": 0.5}]
    run(1, rows=won, seed=1, zero_if_missing=["info/won"])
    (found,) = settings(cli, "--rank-by", "eval/info/won", "--curves", "c.csv").values()
    assert (found["seeds"], found["mean"]["value"]) == (2, 0.25)
    points = csv.DictReader(Path("c.csv").read_text().splitlines())
    assert [float(point["iqm"]) for point in points] == [0, 0.25]
