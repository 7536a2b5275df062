"""The cells that the reader of each format yields, and how they become text or numbers."""

import contextlib
import json
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.types import Array

_NA_WORDS = ["na", "n/a", "nan", "null", "none", "nil", "<na>", "\\n", "?", "-", "--", "."]
_NA_WORDS += ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
MISSING = sorted({"", "NaN", *_NA_WORDS, *map(str.upper, _NA_WORDS), *map(str.title, _NA_WORDS)})
"""The cells that stand for a missing number or boolean. Among categories, NA may be Namibia."""

_JSON = json.JSONEncoder(ensure_ascii=False, default=str)
_PADDING = " \t\n\r\0\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_WHOLE_NUMBER = re.compile(r"^(-?[0-9]+)\.0+$")
_THOUSANDS_MARK = {".": ",", ",": "."}
"""Maps each decimal mark to the mark that then groups thousands."""
_NUMBER_REWRITES = (
    (r"\s*\p{Sc}\s*|\s*%$", ""),  # Currency and percent signs.
    ("\N{MINUS SIGN}", "-"),
    ("\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # Accountants write -5 as (5) or 5-.
)


class Block(NamedTuple):
    """Consecutive rows, as the reader of a format yields them."""

    lines: Array
    """`[rows]`: where each row starts, counted from 1."""
    columns: Sequence[pa.Array]
    """One for each entry of the header: strings without nulls, or numbers that pass `is_number`."""
    unterminated: bool = False
    """Whether the file ends in its last cell, which a writer may then not have finished."""

    @classmethod
    def of(cls, lines: Array, columns: Sequence[pa.ChunkedArray]) -> "Block":
        """Converts columns of any type to text. Numbers stay, since formatting them is slow."""
        arrays = (column.combine_chunks() for column in columns)
        return cls(lines, [array if is_number(array) else to_text(array) for array in arrays])


class Source(Protocol):
    """The reader of one format. A value means the same in every format: what its text would."""

    header: Sequence[str]
    header_line: int
    """The line of the file that was taken as the header, or 0 if none was."""
    notation: "NumberNotation"
    unit: str
    """What `Block.lines` counts: "line" or "row"."""
    format: str
    """The format in words, as they follow "read as"."""

    def blocks(self) -> Iterator[Block]:
        """Yields all rows, from the first one on each call."""


@dataclass(frozen=True)
class NumberNotation:
    """How a file writes its numbers."""

    decimal: str | None = None
    """The file's decimal mark, if it is known. It decides where a column's own cells do not."""
    point_first: bool = True
    """Whether 1.234 is taken as a program would write it, without looking further."""

    def parse(self, cells: pa.Array, ambiguous: Callable[[int], UsageError]) -> tuple[Array, Array]:
        """Returns float64 values, NaN where there is none, and a mask of the invalid cells.

        `ambiguous` makes the error for a row that fits either decimal mark, as 1,234 does.
        """
        if not pa.types.is_string(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return values, np.zeros(len(cells), bool)
        if (numbers := self._parse_plain(cells)) is not None:
            return numbers.to_numpy(), np.zeros(len(cells), bool)
        present = pc.invert(is_missing(cells))
        cells = pc.if_else(present, cells, None)
        if (numbers := self._parse_plain(cells)) is None:
            numbers = self._parse_formatted(cells, ambiguous)
        values = numbers.to_numpy(zero_copy_only=False)
        return values, np.isnan(values) & present.to_numpy(zero_copy_only=False)

    def _parse_plain(self, cells: pa.Array) -> pa.Array | None:
        """The fast path. Returns None if a cell has thousands marks or other signs."""
        if not self.point_first:
            if pc.match_substring(cells, ".").true_count:
                return None
            if self.decimal == ",":
                cells = pc.replace_substring(cells, ",", ".")
        return _try_cast(cells, pa.float64())

    def _parse_formatted(self, cells: pa.Array, ambiguous: Callable[[int], UsageError]) -> pa.Array:
        coded = cells.dictionary_encode()
        text = pc.utf8_normalize(coded.dictionary, "NFKC")
        divisor = pc.if_else(pc.ends_with(text, "%"), 100.0, 1.0)
        for pattern, replacement in _NUMBER_REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
        fits = match_numbers(text)
        mark = infer_decimal_mark(fits) or self.decimal
        if mark is None:
            doubtful = pc.match_substring_regex(text, "," if self.point_first else "[,.]")
            either = pc.and_(pc.and_(*fits.values()), doubtful)
            if either.true_count and not pc.xor(*fits.values()).true_count:
                raise ambiguous(pc.index(either.take(coded.indices), True).as_py())
            mark = max(fits, key=lambda mark: fits[mark].true_count)
        text = pc.if_else(fits[mark], text, None)
        text = pc.replace_substring_regex(text, f"[{_THOUSANDS_MARK[mark]} ']", "")
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
        return pc.divide(numbers, divisor).take(coded.indices)


def match_numbers(cells: pa.Array) -> dict[str, pa.Array]:
    """Maps each decimal mark to a mask of the cells that are numbers with that mark."""
    fits = {}
    for decimal, group in _THOUSANDS_MARK.items():
        grouped = rf"[1-9]\d{{0,2}}(([{group}]\d{{2,3}})*[{group}]\d{{3}}|([ ']\d{{3}})+)"
        number = rf"^[-+]?((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
        fits[decimal] = pc.match_substring_regex(cells, number)
    return fits


def infer_decimal_mark(fits: dict[str, pa.Array]) -> str | None:
    """The mark that `match_numbers` shows, as it does for 12,5 and 1.234,5 but not for 1,234."""
    marks = [one for one in fits if pc.and_not(fits[one], fits[_THOUSANDS_MARK[one]]).true_count]
    return marks[0] if len(marks) == 1 else None


def is_missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(cells, pa.array(MISSING))


def is_number(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_float64(values.type))


def is_list(values: pa.Array) -> bool:
    return bool(pa.types.is_list(values.type) or pa.types.is_large_list(values.type))


def is_formula(cells: pa.Array) -> pa.Array:
    """Marks the cells that a spreadsheet would run, were it not for apostrophes at their start.

    An apostrophe more or less never changes the answer, so escaping can be undone exactly.
    """
    bare = pc.utf8_ltrim(cells, f"'{_PADDING}")
    signed = pc.match_substring_regex(bare, "^[-=+@]")
    if not signed.true_count:
        return signed
    harmless = r"^(--?|[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)$"
    return pc.and_not(signed, pc.match_substring_regex(trimmed(bare), harmless))


def trimmed(cells: pa.Array) -> pa.Array:
    data = np.frombuffer(cells.buffers()[-1] or b"!", np.int8)
    # As int8, the bytes beyond ASCII are below the space too.
    return pc.utf8_trim(cells, _PADDING) if data.min() <= ord(" ") else cells


def normalised(values: pa.Array) -> pa.Array:
    """Gives one spelling to texts that look the same, and to 12 and 12.0."""
    if pc.string_is_ascii(values).false_count:
        texts = (text and normalised_text(text) for text in values.to_pylist())
        return pa.array(texts, pa.string())
    return pc.replace_substring_regex(trimmed(values), _WHOLE_NUMBER.pattern, r"\1")


def normalised_text(value: str) -> str:
    """Does for one value what `normalised` does for an array."""
    value = value.strip(_PADDING)
    if not value.isascii():
        return unicodedata.normalize("NFC", value).replace("\N{NO-BREAK SPACE}", " ")
    return whole[1] if value.endswith("0") and (whole := _WHOLE_NUMBER.match(value)) else value


def flattened(table: pa.Table) -> pa.Table:
    """Makes key `b` of an inner object `a` the column `a.b`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def to_text(values: pa.Array) -> pa.Array:
    """Converts values of any type to text. Those that Arrow cannot cast are written as JSON."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if is_list(values):
            return _lists_to_text(values)
        if values.type != pa.uuid():
            return _cast_to_text(values)
    return objects_to_text(values.to_pylist())


def objects_to_text(values: Sequence[Any]) -> pa.Array:
    return _cast_to_text(pa.array(map(_object_to_text, values), pa.string()))


def _object_to_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | int | float | uuid.UUID):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.hex()
    text = value if isinstance(value, str) else _JSON.encode(value)
    return text.encode(errors="replace").decode()  # Python can hold half of a surrogate pair.


def _cast_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        # pandas has NaN for a gap, and floats for ids with gaps, which must not become 1.2e+11.
        values = pc.if_else(pc.is_nan(values), None, values)
        if (integers := _try_cast(values, pa.int64())) is not None:
            values = integers
    text = values.cast(pa.string()).fill_null("")
    return text if pa.types.is_primitive(values.type) else trimmed(text)


def _lists_to_text(lists: pa.Array) -> pa.Array:
    """Writes lists as JSON. Each distinct item is encoded once, which is quick for labels."""
    coded = lists.flatten().dictionary_encode()
    items = pa.array(map(_JSON.encode, coded.dictionary.to_pylist()), pa.string())
    offsets = np.append(0, np.cumsum(lists.value_lengths().fill_null(0).to_numpy()))
    texts = pa.ListArray.from_arrays(offsets, items.take(coded.indices).fill_null("null"))
    text = pc.binary_join_element_wise("[", pc.binary_join(texts, ", "), "]", "")
    return pc.if_else(lists.is_valid(), text, "")


def _try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid):
        values[:16].cast(kind)  # A cast that fails is slow, so a few values go first.
        return values.cast(kind)
    return None
