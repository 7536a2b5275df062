import itertools

import numpy as np
import pytest
from scipy import stats

from rlfw.report import bootstrap, significance


def strata(*tasks):
    return [np.array(task, float) for task in tasks]


def test_the_iqm_drops_a_quarter_at_each_end():
    assert bootstrap.iqm(strata([100, 1, 2, 3], [4, 5, 9, -50])) == (2 + 3 + 4 + 5) / 4


@pytest.mark.parametrize("count", range(1, 10))
def test_the_iqm_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).normal(size=count)
    assert bootstrap.iqm([scores]) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_a_task_with_more_seeds_weighs_no_more():
    # As if the first had each run thrice: 0 0 0 1 1 1 | 10 20 30 40 50 60.
    tasks = strata([0, 1], [10, 20, 30, 40, 50, 60])
    assert bootstrap.iqm(tasks) == pytest.approx((1 + 1 + 1 + 10 + 20 + 30) / 6)


def test_the_mean_median_and_gap_are_those_of_the_tasks():
    tasks = strata([0, 20], [40], [90, 190])
    assert bootstrap.mean(tasks) == pytest.approx((10 + 40 + 140) / 3)
    assert bootstrap.median(tasks) == 40
    assert bootstrap.optimality_gap(tasks) == pytest.approx((90 + 60 + 5) / 3)


def test_improvement_counts_a_tie_as_half_and_averages_the_tasks():
    # 1, 2 and 3 against 2 and 2 win 0 + 1 + 2 of 6 pairs; the second task is won outright.
    chance = bootstrap.improvement(strata([1, 2, 3], [9, 8]), strata([2, 2], [0, 1]))
    assert chance.value == pytest.approx((3 / 6 + 1) / 2)
    # The first task is lost or won outright in 1 of 27 resamples, which is above 2.5%.
    assert chance[1:] == (0.5, 1)


def test_the_bootstrap_draws_within_each_task():
    assert bootstrap.estimate(bootstrap.mean, strata([0, 0, 0], [8, 8, 8])) == (4, 4, 4)
    # A quarter of the resamples are 0 0, and a quarter 2 2.
    assert bootstrap.estimate(bootstrap.mean, strata([0, 2], [8, 8])) == (4.5, 4, 5)


def test_one_seed_gives_no_interval():
    assert bootstrap.estimate(bootstrap.mean, strata([1, 3], [4])) == (3, None, None)
    assert bootstrap.improvement(strata([2]), strata([1, 3])) == (0.5, None, None)


# Three seeds straddle the centre 3 times in 4. The margins are about three standard errors.
@pytest.mark.parametrize(("seeds", "least", "most"), [(3, 0.68, 0.82), (20, 0.90, 0.98)])
def test_intervals_cover_as_often_as_the_manual_says(seeds, least, most):
    trials = np.random.default_rng(0).normal(size=(400, seeds))
    low, high = bootstrap.bounds(bootstrap.iqm, [trials], resamples=1000)
    assert least < np.mean((low <= 0) & (high >= 0)) < most


def test_three_seeds_that_all_win_are_one_deal_in_twenty():
    assert significance.p_value(strata([4, 5, 6]), strata([1, 2, 3])) == pytest.approx(1 / 20)


@pytest.mark.parametrize("seed", range(5))
def test_the_p_value_is_that_of_trying_every_deal(seed):
    rng = np.random.default_rng(seed)
    ours = strata(rng.integers(4, size=4), rng.integers(4, size=2))
    theirs = strata(rng.integers(3, size=2), rng.integers(3, size=3))
    sums = [
        [sum(deal) for deal in itertools.combinations(stats.rankdata([*x, *y]), len(x))]
        for x, y in zip(ours, theirs, strict=True)
    ]
    totals = np.add.outer(*sums)  # The first deal is the real one.
    assert significance.p_value(ours, theirs) == pytest.approx(np.mean(totals >= totals[0, 0]))


def test_with_many_seeds_the_p_value_is_scipys():
    ours, theirs = np.random.default_rng(0).normal([[0.3], [0]], size=(2, 60)).round(1)
    expected = stats.mannwhitneyu(ours, theirs, alternative="greater").pvalue
    assert significance.p_value([ours], [theirs]) == pytest.approx(expected)


# 1 / C(2n, n) is 1/20, 1/70, 1/252 and 1/924 for n from 3, against 0.05 / settings.
@pytest.mark.parametrize(
    ("settings", "tasks", "needed"), [(2, 1, 4), (3, 1, 4), (4, 1, 5), (13, 1, 6), (2, 57, 3)]
)
def test_more_settings_need_more_seeds(settings, tasks, needed):
    assert significance.seeds_needed(settings, tasks) == needed
