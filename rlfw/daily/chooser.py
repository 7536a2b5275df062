"""Draws an arm, or a page of arms, for each row of a table."""

import dataclasses
import functools
import json
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError, counted, suggestion
from rlfw.core.protocols import Policy
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.state import section
from rlfw.core.types import Array, Decision, Observation
from rlfw.daily.config import DailyConfig
from rlfw.daily.holdout import Assignment, Holdout
from rlfw.daily.model import Learner, amended
from rlfw.daily.pages import by_row, check_slots, fill_slots, slot_propensities
from rlfw.daily.store import Store
from rlfw.logs.arms import ArmList, ArmsTable, Candidates
from rlfw.logs.columns import PROBABILITY, SCORE, read_available
from rlfw.logs.schema import Schema, warn_of_undescribed
from rlfw.logs.settings import HOLDOUT, PAGE, SLOT, SLOT_PROPENSITY, check_arms
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times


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

    @functools.cached_property
    def holdout(self) -> Holdout | None:
        return Holdout.of(self.config, self.schema)

    @property
    def page_columns(self) -> tuple[str, str]:
        """The columns that get a row's slot, and its page."""
        columns = self.config.form.columns
        return columns.position or SLOT, columns.page or PAGE

    def decide(
        self, table: Table, seed: int | None, *, scores: bool, slots: int | None = None
    ) -> Iterator[tuple[Chunk, pa.Table]]:
        """Yields the table's rows in parts, each with the columns of its decisions.

        With `slots`, each row comes once for each. A table without rows gives one empty part.
        """
        check_slots(slots)
        if slots and (slot := self.page_columns[0]).casefold() in self.schema.encoder.codes:
            raise UsageError(
                f"The model has a feature {slot}, so the slots need another name. Give "
                "columns.position=NAME."
            )
        seed, done, count = secrets.randbits(63) if seed is None else seed, 0, slots or 1
        arms, name, encoder = self.candidates(table), self._available(table), self.schema.encoder
        live, rng = np.isin(arms.labels, self.live), generator(seed, "holdout")
        step, policy = self.schema.step_rows(len(arms.labels)) // count + 1, None
        prefix = f"{derive_seed(seed, self.made, table.path.name):x}"
        for whole in table.chunks():
            lists, compact = self._lists(whole, name), encoder.compact(whole)
            policy, assignment = policy or self.policy(seed), self._assignment(whole)
            for start in range(0, len(whole), step):
                rows = np.arange(start, min(start + step, len(whole)))
                available = arms.available(lists[start:][:step], live)
                _check_enough_arms(whole.take(rows), name, available, count)
                observation = Observation(self.schema.expand(compact[rows]), arms.arms(available))
                own = assignment and assignment.take(rows)
                deciding = own.applied(policy, arms.labels, rng) if own else policy
                page, chunk = (
                    fill_slots(deciding, observation, count),
                    whole.take(rows.repeat(count)),
                )
                more = {HOLDOUT: own.held_out.repeat(count)} if own else {}
                if slots:
                    names = [f"{prefix}-{row}" for row in (done + rows + 1).repeat(count)]
                    more |= self._page_cells(chunk, names, slot_propensities(page, arms.ids))
                yield chunk, self._columns(by_row(page), arms, more, scores=scores)
            done += len(whole)
        if policy is None:
            none, cells = np.empty((0, len(live))), pa.array([], pa.string())
            nothing = Decision(arms.ids[:0], none[:, 0], none, none)
            chunk = Chunk(table, np.empty(0, int), dict.fromkeys(table.names, cells))
            more = {HOLDOUT: np.empty(0, bool)} if self.holdout else {}
            more |= self._page_cells(chunk, [], np.empty((0, count))) if slots else {}
            yield chunk, self._columns(nothing, arms, more, scores=scores)

    def _assignment(self, chunk: Chunk) -> Assignment | None:
        return self.holdout.of_chunk(chunk) if self.holdout else None

    def _page_cells(self, chunk: Chunk, made_up: list[str], propensities: Array) -> dict[str, Any]:
        """A page keeps the name that the contexts give it, as a page's or a decision's id."""
        table, columns, (slot, page) = chunk.table, self.config.form.columns, self.page_columns
        given = next(
            (name for name in (columns.page, columns.id) if name and table.has(name)), None
        )
        names = chunk.cells(table.find(given)) if given else pa.array(made_up, pa.string())
        numbers = np.arange(len(chunk)) % propensities.shape[1] + 1
        return {slot: numbers, page: names, SLOT_PROPENSITY: propensities.ravel()}

    def _columns(
        self,
        decision: Decision,
        arms: Candidates,
        more: Mapping[str, Any],
        *,
        scores: bool,
    ) -> pa.Table:
        labels = pa.array(arms.written, pa.string())
        columns = {
            "action": labels.take(np.searchsorted(arms.ids, decision.action)),
            "propensity": pa.array(decision.propensity, pa.float64()),
            "model_version": np.full(len(decision.action), self.version),
            **more,
        }
        for prefix, values in ((SCORE, decision.scores), (PROBABILITY, decision.probabilities)):
            if scores and values is not None:
                by_label = dict(zip(arms.written, values.T, strict=True))
                columns |= {prefix + label: by_label[label] for label in sorted(by_label)}
        return pa.table(columns)


def _check_enough_arms(chunk: Chunk, name: str | None, available: Array, slots: int) -> None:
    if (offered := available.sum(axis=1)).min() >= slots:
        return
    left = counted(int(offered.min()), "arm")
    if not name:
        raise UsageError(f"There are {slots} slots to fill, and only {left}.")
    problem = f"leaves {left} for {slots} slots" if slots > 1 else "leaves none of today's arms"
    raise chunk.fault(int(offered.argmin()), name, f"{problem}. Correct it, or the arms file.")
