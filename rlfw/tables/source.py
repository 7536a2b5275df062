"""The cells that the reader of each format yields, and how they become text or numbers."""

import contextlib
import json
import re
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array

_GAPS = ["na", "n/a", "nan", "null", "none", "nil", "<na>", "\\n", "?", "-", "--", "."]
_GAPS += ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
MISSING = sorted({spelling(gap) for gap in _GAPS for spelling in (str, str.upper, str.title)})
"""What stands for a missing number or boolean. Among categories, NA may be Namibia."""
MISSING += ["", "NaN"]


def _grammar(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{group}]\d{{2,3}})*[{group}]\d{{3}}|([ ']\d{{3}})+)"
    return rf"^[-+]?((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


_OTHER = {".": ",", ",": "."}
_GRAMMARS = {mark: _grammar(mark, other) for mark, other in _OTHER.items()}
_SIGNS = (
    (r"\s*\p{Sc}\s*|\s*%$", ""),
    ("\N{MINUS SIGN}", "-"),
    ("\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
)


class AmbiguousNumberError(Exception):
    """The cell in `row` is a number with either decimal mark, as 1,234 is."""

    def __init__(self, row: int) -> None:
        self.row = row


@dataclass(frozen=True)
class Notation:
    decimal: str | None = None
    """The file's decimal mark, if it is known. It decides where a column's own cells do not."""
    point_first: bool = True
    """Whether 1.234 is taken as a program would write it, without looking further."""

    def read(self, cells: pa.Array) -> tuple[Array, Array]:
        """Float64 values, NaN where there is none, and which cells are neither number nor gap."""
        if not pa.types.is_string(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return values, np.zeros(len(cells), bool)
        if (numbers := self._plain(cells)) is not None:
            return numbers.to_numpy(), np.zeros(len(cells), bool)
        present = pc.invert(is_missing(cells))
        cells = pc.if_else(present, cells, None)
        if (numbers := self._plain(cells)) is None:
            numbers = self._formatted(cells)
        values = numbers.to_numpy(zero_copy_only=False)
        return values, np.isnan(values) & present.to_numpy(zero_copy_only=False)

    def _plain(self, cells: pa.Array) -> pa.Array | None:
        """The quick way, for cells without thousands marks or other signs."""
        if not self.point_first:
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            if self.decimal == ",":
                cells = pc.replace_substring(cells, ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:16].cast(pa.float64())  # A cast that fails is slow.
            return cells.cast(pa.float64())
        return None

    def _formatted(self, cells: pa.Array) -> pa.Array:
        coded = cells.dictionary_encode()
        text = pc.utf8_normalize(coded.dictionary, "NFKC")
        divisor = pc.if_else(pc.ends_with(text, "%"), 100.0, 1.0)
        for pattern, replacement in _SIGNS:
            text = pc.replace_substring_regex(text, pattern, replacement)
        fits = _fits(text)
        mark = _shown(fits) or self.decimal
        if mark is None:
            open_marks = "," if self.point_first else "[,.]"
            either = pc.and_(pc.and_(*fits.values()), pc.match_substring_regex(text, open_marks))
            if either.true_count and not pc.xor(*fits.values()).true_count:
                raise AmbiguousNumberError(pc.index(either.take(coded.indices), True).as_py())
            mark = max(fits, key=lambda mark: fits[mark].true_count)
        text = pc.replace_substring_regex(
            pc.if_else(fits[mark], text, None), f"[{_OTHER[mark]} ']", ""
        )
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
        return pc.divide(numbers, divisor).take(coded.indices)


def is_missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(cells, pa.array(MISSING))


def decimal_mark(cells: pa.Array) -> str | None:
    """The mark that the cells show, as 12,5 and 1.234,5 do and 1,234 does not."""
    return _shown(_fits(cells))


def _fits(cells: pa.Array) -> dict[str, pa.Array]:
    return {mark: pc.match_substring_regex(cells, grammar) for mark, grammar in _GRAMMARS.items()}


def _shown(fits: dict[str, pa.Array]) -> str | None:
    shown = [mark for mark in fits if pc.and_not(fits[mark], fits[_OTHER[mark]]).true_count]
    return shown[0] if len(shown) == 1 else None


_JSON = json.JSONEncoder(ensure_ascii=False, default=str)
_PADDING = " \t\n\r\0\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")


@dataclass(frozen=True)
class Block:
    lines: Array
    """`[rows]`: where each row starts, counted from 1."""
    columns: Sequence[pa.Array]
    """One for each entry of the header: strings without nulls, or else `is_number`."""
    unterminated: bool = False
    """Whether the file ends in its last cell, which a writer may then not have finished."""

    @classmethod
    def of(cls, lines: Array, columns: Sequence[pa.ChunkedArray]) -> "Block":
        """Takes any types. Numbers stay numbers, since spelling them is slow."""
        arrays = (column.combine_chunks() for column in columns)
        return cls(lines, [one if is_number(one) else column_text(one) for one in arrays])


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
    data = np.frombuffer(cells.buffers()[-1] or b"!", np.int8)
    # As int8, the bytes beyond ASCII are below the space too.
    return pc.utf8_trim(cells, _PADDING) if data.min() <= ord(" ") else cells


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


def is_number(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_float64(values.type))


def flattened(table: pa.Table) -> pa.Table:
    """Key `b` of an inner object `a` becomes the column `a.b`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def column_text(values: pa.Array) -> pa.Array:
    """Spells values of any type. One that Arrow cannot spell is spelled as in JSON."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            return _list_text(values)
        if values.type != pa.uuid():
            return _cast_to_text(values)
    return python_text(values.to_pylist())


def python_text(values: Sequence[Any]) -> pa.Array:
    return _cast_to_text(pa.array(map(_spelled, values), pa.string()))


def _cast_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        # pandas has NaN for a gap, and floats for ids with gaps, which must not become 1.2e+11.
        values = pc.if_else(pc.is_nan(values), None, values)
        with contextlib.suppress(pa.ArrowInvalid):
            values[:16].cast(pa.int64())  # A cast that fails is slow.
            values = values.cast(pa.int64())
    text = values.cast(pa.string()).fill_null("")
    return text if pa.types.is_primitive(values.type) else trimmed(text)


def _list_text(lists: pa.Array) -> pa.Array:
    """Spells each distinct item once, which is quick for lists of labels."""
    coded = lists.flatten().dictionary_encode()
    items = pa.array(map(_JSON.encode, coded.dictionary.to_pylist()), pa.string())
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    spelled = pa.ListArray.from_arrays(
        np.append(0, ends), items.take(coded.indices).fill_null("null")
    )
    text = pc.binary_join_element_wise("[", pc.binary_join(spelled, ", "), "]", "")
    return pc.if_else(lists.is_valid(), text, "")


def _spelled(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | int | float | uuid.UUID):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.hex()
    text = value if isinstance(value, str) else _JSON.encode(value)
    return text.encode(errors="replace").decode()  # Python can hold half of a surrogate pair.
