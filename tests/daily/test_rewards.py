"""Rewards that come later. The days have a decision each hour."""

import datetime
import uuid

import pyarrow as pa
import pyarrow.parquet
import pytest

from benchmarks.news_site import Site
from rlfw.core.types import Regret
from tests.daily.logs import BY_ID, LINEAR, day, learned, total, weights, without, write

WINDOW = (*BY_ID, *LINEAR, "rewards.window_hours=6")


def decisions(number):
    return write(f"log{number}.csv", without(day(number, 24), "reward"))


def clicks(*events, name="clicks.csv"):
    """Each is the hour of a decision of day 1, the click's time, and perhaps its value."""
    header = ["id", "time", "reward"][: len(events[0])]
    rows = [(f"01{hour:05}", f"2026-01-{time}", *rest) for hour, time, *rest in events]
    return "--rewards", write(name, [dict(zip(header, row, strict=True)) for row in rows])


def earned(result):
    return pytest.approx(sum(one["rows"] * (one["reward"] or 0) for one in result["days"]))


def test_a_decision_waits_until_its_window_closes_even_if_its_click_has_come(daily):
    first = daily("train", "m", decisions(1), *clicks((2, "01 03:00"), (20, "01 21:00")), *WINDOW)
    assert (total(first), first["pending"], earned(first)) == (18, 6, 1)
    second = daily("train", "m", decisions(2), *clicks((23, "02 01:00")))
    assert learned(second) == {"2026-01-01": 6, "2026-01-02": 18}
    assert earned(second) == 2


def test_a_decision_without_a_click_gets_the_default(daily):
    result = daily("train", "m", decisions(1), *WINDOW, "rewards.default=-1")
    assert earned(result) == -18


def test_a_click_after_the_window_is_counted_and_left_out(daily):
    first = daily("train", "m", decisions(1), *clicks((0, "01 06:00"), (1, "01 07:01")), *WINDOW)
    assert (earned(first), first["late_rewards"]) == (1, 1)
    second = daily("train", "m", *clicks((2, "01 03:00"), name="forgotten.csv"))
    assert (total(second), second["late_rewards"]) == (0, 1)


@pytest.mark.parametrize(("repeats", "expected"), [("max", 3), ("sum", 7), ("first", 2)])
def test_repeated_rewards_count_as_told_and_a_longer_file_repeats_none(daily, repeats, expected):
    events = [(20, "01 21:00", 2), (20, "01 21:00", 2), (20, "01 22:00", 3)]
    daily("train", "m", decisions(1), *clicks(*events[:2]), *WINDOW, f"rewards.repeats={repeats}")
    assert earned(daily("train", "m", decisions(2), *clicks(*events))) == expected


def test_a_click_that_comes_before_its_log_waits_for_it(daily):
    daily("init", "m", decisions(1), "--actions", "arts,news", *WINDOW)
    daily("train", "m", *clicks((2, "01 03:00")))
    assert "No decision has the id of 1 reward" in daily.err
    assert earned(daily("train", "m", decisions(1))) == 1


def test_until_closes_the_windows_without_another_log(daily):
    daily("train", "m", decisions(1), *WINDOW)
    result = daily("train", "m", "--until", "2026-01-02 03:00")
    assert (total(result), result["pending"]) == (4, 2)


def test_a_log_that_comes_again_with_its_rewards_filled_in_updates_waiting_rows(daily):
    rows = [row | {"reward": ""} for row in day(1, 24)]
    daily("train", "m", write("log.csv", rows), *WINDOW)
    rows[22]["reward"] = 5
    assert earned(daily("train", "m", write("log.csv", rows), decisions(2))) == 5


def test_without_times_each_file_moves_the_clock_by_a_day(daily):
    settings = ("columns.id=id", "columns.ignore=[time]", "rewards.window_hours=24", *LINEAR)
    assert daily("train", "m", decisions(1), *settings)["pending"] == 24
    result = daily("train", "m", decisions(2), *clicks((3, "09 00:00")))
    assert (learned(result), earned(result)) == ({"log1.csv": 24}, 1)


def test_a_folder_may_hold_the_logs_and_the_clicks(daily):
    decisions(1)
    assert earned(daily("train", "m", ".", *clicks((2, "01 03:00")), *WINDOW)) == 1


