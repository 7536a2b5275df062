"""Reads a column of dates and times, in the spellings that logs and spreadsheets use."""

import datetime
import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.tables.settings import TimeSettings
from rlfw.tables.source import trimmed
from rlfw.tables.table import Chunk

DateOrder = Literal["auto", "day_first", "month_first"]
_RowError = Callable[[int, str], UsageError]
"""Makes the error for a row, from the end of a sentence about its cell."""

_SECOND, _DAY = 10**6, 86_400 * 10**6  # Microseconds.
_EPOCH = datetime.datetime(1970, 1, 1)
_YEARS = (1900, 2199)
_DAY_COUNTER_LIMIT = 10_000
_SERIAL_OF_EPOCH = 25_569  # A spreadsheet's day number for 1970-01-01.
_NUMBER = r"^\d+([.,]\d*)?([eE][-+]?\d{1,2})?$"
_GROUPED = r"^[1-9]\d{0,2}([,. ']\d{3}){3,}$"
_ROUNDED = r"^\d([.,]\d{0,5})?E\+\d\d$"

_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {
    name[:letters]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for letters in (3, 4, len(name))
}
# In hours. CST, IST and BST are left out, since each stands for several zones.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2}
_ZONES |= {"eet": 2, "eest": 3, "jst": 9, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6}
_ZONES |= {"pst": -8, "pdt": -7}

# The patterns match a cell's shape: its text in lower case, with 0 for each digit.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY_OF_MONTH, _MONTH = r"(?P<day>00?)(?:st|nd|rd|th)?", r"(?P<month>00?)"
_NAME, _YEAR = rf"(?P<name>{'|'.join(_MONTH_OF)})\.?", r"(?P<year>0000|00)"
_FRACTION = r"(?:[.,:](?P<fraction>0{1,6})0*)?"
_CLOCK = (
    rf"(?P<hour>00?)(?:[:.](?P<minute>00?)(?:[:.](?P<second>00?){_FRACTION})?)?"
    r"(?: *(?P<half>[ap])\.?m\.?)?"
)
_PACKED_CLOCK = rf"(?P<hour>00)(?P<minute>00)(?:(?P<second>00){_FRACTION})?"
_ZONE = (
    r"(?: *(?:(?:utc|gmt)? ?(?P<sign>[-+])(?P<hours>00?)(?::?(?P<minutes>00))?"
    r"(?: [a-z]{3,5}| ?\(.*\)|\[.*\])?|(?P<zone>[a-z]{1,5})(?:\[utc\])?))?"
)
_DATES = (
    rf"(?P<year>0000)(?P<mark>[-/.]) ?{_MONTH}(?P=mark) ?{_DAY_OF_MONTH}\.?",
    rf"{_DAY_OF_MONTH}\. ?{_MONTH}\. ?{_YEAR}\.?",
    rf"{_DAY_OF_MONTH}(?P<swappable>[-/]){_MONTH}(?P=swappable){_YEAR}",
    rf"{_DAY_OF_MONTH}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]+{_DAY_OF_MONTH}(?:, *|[-/ ]){_YEAR}",
    rf"(?P<year>0000)[-/ ]{_NAME}[-/ ]{_DAY_OF_MONTH}",
    r"(?P<year>0000)(?P<month>00)(?P<day>00)",
)
_PATTERNS = [
    re.compile(rf"\[?{pattern}\]?")
    for pattern in (
        *(rf"{_WEEKDAY}{date}(?:(?:[t_:]|,? +(?:at |- )?){_CLOCK}{_ZONE})?" for date in _DATES),
        rf"{_DATES[-1]}(?:[-t_ ]?{_PACKED_CLOCK}{_ZONE}|\.0)",
        rf"{_DATES[0]}t{_PACKED_CLOCK}{_ZONE}",
        rf"{_WEEKDAY}{_NAME} +{_DAY_OF_MONTH} {_CLOCK}{_ZONE} (?P<year>0000)",
    )
]
_SHAPES = np.frombuffer(re.sub(rb"\d", b"0", bytes(range(256)).lower()), np.uint8)
"""Maps each byte to the one that stands for it in a shape."""


