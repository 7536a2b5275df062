"""Writes the file of `rlfw daily act`: the contexts again, each with its decision."""

import contextlib
import logging
import uuid
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, listed
from rlfw.daily.chooser import Chooser
from rlfw.daily.store import now
from rlfw.logs.columns import PROBABILITY, SCORE, added_by_act, open_contexts
from rlfw.logs.schema import warn_of_unseen
from rlfw.logs.settings import WRITTEN
from rlfw.storage.files import atomic_write, writing
from rlfw.tables.table import Chunk
from rlfw.tables.writing import table_writer

_log = logging.getLogger(__name__)


def write_decisions(
    actor: Chooser,
    contexts: Path,
    out: Path,
    *,
    seed: int | None,
    scores: bool,
    escape: bool,
    slots: int | None = None,
) -> int:
    """Writes the contexts to `out` with a decision in each row, and returns the number of rows.

    `out` appears only once it is complete.
    """
    taken = out.exists() and (not out.is_file() or (contexts.exists() and out.samefile(contexts)))
    if taken or str(out) == "-":
        raise UsageError(f"-o {out} must name a file, other than that of the contexts.")
    table, rows, time = open_contexts(contexts, actor.config.form.columns), 0, now()
    for name in filter(table.has, {actor.config.form.columns.reward, "reward"}):
        _log.warning(f"{contexts} has a column {name}, which is not the reward of these actions.")
    if replaced := list(filter(table.has, WRITTEN)):
        _log.warning(f"The new decisions replace {', '.join(replaced)} of {contexts}.")
    later = [column.name for column in actor.schema.encoder.columns if column.optional]
    if absent := [name for name in later if not table.has(name)]:
        _log.warning(f"{contexts} lacks the features {listed(absent)}, which count as average.")
    typed = not {".parquet", ".jsonl", ".ndjson"}.isdisjoint(map(str.lower, out.suffixes))
    with writing(out), contextlib.ExitStack() as stack:
        out.parent.mkdir(parents=True, exist_ok=True)
        stream = stack.enter_context(atomic_write(out.resolve()))
        write = stack.enter_context(table_writer(stream, out.name, escape=escape))
        for chunk, decisions in actor.decide(table, seed, scores=scores, slots=slots):
            stale = {*added_by_act(table), *map(str.casefold, decisions.column_names)}
            columns = _context_columns(actor, chunk, stale, typed=typed)
            columns |= _id_and_time(actor, chunk, time)
            if slots:
                columns |= _ids_of_slots(actor, chunk, decisions[actor.page_columns[0]])
            write(pa.table(columns | dict(zip(decisions.column_names, decisions, strict=True))))
            rows += len(chunk)
    table.log_reading(rows // (slots or 1))
    warn_of_unseen(actor.schema.encoder.unseen)
    return rows


def _context_columns(
    actor: Chooser, chunk: Chunk, without: Collection[str], *, typed: bool
) -> dict[str, pa.Array]:
    """Returns the cells as they were written, but for numbers that may have a decimal comma.

    If the output is `typed`, all numeric and boolean features are converted.
    """
    table, given = chunk.table, {name: chunk.cells(name) for name in chunk.columns}
    cells = {
        name: column
        for name, column in (given | actor.narrowed(chunk)).items()
        if name not in without and not name.startswith((SCORE, PROBABILITY))
    }
    for column in (one for one in actor.schema.encoder.columns if table.has(one.name)):
        name = table.find(column.name)
        if column.kind == "number" and (typed or not table.source.notation.point_first):
            cells[name] = pa.array(chunk.numbers(name), from_pandas=True)
        elif column.kind == "boolean" and typed:
            cells[name] = pa.array(chunk.booleans(name), from_pandas=True).cast(pa.bool_())
    return {table.written_name(name).strip(): column for name, column in cells.items()}


def _id_and_time(actor: Chooser, chunk: Chunk, time: str) -> dict[str, pa.Array]:
    """Makes the id and the time that a log of this model needs, if the contexts lack them."""
    names, rows, columns = actor.config.form.columns, range(len(chunk)), {}
    if names.id and not chunk.table.has(names.id):
        columns[names.id] = pa.array([str(uuid.uuid4()) for _ in rows], pa.string())
    if names.time and not chunk.table.has(names.time):
        columns[names.time] = pa.array([time for _ in rows], pa.string())
    return columns


def _ids_of_slots(actor: Chooser, chunk: Chunk, slot: pa.ChunkedArray) -> dict[str, pa.Array]:
    """Adds the slot to the contexts' id, since each row of a log needs its own."""
    table, name = chunk.table, actor.config.form.columns.id
    if not (name and table.has(name)):
        return {}
    name = table.find(name)
    ids = pc.binary_join_element_wise(chunk.cells(name), slot.cast(pa.string()), ":")
    return {table.written_name(name).strip(): ids}
