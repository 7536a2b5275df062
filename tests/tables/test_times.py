import datetime
import zoneinfo

import numpy as np
import pyarrow as pa
import pytest

from rlfw.core.errors import UsageError
from rlfw.tables import files
from rlfw.tables.settings import TimeSettings
from rlfw.tables.table import Table
from rlfw.tables.times import Times

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86_400 * 10**6
CHRISTMAS = 56 * 365 + 14 + 358
"""2026-12-25, in days: 56 years, their leap days, and the days of 2026 before it."""
MIDNIGHT = CHRISTMAS * DAY
HALF_PAST_TEN = MIDNIGHT + 10 * HOUR + HOUR // 2


class Daily(TimeSettings):
    prefix = "read."


def read(cells, times=None, **settings):
    times = times or Times(Daily(**settings))
    chunks = Table.of({"t": cells}, "the log").chunks()
    return [time for chunk in chunks for time in times.read(chunk, "t").tolist()]


AT_HALF_PAST_TEN = """
2026-12-25T10:30:00|2026-12-25 10:30|2026-12-25t10:30:00z|2026-12-25 10:30:00.000000000Z
2026-12-25 10:30:00 UTC|2026-12-25 10:30 GMT|2026-12-25T12:30:00+02:00|2026-12-25 05:30:00-05
2026-12-25 16:00:00 +0530|2026-12-25 11:30 UTC+1|2026-12-25T11:30+01:00[Europe/Paris]
2026-12-25 11:30:00 +0100 CET|2026-12-25 05:30 EST|2026/12/25 10:30|2026.12.25 10:30
20261225T103000|20261225T103000Z|20261225103000|202612251030|20261225 10:30:00
25.12.2026 10:30|25.12.26, 10.30|25. 12. 2026 10:30|25/12/2026 10:30:00|25-12-26 10:30
25/12/2026 10:30 AM|25/12/2026, 10:30:00\u202fa.m.|25 Dec 2026 10:30|25-DEC-26 10.30.00.000 AM
Dec 25, 2026 10:30am|Friday, December 25th, 2026 at 10:30|25DEC2026:10:30:00
Fri, 25 Dec 2026 10:30:00 +0000|25/Dec/2026:11:30:00 +0100|[25/Dec/2026:10:30:00 +0000]
Fri Dec 25 10:30:00 2026|Fri Dec 25 10:30:00 UTC 2026
Fri Dec 25 2026 11:30:00 GMT+0100 (Central European Standard Time)
1798194600|1798194600.0|1798194600000|1798194600000000|1798194600000000999|1.7981946e+09
1,798,194,600|46381.4375|46381,4375
""".replace("\n", "|").strip("|").split("|")  # fmt: skip


@pytest.mark.parametrize("cell", AT_HALF_PAST_TEN)
def test_every_spelling_gives_the_same_time(cell):
    assert read([cell]) == [HALF_PAST_TEN]


def test_spellings_may_be_mixed_in_a_column():
    assert set(read(AT_HALF_PAST_TEN)) == {HALF_PAST_TEN}


def test_a_date_alone_is_midnight_in_the_zone():
    cells = ["2026-12-25", "2026/12/25", "20261225", "20261225.0", "12/25/26", "25-Dec-26", "46381"]
    assert set(read(cells, timezone="+02:00")) == {MIDNIGHT - 2 * HOUR}


def test_a_time_that_names_its_zone_ignores_the_setting():
    cells = ["2026-12-25 10:30Z", "1798194600", "2026-12-25 19:30"]
    assert set(read(cells, timezone="Asia/Tokyo")) == {HALF_PAST_TEN}


def test_fractions_are_kept_to_the_microsecond():
    cells = ["2026-12-25 10:30:00,5", "2026-12-25 10:30:00.1234569", "1798194600.000001"]
    cells += ["1798194600123", "1798194600123456999"]
    assert [t - HALF_PAST_TEN for t in read(cells)] == [500_000, 123_456, 1, 123_000, 123_456]


def test_the_ends_of_a_day_and_of_its_halves():
    clocks = ["12:00 AM", "12:00 PM", "1:00 PM", "9 pm", "24:00:00", "23:59:60"]
    hours = [0, 12 * HOUR, 13 * HOUR, 21 * HOUR, DAY, DAY - SECOND]
    assert [t - MIDNIGHT for t in read([f"12/25/2026 {clock}" for clock in clocks])] == hours


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata", "-03:00"])
def test_arrow_timestamps_keep_their_instant(unit, zone):
    stamps = pa.array([HALF_PAST_TEN], pa.timestamp("us", zone)).cast(pa.timestamp(unit, zone))
    assert read(stamps) == [HALF_PAST_TEN]
    assert read(pa.array([CHRISTMAS], pa.date32())) == [MIDNIGHT]


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "Pacific/Auckland", "-11:00"])
def test_each_small_whole_number_is_a_day_of_its_own(zone):
    times = Times(Daily(timezone=zone))
    assert times.days(np.array(read(range(10_000), times))).tolist() == list(range(10_000))


