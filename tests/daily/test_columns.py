"""Which columns become features, on what scale, and what the reward stands for."""

import itertools

import pytest

import rlfw
from tests.daily.logs import (
    LINEAR,
    NEURAL,
    best_arm,
    clicks,
    renamed,
    state,
    total,
    weights,
    without,
    write,
)

AGENTS = pytest.mark.parametrize("agent", [LINEAR, pytest.param(NEURAL, marks=pytest.mark.slow)])
COUNTER = itertools.count(7000, 3)
NO_FEATURES = {
    "order_value": lambda row, rng: row["reward"] * round(rng.uniform(5, 90), 2),
    "basket": lambda row, rng: rng.integers(1, 9) if row["reward"] and rng.random() < 0.2 else "",
    "seconds": lambda row, rng: round(rng.uniform(0, 9) + 8 * row["reward"], 2),
    "cart": lambda row, rng: (row["reward"] or rng.random() < 0.02) * round(rng.uniform(5, 90), 2),
    "state": lambda row, rng: "won" if row["reward"] else rng.choice(["lost", "open"]),
    "length": lambda row, rng: len(row["action"]) + ord(row["action"][0]),
    "load_time": lambda row, rng: round(rng.normal(row["action"] == "news"), 2),
    "order_number": lambda row, rng: next(COUNTER),
    "shopperId": lambda row, rng: rng.integers(400),
    "reference": lambda row, rng: rng.integers(10**8, 10**9),
    "propensity_score": lambda row, rng: rng.choice([0.3, 0.4]),
    "position": lambda row, rng: rng.integers(3),
}


def age(row, rng):
    return int(rng.integers(18, 81))


def by_age(row, rng):
    return int(
        rng.random() < (0.5 if row["action"] == ("sport" if row["age"] > 49 else "news") else 0.05)
    )


def by_device(row, rng):
    return int(rng.random() < (0.6 if (row["action"], row["device"]) == ("arts", "phone") else 0.2))


def test_ids_and_what_follows_a_decision_are_no_features_unless_they_are_named(daily):
    real = {
        "income": lambda row, rng: int(rng.lognormal(11, 0.5)),
        "shop_id": lambda row, rng: rng.integers(4),
    }
    file = write("a.csv", clicks(0, age=age, **NO_FEATURES, **real))
    found = {
        one["column"]: one["taken_for"] for one in daily("train", "m", file, *LINEAR)["columns"]
    }
    assert rlfw.load_model("m", 0).features == ["age", "device", "income", "shop_id"]
    assert found["shop_id"].startswith("feature: categories")
    assert found["basket"] == "left out: it gives the reward away"
    daily("train", "named", file, *LINEAR, "columns.features=[order_value,position]")
    assert rlfw.load_model("named").features == ["order_value", "position"]


def test_a_feature_that_decides_the_reward_of_a_greedy_logger_stays(daily):
    rows = clicks(0, 900)
    for number, row in enumerate(rows):
        best, explored = {"phone": "sport", "desk": "news"}[row["device"]], number % 50 == 0
        row |= {"action": "arts" if explored else best, "propensity": 0.02 if explored else 0.98}
        row["reward"] = int(not explored)
    daily("train", "m", write("a.csv", rows), *LINEAR)
    assert rlfw.load_model("m").features == ["device"]


def test_a_column_that_shows_itself_as_an_outcome_only_later_is_dropped_then(daily):
    daily("train", "m", write("a.csv", clicks(0, spent=lambda *_: 0)), *LINEAR)
    later = write("b.csv", clicks(1, spent=NO_FEATURES["order_value"]))
    found = daily("evaluate", "m", later)
    assert (found["verdict"], found["warnings"][0]["code"]) == ("withheld", "leak")
    daily("train", "m", later)
    assert best_arm("m", device="desk") == "sport"
    assert (
        total(daily("train", "m", write("c.csv", clicks(1, spent=NO_FEATURES["order_value"])))) == 0
    )


def test_no_column_changes_the_verdict_on_the_uniform_policy(daily):
    rows = clicks(0, faint=lambda row, rng: round(rng.normal(row["reward"]), 2))
    leaky = daily("evaluate", "uniform", write("a.csv", rows))
    assert leaky == daily("evaluate", "uniform", write("b.csv", without(rows, "faint")))
    assert leaky["verdict"] == "inconclusive"


@AGENTS
def test_one_wild_cell_does_not_disable_a_feature(daily, agent):
    rows = clicks(0, 3000, age=age, reward=by_age)
    rows[7]["age"] = 999_999_999
    daily("train", "m", write("a.csv", rows), *agent)
    assert [best_arm("m", device="desk", age=years) for years in (30, 68)] == ["news", "sport"]


