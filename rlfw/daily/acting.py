"""Writes a file of contexts again, with a decision in each row."""

import contextlib
import logging
import uuid
from pathlib import Path

import pyarrow as pa

from rlfw.core.errors import UsageError, listed
from rlfw.daily.chooser import Chooser
from rlfw.daily.store import now
from rlfw.logs.roles import PROBABILITY, SCORE, WRITTEN, open_log
from rlfw.logs.schema import warn_of_unseen
from rlfw.storage.files import replacing, writing
from rlfw.tables.table import Chunk
from rlfw.tables.writing import table_writer

_log = logging.getLogger(__name__)


def act(
    chooser: Chooser, contexts: Path, out: Path, *, seed: int | None, scores: bool, escape: bool
) -> int:
    """Returns the number of rows. `out` appears only once it is whole."""
    taken = out.exists() and (not out.is_file() or (contexts.exists() and out.samefile(contexts)))
    if taken or str(out) == "-":
        raise UsageError(f"-o {out} must name a file, other than that of the contexts.")
    table, rows, time = open_log(contexts, chooser.config.form.columns), 0, now()
    for name in filter(table.has, {chooser.config.form.columns.reward, "reward"}):
        _log.warning(f"{contexts} has a column {name}, which is not the reward of these actions.")
    if replaced := list(filter(table.has, WRITTEN)):
        _log.warning(f"The new decisions replace {', '.join(replaced)} of {contexts}.")
    later = [column.name for column in chooser.schema.encoder.columns if column.optional]
    if absent := [name for name in later if not table.has(name)]:
        _log.warning(f"{contexts} lacks the features {listed(absent)}, which count as average.")
    typed = not {".parquet", ".jsonl", ".ndjson"}.isdisjoint(map(str.lower, out.suffixes))
    with writing(out), contextlib.ExitStack() as stack:
        out.parent.mkdir(parents=True, exist_ok=True)
        stream = stack.enter_context(replacing(out.resolve()))
        write = stack.enter_context(table_writer(stream, out.name, escape=escape))
        for chunk, decisions in chooser.decide(table, seed, scores=scores):
            columns = _kept(chooser, chunk, typed=typed) | _lacking(chooser, chunk, time)
            write(pa.table(columns | dict(zip(decisions.column_names, decisions, strict=True))))
            rows += len(chunk)
    table.log_reading(rows)
    warn_of_unseen(chooser.schema.encoder.unseen)
    return rows


def _kept(chooser: Chooser, chunk: Chunk, *, typed: bool) -> dict[str, pa.Array]:
    """The cells as they were written, but for numbers whose decimal mark may have been a comma."""
    table, given = chunk.table, {name: chunk.cells(name) for name in chunk.columns}
    cells = {
        name: column
        for name, column in (given | chooser.narrowed(chunk)).items()
        if name not in WRITTEN and not name.startswith((SCORE, PROBABILITY))
    }
    for column in (one for one in chooser.schema.encoder.columns if table.has(one.name)):
        name = table.find(column.name)
        if column.kind == "number" and (typed or not table.source.notation.point_first):
            cells[name] = pa.array(chunk.numbers(name), from_pandas=True)
        elif column.kind == "boolean" and typed:
            cells[name] = pa.array(chunk.booleans(name), from_pandas=True).cast(pa.bool_())
    return {table.written_name(name).strip(): column for name, column in cells.items()}


def _lacking(chooser: Chooser, chunk: Chunk, time: str) -> dict[str, pa.Array]:
    """The id and the time that a log of this model needs, where the contexts have none."""
    names, rows, columns = chooser.config.form.columns, range(len(chunk)), {}
    if names.id and not chunk.table.has(names.id):
        columns[names.id] = pa.array([str(uuid.uuid4()) for _ in rows], pa.string())
    if names.time and not chunk.table.has(names.time):
        columns[names.time] = pa.array([time for _ in rows], pa.string())
    return columns
