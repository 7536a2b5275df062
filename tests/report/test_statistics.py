import itertools

import numpy as np
import pytest
from scipy import stats

from rlfw.report import statistics


def strata(*tasks):
    return [np.array(task, float) for task in tasks]


def test_the_iqm_drops_a_quarter_at_each_end():
    assert statistics.iqm(strata([100, 1, 2, 3], [4, 5, 9, -50])) == (2 + 3 + 4 + 5) / 4


@pytest.mark.parametrize("count", range(1, 10))
def test_the_iqm_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).normal(size=count)
    assert statistics.iqm([scores]) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_a_task_with_more_seeds_weighs_no_more():
    # As if the first had each run thrice: 0 0 0 1 1 1 | 10 20 30 40 50 60.
    tasks = strata([0, 1], [10, 20, 30, 40, 50, 60])
    assert statistics.iqm(tasks) == pytest.approx((1 + 1 + 1 + 10 + 20 + 30) / 6)


def test_the_mean_median_and_gap_are_those_of_the_tasks():
    tasks = strata([0, 20], [40], [90, 190])
    assert statistics.mean(tasks) == pytest.approx((10 + 40 + 140) / 3)
    assert statistics.median(tasks) == 40
    assert statistics.optimality_gap(tasks) == pytest.approx((90 + 60 + 5) / 3)


def test_improvement_counts_a_tie_as_half_and_averages_the_tasks():
    # 1, 2 and 3 against 2 and 2 win 0 + 1 + 2 of 6 pairs; the second task is won outright.
    probability = statistics.probability_of_improvement(
        strata([1, 2, 3], [9, 8]), strata([2, 2], [0, 1])
    )
    assert probability.value == pytest.approx((3 / 6 + 1) / 2)
    assert probability[1:] == pytest.approx(
        stats.binomtest(3, 4).proportion_ci(method="wilson"), 1e-4
    )


def test_the_bootstrap_draws_within_each_task():
    assert statistics.bounds(statistics.iqm, strata([0, 0, 0], [8, 8, 8])).tolist() == [4, 4]


@pytest.mark.parametrize(
    ("statistic", "tasks"),
    [
        (statistics.iqm, [[1, 2, 3, 4]]),
        (statistics.iqm, [[500] * 9]),
        (statistics.iqm, [range(9), [1, 2]]),
        (statistics.mean, [range(20)]),
    ],
)
def test_there_is_no_interval_where_none_would_hold(statistic, tasks):
    assert statistics.estimate(statistic, strata(*tasks))[1:] == (None, None)


def test_one_seed_gives_no_interval_of_improvement():
    assert statistics.probability_of_improvement(strata([2]), strata([1, 3])) == (0.5, None, None)


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "two peaks": lambda rng, size: rng.normal(size=size) + 6 * (rng.random(size) < 0.6),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("tasks", "seeds"), [(1, 5), (1, 10), (10, 3)])
def test_the_iqms_interval_covers_as_often_as_the_manual_says(shape, tasks, seeds):
    rng, draw = np.random.default_rng(0), SHAPES[shape]
    truth = statistics.iqm([draw(rng, 200_000)])
    trials = list(draw(rng, (tasks, 2000 // tasks, seeds)))
    low, high = statistics.bounds(statistics.iqm, trials, resamples=300)
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) < 0.999


def winners(trials):
    """The share of `[trials, settings, seeds]` in which the leader beats every rival."""

    def wins(scores):
        leader, *rivals = scores[np.argsort(-statistics.iqm([scores]))]
        return all(statistics.p_value([leader], [x]) <= statistics.THRESHOLD for x in rivals)

    return np.mean([wins(scores) for scores in trials])


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(("shape", "spread"), [("normal", 1), ("normal", 5), ("two peaks", 1)])
def test_two_equal_settings_have_a_winner_at_most_once_in_twenty(shape, spread, seeds):
    trials = SHAPES[shape](np.random.default_rng(0), (8000, 2, seeds)) * [[spread], [1]]
    assert winners(trials) <= 0.05


def test_five_seeds_of_five_settings_often_find_a_lead_of_two_deviations():
    assert (
        winners(np.random.default_rng(0).normal([[2], [0], [0], [0], [0]], 1, (400, 5, 5))) > 0.37
    )


def test_an_outlier_does_not_hide_a_lead():
    assert statistics.p_value(strata([*range(20, 29), 9000]), strata(range(10))) < 0.001


@pytest.mark.parametrize("seed", range(5))
def test_the_rank_test_is_that_of_trying_every_deal(seed):
    rng = np.random.default_rng(seed)
    ours = strata(rng.integers(4, size=4), rng.integers(4, size=2))
    theirs = strata(rng.integers(3, size=2), rng.integers(3, size=3))
    sums = [
        [sum(deal) for deal in itertools.combinations(stats.rankdata([*x, *y]), len(x))]
        for x, y in zip(ours, theirs, strict=True)
    ]
    totals = np.add.outer(*sums)  # The first deal is the real one.
    expected = np.mean(totals >= totals[0, 0])
    assert statistics._mann_whitney(ours, theirs) == pytest.approx(expected)


def test_with_many_seeds_each_test_is_scipys():
    x, y = np.random.default_rng(0).normal([[0.3], [0]], size=(2, 60)).round(1)
    greater = {"alternative": "greater"}
    for ours, scipys in (
        (statistics.p_value, stats.ttest_ind(x, y, equal_var=False, **greater)),
        (statistics._mann_whitney, stats.mannwhitneyu(x, y, **greater)),
        (statistics._brunner_munzel, stats.brunnermunzel(x, y, **greater)),
    ):
        assert ours([x], [y]) == pytest.approx(scipys.pvalue, rel=1e-3)