@AGENTS
def test_a_column_that_comes_later_is_used_and_what_was_learned_stays(daily, agent):
    daily("train", "m", first := write("a.csv", clicks(0, 3000, reward=by_device)), *agent)

    def desks_by_age(row, rng):
        row["device"] = "desk"
        return by_age(row, rng)

    daily("train", "m", write("b.csv", clicks(1, 3000, age=age, reward=desks_by_age)))
    assert [best_arm("m", device="desk", age=years) for years in (25, 75)] == ["news", "sport"]
    assert best_arm("m", device="phone") == "arts"
    assert total(daily("train", "m", write("c.csv", clicks(0, 3000, reward=by_device)), first)) == 0


@AGENTS
def test_a_scale_follows_a_column_that_has_outgrown_it(daily, agent):
    narrow = clicks(0, 300, age=lambda row, rng: round(rng.uniform(20, 20.1), 3), reward=by_age)
    daily("train", "m", write("a.csv", narrow), *agent)
    daily("train", "m", write("b.csv", clicks(1, 3000, age=age, reward=by_age)))
    assert [best_arm("m", device="desk", age=years) for years in (30, 68)] == ["news", "sport"]
    assert total(daily("train", "m", write("c.csv", narrow))) == 0


def test_one_call_follows_the_features_as_a_call_a_day_does(daily):
    cities = lambda row, rng: f"city {rng.integers(40)}"  # noqa: E731
    days = [clicks(0, 300), clicks(1, 300, age=age), clicks(2, 600, age=age, device=cities)]
    files = [write(f"{number}.csv", rows) for number, rows in enumerate(days)]
    for file in files:
        result = daily("train", "each", file, *LINEAR)
    daily("train", "once", *files, *LINEAR)
    assert (weights("once"), result["unseen"]) == (weights("each"), {})


def test_a_cost_is_lowered_and_reported_as_a_cost(daily):
    first, second = (write(f"{n}.csv", renamed(clicks(n), reward="cost")) for n in range(2))
    daily("train", "m", first, "columns.reward=cost", *LINEAR)
    choice = rlfw.load_model("m").act({"device": "desk"})
    assert choice.probabilities["arts"] > 0.9
    assert choice.scores == pytest.approx({"arts": 0.1, "news": 0.2, "sport": 0.3}, abs=0.06)
    found = daily("evaluate", "m", second)
    assert (found["verdict"], found["lift"]["value"]) == ("better", pytest.approx(-0.1, abs=0.03))


def test_a_name_that_may_be_a_cost_needs_the_goal(daily, refused):
    log = write("a.csv", renamed(clicks(0), reward="cost_saved")), "columns.reward=cost_saved"
    assert "columns.goal=maximize or columns.goal=minimize" in refused("train", "m", *log)
    daily("train", "m", *log, "columns.goal=maximize", *LINEAR)
    assert best_arm("m", device="desk") == "sport"


@pytest.mark.parametrize("level", [0, -5])
def test_a_slots_effect_is_not_learned_as_the_arms(daily, level):
    """Arts is mostly in the slot that triples the clicks, but news is half as good again."""
    rows = clicks(
        0,
        6000,
        arms=("arts", "news"),
        slot=lambda row, rng: (
            "top" if (rng.random() < 0.85) == (row["action"] == "arts") else "low"
        ),
        reward=lambda row, rng: (
            level
            + int(
                rng.random()
                < {"arts": 0.1, "news": 0.15}[row["action"]] * {"top": 3, "low": 1}[row["slot"]]
            )
        ),
    )
    for model, bias in (("m", "remove"), ("naive", "keep")):
        settings = "columns.position=slot", f"columns.position_bias={bias}"
        daily("train", model, write("a.csv", rows), *settings, *LINEAR)
    assert [best_arm(model, device="desk") for model in ("m", "naive")] == ["news", "arts"]


def test_a_strong_feature_of_revenue_stays(daily):
    def revenue(row, rng):
        return row["basket"] * (1.1 if row["action"] == "news" else 1)

    rows = clicks(0, basket=lambda row, rng: round(rng.uniform(5, 90), 2), reward=revenue)
    daily("train", "m", write("a.csv", rows), *LINEAR)
    assert rlfw.load_model("m").features == ["basket", "device"]


def test_a_day_on_which_many_cells_stand_for_unknown_leaves_the_scale(daily):
    daily("train", "m", write("a.csv", clicks(0, age=age)), *LINEAR)
    before = state("m")["schema/columns"]
    rows = clicks(1, 300, age=lambda row, rng: 999_999 if rng.random() < 0.6 else age(row, rng))
    daily("train", "m", write("b.csv", rows))
    assert state("m")["schema/columns"] == before