def test_days_begin_at_midnight_in_the_zone():
    moments = np.array([MIDNIGHT + 5 * HOUR - 1, MIDNIGHT + 5 * HOUR])
    days = Times(Daily(timezone="America/New_York")).days(moments)
    assert days.tolist() == [CHRISTMAS - 1, CHRISTMAS]


def test_skipped_and_repeated_times_take_the_offset_from_before_the_change():
    local = ["2026-03-29 02:30", "2026-03-29 03:00", "2026-10-25 02:30", "2026-10-25 03:00"]
    utc = ["2026-03-29 01:30", "2026-03-29 01:00", "2026-10-25 00:30", "2026-10-25 02:00"]
    assert read(local, timezone="Europe/Berlin") == read(utc)


@pytest.mark.parametrize("name", ["America/Santiago", "Australia/Lord_Howe"])
def test_times_and_days_agree_with_the_standard_library(name):
    zone, times = zoneinfo.ZoneInfo(name), Times(Daily(timezone=name))
    seconds = np.random.default_rng(0).integers(10**9, 3 * 10**9, 5000)
    moments = [datetime.datetime.fromtimestamp(s, zone).replace(fold=0) for s in seconds.tolist()]
    found = read([f"{m.month}/{m.day}/{m:%Y %I:%M:%S %p}" for m in moments], times)
    assert found == [int(moment.timestamp()) * SECOND for moment in moments]
    days = [(moment.date() - datetime.date(1970, 1, 1)).days for moment in moments]
    assert times.days(seconds * SECOND).tolist() == days


def test_a_later_chunk_settles_the_order_and_it_holds_for_later_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 1)
    (path := tmp_path / "log.csv").write_text("t,x\n12/1/2026,1\n12/2/2026,2\n12/25/2026,3\n")
    times = Times(Daily())
    assert times.read(next(Table(path).chunks()), "t").tolist() == [MIDNIGHT - 24 * DAY]
    assert times.order == "month_first"
    assert read(["12/3/2026"], times) == [MIDNIGHT - 22 * DAY]
    with pytest.raises(UsageError, match="has the day first, but other dates do not"):
        read(["25/12/2026"], times)


def test_dates_that_need_no_order_do_not_settle_it():
    times = Times(Daily())
    assert read(["12/12/2026", "1.12.2026"], times) == [MIDNIGHT - 13 * DAY, MIDNIGHT - 24 * DAY]
    assert times.order == "auto"


def test_the_setting_decides_an_open_order():
    assert read(["1/12/2026"], dates="day_first") == read(["12/1/2026"], dates="month_first")
    with pytest.raises(UsageError, match=r"but read\.dates=day_first.*set read\.dates=month_first"):
        read(["12/25/2026"], dates="day_first")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/1/26", "1/2/26"], "Set read.dates=day_first or read.dates=month_first"),
        (["25/12/2026", "12/26/2026"], "has the month first, but other dates do not"),
        (["2026-12-25", ""], "the empty cell is not a time"),
        (["3", ""], "the empty cell is not a time"),
        (["2026-12-25", "2026-02-29"], "not a possible date"),
        (["2026-12-25", "13/13/2026"], "not a possible date"),
        (["2026-12-25", "2026-12-25 24:01"], "not a possible date"),
        (["2026-12-25", "2026-12-25 13:00 PM"], "not a possible date"),
        (["2026-12-25", "0001-01-01"], "not in the years 1900 to 2199"),
        (["2026-12-25", "10:30:00"], "a time of day without a date"),
        (["2026-12-25", "2026-12-25 10:30 IST"], "is in IST"),
        (["2026-12-25", "yesterday"], "is not a time"),
        (["2026-12-25", "0.4375"], "is not a time"),
        (["2026-12-25", "-1"], "is not a time"),
        (["2026-12-25", "1234567"], "is not a time"),
        (["1798194600", "0"], "is unlike the rest of its column"),
        (["9999", "10000", "9998"], "is unlike the rest of its column"),
        (["1798194600000", "1.79819E+12"], "rounded by a spreadsheet"),
    ],
)
def test_a_bad_cell_is_refused_with_its_place(cells, message):
    with pytest.raises(UsageError, match=f"the log, row 2, column t: .*{message}"):
        read(cells)


def test_a_typed_time_names_its_flag_and_settles_nothing():
    times = Times(Daily(timezone="+01:00"))
    assert times.parse(" 25/12/2026 11:30 ", "--until") == HALF_PAST_TEN
    with pytest.raises(UsageError, match='--until: "1/2/2026" may have the day or the month'):
        times.parse("1/2/2026", "--until")
    with pytest.raises(UsageError, match='--until: "" is not a time'):
        times.parse("", "--until")


@pytest.mark.parametrize("zone", ["Europe/Pariss", "", "Europe", "+25:00"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(UsageError, match=r"read\.timezone=.* is not a time zone"):
        Daily(timezone=zone)
