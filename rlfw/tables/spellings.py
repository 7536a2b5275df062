"""Finds the year, month, day and so on in cells that spell a date."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array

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

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY, _MONTH = r"(?P<day>00?)(?:st|nd|rd|th)?", r"(?P<month>00?)"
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
    rf"(?P<year>0000)(?P<mark>[-/.]) ?{_MONTH}(?P=mark) ?{_DAY}\.?",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}\.?",
    rf"{_DAY}(?P<open>[-/]){_MONTH}(?P=open){_YEAR}",
    rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]+{_DAY}(?:, *|[-/ ]){_YEAR}",
    rf"(?P<year>0000)[-/ ]{_NAME}[-/ ]{_DAY}",
    r"(?P<year>0000)(?P<month>00)(?P<day>00)",
)
_PATTERNS = [
    re.compile(rf"\[?{pattern}\]?")
    for pattern in (
        *(rf"{_WEEKDAY}{date}(?:(?:[t_:]|,? +(?:at |- )?){_CLOCK}{_ZONE})?" for date in _DATES),
        rf"{_DATES[-1]}(?:[-t_ ]?{_PACKED_CLOCK}{_ZONE}|\.0)",
        rf"{_DATES[0]}t{_PACKED_CLOCK}{_ZONE}",
        rf"{_WEEKDAY}{_NAME} +{_DAY} {_CLOCK}{_ZONE} (?P<year>0000)",
    )
]
_SHAPES = np.frombuffer(re.sub(rb"\d", b"0", bytes(range(256)).lower()), np.uint8)
"""For each byte, what stands for it in a shape."""


@dataclass(frozen=True)
class Spelled:
    """Each field is `[cells]`. The numbers are not checked against the calendar."""

    known: Array
    """Whether the cell is spelled like a date. If not, the other fields mean nothing."""
    year: Array
    month: Array
    day: Array
    open: Array
    """Whether `day` and `month` may be the other way round."""
    clock: Array
    """Microseconds since midnight; -1 where the time of day or its offset is impossible."""
    zoned: Array
    offset: Array
    """Microseconds ahead of UTC, where `zoned`."""


def spelled(cells: pa.Array) -> Spelled:
    """Cells that differ only in digits have one shape, and each shape is matched just once."""
    if pc.string_is_ascii(cells).false_count:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells)]
    text = np.frombuffer(data or b"0", np.uint8)
    buffers = [None, offsets, pa.py_buffer(_SHAPES[text])]
    shapes = pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
    coded = shapes.dictionary_encode()
    codes, found = coded.indices.to_numpy(), list(map(_matched, coded.dictionary.to_pylist()))
    groups = [match.groupdict() if match else {} for match in found]

    def number(field: str) -> tuple[Array, Array]:
        """Its value, and how many digits it has."""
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
    return Spelled(
        known=np.array([match is not None for match in found], bool)[codes],
        year=year + np.where(year_digits == 2, np.where(year < 69, 2000, 1900), 0),
        month=number("month")[0] + word("name", _MONTH_OF),
        day=number("day")[0],
        open=word("open", {"/": 1, "-": 1}) > 0,
        clock=np.where(possible & (clock <= 86_400 * 10**6), clock, -1),
        zoned=(sign != 0) | (word("zone", dict.fromkeys(_ZONES, 1)) > 0),
        offset=(sign * (hours * 60 + minutes) + word("zone", _ZONES) * 60) * 60 * 10**6,
    )


def why_unknown(cell: str) -> str:
    """The end of a sentence about a cell that is not `known`."""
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


def _matched(shape: str) -> re.Match[str] | None:
    match = _first_match(shape)
    return match if match and (match["zone"] or "z") in _ZONES else None
