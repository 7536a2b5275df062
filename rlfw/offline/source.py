"""What the reader of each format gives: a header, and blocks of cells as text."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array
from rlfw.offline.numbers import Notation
from rlfw.offline.settings import ReadSettings

BLOCK_CHARACTERS = 2**23
_PADDING = " \t\n\r\0\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"


@dataclass(frozen=True)
class Block:
    lines: Array
    """`[rows]`: where each row starts, counted from 1."""
    columns: Sequence[pa.Array]
    """Strings without nulls, an array for each entry of the header."""


class Source(Protocol):
    header: Sequence[str]
    header_line: int
    """0 unless a line of the file was taken as the header."""
    notation: Notation
    unit: str
    """What `Block.lines` counts."""
    format: str
    """In words that follow "read as"."""

    def blocks(self) -> Iterator[Block]:
        """From the first row, on each call."""


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, _PADDING)


def cast_to_text(values: pa.Array) -> pa.Array:
    """Raises an Arrow error for a type that has no text, such as a list."""
    if pa.types.is_floating(values.type):
        # pandas has NaN for a gap, and floats for ids with gaps, which must not become 1.2e+11.
        values = pc.if_else(pc.is_nan(values), None, values)
        with contextlib.suppress(pa.ArrowInvalid):
            values[:16].cast(pa.int64())  # A cast that fails is slow.
            values = values.cast(pa.int64())
    text = values.cast(pa.string()).fill_null("")
    return text if pa.types.is_primitive(values.type) else trimmed(text)


def given_mark(settings: ReadSettings) -> str | None:
    return {"point": ".", "comma": ","}.get(settings.decimal)
