import json

import numpy as np
import pytest

from benchmarks.coverage import ESTIMATES, FewUsers, RareHeavyRows, Regime, World, shares
from rlfw.ope.evaluation import Caution, evaluate
from rlfw.ope.sums import EstimatorSums, doubly_robust

pytestmark = pytest.mark.filterwarnings("error")

# The weights are 2, 0.5, 0 and 1.
TINY = {
    "reward": np.array([1.0, 0, 1, 2]),
    "propensity": np.array([0.5, 0.5, 0.25, 1]),
    "chance": np.array([1, 0.25, 0, 1]),
    "predicted": np.array([0.5, 0.5, 0.5, 1]),
    "expected": np.array([0.5, 0.25, 1, 1]),
}


def sums_of(columns, chunk=10**6, sums=None):
    sums, arrays = sums or EstimatorSums(), np.broadcast_arrays(*columns.values())
    for start in range(0, len(arrays[0]), chunk):
        sums.add(**{k: v[start : start + chunk] for k, v in zip(columns, arrays, strict=True)})
    return sums


def clicks(rows=4000, rates=(0.1, 0.3), policy=(0.1, 0.9), logger=(0.5, 0.5)):
    rng = np.random.default_rng(0)
    arm = rng.choice(2, rows, p=logger)
    return {
        "reward": (rng.random(rows) < np.take(rates, arm)).astype(float),
        "propensity": np.take(logger, arm).astype(float),
        "chance": np.take(policy, arm),
        "predicted": np.full(rows, np.mean(rates)),
        "expected": np.full(rows, np.mean(rates)),
    }


def judged(columns):
    evaluation = evaluate(sums_of(columns))
    json.dumps(evaluation.to_json(), allow_nan=False)
    return evaluation.verdict, [warning.code for warning in evaluation.warnings]


def test_the_values_are_those_worked_by_hand():
    found = evaluate(sums_of(TINY)).to_json()
    values = {"logged": 1, "ips": 1, "snips": 4 / 3.5, "dm": 2.75 / 4, "dr": 1.125, "lift": 0.125}
    assert {name: found[name]["value"] for name in values} == pytest.approx(values)
    assert (found["rows"], found["ess"]) == (4, pytest.approx(3.5**2 / 5.25))


def test_a_row_without_a_propensity_gets_the_direct_term():
    columns = TINY | {"propensity": np.array([0.5, 0.5, 0.25, np.nan])}
    assert doubly_robust(**columns).tolist() == [1.5, 0, 1, 1]


def test_the_far_end_for_plain_clicks_is_wilsons():
    logged = evaluate(sums_of(clicks(1000) | {"reward": np.arange(1000) < 10})).logged
    assert logged.high == pytest.approx(0.01831, abs=1e-4)


@pytest.mark.parametrize("chunk", [1, 7])
def test_chunks_do_not_matter(chunk):
    columns = clicks(300, policy=(0, 1))
    columns["propensity"][:9] = np.nan
    whole, pieces = (evaluate(sums_of(columns, size)) for size in (300, chunk))
    assert pieces.warnings == whole.warnings
    for name in ("logged", "dm", *ESTIMATES):
        assert getattr(pieces, name) == pytest.approx(getattr(whole, name), rel=1e-10)


@pytest.mark.parametrize("rows", [0, 50])
def test_restored_sums_go_on_bit_for_bit(rows):
    first, second = sums_of(clicks(rows)), EstimatorSums()
    second.set_state(first.get_state())
    assert evaluate(sums_of(clicks(), sums=first)) == evaluate(sums_of(clicks(), sums=second))


@pytest.mark.parametrize("constant", [-3, 1e9])
def test_a_constant_added_to_the_rewards_moves_snips_and_leaves_the_lift(constant):
    columns = clicks()
    moved = columns | {k: columns[k] + constant for k in ("reward", "predicted", "expected")}
    before, after = evaluate(sums_of(columns)), evaluate(sums_of(moved, 13))
    np.testing.assert_allclose(np.subtract(after.snips, constant), before.snips, atol=1e-6)
    np.testing.assert_allclose(after.lift, before.lift, atol=1e-6)
    assert after.verdict == before.verdict


@pytest.mark.parametrize(
    ("changes", "verdict", "codes"),
    [
        ({}, "better", []),
        ({"policy": (0.9, 0.1)}, "worse", []),
        ({"rates": (0.2, 0.2)}, "inconclusive", []),
        ({"policy": (0.5, 0.5)}, "inconclusive", []),
        ({"policy": (0.5 + 1e-9, 0.5 + 1e-9), "rates": (0.1, 0.1)}, "inconclusive", []),
        ({"rows": 0}, "withheld", ["no_rows"]),
        ({"rows": 1}, "withheld", ["low_ess", "few_rewards"]),
        ({"rates": (0, 0.02)}, "withheld", ["few_rewards"]),
        ({"rates": (0.98, 1)}, "withheld", ["few_rewards"]),
        ({"logger": (0.99, 0.01), "rates": (0.3, 0.6)}, "withheld", ["low_ess"]),
        ({"logger": (0.94, 0.06)}, "better", ["low_ess"]),
        ({"logger": (0.96, 0.04), "rates": (0.04, 0.04)}, "withheld", ["low_ess", "few_rewards"]),
        ({"logger": (1, 0)}, "withheld", ["weights_off"]),
        ({"logger": (1, 0), "policy": (0.99, 0.01)}, "withheld", ["weights_off"]),
        (
            {"logger": (1, 0), "policy": (0, 1)},
            "withheld",
            ["low_ess", "few_rewards", "weights_off"],
        ),
    ],
)
def test_the_verdict_and_warnings_fit_the_log(changes, verdict, codes):
    assert judged(clicks(**changes)) == (verdict, codes)


