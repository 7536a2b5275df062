"""Reads numbers from text, as people and spreadsheets write them."""

import contextlib
from dataclasses import dataclass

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