class _DateFields(NamedTuple):
    """The parts of dates as written, each `[cells]`, and not yet checked against the calendar."""

    known: Array
    """Whether the cell is spelled like a date. If not, the other fields mean nothing."""
    year: Array
    month: Array
    day: Array
    swappable: Array
    """Whether `day` and `month` may be the other way round."""
    clock: Array
    """Microseconds since midnight; -1 where the time of day or its offset is impossible."""
    zoned: Array
    offset: Array
    """Microseconds ahead of UTC, where `zoned`."""


class Times:
    """Parses columns of times, and tells the calendar day of each time."""

    def __init__(self, settings: TimeSettings) -> None:
        self._settings, self._zone = settings, settings.zone()
        self.order: DateOrder = settings.dates
        """Whether the day or the month comes first. Once shown, it holds for later files."""

    def read(self, chunk: Chunk, name: str) -> Array:
        """Returns the column's times as int64 microseconds since 1970 UTC."""
        columns = (other.cells(name) for other in chunk.table.chunks())
        times, self.order = self._read(
            chunk.cells(name), lambda row, problem: chunk.fault(row, name, problem), columns
        )
        return times

    def parse(self, text: str, key: str) -> int:
        """Parses one time, as typed after the flag `key`. Does not change `order`."""
        cells = trimmed(pa.array([text.encode(errors="replace")], pa.string()))
        times, _ = self._read(
            cells, lambda _, problem: UsageError(f'{key}: "{text}" {problem}'), ()
        )
        return int(times[0])

    def days(self, times: Array) -> Array:
        """Returns each time's calendar day in the zone, as int64 days since 1970-01-01."""
        times = np.asarray(times, np.int64)
        days: Array = (times + self._offsets(times, local=False)) // _DAY
        return days

    def _read(
        self, cells: pa.Array, error: _RowError, column: Iterable[pa.Array]
    ) -> tuple[Array, DateOrder]:
        times, local, is_number = _read_numbers(cells, error)
        order, rows = self.order, np.flatnonzero(~is_number)
        if len(rows):

            def date_error(row: int, problem: str) -> UsageError:
                return error(int(rows[row]), problem)

            dates = _split_dates(cells.take(rows))
            if not dates.known.all():
                row = int(rows[dates.known.argmin()])
                raise error(row, _explain_unknown(cells[row].as_py()))
            order = self._resolve_order(dates, date_error, column)
            times[rows] = _to_microseconds(dates, order, date_error) - dates.offset
            local[rows] = ~dates.zoned
        times[local] -= self._offsets(times[local], local=True)
        return times, order

    def _resolve_order(
        self, dates: _DateFields, error: _RowError, column: Iterable[pa.Array]
    ) -> DateOrder:
        key = f"{self._settings.prefix}dates"
        order = _infer_order(dates) if self.order == "auto" else self.order
        either = (
            dates.swappable & (dates.day != dates.month) & (dates.day <= 12) & (dates.month <= 12)
        )
        if order == "auto" and either.any():
            shown = (_infer_order(_split_dates(cells)) for cells in column)  # The whole column.
            order = next((one for one in shown if one != "auto"), order)
            if order == "auto":
                problem = "may have the day or the month first."
                advice = f"Set {key}=day_first or {key}=month_first."
                raise error(int(either.argmax()), f"{problem} {advice}")
        other: DateOrder = "day_first" if order == "month_first" else "month_first"
        if (against := _proves_order(dates, other)).any():
            cause = "other dates do not. Write them all in one order."
            if self._settings.dates != "auto":
                cause = f"{key}={order}. Correct it, or set {key}={other}."
            raise error(int(against.argmax()), f"has the {other.replace('_', ' ')}, but {cause}")
        return order

    def _offsets(self, times: Array, *, local: bool) -> Array:
        """How far the zone is ahead of UTC. `local` times are as its clocks showed them.

        A time that the clocks skipped or repeated takes the offset from before the change.
        """

        def at(seconds: Array) -> Array:
            distinct, codes = np.unique(seconds, return_inverse=True)
            offsets = [self._offset(second, local) for second in distinct.tolist()]
            return np.array(offsets, np.int64)[codes]

        if (fixed := self._zone.utcoffset(None)) is not None:
            return np.full(len(times), int(fixed.total_seconds()) * _SECOND)
        days, codes = np.unique(times // _DAY, return_inverse=True)
        first, last = at(days * 86_400), at(days * 86_400 + 86_399)
        offsets: Array = first[codes]
        changing = (first != last)[codes]
        offsets[changing] = at(times[changing] // _SECOND)
        return offsets

    def _offset(self, second: int, local: bool) -> int:
        moment = (_EPOCH + datetime.timedelta(seconds=second)).replace(tzinfo=self._zone)
        offset = (moment if local else self._zone.fromutc(moment)).utcoffset()
        return int(offset.total_seconds()) * _SECOND if offset else 0


def _read_numbers(cells: pa.Array, error: _RowError) -> tuple[Array, Array, Array]:
    """Reads day counters, spreadsheet days and Unix times.

    Returns the times, a mask of those that are local, and a mask of the cells that were read.
    """
    if (grouped := pc.match_substring_regex(cells, _GROUPED)).true_count:
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, r"\D", ""), cells)
    times, numeric = np.zeros(len(cells), np.int64), pc.match_substring_regex(cells, _NUMBER)
    if not numeric.true_count:
        return times, np.zeros(len(cells), bool), np.zeros(len(cells), bool)
    if (rounded := pc.match_substring_regex(cells, _ROUNDED)).true_count:
        problem = "was rounded by a spreadsheet. Save the column with all of its digits."
        raise error(pc.index(rounded, True).as_py(), problem)
    # A float64 holds microseconds exactly, but not nanoseconds.
    nanoseconds = pc.and_(pc.equal(pc.binary_length(cells), 19), pc.ascii_is_decimal(cells))
    text = pc.if_else(nanoseconds, pc.utf8_slice_codeunits(cells, 0, 16), cells)
    text = pc.replace_substring(pc.if_else(numeric, text, "-1"), ",", ".")
    values = text.cast(pa.float64()).to_numpy()

    def within(low: float, high: float) -> Array:
        inside: Array = (low <= values) & (values < high)
        return inside

    counter, serial = (
        within(0, _DAY_COUNTER_LIMIT) & (values % 1 == 0),
        within(_DAY_COUNTER_LIMIT, 1e5),
    )
    if counter.any() and (others := ~counter & (pc.binary_length(cells).to_numpy() > 0)).any():
        problem = "is unlike the rest of its column. Give every row a time, or every row a day "
        row = (counter if counter.sum() <= others.sum() else others).argmax()
        raise error(int(row), f"{problem}number below {_DAY_COUNTER_LIMIT:,}.")
    times[counter] = values[counter] * _DAY
    # A spreadsheet keeps milliseconds.
    times[serial] = np.rint((values[serial] - _SERIAL_OF_EPOCH) * (_DAY / 1000)) * 1000
    is_number = counter | serial
    packed = within(_YEARS[0] * 1e8, (_YEARS[1] + 1) * 1e8)  # As 202612251030 is.
    for per_second in (1, 1e3, 1e6, 1e9):
        unix = within(1e8 * per_second, 7.2e9 * per_second) & ~packed  # 1973 to 2198.
        times[unix] = np.rint(values[unix] * (_SECOND / per_second))
        is_number |= unix
    return times, counter | serial, is_number