@pytest.mark.parametrize(
    ("column", "value", "verdict", "codes"),
    [
        ("propensity", np.nan, "better", ["no_propensities"]),
        ("reward", 1000, "withheld", ["dominant_rows"]),
        ("propensity", 1e-300, "withheld", ["overflow"]),
        ("reward", 1e300, "withheld", ["overflow"]),
    ],
)
def test_one_odd_cell_is_reported(column, value, verdict, codes):
    columns = clicks()
    columns[column][5] = value
    assert judged(columns) == (verdict, codes)


def test_wrong_propensities_withhold_the_verdict():
    assert judged(clicks() | {"propensity": 0.4}) == ("withheld", ["weights_off"])


def test_without_propensities_only_the_logged_and_direct_values_remain():
    found = evaluate(sums_of(TINY | {"propensity": np.nan})).to_json()
    assert (found["logged"]["value"], found["ess"]) == (1, None)
    assert found["dm"] == {"value": 2.75 / 4, "low": None, "high": None}
    assert all(found[name] == {"value": None, "low": None, "high": None} for name in ESTIMATES)
    assert [warning["code"] for warning in found["warnings"]] == ["no_propensities"]


def test_rows_without_a_propensity_are_left_out_of_the_weighted_estimates():
    rest = evaluate(sums_of(clicks()))
    mixed = evaluate(sums_of(clicks(), sums=sums_of(clicks(500) | {"propensity": np.nan})))
    assert (mixed.rows, mixed.verdict) == (4500, "withheld")
    for name in ("ess", *ESTIMATES):
        assert getattr(mixed, name) == pytest.approx(getattr(rest, name))


def test_a_log_without_clicks_has_no_intervals():
    found = evaluate(sums_of(clicks(rates=(0, 0))))
    assert {getattr(found, name) for name in ("logged", "dm", *ESTIMATES)} == {(0, None, None)}
    assert found.verdict == "withheld"


def test_no_clicks_on_the_policys_actions_leave_room_above_zero():
    snips = evaluate(sums_of(clicks(rates=(0.02, 0), policy=(0, 1)))).snips
    assert snips.value == 0
    assert snips.high == pytest.approx(1.96**2 / 2000, rel=0.05)  # Wilson's, for 0 of 2,000.


def test_the_direct_interval_holds_the_doubly_robust_one():
    found = evaluate(sums_of(clicks()))
    assert found.dm == pytest.approx((0.2, 0.2, found.dr.high))


@pytest.mark.parametrize(("withholds", "verdict"), [(True, "withheld"), (False, "better")])
def test_a_callers_caution_is_kept_and_may_withhold(withholds, verdict):
    caution = Caution("trained_on", "The model has seen these rows.", withholds)
    found = evaluate(sums_of(clicks()), [caution])
    assert (found.verdict, found.warnings) == (verdict, (caution,))


def test_with_many_rows_the_interval_of_snips_is_that_of_the_delta_method():
    reward = np.random.default_rng(1).normal(size=20_000)
    columns = clicks(20_000, logger=(0.8, 0.2)) | {"reward": reward}
    weight, found = columns["chance"] / columns["propensity"], evaluate(sums_of(columns)).snips
    error = np.linalg.norm(weight * (reward - found.value)) / weight.sum()
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * error, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "regime", [Regime("gaussian", 1, 100, 2000), Regime("clicks", 0.1, 10, 2000)]
)
def test_intervals_hold_the_truth_about_95_times_in_100(regime):
    found = shares(World(regime), trials=500)
    assert all(0.92 <= found[name] <= 0.99 for name in ESTIMATES), found
    # Only the interval of IPS may be so wide: it allows for heavy weights that were not logged.
    assert all(found[name] <= 0.98 for name in ESTIMATES if name != "ips"), found


@pytest.mark.parametrize("world", [RareHeavyRows(2336), FewUsers(2, rows=6000)])
def test_intervals_allow_for_rows_too_rare_to_be_logged_and_for_few_users(world):
    found = shares(world, 120)
    assert min(found[name] for name in ESTIMATES) >= 0.92


def test_a_cost_that_falls_is_better():
    sums = sums_of(clicks())
    assert (evaluate(sums).verdict, evaluate(sums, sign=-1).verdict) == ("better", "worse")
