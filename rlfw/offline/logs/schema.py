"""How a team's rows and arms become the arrays that an agent takes."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from rlfw.core.errors import counted, listed
from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Transitions
from rlfw.offline.encoder import Encoder
from rlfw.offline.labels import warn_of_leaks
from rlfw.offline.logs.arms_files import Listing, open_arms, read_listing, warn_of_idle_columns
from rlfw.offline.logs.catalogue import Catalogue, Shortlist
from rlfw.offline.logs.decisions import FIRST_FEATURE
from rlfw.offline.logs.lessons import Lesson
from rlfw.offline.logs.settings import LogFormat
from rlfw.offline.times import Times

# Bounds the numbers in the arrays of one step.
_STEP_ENTRIES = 2**22

_log = logging.getLogger(__name__)


@dataclass
class Schema:
    """Its widths are fixed. Only spare places and arms' numbers are given out later."""

    encoder: Encoder
    tags: Sequence[str]
    catalogue: Catalogue
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, the cells of the lessons so far whose categories got no place."""

    @property
    def width(self) -> int:
        """Without features, a context is one 0."""
        return max(1, len(self.encoder.features))

    def spec(self, arms: int) -> EnvSpec:
        return EnvSpec(
            observation=ArraySpec((self.width,)),
            num_actions=arms,
            num_envs=self.step_rows(arms),
            sequential=False,
            changing_arms=True,
            arm_features=len(self.catalogue.encoder.features),
        )

    def step_rows(self, arms: int) -> int:
        return _STEP_ENTRIES // (self.width + len(self.catalogue.encoder.features) + 4 * arms) + 1

    def steps(self, batch: pa.RecordBatch, arms: int) -> Iterator[pa.RecordBatch]:
        rows = self.step_rows(arms)
        return (batch.slice(start, rows) for start in range(0, len(batch), rows))

    def expand(self, compact: Array) -> Array:
        if not self.encoder.columns:
            return np.zeros((len(compact), 1), np.float32)
        return self.encoder.expand(compact)

    def compact(self, batch: pa.RecordBatch) -> Array:
        return self.encoder.compact_prepared(batch.columns[FIRST_FEATURE:], len(batch))

    def contexts(self, batch: pa.RecordBatch) -> Array:
        return self.expand(self.compact(batch))

    def read_arms(
        self, paths: Sequence[Path], form: LogFormat, times: Times, since: int | None
    ) -> Listing | None:
        """Takes their features, and returns the last file's rows."""
        listing = None
        for path in paths:
            table = open_arms(path, form)
            listing = read_listing(table, form, self.catalogue.encoder, times)
            warn_of_idle_columns(table, form, self.catalogue.encoder)
            self.catalogue.describe(listing, since)
        return listing

    def learn(self, lesson: Lesson) -> Shortlist:
        """Gives places to the lesson's new categories and arms, and returns its arms."""
        columns, counts = [], lesson.counts
        for old in self.encoder.columns:
            values = counts.get(f"feature:{old.name}", Counter())
            columns.append(new := old.with_categories(values))
            if strays := values.keys() - {"", *new.categories}:
                self.unseen[old.name] += sum(values[value] for value in strays)
            if gained := new.categories[len(old.categories) :]:
                _log.info(f"Day {lesson.name}: new in column {old.name}: {listed(gained)}.")
        self.encoder = Encoder(columns)
        self.catalogue.learn(counts["action"], lesson.day)
        shortlist = self.catalogue.shortlist(list(counts["action"]), lesson.day)
        warn_of_undescribed(shortlist)
        return shortlist

    def warn_of_leaks(self, lesson: Lesson) -> None:
        batches = list(itertools.islice(lesson.batches(), 3))
        reward = np.concatenate([batch["reward"].to_numpy() for batch in batches])
        compact, middle = np.concatenate([*map(self.compact, batches)]), np.median(reward)
        high = reward > middle if middle < reward.max() else reward == middle
        warn_of_leaks(self.encoder, compact, high, "columns.")

    def transitions(self, batch: pa.RecordBatch, arms: Shortlist) -> Transitions:
        contexts, columns = self.contexts(batch), arms.columns_of(batch["action"])
        return Transitions(
            observation=contexts,
            action=arms.ids[columns].astype(np.int32),
            reward=batch["reward"].to_numpy().astype(np.float32),
            terminated=np.ones(len(batch), bool),
            truncated=np.zeros(len(batch), bool),
            next_observation=contexts,
            propensity=batch["propensity"].to_numpy().astype(np.float32),
            arm_features=None if arms.features is None else arms.features[columns],
        )

    def get_state(self) -> State:
        return {
            "columns": self.encoder.get_state()["columns"],
            "tags": list(self.tags),
            **prefixed("arms", self.catalogue.get_state()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Its arrays come as blocks."""
        encoder = Encoder.from_state({"columns": state["columns"], "unseen": {}})
        return cls(encoder, state["tags"], Catalogue.from_state(section("arms", state)))


def warn_of_undescribed(arms: Shortlist) -> None:
    if arms.undescribed:
        _log.warning(
            f"No arms file has given the features of {counted(len(arms.undescribed), 'arm')} "
            f"({listed(sorted(arms.undescribed))}), so they count as missing. Give it with --arms."
        )


def warn_of_unseen(unseen: Mapping[str, int]) -> None:
    if unseen:
        cells = listed([f"{name}: {count:,}" for name, count in sorted(unseen.items())])
        _log.warning(f"Cells whose category has no place, and shares that for all others: {cells}.")