def _proves_order(dates: _DateFields, order: DateOrder) -> Array:
    day, month = (dates.day, dates.month) if order == "day_first" else (dates.month, dates.day)
    shows: Array = dates.swappable & (day > 12) & (day <= 31) & (month <= 12)
    return shows


def _infer_order(dates: _DateFields) -> DateOrder:
    """The order that the first unambiguous date has, or "auto" if there is none."""
    day_first = _proves_order(dates, "day_first")
    if not (showing := day_first | _proves_order(dates, "month_first")).any():
        return "auto"
    return "day_first" if day_first[showing.argmax()] else "month_first"


def _to_microseconds(dates: _DateFields, order: DateOrder, error: _RowError) -> Array:
    """Checks the dates, and returns microseconds since 1970 as if every zone were UTC."""
    swapped = dates.swappable & (order == "month_first")
    day, month = np.where(swapped, [dates.month, dates.day], [dates.day, dates.month])
    months = ((dates.year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (np.astype(m, "datetime64[D]").view(np.int64) for m in (months, months + 1))
    possible = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    possible &= dates.clock >= 0
    if not possible.all():
        raise error(int(possible.argmin()), "is not a possible date or time. Correct it.")
    if (far := (dates.year < _YEARS[0]) | (dates.year > _YEARS[1])).any():
        raise error(
            int(far.argmax()), f"is not in the years {_YEARS[0]} to {_YEARS[1]}. Correct it."
        )
    times: Array = (first + day - 1) * _DAY + dates.clock
    return times


def _split_dates(cells: pa.Array) -> _DateFields:
    """Finds the year, month and so on. Only the distinct shapes are matched, which are few."""
    if pc.string_is_ascii(cells).false_count:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells)]
    text = np.frombuffer(data or b"0", np.uint8)
    buffers = [None, offsets, pa.py_buffer(_SHAPES[text])]
    shapes = pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
    coded = shapes.dictionary_encode()
    codes, found = (
        coded.indices.to_numpy(),
        list(map(_match_with_known_zone, coded.dictionary.to_pylist())),
    )
    groups = [match.groupdict() if match else {} for match in found]

    def number(field: str) -> tuple[Array, Array]:
        """Returns the field's value in each cell, and its number of digits."""
        spans = [m.span(field) if m and field in m.re.groupindex else (0, 0) for m in found]
        first, last = np.array(spans, int).reshape(-1, 2).T
        places, width = starts + first[codes], (last - first)[codes]
        value = np.zeros(len(cells), np.int64)
        for digit in range(width.max(initial=0)):
            digits = text.take(places + digit, mode="clip") - ord("0")
            value = np.where(digit < width, value * 10 + digits, value)
        return value, width

    def word(field: str, meanings: dict[str, int]) -> Array:
        of_shapes = [meanings.get(group.get(field) or "", 0) for group in groups]
        values: Array = np.array(of_shapes, int)[codes]
        return values

    (year, year_digits), (fraction, decimals) = number("year"), number("fraction")
    hour, minute, second = (number(field)[0] for field in ("hour", "minute", "second"))
    half, sign = word("half", {"a": 1, "p": 2}), word("sign", {"+": 1, "-": -1})
    hours, minutes = number("hours")[0], number("minutes")[0]
    possible = (minute < 60) & (second <= 60) & (hours <= 14) & (minutes < 60)
    possible &= (half == 0) | (hour <= 12)
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    # A leap second stays in its day.
    seconds = (hour * 60 + minute) * 60 + np.minimum(second, 59)
    clock = seconds * 10**6 + fraction * 10 ** (6 - decimals)
    return _DateFields(
        known=np.array([match is not None for match in found], bool)[codes],
        year=year + np.where(year_digits == 2, np.where(year < 69, 2000, 1900), 0),
        month=number("month")[0] + word("name", _MONTH_OF),
        day=number("day")[0],
        swappable=word("swappable", {"/": 1, "-": 1}) > 0,
        clock=np.where(possible & (clock <= 86_400 * 10**6), clock, -1),
        zoned=(sign != 0) | (word("zone", dict.fromkeys(_ZONES, 1)) > 0),
        offset=(sign * (hours * 60 + minutes) + word("zone", _ZONES) * 60) * 60 * 10**6,
    )


def _explain_unknown(cell: str) -> str:
    """Says why a cell is not a date, as the end of a sentence about it."""
    shape = re.sub(r"\d", "0", cell.lower())
    if not cell:
        return "is not a time. Give every row one."
    if ":" in cell and re.fullmatch(_CLOCK + _ZONE, shape):
        return "is a time of day without a date. Write both in one column: 2026-12-25 10:30."
    if (match := _first_match(shape)) and match["zone"]:
        return (
            f"is in {match['zone'].upper()}, which is not a zone or stands for several. "
            "Write its offset, such as +02:00, or take it away."
        )
    return "is not a time. Write it as 2026-12-25 10:30:00, or as Unix seconds."


def _first_match(shape: str) -> re.Match[str] | None:
    if len(shape) > 100:
        return None
    return next(filter(None, (pattern.fullmatch(shape) for pattern in _PATTERNS)), None)


def _match_with_known_zone(shape: str) -> re.Match[str] | None:
    match = _first_match(shape)
    return match if match and (match["zone"] or "z") in _ZONES else None
