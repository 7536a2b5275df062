"""Leaves out a last row that its writer has not finished."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.tables.table import Chunk, Table

_RARE_SHARE = 0.02
_SETTLED_SECONDS = 3600

_log = logging.getLogger(__name__)


def finished_chunks(
    table: Table,
    known: dict[str, list[str]] | None = None,
    left_out: Callable[[Path], None] | None = None,
) -> Iterator[Chunk]:
    """Yields the table's chunks, without a last row that its writer seems not to have finished.

    Many whole files lack a last line end, so the last cell has to show that it was cut. `known`
    maps columns to the values that earlier files had. If `left_out` is given, a row that is left
    out is warned of, and `left_out` is called with the file's path.
    """
    name = next((n for n in table.names if table.written_name(n) == table.source.header[-1]), None)
    before = None
    for chunk in table.chunks():
        if chunk.unterminated and name:
            cells = pa.concat_arrays([one.cells(name) for one in (before, chunk) if one])
            cell, values = cells[-1].as_py(), (known or {}).get(name, [])
            # An unusual amount is likelier than a writer that has paused for so long.
            settled = time.time() - table.path.stat().st_mtime > _SETTLED_SECONDS
            is_amount = not values and re.fullmatch(r"[-\d.,]*\d", cell)
            if not (settled and is_amount) and _looks_truncated(cell, cells[:-1], values):
                if left_out:
                    left_out(table.path)
                    problem = "ends the file and looks cut short, so its row is left out for now."
                    fault = chunk.fault(len(chunk) - 1, name, problem)
                    _log.warning(f"{fault} If it is whole, end the line.")
                chunk = chunk.take(np.arange(len(chunk) - 1))
        if len(before := chunk):
            yield chunk


def _looks_truncated(cell: str, earlier: pa.Array, known: list[str]) -> bool:
    values, counts = pc.value_counts(earlier).flatten()
    if cell in known or pc.index(values, cell).as_py() >= 0:
        return False
    shapes = pc.replace_substring_regex(pa.concat_arrays([pa.array([cell]), values]), r"\d", "0")
    shape, shapes = shapes[0].as_py(), shapes[1:].filter(pc.not_equal(values, "0"))
    # Among values that come again and again, a new one that starts another was cut from it.
    if np.sum(counts.to_numpy() == 1) <= _RARE_SHARE * len(earlier) or known:
        is_prefix = pc.starts_with(values, cell).true_count or any(
            v.startswith(cell) for v in known
        )
        if is_prefix or known:
            return bool(is_prefix)
    # Among others, such as amounts or times, it has fewer digits than nearly all.
    alike = pc.equal(shapes, shape).true_count
    enough = 3 if pc.match_substring(shapes, ".").true_count == len(shapes) else 20
    longer = pc.starts_with(shapes, shape).true_count > alike
    return bool(longer and len(shapes) >= enough and alike < _RARE_SHARE * len(shapes))
