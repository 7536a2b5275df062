"""Splits delimited text into records with Arrow, however many fields each has."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlfw.core.types import Array
from rlfw.tables.settings import MOST_COLUMNS

QUOTED = r'"[^"]*(?:""[^"]*)*(?:"|\Z)'
_WIDEST = 2 * MOST_COLUMNS
"""A record with more fields is not split, since no table can have it."""
_STAND_IN = "\x1f"
"""For a separator that Arrow does not take."""


class Records(NamedTuple):
    """Those of a text that have the same number of fields."""

    first_lines: Array
    """`[records]`, counted from 0."""
    last_lines: Array
    fields: list[pa.Array]


def split(data: bytes, separator: str, usual_width: int) -> tuple[list[Records], bytes]:
    """Takes whole lines of UTF-8. Also returns those of a last record whose quote is still open."""
    plain, delimiter = _plain(data, separator)
    others: defaultdict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    # One more record comes last: a blank one, or the open one that swallows it.
    usual = _fields(plain + b"\n", delimiter, min(usual_width, _WIDEST), set_aside)
    aside = [number for rows in others.values() for number in rows]
    count = len(usual[0]) + len(aside)
    groups = [(np.delete(np.arange(count), aside), usual)]
    for width, rows in others.items():
        if width > _WIDEST:
            fields = [pa.array(rows.values(), pa.string()), *[pa.repeat("?", len(rows))] * _WIDEST]
        else:
            fields = _fields("\n".join([*rows.values(), ""]).encode(), delimiter, width)
        groups.append((np.array(list(rows)), fields))

    lengths, lines = np.ones(count, int), data.count(b"\n")
    for own, fields in groups if count <= lines else ():
        lengths[own] += sum(pc.count_substring(one, "\n").to_numpy() for one in fields)
    starts, records = np.cumsum(lengths) - lengths, []
    for own, fields in groups:
        if len(own := own[own < count - 1]):
            if delimiter != separator:
                fields = [pc.replace_substring(one, delimiter, separator) for one in fields]
            fields = [one[: len(own)] for one in fields]
            records.append(Records(starts[own], starts[own + 1] - 1, fields))
    return records, data.split(b"\n", starts[-1])[-1] if starts[-1] < lines else b""


def _fields(data: bytes, delimiter: str, width: int, set_aside: object = None) -> list[pa.Array]:
    names = [str(number) for number in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def _plain(data: bytes, separator: str) -> tuple[bytes, str]:
    """Arrow takes one ASCII character as the delimiter, and no spaces before a quote."""
    if separator == " ":
        cells = re.sub(rf"[ \t]*({QUOTED}|[^ \t\n]+)[ \t]*", rf"\1{_STAND_IN}", data.decode())
        return cells.replace(f"{_STAND_IN}\n", "\n").encode(), _STAND_IN
    if not "\0" < separator < "\x80":
        data, separator = data.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
    if b'"' in data and b' "' in data:
        data = re.sub(rf"(?m)(^|{re.escape(separator)}) *({QUOTED})".encode(), rb"\1\2", data)
    return data, separator
