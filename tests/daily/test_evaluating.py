"""`evaluate`, on files."""

import pytest

from tests.daily.logs import BY_ID, DATED, LINEAR, UNDATED, clicks, day, without, write


def codes(found):
    return [one["code"] for one in found["warnings"]]


def by_hand(*rows, extra=()):
    names = ("item", "p", "click", *extra)
    file = write("a.csv", [dict(zip(names, row, strict=True)) for row in rows])
    return file, "columns.action=item", "columns.propensity=p", "columns.reward=click"


def test_the_uniform_policy_is_over_the_logs_actions(daily):
    log = by_hand(("a", 0.8, 1), ("a", 0.8, 0), ("b", 0.2, 1), ("b", 0.25, 0))
    found = daily("evaluate", "uniform", *log)
    weights = [0.625, 0.625, 2.5, 2]
    assert found["ips"]["value"] == pytest.approx(3.125 / 4)
    assert found["snips"]["value"] == pytest.approx(3.125 / 5.75)
    assert found["ess"] == pytest.approx(5.75**2 / sum(w * w for w in weights))
    assert (found["rows"], found["logged"]["value"], found["verdict"]) == (4, 0.5, "withheld")
    for name in ("logged", "ips", "snips", "dm", "dr", "lift"):
        assert found[name].keys() == {"value", "low", "high"}


def test_it_is_over_a_rows_own_arms_where_it_lists_them(daily):
    log = by_hand(("a", 0.5, 1, "a|b|c|d"), ("b", 0.5, 1, "b"), ("b", 0.5, 1, ""), extra=["offer"])
    found = daily("evaluate", "uniform", *log, "columns.available=offer")
    assert found["ips"]["value"] == pytest.approx((0.5 + 2 + 1) / 3)


def test_a_better_model_is_found_better_on_later_rows_and_its_first_version_is_not(daily):
    daily("train", "m", write("a.csv", day(1, 300)), *DATED, *LINEAR)
    later = write("b.csv", day(2, 900))
    found = daily("evaluate", "m", later)
    assert (found["verdict"], codes(found)) == ("better", [])
    assert found["lift"]["low"] < 0.95 + 0.05 / 3 - 1 / 3 < found["lift"]["high"]
    assert daily("evaluate", "m", later, "--version", "0")["verdict"] == "inconclusive"


@pytest.mark.parametrize("mode", [DATED, BY_ID, UNDATED])
def test_rows_that_it_was_trained_on_are_counted_and_forbid_a_verdict(daily, mode):
    rows = day(1, 900)
    daily("train", "m", write("a.csv", rows[:300]), *mode, *LINEAR)
    found = daily("evaluate", "m", write("b.csv", rows))
    assert (found["rows"], found["verdict"]) == (900, "withheld")
    assert "trained on 300 of these rows" in found["warnings"][0]["message"]
    assert "trained_on" not in codes(daily("evaluate", "m", "b.csv", "--version", "0"))


def test_overlapping_logs_count_each_row_once(daily):
    files = write("a.csv", day(1)), write("b.csv", day(1) + day(2))
    found = daily("evaluate", "uniform", *files, *DATED)
    assert found["rows"] == 120
    assert "repeated" in codes(found)


def test_live_arms_that_the_log_lacks_are_named(daily):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    found = daily("evaluate", "m", write("b.csv", day(2, arms=("arts", "news"))))
    assert "1 live arm (sport)" in found["warnings"][0]["message"]


def test_without_propensities_it_gives_the_direct_method_and_says_why_no_more(cli, daily):
    file = write("a.csv", without(day(1, 600), "propensity"))
    found = daily("evaluate", "uniform", file, *DATED)
    assert found["dm"]["value"] == pytest.approx(1 / 3, abs=0.05)
    assert [found[name]["value"] for name in ("ips", "snips", "dr", "lift")] == [None] * 4
    assert "no_propensities: " in cli("daily", "evaluate", "uniform", file, *DATED).out


def test_a_model_is_judged_with_its_own_arms(daily):
    log = write("log.csv", clicks(1, 6000))
    daily("train", "one", write("a.csv", clicks(0, arms=["sport"])), *LINEAR)
    assert daily("evaluate", "one", log)["dr"]["value"] == pytest.approx(0.3, abs=0.025)
    daily("train", "all", write("a.csv", clicks(0)), *LINEAR)
    found = daily("evaluate", "all", log, "--arms", write("arms.csv", [{"arm": "arts"}]))
    assert (found["dr"]["value"], found["verdict"]) == (pytest.approx(0.1, abs=0.025), "worse")
    assert daily("evaluate", "uniform", log, "--arms", "arms.csv")["verdict"] == "worse"


def test_arms_that_change_from_day_to_day_get_a_verdict(daily):
    for number in range(5):
        arms = ["evergreen", f"story {number}", f"story {number + 1}"]
        write(f"logs/{number}.csv", clicks(number, rates=(0.3, 0.1, 0.1), arms=arms))
    found = daily("evaluate", "uniform", "logs")
    assert (found["verdict"], found["ess"]) == ("inconclusive", pytest.approx(7500))
    daily("train", "m", "logs/0.csv", *LINEAR)
    assert daily("evaluate", "m", "logs/2.csv", "logs/3.csv", "logs/4.csv")["verdict"] == "better"


@pytest.mark.parametrize(
    ("name", "settings"), [("user_id", ()), ("Session ID", ()), ("home", ["columns.unit=home"])]
)
def test_many_rows_of_few_units_widen_the_intervals(daily, name, settings):
    rows = [
        row | {name: f"u{n % 30}", "reward": row["reward"] + n % 30}
        for n, row in enumerate(clicks(0, 3000))
    ]

    def width(*more):
        found = daily("evaluate", "uniform", write("a.csv", rows), *more)["logged"]
        return found["high"] - found["low"]

    assert width(*settings) / width("columns.unit=null") == pytest.approx(10.7, rel=0.1)
