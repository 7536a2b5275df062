"""Baselines, `evaluate --against`, and `rlfw.evaluate`."""

import numpy as np
import pyarrow as pa
import pytest

import rlfw
from tests.daily.logs import BEST, DATED, LINEAR, clicks, day, write


def holds(estimate, value):
    return estimate["low"] <= value <= estimate["high"]


@pytest.fixture
def model(daily):
    daily("train", "m", write("a.csv", day(1, 300)), *DATED, *LINEAR)
    write("b.csv", [row | {"Rule": BEST[row["device"]].upper()} for row in day(2, 1500)])


def test_a_model_is_compared_with_uniform_and_with_the_best_arm(model, daily, cli):
    (trained,) = daily("train", "copy", "a.csv", "b.csv", *DATED, *LINEAR)["days"][1:]
    for found in (daily("evaluate", "m", "b.csv"), trained["estimate"]):
        for baseline in found["baselines"].values():
            assert baseline["verdict"] == "better"
            assert baseline["lift"]["value"] == pytest.approx(0.95 * 2 / 3, abs=0.06)
    assert "Lift over the best arm" in cli("daily", "evaluate", "m", "b.csv").out


@pytest.mark.parametrize(("goal", "best"), [("maximize", "sport"), ("minimize", "arts")])
def test_the_best_arm_follows_the_goal(daily, goal, best):
    found = daily("evaluate", "uniform", write("a.csv", clicks(0, 6000)), f"columns.goal={goal}")
    assert found["baselines"]["best_arm"]["arms"] == [best]
    assert found["baselines"]["best_arm"]["verdict"] == "worse"
    assert found["baselines"]["uniform"]["lift"]["value"] == 0


def test_the_best_of_many_equal_arms_is_no_better_than_they_are(daily):
    arms, values = [f"arm {n}" for n in range(40)], []
    for seed in range(6):
        log = write("a.csv", clicks(seed, 2000, [0.3] * 40, arms))
        values.append(daily("evaluate", "uniform", log)["baselines"]["best_arm"]["against_dr"])
    # On the rows that chose it, the best arm would score about 0.44.
    assert np.mean([one["value"] for one in values]) == pytest.approx(0.3, abs=0.06)


def test_a_rule_in_a_column_is_compared_on_the_same_rows(model, daily):
    found = daily("evaluate", "m", "b.csv", "--against", "column:rule")
    assert (found["against"], found["verdict"]) == ("column:rule", "worse")
    assert holds(found["lift"], -0.05 * 2 / 3)
    assert found["lift"]["value"] == pytest.approx(
        found["dr"]["value"] - found["against_dr"]["value"]
    )
    swapped = daily("evaluate", "column:rule", "b.csv", "--against", "m")
    assert (swapped["verdict"], swapped["lift"]["low"]) == (
        "better",
        pytest.approx(-found["lift"]["high"]),
    )


@pytest.mark.parametrize("other", ["0", "version:0", "m@0", "uniform", "arm:news"])
def test_any_policy_can_be_the_other(model, daily, other):
    found = daily("evaluate", "m", "b.csv", "--against", other)
    assert found["verdict"] == "better"
    assert found["against_dr"]["value"] == pytest.approx(1 / 3, abs=0.04)


def test_each_of_two_models_has_its_own_features_and_training_rows(model, daily):
    daily("train", "blind", "a.csv", *DATED, *LINEAR, "columns.features=[age]")
    found = daily("evaluate", "blind", "b.csv", "--against", "m")
    assert (found["verdict"], holds(found["against_dr"], 0.95 + 0.05 / 3)) == ("worse", True)
    daily("train", "m", "b.csv")
    found = daily("evaluate", "blind", "b.csv", "--against", "m")
    assert found["verdict"] == "withheld"
    assert found["warnings"][0]["message"].startswith("m: The model was trained on 1,500")


def test_a_rule_that_often_picks_no_arm_of_the_log_gets_no_verdict(daily):
    log = write("a.csv", clicks(0, rule=lambda _, rng: rng.choice(["sport", "cars", ""])))
    found = daily("evaluate", "column:rule", log)
    assert (found["verdict"], found["warnings"][0]["code"]) == ("withheld", "not_on_offer")
    assert found["rows_needed"] is None


@pytest.mark.parametrize(
    ("policy", "message"),
    [("arm:sprot", "Did you mean sport?"), ("column:rule", "no column rule"), ("7", "A policy is")],
)
def test_a_policy_that_is_not_there_is_refused(refused, policy, message):
    assert message in refused("evaluate", "uniform", write("a.csv", clicks(0)), "--against", policy)


def test_as_many_more_rows_as_are_asked_for_give_a_verdict(daily):
    rows = clicks(0, 40_000, rates=(0.1, 0.1, 0.2))
    found = daily("evaluate", "arm:sport", write("a.csv", rows[:300]), "--against", "arm:arts")
    assert found["verdict"] == "withheld"
    assert 300 < found["rows_needed"] < 10_000
    more = write("a.csv", rows[: 300 + 2 * found["rows_needed"]])
    found = daily("evaluate", "arm:sport", more, "--against", "arm:arts")
    assert (found["verdict"], found["rows_needed"]) == ("better", None)


def test_a_function_gets_the_contexts_and_equals_the_same_rule_in_a_column(model):
    def rule(table):
        assert table.column_names == ["id", "time", "age", "device", "member", "Rule"]
        assert table.schema.types[2:5] == [pa.float64(), pa.string(), pa.bool_()]
        return {arm: np.asarray(table["device"]) == device for device, arm in BEST.items()}

    found = rlfw.evaluate(rule, "b.csv", against="m")
    assert found == rlfw.evaluate("column:rule", ["b.csv"], against="m")
    assert (
        rlfw.evaluate(lambda _: {"news": 1}, "b.csv", DATED, against="arm:news")["lift"]["value"]
        == 0
    )


@pytest.mark.parametrize(
    "answer", [{"news": 0.5}, {"news": 2, "arts": -1}, {"news": [1] * 2}, [1], None]
)
def test_a_function_must_give_probabilities(answer):
    with pytest.raises(rlfw.UsageError, match="must add up to 1"):
        rlfw.evaluate(lambda _: answer, write("a.csv", clicks(0, 50)))
