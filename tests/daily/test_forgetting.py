"""Values go with the rows that had them, and `forget` removes one unit's rows."""

import json
from pathlib import Path

import numpy as np
import pytest
import zstandard

import rlfw
from tests.daily.logs import (
    BY_ID,
    DATED,
    LINEAR,
    NEURAL,
    day,
    state,
    total,
    weights,
    without,
    write,
)
from tests.daily.test_event_logs import exported, saved

EMAIL = "ada@example.org"


def holds(folder, text):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    contents = (zstandard.open(f).read() if f.suffix == ".zst" else f.read_bytes() for f in files)
    return any(text.encode() in content for content in contents)


def visits(number, *, ada, count=90):
    """With `ada`, she has every ninth row. Five others have the rest."""
    users = ["u0" if ada and not n % 9 else f"u{n % 5 + 1}" for n in range(count)]
    return [
        row
        | {"user_id": user, "contact": EMAIL if user == "u0" else f"{user}@example.org"}
        | {"tags": "golf|curling" if user == "u0" else ("golf|jazz", "film|jazz")[n % 2]}
        for n, (row, user) in enumerate(zip(day(number, count), users, strict=True))
    ]


@pytest.mark.parametrize("agent", [LINEAR, NEURAL])
def test_a_value_that_only_expired_rows_had_goes_with_them(daily, agent):
    daily("train", "m", write("1.csv", visits(1, ada=True)), *DATED, *agent, "keep.row_days=2")
    daily("train", "m", write("2.csv", visits(2, ada=False)))
    assert holds("m", EMAIL)
    assert holds("m", "curling")
    row = visits(2, ada=False)[0]
    before = rlfw.load_model("m", 1).act(row).scores
    daily("train", "m", write("3.csv", visits(3, ada=False)))
    assert not holds("m", EMAIL)
    assert not holds("m", "curling")
    assert rlfw.load_model("m", 1).act(row).scores == before
    assert total(daily("train", "m", write("copy.csv", visits(1, ada=True)))) == 0


def test_values_that_come_and_go_reuse_their_slots(daily):
    for number in range(1, 7):
        rows = [r | {"campaign": f"c{number}-{n % 6}"} for n, r in enumerate(day(number))]
        found = daily(
            "train", "m", write(f"{number}.csv", rows), *DATED, *LINEAR, "keep.row_days=1"
        )
        assert found["unseen"] == {}
    (column,) = (one for one in state("m")["schema/columns"] if one["name"] == "campaign")
    assert len(column["categories"]) + column["spare"] == 6 + 8


def test_an_item_of_a_request_that_became_a_features_name_expires_too(daily):
    for number in (1, 2, 3):
        contexts = [{"friends": [EMAIL if number == 1 and n % 2 else "bob"]} for n in range(80)]
        events = (
            exported(100 * number + n, context, {"a": {}, "b": {}}, n // 2 % 2, n % 2, number)
            for n, context in enumerate(contexts)
        )
        log = saved(f"{number}.json", "\n".join(map(json.dumps, events)) + "\n")
        daily("train", "m", log, *LINEAR, "keep.row_days=2")
        assert holds("m", EMAIL) == (number < 3)
    assert holds("m", "friends=bob")


def test_forget_removes_a_units_rows_and_values_from_every_version(daily, cli):
    late = (*BY_ID, *NEURAL, "rewards.window_hours=12")
    files = [write(f"{number}.csv", visits(number, ada=True)) for number in (1, 2)]
    for file in files:
        pending = daily("train", "m", file, *late)["pending"]
    before = [(len(state("m", n)["learner/agent/memory/day"]), weights("m", n)) for n in (1, 2)]
    found = daily("forget", "m", "--unit", "u0")
    assert found == {"versions": [0, 1, 2], "rows": 20, "unrecorded_rows": 0, "names": 2}
    assert not holds("m", EMAIL)
    assert holds("m", "u1@example.org")
    after = [(len(state("m", n)["learner/agent/memory/day"]), weights("m", n)) for n in (1, 2)]
    assert after == [(before[0][0] - 5, before[0][1]), (before[1][0] - 15, before[1][1])]
    assert "No version of m holds" in cli("daily", "forget", "m", "--unit", "u0").out
    again = daily("train", "m", write("copy.csv", visits(2, ada=True)), "--until", "2026-01-04")
    assert total(again) == pending - 5
    assert not holds("m", EMAIL)


def test_rows_from_before_the_unit_was_named_are_all_removed(daily, refused):
    daily("train", "m", write("1.csv", day(1)), *DATED, *NEURAL)
    assert "no column of units" in refused("forget", "m", "--unit", "x")
    rows = [row | {"who": f"x{n % 6}"} for n, row in enumerate(day(2))]
    daily("train", "m", write("2.csv", rows), "columns.unit=who")
    found = daily("forget", "m", "--unit", "x0", "x1")
    assert (found["rows"], found["unrecorded_rows"]) == (20, 60)
    assert len(state("m")["learner/agent/memory/day"]) == 40


def test_forget_erases_what_only_the_sample_of_init_had(daily):
    sample = without(visits(1, ada=True), "action", "propensity", "reward")
    daily("init", "m", write("c.csv", sample), "--actions", "news,sport", *LINEAR)
    assert daily("forget", "m", "--unit", "u0")["names"] == 2
    assert not holds("m", EMAIL)
    assert holds("m", "u1@example.org")


@pytest.mark.parametrize("other", ["u1", ""])
def test_forget_erases_a_value_that_one_more_user_or_row_has_had(daily, other):
    rows = visits(1, ada=True)
    rows[1] |= {"user_id": other, "contact": EMAIL}
    daily("train", "m", write("1.csv", rows), *DATED, *LINEAR)
    daily("forget", "m", "--unit", "u0")
    assert not holds("m", EMAIL)
    assert holds("m", "golf")


def test_forget_erases_a_key_that_only_that_users_requests_had(daily):
    def context(n):
        return {"user_id": f"u{n % 8}", "visits": {"shop.org" if n % 8 else "clinic.org": n % 5}}

    events = (exported(n, context(n), {"a": {}, "b": {}}, n // 2 % 2, n % 2, 1) for n in range(400))
    daily("train", "m", saved("1.json", "\n".join(map(json.dumps, events)) + "\n"), *LINEAR)
    assert holds("m", "clinic.org")
    daily("forget", "m", "--unit", "u0")
    assert not holds("m", "clinic.org")
    assert holds("m", "shop.org")


@pytest.mark.parametrize("every", [5, 10, 50])
def test_an_undated_log_from_which_rows_were_deleted_is_not_learned_again(daily, every):
    def coarse(seed):
        rng = np.random.default_rng(seed)
        cells = (rng.choice(values, 3000) for values in ([*"abc"], [*"xy"], [0, 0, 0, 1]))
        return [{"city": c, "action": a, "reward": r} for c, a, r in zip(*cells, strict=True)]

    daily("train", "m", write("1.csv", rows := coarse(0)), *LINEAR)
    assert (
        total(daily("train", "m", write("1.csv", [r for n, r in enumerate(rows) if n % every])))
        == 0
    )
    assert total(daily("train", "m", write("2.csv", coarse(1)[:2200]))) == 2200
