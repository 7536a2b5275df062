"""The holdout, the running totals, and what a model's report and history say."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import rlfw
from tests.daily.logs import ARMS, BEST, DATED, LINEAR, day, read, without, write

HOLDOUT = ("holdout.share=0.2", "columns.time=time", *LINEAR)


def readers(number, count=1500, users=1000):
    rng, devices = np.random.default_rng(number), list(BEST)
    return [
        {"time": f"2026-01-{number:02}", "user_id": user, "device": devices[user % 3]}
        | {"noise": round(rng.normal(), 3), "rule": "NEWS"}
        for user in rng.integers(users, size=count).tolist()
    ]


@pytest.fixture
def init(daily):
    def made(*settings):
        daily("init", "m", write("c.csv", readers(1)), "--actions", ",".join(ARMS), *settings)

    return made


@pytest.fixture
def play(daily):
    """Acts on a day, and returns its rows with clicks: 0.6 for a device's best arm, else 0.15."""

    def played(number, *settings):
        daily(
            "act", "m", write("c.csv", readers(number)), "-o", "o.csv", f"seed={number}", *settings
        )
        rng, rows = np.random.default_rng(number), read("o.csv")
        rates = (0.6 if row["action"] == BEST[row["device"]] else 0.15 for row in rows)
        return [row | {"reward": int(rng.random() < p)} for row, p in zip(rows, rates, strict=True)]

    return played


def held_out(rows):
    return {row["user_id"] for row in rows if row["holdout"] == "true"}


def test_the_same_units_are_held_out_on_each_day_in_files_and_in_python(init, play, daily):
    init(*HOLDOUT)
    daily("train", "m", write("1.csv", first := play(1)))
    second, model = play(2), rlfw.load_model("m")
    both = {row["user_id"] for row in first} & {row["user_id"] for row in second}
    assert held_out(first) & both == held_out(second) & both
    assert len(held_out(first) & both) / len(both) == pytest.approx(0.2, abs=0.05)
    assert held_out(second) < held_out(play(2, "holdout.share=0.5"))
    assert {row["propensity"][:5] for row in second if row["holdout"] == "true"} == {"0.333"}
    for row, written in zip(readers(2)[:50], second, strict=False):
        for user in (row["user_id"], float(row["user_id"]), f" {row['user_id']}"):
            assert model.act(row | {"user_id": user}).holdout == (written["holdout"] == "true")
    assert not model.act(row | {"user_id": None}).holdout
    with pytest.raises(rlfw.UsageError, match="a row needs user_id"):
        model.act(without([row], "user_id")[0])


@pytest.mark.parametrize("policy", ["arm:news", "column:rule"])
def test_a_baseline_that_never_explores_is_left_out_of_the_estimates(init, play, daily, policy):
    init(*HOLDOUT, f"holdout.policy={policy}")
    rows = play(1)
    held = [(row["action"], row["propensity"]) for row in rows if row["holdout"] == "true"]
    assert set(held) == {("news", "1")}
    (found,) = daily("train", "m", write("1.csv", rows))["days"]
    assert (found["rows"], found["estimate"]["rows"]) == (1500, 1500 - len(held))
    assert found["estimate"]["warnings"] == []


@pytest.mark.parametrize("dropped", [(), ("holdout",)])
def test_the_totals_hold_what_the_model_has_earned(init, play, daily, dropped):
    init(*HOLDOUT)
    gain = 0
    for number in range(1, 5):
        rows = play(number)
        own = (row for row in rows if row["holdout"] == "false")
        gain += sum(0.45 * (row["action"] == BEST[row["device"]]) - 0.15 for row in own)
        totals = daily("train", "m", write(f"{number}.csv", without(rows, *dropped)))["totals"]
        if number == 1:
            assert totals["holdout"]["verdict"] == "inconclusive"
            assert totals["holdout"]["rows_needed"] > 1000
    for name in ("holdout", "uniform"):
        assert totals[name]["verdict"] == "better"
        assert 0.5 * gain < totals[name]["gain"]["low"] < gain < totals[name]["gain"]["high"]


