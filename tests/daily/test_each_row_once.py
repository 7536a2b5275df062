"""Files that were cut, corrected, joined or exported twice."""

from pathlib import Path

import pytest

import rlfw
from rlfw.daily.store import Store
from rlfw.tables import last_line
from tests.daily.logs import (
    ARMS,
    BY_ID,
    DATED,
    LINEAR,
    UNDATED,
    clicks,
    day,
    state,
    total,
    weights,
    without,
    write,
)
from tests.runs import flip_byte

DATE = {"time": lambda *_: "2026-01-01"}
LOGS = {
    "times": (day(1, 600), DATED),
    "minutes": (
        [row | {"time": row["time"][:15] + "0"} for row in without(day(1, 600), "id", "age")],
        ("columns.time=time",),
    ),
    "dates": (clicks(0, 600, **DATE), ("columns.time=time",)),
    "varied": (day(1, 600), UNDATED),
    "coarse": (clicks(0, 600), ()),
}
EVERY_LOG = pytest.mark.parametrize(("rows", "settings"), LOGS.values(), ids=LOGS)


@EVERY_LOG
def test_files_that_overlap_give_each_row_once(daily, rows, settings):
    daily("train", "m", write("a.csv", rows[:400]), *settings, *LINEAR)
    assert total(daily("train", "m", write("b.csv", rows[200:]))) == 200
    assert total(daily("train", "m", write("c.csv", rows))) == 0


@EVERY_LOG
def test_a_row_whose_reward_was_corrected_is_not_learned_again(daily, rows, settings):
    daily("train", "m", write("a.csv", rows), *settings, *LINEAR)
    corrected = [row | {"reward": 7} if n % 40 == 5 else row for n, row in enumerate(rows)]
    assert total(daily("train", "m", write("a.csv", corrected))) == 0


@pytest.mark.parametrize("log", ["minutes", "dates", "coarse"])
def test_the_logs_of_two_servers_are_both_learned_though_their_rows_look_alike(daily, log):
    rows, settings = LOGS[log]
    files = write("a.csv", rows[::2]), write("b.csv", rows[1::2])
    assert total(daily("train", "m", *files, *settings, *LINEAR)) == 600


def test_the_same_readers_under_a_nearly_greedy_policy_are_a_new_day(daily):
    rows = without(day(1, 400), "id", "time")
    again = [row | {"action": "arts"} if n % 40 == 5 else row for n, row in enumerate(rows)]
    assert total(daily("train", "m", write("a.csv", rows), write("b.csv", again), *LINEAR)) == 800


def test_rows_that_may_be_copies_or_new_are_refused_with_the_column_that_would_tell(refused):
    files = write("a.csv", clicks(0, 600, **DATE)), write("b.csv", clicks(1, 40, **DATE))
    assert "columns.id=NAME" in refused("train", "m", *files, "columns.time=time", *LINEAR)


def last(name, cell):
    """The text of a log whose last column is `name`, and whose last cell is `cell`."""
    rows = clicks(0, 300, reward=lambda row, rng: row["reward"] and round(rng.uniform(5, 99), 1))
    rows[-1][name] = cell
    header = sorted(rows[0], key=lambda column: column == name)
    return Path(write("a.csv", rows, header)).read_text().strip()


@pytest.mark.parametrize(
    ("name", "cell", "lost"),
    [("reward", 129.5, 4), ("reward", 129.5, 5), ("action", "sport", 2), ("device", "phone", 1)],
)
def test_a_last_line_that_was_cut_is_learned_once_it_is_whole(daily, name, cell, lost):
    text = last(name, cell)
    Path("a.csv").write_text(text[:-lost])
    result = daily("train", "m", "a.csv", *LINEAR)
    assert (total(result), result["arms"]) == (299, 3)
    Path("a.csv").write_text(text)
    assert total(daily("train", "m", "a.csv")) == 1


def test_a_cut_that_cannot_be_seen_does_not_make_the_row_count_twice(daily):
    rows = clicks(0, 300, visits=lambda row, rng: rng.integers(1, 20))
    rows[-1]["visits"] = 12
    text = Path(write("a.csv", rows)).read_text().strip()
    for content in (text[:-1], text):
        Path("a.csv").write_text(content)
        daily("train", "m", "a.csv", *LINEAR)
    assert state("m")["learner/rows"] == 300


@pytest.mark.parametrize("label", ["Total", "Yhteensä"])
def test_a_row_of_totals_is_refused(refused, label):
    rows = without(clicks(0, 100), "propensity")
    rows.append({"device": "", "action": label, "reward": sum(row["reward"] for row in rows)})
    message = refused("train", "m", write("a.csv", rows), *LINEAR)
    assert f'line 102, column action: "{label}" looks like a row of totals' in message


def test_an_arm_in_another_case_is_the_same_arm(daily):
    rows = clicks(0, 100)
    daily("train", "clean", write("a.csv", rows), *LINEAR)
    rows[0]["action"] = rows[0]["action"].upper()
    daily("train", "m", write("a.csv", rows), *LINEAR)
    assert weights("m") == weights("clean")
    daily("train", "m", write("b.csv", clicks(1, 100, arms=("News", "aB3x", "Ab3x"))))
    assert set(rlfw.load_model("m").arms) == {*ARMS, "aB3x", "Ab3x"}


@pytest.mark.parametrize("kept_days", [14, 0])
def test_a_rollback_gets_past_a_damaged_file_of_ids_that_versions_share(daily, cli, kept_days):
    files = [write(f"{number}.csv", day(number)) for number in (1, 2, 3, 4)]
    for file in files[:3]:
        daily("train", "m", file, *BY_ID, *LINEAR, f"keep.version_days={kept_days}")
    flip_byte(Store(Path("m")).read().state["intake/register/ledger/keys/20455"].file)
    assert "rollback" in cli("daily", "train", "m", files[3]).err
    assert daily("rollback", "m")["copy_of"] == (1 if kept_days else 3)
    daily("train", "m", *files, write("again.csv", day(2)))
    assert state("m")["learner/rows"] == 240


@pytest.mark.parametrize("log", ["dates", "coarse"])
def test_a_copy_with_a_few_rows_deleted_or_added_gives_only_those(daily, log):
    rows, settings = LOGS[log]
    daily("train", "m", write("a.csv", rows), *settings, *LINEAR)
    edited = [*rows[:100], *rows[101:400], rows[0] | {"device": "watch"}, *rows[400:]]
    assert total(daily("train", "m", write("a.csv", edited))) == 1


def test_overlapping_exports_in_one_file_or_with_rounded_propensities_count_once(daily):
    rows = day(1, 300)
    assert (
        total(daily("train", "m", write("a.csv", rows[:200] + rows[100:]), *DATED, *LINEAR)) == 300
    )
    assert (
        total(daily("train", "m", write("b.csv", [row | {"propensity": 0.333} for row in rows])))
        == 0
    )


def test_an_unusual_last_amount_is_learned_once_its_file_has_rested(daily, monkeypatch):
    Path("a.csv").write_text(last("reward", 4))
    assert total(daily("train", "m", "a.csv", *LINEAR)) == 299
    monkeypatch.setattr(last_line, "_SETTLED_SECONDS", -1)
    assert total(daily("train", "m", "a.csv")) == 1
