"""Draws an arm for each row of a table, and writes the rows with their decisions."""

import contextlib
import dataclasses
import functools
import json
import logging
import secrets
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError, listed, suggestion
from rlfw.core.protocols import Policy
from rlfw.core.state import section
from rlfw.core.types import Decision, Observation
from rlfw.daily.config import DailyConfig
from rlfw.daily.model import Learner, amended
from rlfw.daily.store import Store, now
from rlfw.logs.arms import ArmList, ArmsTable, Candidates
from rlfw.logs.columns import PROBABILITY, SCORE, open_contexts, read_available
from rlfw.logs.schema import Schema, warn_of_undescribed, warn_of_unseen
from rlfw.logs.settings import WRITTEN, check_arms
from rlfw.storage.files import atomic_write, writing
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times
from rlfw.tables.writing import table_writer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chooser:
    """One version of a model, loaded to choose among a set of arms."""

    version: int
    made: str
    config: DailyConfig
    schema: Schema
    learner: Learner
    live: list[str]
    arms_given: bool = False
    """Whether `live` was given, so that an arm which only a row lists is not on offer."""

    @classmethod
    def open(
        cls, folder: Path, version: int | None, typed: Mapping[str, Any], registry: Registry
    ) -> Self:
        saved = Store(folder).read(version, loading="learner/")
        config = amended(saved, typed, registry)
        schema = Schema.from_state(section("schema", saved.state))
        learner = Learner.of(config, schema, section("learner", saved.state), trains=False)
        live = schema.arm_index.live(config.form.arms.idle_days)
        return cls(saved.number, saved.made, config, schema, learner, live)

    def with_arms(self, arms: ArmsTable | ArmList) -> Self:
        """Returns a copy that chooses among `arms` only."""
        if isinstance(arms, ArmsTable):
            arms = self.schema.read_arms_table(arms, Times(self.config.form.columns))
        schema = dataclasses.replace(self.schema, arm_index=self.schema.arm_index.updated(arms))
        return dataclasses.replace(self, schema=schema, live=arms.on_day(), arms_given=True)

    def policy(self, seed: int | None) -> Policy:
        """Returns the agent's policy, with scores in the log's terms: costs if it logs costs."""
        policy = self.learner.agent.policy(secrets.randbits(63) if seed is None else seed)

        def of_costs(observation: Observation) -> Decision:
            decision = policy(observation)
            scores = None if decision.scores is None else 0 - decision.scores
            return dataclasses.replace(decision, scores=scores)

        return policy if self.config.form.sign > 0 else of_costs

    def candidates(self, table: Table | None = None) -> Candidates:
        """Returns the live arms, and unless arms were given, any others that `table` lists."""
        more: set[str] = set()
        if table and not self.arms_given and (name := self._available(table)):
            for chunk in table.chunks():
                lists = self._lists(chunk, name)
                labels = set(lists.flatten().unique().to_pylist())
                if unknown := labels - self._known:
                    label = min(unknown)
                    first = pc.list_parent_indices(lists)[pc.index(lists.flatten(), label).as_py()]
                    raise chunk.fault(first.as_py(), name, self._unknown(label))
                more |= labels
                check_arms(len(more), f"Column {name} of {table.path}")
        candidates = self.schema.arm_index.candidates([*self.live, *sorted(more - set(self.live))])
        warn_of_undescribed(candidates)
        return candidates

    def _available(self, table: Table) -> str | None:
        name = self.config.form.columns.available
        return name and table.find(name, "columns.available")

    @functools.cached_property
    def _known(self) -> set[str]:
        return self.schema.arm_index.known

    def _unknown(self, label: str) -> str:
        advice = suggestion(label, self._known, otherwise="Correct it.")
        return (
            f'has "{label}", which is no arm of the model. {advice} To bring in a new arm, give '
            "today's arms with --actions or --arms, or in Python with_arms."
        )

    def _lists(self, chunk: Chunk, name: str | None) -> pa.Array:
        return read_available(chunk, name, self.config.form.columns)

    def listed(self, cell: object) -> set[str] | None:
        """Returns the arms that one row's `columns.available` names, or None if it is empty."""
        if cell is None:
            return None
        if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
            labels = [normalised_text(str(label)) for label in cell]
        else:
            (chunk,) = Table.of({"available": [cell]}, "The row").chunks()
            if (labels := self._lists(chunk, "available")[0].as_py()) is None:
                return None
        if not self.arms_given and (unknown := set(labels) - self._known):
            raise UsageError(
                f"The row's {self.config.form.columns.available} {self._unknown(min(unknown))}"
            )
        return set(labels)

    def narrowed(self, chunk: Chunk) -> dict[str, pa.Array]:
        """Returns the column of available arms without those that are not on offer.

        The output is the next log, and so must list what could have been chosen.
        """
        if not (self.arms_given and (name := self._available(chunk.table))):
            return {}
        lists, live, cells = self._lists(chunk, name), set(self.live), chunk.cells(name).to_pylist()
        offered = pc.is_in(lists.flatten(), pa.array(self.live))
        rows = pc.list_parent_indices(lists).filter(pc.invert(offered)).unique()
        for row, labels in zip(rows.to_pylist(), lists.take(rows).to_pylist(), strict=True):
            kept = self.schema.arm_index.written([label for label in labels if label in live])
            cells[row] = json.dumps(kept, ensure_ascii=False)
        return {name: pa.array(cells, pa.string())}

    def decide(
        self, table: Table, seed: int | None, *, scores: bool
    ) -> Iterator[tuple[Chunk, pa.Table]]:
        """Yields the table's rows in parts, each with the columns of its decisions.

        A table without rows gives one empty part.
        """
        arms, name, encoder = self.candidates(table), self._available(table), self.schema.encoder
        live, policy = np.isin(arms.labels, self.live), None
        step = self.schema.step_rows(len(arms.labels))
        for whole in table.chunks():
            lists = self._lists(whole, name)
            compact = encoder.compact(whole)
            policy = policy or self.policy(seed)
            for start in range(0, len(whole), step):
                rows = np.arange(start, min(start + step, len(whole)))
                chunk, available = whole.take(rows), arms.available(lists[start:][:step], live)
                if name and not (offered := available.any(axis=1)).all():
                    problem = "leaves none of today's arms. Correct it, or the arms file."
                    raise chunk.fault(int(offered.argmin()), name, problem)
                observation = Observation(self.schema.expand(compact[rows]), arms.arms(available))
                yield chunk, self._columns(policy(observation), arms, scores=scores)
        if policy is None:
            none, cells = np.empty((0, len(live))), pa.array([], pa.string())
            nothing = Decision(arms.ids[:0], none[:, 0], none, none)
            chunk = Chunk(table, np.empty(0, int), dict.fromkeys(table.names, cells))
            yield chunk, self._columns(nothing, arms, scores=scores)

    def _columns(self, decision: Decision, arms: Candidates, *, scores: bool) -> pa.Table:
        labels = pa.array(arms.written, pa.string())
        columns = {
            "action": labels.take(np.searchsorted(arms.ids, decision.action)),
            "propensity": pa.array(decision.propensity, pa.float64()),
            "model_version": np.full(len(decision.action), self.version),
        }
        for prefix, values in ((SCORE, decision.scores), (PROBABILITY, decision.probabilities)):
            if scores and values is not None:
                by_label = dict(zip(arms.written, values.T, strict=True))
                columns |= {prefix + label: by_label[label] for label in sorted(by_label)}
        return pa.table(columns)


def write_decisions(
    actor: Chooser, contexts: Path, out: Path, *, seed: int | None, scores: bool, escape: bool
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
        for chunk, decisions in actor.decide(table, seed, scores=scores):
            columns = _context_columns(actor, chunk, typed=typed) | _id_and_time(actor, chunk, time)
            write(pa.table(columns | dict(zip(decisions.column_names, decisions, strict=True))))
            rows += len(chunk)
    table.log_reading(rows)
    warn_of_unseen(actor.schema.encoder.unseen)
    return rows


def _context_columns(actor: Chooser, chunk: Chunk, *, typed: bool) -> dict[str, pa.Array]:
    """Returns the cells as they were written, but for numbers that may have a decimal comma.

    If the output is `typed`, all numeric and boolean features are converted.
    """
    table, given = chunk.table, {name: chunk.cells(name) for name in chunk.columns}
    cells = {
        name: column
        for name, column in (given | actor.narrowed(chunk)).items()
        if name not in WRITTEN and not name.startswith((SCORE, PROBABILITY))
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
