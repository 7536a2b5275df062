"""Reads a column whose cells are lists of labels."""

import ast
import contextlib
import json
import re
import warnings
import weakref
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array
from rlfw.tables.source import normalised, trimmed
from rlfw.tables.table import Chunk, Table

SEPARATORS = "|;,"
_NULLS = ("null", "NULL", "None", "nan", "NaN")
_NUMBER = r"(?:-?\d+\.?\d*(?:e[-+]?\d+)?|nan)"
_BARE = r"""[^\s"',\[\]{}\\][^",\[\]{}\\]*"""

# "[new] Shoes|Hats" starts with a bracket too, but is not meant as a list in brackets.
_BRACKETED = (
    r"""^(?:\[[^\]]*\]?$|\{[^}]*\}?$|(?:array\()?[\[{]\s*["'\[{]|array\(\[|"""
    r"""\[[^\]]*["'].*\]$|\{[^}]*".*\}$|\(\s*(?:["']|-?\d+,|np\.|\)$))"""
)
# The lists that Arrow can split by itself: NumPy's, and those without commas in their labels.
_WORD = rf"""(?:"[^"\s\v\\]*"|'[^'\s\v\\]*'|{_NUMBER})"""
_SPACED_LIST = rf"^\[\s*(?:{_WORD}(?:\s+{_WORD})*)?\s*\]$"
_ITEM = r"""\s*(?:"[^",\\]*"\s*|'[^',\\]*'\s*|[^\s"',\[\]{}\\(][^",\[\]{}\\(]*)"""
_COMMA_LIST = rf"^(?:\[{_ITEM}(?:,{_ITEM})*\]|\{{{_ITEM}(?:,{_ITEM})*\}})$"

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(rf"\s*(?:np\.\w+\(({_QUOTED}|[^()]*)\)|({_QUOTED})|({_BARE}))\s*,?", re.S)
_INSIDE = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)|array\(\[(.*)\](?:,\s*dtype=.*)?\)", re.S)

_detected: weakref.WeakKeyDictionary[Table, dict[str, str | None]] = weakref.WeakKeyDictionary()
"""The separator of each column of lists, by table."""


def read_lists(chunk: Chunk, name: str, separator: str | None) -> pa.Array:
    """Parses a column into `list<string>`, with null for an empty cell and without empty items.

    `separator` joins the labels of cells without brackets. If None, it is detected.
    """
    coded = chunk.cells(name).dictionary_encode()
    cells = coded.dictionary
    bracketed = _match(cells, _BRACKETED)
    joined = np.flatnonzero(~bracketed & (pc.binary_length(cells).to_numpy() > 0))
    rows, parts = [joined], [_split(cells.take(joined), chunk, name, separator)]
    rest = np.flatnonzero(bracketed)
    for pattern in (_SPACED_LIST, _COMMA_LIST):
        fits = _match(left := cells.take(rest), pattern) & ~_match(left, r"\.\.\.")
        inner = pc.utf8_slice_codeunits(left.filter(fits), 1, -1)
        spaced = pattern == _SPACED_LIST
        pieces = pc.ascii_split_whitespace(inner) if spaced else pc.split_pattern(inner, ",")
        rows.append(rest[fits])
        parts.append(_to_labels(pieces, quoted=True))
        rest = rest[~fits]
    parsed: list[list[str]] = []
    for row, cell in zip(rest, cells.take(rest).to_pylist(), strict=True):
        try:
            parsed.append(_parse_list(cell))
        except (ValueError, SyntaxError):
            if chunk.table.lenient:
                parsed.append([])
                continue
            problem = 'is not a whole list of labels. Write it as ["a", "b"] or as a|b.'
            raise chunk.fault(pc.index(coded.indices, row).as_py(), name, problem) from None
    parts.append(_to_labels(pa.array(parsed, pa.list_(pa.string()))))
    order = pc.index_in(coded.indices, pa.array(np.concatenate([*rows, rest]), pa.int32()))
    return pa.concat_arrays(parts).take(order)


def _match(cells: pa.Array, pattern: str) -> Array:
    fits: Array = pc.match_substring_regex(cells, f"(?s){pattern}").to_numpy(zero_copy_only=False)
    return fits


def _split(cells: pa.Array, chunk: Chunk, name: str, separator: str | None) -> pa.Array:
    if separator is None and _match(cells, r"\|").any():
        separator = "|"
    elif separator is None and _match(cells, r"[;,]|\d\s+\d").any():
        # The whole column decides, or a cell would depend on the rows that it is read with.
        found = _detected.setdefault(chunk.table, {})
        if name not in found:
            found[name] = _detect_separator(chunk.table, name)
        separator = found[name]
    if separator == " ":
        return _to_labels(pc.ascii_split_whitespace(cells))
    return _to_labels(pc.split_pattern(cells, separator or "|"))


def _detect_separator(table: Table, name: str) -> str | None:
    held, digits = set(), True
    for chunk in table.chunks():
        cells = chunk.cells(name).unique()
        cells = cells.filter(~_match(cells, _BRACKETED))
        held |= {sign for sign in SEPARATORS if _match(cells, f"[{sign}]").any()}
        digits = digits and bool(_match(cells, r"^(\d+(\.0+)?(\s+|$))*$").all())
        if SEPARATORS[0] in held:
            break
    return min(held, key=SEPARATORS.index, default=" " if digits else None)


def _to_labels(pieces: pa.Array, *, quoted: bool = False) -> pa.Array:
    """Normalises lists of items, and drops empty items. Works on the distinct ones, for speed."""
    coded = pieces.flatten().dictionary_encode()
    labels = trimmed(coded.dictionary)
    if quoted:
        labels = pc.if_else(pc.is_in(labels, pa.array(_NULLS)), "", labels)
        unquoting = r"""(?s)^"(.*)"$|^'(.*)'$|^(-?\d+)\.$"""
        labels = pc.replace_substring_regex(labels, unquoting, r"\1\2\3")
    labels, codes = normalised(labels), coded.indices.to_numpy()
    offsets = pieces.offsets.to_numpy()
    if not (filled := pc.binary_length(labels).to_numpy() > 0).all():
        kept = filled[codes]
        offsets, codes = np.append(0, np.cumsum(kept))[offsets], codes[kept]
    return pa.ListArray.from_arrays(offsets, labels.take(codes))


def _parse_list(cell: str) -> list[str]:
    """The slow path, for labels with commas or escapes. Raises if the cell is not a flat list."""
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads(cell)
        if isinstance(items, list) and set(map(type, items)) == {str}:
            "".join(items).encode()  # JSON can spell half of a surrogate pair.
            return items
    if not (inside := _INSIDE.fullmatch(cell)):
        raise ValueError(cell)
    return list(_tokens(inside[inside.lastindex or 0].strip()))


def _tokens(text: str) -> Iterator[str]:
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise ValueError(text)
        position, item = token.end(), token[token.lastindex or 0].strip()
        if item.startswith(('"', "'")):
            yield _unquoted(item)
        elif "..." in item.split() or item.startswith(":"):
            raise ValueError(text)  # NumPy left items out, or it is a mapping.
        elif item not in _NULLS:
            yield re.sub(r"^(-?\d+)\.$", r"\1", item)


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
        text: str = ast.literal_eval(item.replace("\n", r"\n"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
