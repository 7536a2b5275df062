"""The holdout: a stable share of units that gets a baseline policy in place of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rlfw.agents.drawing import draw
from rlfw.core.errors import UsageError, suggestion
from rlfw.core.protocols import Policy
from rlfw.core.types import Array, Decision, Observation
from rlfw.daily.config import DailyConfig, HoldoutSettings
from rlfw.logs.casing import picked_arms
from rlfw.logs.columns import read_units, unit_hash
from rlfw.logs.groups import Group, groups_of
from rlfw.logs.schema import Schema
from rlfw.tables.encoder import Column, decoded
from rlfw.tables.rows import cell_text
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk, tidy_name


@dataclass(frozen=True)
class Assignment:
    """The groups of some rows, and the label that the baseline picks in each, or ""."""

    groups: Array
    picks: pa.Array

    def take(self, rows: Array) -> "Assignment":
        return Assignment(self.groups[rows], self.picks.take(rows))

    @property
    def held_out(self) -> Array:
        held: Array = self.groups == Group.HELD_OUT
        return held

    def baseline(self, labels: Sequence[str], available: Array) -> Array:
        """Returns `[rows, labels]`. It is uniform where the pick is not available."""
        picked = available & picked_arms(self.picks, labels)
        chosen = np.where(picked.any(axis=1, keepdims=True), picked, available)
        probabilities: Array = chosen / chosen.sum(axis=1, keepdims=True)
        return probabilities

    def applied(self, policy: Policy, labels: Sequence[str], rng: np.random.Generator) -> Policy:
        """Returns a policy for these rows, in which the baseline decides for those held out."""

        def with_holdout(observation: Observation) -> Decision:
            decision, arms = policy(observation), observation.arms
            assert arms is not None
            baseline = self.baseline(labels, arms.available)
            shares = np.where(self.held_out[:, None], baseline, decision.shares(arms.ids))
            return draw(shares, rng, arms.ids, decision.scores)

        return with_holdout if self.held_out.any() else policy


@dataclass(frozen=True)
class Holdout:
    settings: HoldoutSettings
    unit: str

    @classmethod
    def of(cls, config: DailyConfig, schema: Schema) -> Self | None:
        """Returns None for a model that has no holdout."""
        if not config.holdout.share:
            return None
        if not (unit := schema.unit_under(config.form.columns)):
            raise UsageError(
                "holdout.share needs the column whose values are held out, such as the user's id. "
                "Name it: columns.unit=NAME."
            )
        kind, _, label = config.holdout.policy.partition(":")
        if kind == "arm" and normalised_text(label) not in (known := schema.arm_index.known):
            advice = suggestion(label, known, otherwise="Name one of its arms.")
            raise UsageError(f"holdout.policy=arm:{label} is no arm of the model. {advice}")
        return cls(config.holdout, tidy_name(unit).casefold())

    def of_chunk(self, chunk: Chunk) -> Assignment:
        table, (kind, _, name) = chunk.table, self.settings.policy.partition(":")
        units = read_units(chunk, table.find(self.unit, "holdout.share needs columns.unit"))
        picks = pa.repeat(normalised_text(name), len(chunk))
        if kind == "column":
            picks = decoded(Column(table.find(name, "holdout.policy"), "category").read(chunk))
        return Assignment(groups_of(units, self.settings.share), picks)

    def of_row(self, row: Mapping[str, Any]) -> Assignment:
        """Takes a row whose keys are in lower case. A key that it lacks counts as empty."""
        kind, _, name = self.settings.policy.partition(":")
        pick = row.get(tidy_name(name).casefold()) if kind == "column" else name
        units = np.array([unit_hash(cell_text(row.get(self.unit)))], np.uint64)
        return Assignment(groups_of(units, self.settings.share), pa.array([cell_text(pick)]))
