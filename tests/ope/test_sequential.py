import math

import numpy as np
import pytest
from scipy.special import ndtri

from rlfw.ope.sequential import HoldoutSums, anytime_level


def test_the_boundary_is_that_of_the_normal_mixture():
    assert ndtri((1 + anytime_level(2000)) / 2) == pytest.approx(math.sqrt(2 * math.log(800)))


def test_a_random_walk_seldom_crosses_it_where_it_often_crosses_a_fixed_interval():
    looks = np.arange(1, 201)
    walks = np.random.default_rng(0).normal(size=(4000, 200)).cumsum(axis=1) / np.sqrt(looks)
    bounds = ndtri([(1 + anytime_level(1000 * look)) / 2 for look in looks])
    assert np.mean((np.abs(walks) > bounds).any(axis=1)) < 0.05
    assert np.mean((np.abs(walks) > 1.96).any(axis=1)) > 0.3


def test_the_groups_are_compared_within_each_day():
    sums, units = HoldoutSums(), np.arange(1, 101, dtype=np.uint64)
    sums.add("slow", units <= 50, units, np.full(100, 1.0))
    sums.add("busy", units <= 20, units, np.full(100, 9.0))
    found = sums.result(1)
    assert (found.rows, found.lift.value, found.verdict) == (130, 0, "inconclusive")


def test_a_unit_that_comes_back_each_day_is_no_new_evidence():
    sums, units, widths = HoldoutSums(), np.arange(1, 401, dtype=np.uint64), []
    rewards = np.random.default_rng(0).normal(size=400)
    for day in range(30):
        sums.add(str(day), units <= 40, units, rewards)
        lift = sums.result(1).lift
        widths.append(lift.high - lift.low)
    assert widths[-1] > 2 * widths[0] / math.sqrt(30)


@pytest.mark.parametrize(
    ("held", "sign", "verdict"), [(200, 1, "better"), (200, -1, "worse"), (5, 1, "withheld")]
)
def test_the_verdict_follows_the_goal_and_needs_enough_units(held, sign, verdict):
    sums, units = HoldoutSums(), np.arange(1, 1001, dtype=np.uint64)
    sums.add("day", units <= held, units, 1.0 * (units > held) * (units % 2))
    assert sums.result(sign).verdict == verdict
