"""What the reader of each format gives: a header, and blocks of cells as text."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.offline.numbers import Notation
from rlfw.offline.settings import ReadSettings

BLOCK_CHARACTERS = 2**23
_PADDING = " \t\n\r\0\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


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


def normalised(values: pa.Array) -> pa.Array:
    """Spellings that no reader would tell apart become one, and so do 12 and 12.0."""
    if pc.string_is_ascii(values).false_count:
        return pa.array(
            (text and normalised_text(text) for text in values.to_pylist()), pa.string()
        )
    return pc.replace_substring_regex(trimmed(values), _WHOLE.pattern, r"\1")


def normalised_text(value: str) -> str:
    """As `normalised`, for one value."""
    value = value.strip(_PADDING)
    if not value.isascii():
        return unicodedata.normalize("NFC", value).replace("\N{NO-BREAK SPACE}", " ")
    return whole[1] if value.endswith("0") and (whole := _WHOLE.match(value)) else value


def is_formula(cells: pa.Array) -> pa.Array:
    """Which cells a spreadsheet would run, were it not for any apostrophes at their start.

    An apostrophe more or less never changes the answer, so escaping can be undone exactly.
    """
    bare = pc.utf8_ltrim(cells, f"'{_PADDING}")
    signed = pc.match_substring_regex(bare, "^[-=+@]")
    if not signed.true_count:
        return signed
    harmless = r"^(--?|[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)$"
    return pc.and_not(signed, pc.match_substring_regex(trimmed(bare), harmless))


def cast_to_text(values: pa.Array) -> pa.Array:
    """Raises an Arrow error for a type that has no text, such as a list."""
    if pa.types.is_floating(values.type):
        # pandas has NaN for a gap, and floats for ids with gaps, which must not become 1.2e+11.
        values = pc.if_else(pc.is_nan(values), None, values)
        with contextlib.suppress(pa.ArrowInvalid):
            values[:16].cast(pa.int64())  # A cast that fails is slow.
            values = values.cast(pa.int64())
    # For a table of one row, calls that change nothing would take most of the time.
    text = values if pa.types.is_string(values.type) else values.cast(pa.string())
    text = text.fill_null("") if text.null_count else text
    return text if pa.types.is_primitive(values.type) else trimmed(text)


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def named_places(header: Sequence[str], title: str, hint: str) -> dict[str, int]:
    """Each named column's place in the header, by its name in lower case."""
    names = enumerate(map(tidy, header))
    named = {place: name for place, name in names if not _UNNAMED.fullmatch(name)}
    if not named:
        raise UsageError(f"{title} is empty, or has no named column.")
    for name, count in Counter(named.values()).items():
        if count > 1:
            raise UsageError(f"{title} has {count} columns named {name}. Rename them.{hint}")
    folded = Counter(name.casefold() for name in named.values())
    # Columns x and X keep their case.
    return {
        name.casefold() if folded[name.casefold()] == 1 else name: place
        for place, name in named.items()
    }


def given_mark(settings: ReadSettings) -> str | None:
    return {"point": ".", "comma": ","}.get(settings.decimal)
