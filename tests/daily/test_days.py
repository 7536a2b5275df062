"""Days that come in several files, and files that hold several days."""

from pathlib import Path

import pytest

from tests.daily.logs import (
    DATED,
    LINEAR,
    UNDATED,
    day,
    learned,
    renamed,
    state,
    without,
    write,
)


def test_the_columns_come_from_all_the_hours_of_the_first_day(daily):
    rows = [row | {"age": row["age"] if n >= 20 else ""} for n, row in enumerate(day(1))]
    for start in (0, 20, 40):
        write(f"logs/{start}.csv", rows[start : start + 20])
    daily("train", "hours", "logs", *DATED, *LINEAR)
    daily("train", "day", write("a.csv", rows), *DATED, *LINEAR)
    assert state("hours")["schema/columns"] == state("day")["schema/columns"]


def test_exports_that_end_on_different_days_are_judged_day_by_day(daily):
    for server, last in ((0, 3), (1, 4)):
        rows = [row for number in range(1, last + 1) for row in day(number, 200)[server::2]]
        write(f"logs/{server}.csv", rows)
    first = daily("train", "m", "logs", *DATED, *LINEAR)["days"][0]
    assert first["rows"] == 200
    assert first["estimate"]["snips"]["value"] == pytest.approx(first["reward"])  # Still uniform.


def test_a_few_late_rows_are_judged_among_all_the_arms_of_their_day(daily):
    rows = [row | {"reward": 1} for row in day(1, 101)]
    daily("train", "m", write("a.csv", rows[1:]), *DATED, "agent=random")
    (late,) = daily("train", "m", write("b.csv", rows[:1]))["days"]
    assert late["estimate"]["ips"]["value"] == pytest.approx(1, abs=1e-4)


def test_without_times_rows_that_were_cut_from_several_days_are_known_as_trained_on(daily):
    daily("train", "m", write("a.csv", day(1)), write("b.csv", day(2)), *UNDATED, *LINEAR)
    found = daily("evaluate", "m", write("c.csv", day(1)[30:] + day(2)[30:]))
    assert "trained on 60 of these rows" in found["warnings"][0]["message"]


def test_a_stray_arm_beside_the_listed_ones_retires(daily):
    sample = write("a.csv", [*day(1), day(1)[0] | {"action": "typo"}])
    daily("init", "m", sample, "--actions", "arts,news,sport", *DATED, *LINEAR, "arms.idle_days=2")
    assert daily("train", "m", sample)["arms"] == 4
    assert daily("train", "m", write("b.csv", day(4)))["arms"] == 3


def test_a_teams_log_with_the_columns_of_act_keeps_its_encoding(daily):
    rows = [row | {"model_version": 1} for row in day(1, arms=("piłka", "świat"))]
    file = write("a.csv", rows, encoding="cp1250")
    daily("train", "m", file, *DATED, *LINEAR, "columns.encoding=cp1250")
    assert list(state("m")["schema/arms/unlisted"]) == ["piłka", "świat"]


def test_a_teams_own_action_column_wins_over_one_that_is_merely_named_action(daily):
    rows = renamed(day(1), action="article")
    file = write("a.csv", [row | {"action": "view", "model_version": 7} for row in rows])
    assert daily("train", "m", file, *DATED, *LINEAR, "columns.action=article")["arms"] == 3


def test_a_partitions_folder_gives_the_day(daily):
    for part in (0, 1):
        write(f"logs/dt=2026-01-05/{part}.csv", without(day(5)[part::2], "time"))
    Path("logs/README.txt").write_text("The logs.")
    result = daily("train", "m", "logs", "columns.time=dt", "columns.id=id", *LINEAR)
    assert learned(result) == {"2026-01-05": 60}


def test_the_end_of_a_file_whose_rows_repeat_is_known_as_trained_on(daily):
    rows = [row | {"age": int(row["age"]) // 10} for row in without(day(1, 600), "id", "time")]
    daily("train", "m", write("a.csv", rows), *LINEAR)
    found = daily("evaluate", "m", write("b.csv", rows[400:]))
    assert "trained on 200 of these rows" in found["warnings"][0]["message"]