def test_what_is_missing_for_late_rewards_is_named(refused):
    log = decisions(1)
    assert "set rewards.window_hours" in refused("train", "m", log, *BY_ID)
    assert "columns.id=NAME" in refused("train", "m", log, "rewards.window_hours=6")
    whole = write("whole.csv", day(1))
    assert "rewards.window_hours=24" in refused("train", "m", whole, *clicks((1, "01")), *BY_ID)


def test_evaluate_joins_the_clicks_and_leaves_open_windows_out(daily):
    found = daily("evaluate", "uniform", decisions(1), *clicks((2, "01 03:00")), *WINDOW)
    assert (found["rows"], found["logged"]["value"]) == (18, pytest.approx(1 / 18))
    assert "pending" in [one["code"] for one in found["warnings"]]


@pytest.mark.slow
def test_days_of_news_through_files_beat_uniform_and_equal_one_call(daily, tmp_path):
    site, settings = Site(tmp_path, 400, seed=0), (*LINEAR, "agent.alpha=0.1")
    site.run(daily, "each", 8, *settings)
    site.train_at_once(daily, "once", *settings)
    assert sum(site.regrets[4:], Regret()).normalized < 60
    assert weights("each") == weights("once")


def test_a_log_that_slips_in_among_the_rewards_is_refused(daily, refused):
    daily("train", "m", decisions(1), *WINDOW)
    assert "none had a reward" in daily.err
    assert "Name the logs before" in refused("train", "m", *clicks((1, "01")), decisions(2))


def test_a_stray_date_in_the_future_does_not_set_the_clock(daily, refused):
    def ahead(*days):
        times = (datetime.date.today() + datetime.timedelta(count) for count in days)
        return write("a.csv", [row | {"time": next(times)} for row in day(1, len(days))])

    assert "in the future" in refused("train", "m", ahead(-1, 0, 60), *WINDOW)
    assert total(daily("train", "m", ahead(*range(30)), *WINDOW)) == 29


def test_the_first_version_of_a_model_has_not_heard_the_first_calls_clicks(daily):
    files = (decisions(1), *clicks((2, "01 03:00")))
    daily("train", "m", *files, *WINDOW)
    daily("rollback", "m")
    assert earned(daily("train", "m", *files)) == 1


def test_waiting_rows_that_expired_from_a_version_are_new_again_after_a_rollback(daily):
    logs = [decisions(number) for number in (1, 2, 3, 4)]
    for log in logs:
        daily("train", "m", log, *clicks((22, "01 23:00")), *WINDOW, "keep.row_days=2")
    daily("rollback", "m", "--version", "1")
    result = daily("train", "m", *logs)
    assert (learned(result)["2026-01-01"], earned(result)) == (6, 1)


def test_neither_another_row_with_its_id_nor_a_stale_export_changes_a_waiting_reward(daily):
    rows = [row | {"reward": int(n == 22)} for n, row in enumerate(day(1, 24))]
    daily("train", "m", write("log.csv", rows), *WINDOW)
    stale = [rows[22] | {"reward": 0}, rows[23] | {"action": "other", "reward": 100}]
    assert earned(daily("train", "m", write("stale.csv", stale), decisions(2))) == 1


def test_until_leaves_later_decisions_their_windows(daily):
    assert daily("train", "m", decisions(1), "--until", "2062-01-02", *WINDOW)["pending"] == 0
    assert daily("train", "m", decisions(2))["pending"] == 6


def test_a_day_without_any_click_is_named_and_so_are_clicks_before_their_decisions(daily):
    events = [(hour, "01 19:00") for hour in range(19, 24)]
    daily("train", "m", decisions(1), *clicks(*events), *WINDOW)
    daily("train", "m", decisions(2))
    assert "18 rows of 2026-01-02 closed, and none had a reward" in daily.err
    assert "4 rewards came well before" in daily.err


def test_the_window_cannot_be_dropped_while_rows_wait(daily, refused):
    daily("train", "m", decisions(1), *WINDOW)
    assert "still wait" in refused("train", "m", "rewards.window_hours=null")


def test_uuids_in_parquet_join_their_text_in_a_log(daily):
    rows = [row | {"id": uuid.UUID(int=n)} for n, row in enumerate(day(1, 24))]
    ids = pa.array([rows[3]["id"].bytes], pa.uuid())
    pyarrow.parquet.write_table(pa.table({"id": ids}), "clicks.parquet")
    log = write("a.csv", without(rows, "reward"))
    assert earned(daily("train", "m", log, "--rewards", "clicks.parquet", *WINDOW)) == 1