def test_the_totals_start_again_once_the_model_decides_and_go_back_with_it(play, daily):
    old = [write(f"old{n}.csv", without(day(n, 900), "age", "member", "id")) for n in (1, 2)]
    before = daily("train", "m", *old, "columns.time=time", *LINEAR)["totals"]
    assert (before["log"]["rows"], before["log"]["verdict"]) == (1800, "better")
    after = daily("train", "m", write("3.csv", play(3)))["totals"]
    assert {name: one["rows"] for name, one in after.items()} == {"uniform": 1500, "best_arm": 1500}
    daily("rollback", "m")
    assert daily("train", "m", *old)["totals"] == before


def test_the_report_does_not_name_a_baseline_that_the_log_contradicts(init, play, daily, cli):
    init(*HOLDOUT)
    daily("train", "m", write("1.csv", play(1, "holdout.policy=arm:news")))
    assert "than the control group." in cli("report", "m").out


def test_a_log_that_has_lost_the_models_version_is_warned_of(init, play, cli):
    init(*HOLDOUT)
    done = cli("daily", "train", "m", write("1.csv", without(play(1), "model_version")))
    assert "counts for the holdout" in done.err


def test_a_holdout_needs_a_unit_and_a_baseline_that_exists(refused):
    making = ("init", "m", write("c.csv", readers(1)), "--actions", "news,arts", *HOLDOUT)
    assert "columns.unit=NAME" in refused(*making, "columns.unit=null")
    assert "Did you mean news?" in refused(*making, "holdout.policy=arm:new")
    assert "Use uniform" in refused(*making, "holdout.policy=best")


def test_the_report_says_what_was_earned_and_learned_and_what_is_amiss(init, play, daily, cli):
    init(*HOLDOUT)
    assert "Nothing shows yet" in cli("report", "m").out
    for number in (1, 2, 3, 6):
        daily("train", "m", write(f"{number}.csv", rows := play(number)))
    found = json.loads(cli("report", "m", "--json", "-o", "days.csv", "-o", "figures.pdf").out)
    assert found["headline"] == "The model does better than the control group (a random choice)."
    assert found["features"][0]["feature"] == "device"
    assert {one["value"]: one["arm"] for one in found["segments"]} == BEST
    assert found["problems"] == ["There are no rows between 2026-01-03 and 2026-01-06."]
    first, *_, last = found["days"]
    assert first["exploration"] == pytest.approx(2 / 3)
    assert last["exploration"] == pytest.approx(0.05 * 2 / 3, abs=0.01)
    assert last["reward"] == pytest.approx(np.mean([row["reward"] for row in rows]))
    assert last["arm_share/news"] == np.mean([row["action"] == "news" for row in rows])
    assert [row["day"] for row in csv.DictReader(Path("days.csv").read_text().splitlines())] == [
        one["day"] for one in found["days"]
    ]
    assert Path("figures.pdf").read_bytes().startswith(b"%PDF")
    assert cli("report", "m").status == 0
    first_screen = Path("m/report.html").read_text().partition("<h2>")[0]
    assert (first_screen.count("<svg"), "propensit" in first_screen) == (2, False)


def test_a_users_text_stays_text_in_the_report(daily, cli):
    best = {"<script>phone": "$\\frac{", "desk": "<i>news"}
    rows = day(1, 300, best, list(best.values()))
    daily("train", "m", write("<b>.csv", rows), "columns.ignore=[id,time]", *LINEAR)
    assert cli("report", "m").status == 0
    page = Path("m/report.html").read_text()
    assert "&lt;script&gt;phone" in page
    assert not any(tag in page for tag in ("<script", "<i>", "<b>"))


def test_history_says_what_each_version_changed(daily, cli):
    daily("train", "m", write("a.csv", day(1, 300)), *DATED, *LINEAR)
    best = BEST | {"phone": "cars", "watch": "news"}
    daily("train", "m", write("b.csv", day(2, 3000, best, (*ARMS, "cars"))), "agent.floor=0.1")
    changes = daily("history", "m")["versions"][-1]["changes"]
    assert changes[:4] == [
        "agent.floor=0.1",
        "new arms: cars",
        "1 new value in device",
        "best arm for device=phone from sport to cars",
    ]
    assert "new arms: cars" in cli("daily", "history", "m").out
