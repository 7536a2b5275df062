"""The schema, which encodes a log's rows and arms for an agent, and adapts to each day's data."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rlfw.core.errors import counted, listed
from rlfw.core.extensions import FeatureMap
from rlfw.core.specs import ArraySpec, Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Transitions
from rlfw.logs import arm_features
from rlfw.logs.arms import ARM_PREFIX, ArmIndex, ArmList, ArmsTable, Candidates
from rlfw.logs.batches import (
    FEATURE_PREFIX,
    OFFERED_FEATURES,
    OWN_FEATURES,
    TrainingBatch,
    cells_of,
)
from rlfw.logs.events.features import Features, ListNames
from rlfw.logs.pages import whole_pages
from rlfw.logs.positions import PositionBias
from rlfw.logs.screening import FEWEST_ROWS, ID, DaySample, warn_left_out
from rlfw.logs.settings import ColumnSettings, LogFormat
from rlfw.tables.encoder import FEWEST_FOR_A_PLACE, Column, Encoder
from rlfw.tables.settings import MOST_FEATURES, MOST_ITEMS
from rlfw.tables.times import Times

# Bounds the numbers in the arrays of one step.
_STEP_ENTRIES = 2**22
CLIP_DEVIATIONS = 10.0
"""Where numbers are clipped. An outlier then moves a linear model as 100 other cells do."""
_WILD = 30.0
_OFF_SCALE = 3.0
_MOST_GROWN_CATEGORIES = 500
_RESERVED_ARM_FEATURES = 24
_FEWEST_BUCKETS = 16
ERASED = "(forgotten "
"""Starts the placeholder of a category or a feature whose name is erased."""

_log = logging.getLogger(__name__)


@dataclass
class Schema:
    """The features and arms of a model, and how logged rows become an agent's arrays."""

    encoder: Encoder
    identity: Encoder
    """The first day's features. Rows are fingerprinted by them, so they never change."""
    tags: Sequence[str]
    """Columns that are not features, but tell rows apart."""
    arm_index: ArmIndex
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that must never become features, each with the reason."""
    unverified: list[str] = field(default_factory=list)
    """The features seen only in logs, which may yet turn out to leak the decision's outcome."""
    positions: PositionBias = field(default_factory=PositionBias)
    unit: str | None = None
    """The column that `columns.unit=auto` first found."""
    sources: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    """By column and value, the `value_names.Source` of each name."""
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, how many cells so far had a category that got no slot."""

    @property
    def width(self) -> int:
        """The size of an encoded context. Without features, a context is a single 0."""
        return max(1, len(self.encoder.features))

    @property
    def lists(self) -> ListNames:
        encoders = self.encoder, self.arm_index.encoder
        return ListNames(*([c.name for c in e.columns if c.kind == "list"] for e in encoders))

    def unit_under(self, settings: ColumnSettings) -> str | None:
        return self.unit if settings.unit == "auto" else settings.unit

    def narrow_text(self) -> bool:
        """Halves a new schema's widest column of text. Returns False if none can be halved."""
        columns = (*self.encoder.columns, *self.arm_index.encoder.columns)
        if (widest := max((one.buckets for one in columns), default=0)) <= _FEWEST_BUCKETS:
            return False
        for owner in (self, self.arm_index):
            owner.encoder = Encoder(
                [
                    dataclasses.replace(one, buckets=min(one.buckets, widest // 2))
                    for one in owner.encoder.columns
                ]
            )
        return True

    def spec(self, arms: int) -> EnvSpec:
        return EnvSpec(
            observation=ArraySpec((self.width,)),
            action=Discrete(arms),
            num_envs=self.step_rows(arms),
            sequential=False,
            changing_arms=True,
            arm_features=self.arm_index.width,
        )

    def step_rows(self, arms: int) -> int:
        """Returns how many rows to process at once, so that the arrays stay small."""
        return _STEP_ENTRIES // (self.width + self.arm_index.width + 4 * arms) + 1

    def expand(self, compact: Array) -> Array:
        if not self.encoder.columns:
            return np.zeros((len(compact), 1), np.float32)
        return self.encoder.expand(compact)

    def contexts(self, records: pa.RecordBatch) -> Array:
        prepared = [column.prepare(cells_of(records, column)) for column in self.encoder.columns]
        return self.expand(self.encoder.compact_prepared(prepared, len(records)))

    def identity_features(self, records: pa.RecordBatch) -> list[pa.Array]:
        """Returns the feature columns by which rows are fingerprinted."""
        return [column.prepare(cells_of(records, column)) for column in self.identity.columns]

    def read_arms(
        self, paths: Sequence[Path], form: LogFormat, times: Times, since: int | None
    ) -> ArmList | None:
        """Records the features of some arms files, and returns the last file's arms."""
        arm_list = None
        for path in paths:
            arm_list = self.read_arms_table(ArmsTable.open(path, form), times)
            self.arm_index.describe(arm_list, since)
        return arm_list

    def read_arms_table(self, table: ArmsTable, times: Times) -> ArmList:
        arm_list = table.read(self.arm_index.encoder, times)
        table.warn_of_unused_columns(self.arm_index.encoder, self.left_out)
        return arm_list

    def adapted_to(self, batch: TrainingBatch, settings: ColumnSettings) -> "Schema | None":
        """Returns a copy with the features that the batch needs, or None if they are the same.

        A feature that turns out to leak is added to `left_out`, with a warning.
        """
        sample, ignored = DaySample.of(batch), {name.casefold() for name in settings.ignore}
        names = [column.name for column in self.encoder.columns]
        fresh = sample.new_columns({*names, *self.left_out, *ignored}, sparse=batch.of_events)
        doubtful = () if batch.of_events else fresh
        unverified, columns = [*self.unverified, *(column.name for column in doubtful)], []
        for column in (one for one in (*self.encoder.columns, *fresh) if ERASED not in one.name):
            tested = column.name in unverified and not batch.of_events
            if tested and (reason := sample.leak(column)):
                self.left_out[column.name] = reason
                warn_left_out(column.name, reason)
            if column.name.casefold() not in ignored and column.name not in self.left_out:
                counts = batch.counts.get(FEATURE_PREFIX + column.name, Counter[str]())
                column = with_reserved_slots(column, counts, settings.spare_categories)
                if column.kind == "text" and not column.buckets:
                    column = dataclasses.replace(column, buckets=settings.text_features)
                columns.append(rescaled(column, sample.values(column)))
        encoder = Encoder(columns)
        if encoder.columns == self.encoder.columns or len(encoder.features) > MOST_FEATURES:
            return None
        return dataclasses.replace(self, encoder=encoder, unverified=unverified)

    def changes(self, other: "Schema") -> str:
        """Says in words how the features of `other` differ."""
        old, new = ({c.name: c for c in one.encoder.columns} for one in (self, other))
        changed = [name for name in old if new.get(name, old[name]) != old[name]]
        groups = {
            "new features": [name for name in new if name not in old],
            "no longer features": [name for name in old if name not in new],
            "on a new scale": [name for name in changed if new[name].kind == "number"],
            "with more category slots": [n for n in changed if new[n].bucket > old[n].bucket],
        }
        return "; ".join(f"{what}: {listed(names)}" for what, names in groups.items() if names)

    def fit_arms(self, sample: Sequence[Features], form: LogFormat) -> None:
        """Gives a new schema the arms' features that a log of events has, and room for more."""
        if columns := self._new_arm_columns(sample, form):
            self.arm_index = ArmIndex(Encoder(columns), _RESERVED_ARM_FEATURES)

    def _new_arm_columns(self, sample: Sequence[Features], form: LogFormat) -> list[Column]:
        known = {column.name for column in self.arm_index.encoder.columns}
        known |= {name.removeprefix(ARM_PREFIX) for name in self.left_out if ARM_PREFIX in name}
        known |= {name.casefold() for name in form.arms.ignore}
        columns = []
        for name, column in arm_features.fit_arm_columns(sample, known, form.arms).items():
            if column is None:
                self.left_out[ARM_PREFIX + name] = ID
            else:
                columns.append(for_later_days(column, form.columns.spare_categories))
        return [dataclasses.replace(column, limit=CLIP_DEVIATIONS) for column in columns]

    def _learn_arm_features(self, batch: TrainingBatch, form: LogFormat) -> None:
        """Takes up the arms' new features and categories in a batch of events."""

        def events() -> Iterator[pa.RecordBatch]:
            return (one for one in batch.record_batches() if OWN_FEATURES in one.schema.names)

        offers = ((records["available"], records[OFFERED_FEATURES]) for records in events())
        arm_index, unused = self.arm_index, []
        for column in self._new_arm_columns(arm_features.variants(offers), form):
            room = arm_index.reserved - len(column.features) + column.spare
            if room >= 0:
                arm_index.add_column(
                    dataclasses.replace(column, spare=min(column.spare, room // 4))
                )
                _log.info(f"Day {batch.name}: new feature of the arms: {column.name}.")
            else:
                self.left_out[ARM_PREFIX + column.name] = "there is no room for it"
                unused.append(column.name)
        if unused:
            _log.warning(
                f"The model has no room for these new features of the arms: {listed(unused)}. "
                f"To use them, train a new model on the logs from {batch.name} on."
            )
        if arm_index.encoder.columns:
            arm_index.add_categories(arm_features.counted_variants(events()))
            arm_index.describe_from_events(arm_features.latest(events()), batch.day)

    def learn(self, batch: TrainingBatch, form: LogFormat) -> Candidates:
        """Gives slots to the batch's new categories and ids to its new arms. Returns its arms."""
        columns, counts, settings = [], batch.counts, form.columns
        for old in self.encoder.columns:
            values = counts.get(FEATURE_PREFIX + old.name, Counter())
            columns.append(new := old.with_categories(values))
            if strays := values.keys() - {"", *new.categories}:
                self.unseen[old.name] += sum(values[value] for value in strays)
            if gained := new.categories[len(old.categories) :]:
                _log.info(f"Day {batch.name}: new in column {old.name}: {listed(gained)}.")
        self.encoder = Encoder(columns)
        if batch.of_events:
            self._learn_arm_features(batch, form)
        self.arm_index.learn(counts["action"], batch.day)
        offered = counts.get("available", Counter()).items()
        self.arm_index.note_logged(
            sorted(a for a, rows in offered if rows >= FEWEST_FOR_A_PLACE), batch.day
        )
        if (settings.position or batch.has_pages) and settings.position_bias == "remove":
            parts = whole_pages(batch) if batch.has_pages else batch.record_batches()
            self.positions.add(parts, sorted(counts["action"]), counts["position"])
        candidates = self.arm_index.candidates(list(counts["action"]), batch.day)
        if not batch.of_events:
            warn_of_undescribed(candidates)
        return candidates

    def targets(self, records: pa.RecordBatch, form: LogFormat, *, bounded: bool = False) -> Array:
        """Returns the rewards that an agent learns. If `bounded`, rewards in [0, 1] stay there."""
        reward = records["reward"].to_numpy()
        if form.columns.position_bias == "remove":
            reward = self.positions.corrected(records, weakest=bounded)
        targets: Array = (form.sign * reward).astype(np.float32)
        return targets

    def transitions(self, records: pa.RecordBatch, arms: Candidates, targets: Array) -> Transitions:
        contexts, columns = self.contexts(records), arms.columns_of(records["action"])
        features = None if arms.features is None else arms.features[columns]
        if features is not None and OWN_FEATURES in records.schema.names:
            features = arm_features.of_taken_arms(records, self.arm_index, features)
        return Transitions(
            observation=contexts,
            action=arms.ids[columns].astype(np.int32),
            reward=targets,
            terminated=np.ones(len(records), bool),
            truncated=np.zeros(len(records), bool),
            next_observation=contexts,
            propensity=records["propensity"].to_numpy().astype(np.float32),
            arm_features=features,
        )

    def get_state(self) -> State:
        return {
            "columns": self.encoder.get_state()["columns"],
            "identity": self.identity.get_state()["columns"],
            "tags": list(self.tags),
            "unit": self.unit,
            "sources": self.sources,
            "left_out": dict(self.left_out),
            "unverified": list(self.unverified),
            "positions": self.positions.get_state(),
            **prefixed("arms", self.arm_index.get_state()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restores a state whose arrays are blocks that have not been loaded."""
        encoder, identity = (
            Encoder.from_state({"columns": state[name], "unseen": {}})
            for name in ("columns", "identity")
        )
        arm_index = ArmIndex.from_state(section("arms", state))
        schema = cls(encoder, identity, state["tags"], arm_index, unit=state["unit"])
        schema.left_out, schema.unverified = dict(state["left_out"]), list(state["unverified"])
        schema.sources = state["sources"]
        schema.positions.set_state(state["positions"])
        return schema


def warn_of_undescribed(arms: Candidates) -> None:
    if arms.undescribed:
        _log.warning(
            f"No arms file has given the features of {counted(len(arms.undescribed), 'arm')} "
            f"({listed(sorted(arms.undescribed))}), so they count as missing. Give it with --arms."
        )


def warn_of_unseen(unseen: Mapping[str, int]) -> None:
    if unseen:
        cells = listed([f"{name}: {count:,}" for name, count in sorted(unseen.items())])
        _log.warning(f"Cells whose category has no slot, and counts as unseen: {cells}.")


def rescaled(column: Column, values: Array) -> Column:
    """Returns the column with the centre and scale of `values`, if its own are far off.

    Values that lie far from all the rest, such as 999999999 for an age, do not count.
    """
    if column.kind != "number" or len(values := values[~np.isnan(values)]) < FEWEST_ROWS:
        return column
    # Each value counts once, as many cells may have the same stand-in for "unknown".
    distinct = np.unique(values)
    if len(distinct) < 2:
        return column
    centre = np.quantile(distinct, 0.5, method="nearest")
    spread = np.quantile(np.abs(distinct[distinct != centre] - centre), 0.5, method="lower")
    usual = values[np.abs(values - centre) <= _WILD * spread]
    varying = np.sum(values != np.median(values))
    mean, deviation = float(usual.mean()), float(usual.std())
    near = abs(mean - column.mean) < _OFF_SCALE * column.deviation
    # A few cells that differ from the rest say little of the scale.
    narrower = deviation * _OFF_SCALE < column.deviation and varying >= FEWEST_ROWS / 2
    if near and not narrower and deviation < _OFF_SCALE * column.deviation:
        return column
    return dataclasses.replace(column, mean=mean, deviation=deviation, limit=CLIP_DEVIATIONS)


def with_reserved_slots(column: Column, counts: Mapping[str, int], spare: int | None) -> Column:
    """Returns the column with slots for the categories in `counts`, and more for later ones.

    If `spare` is set, only a new column gets more slots.
    """
    if not column.has_categories:
        return column
    known = {"", *column.categories}
    needed = sum(count >= FEWEST_FOR_A_PLACE and v not in known for v, count in counts.items())
    if needed > column.spare:
        kept = tuple(one for one in column.categories if not one.startswith(ERASED))
        freed = len(column.categories) - len(kept)
        column = dataclasses.replace(column, categories=kept, spare=column.spare + freed)
    if column.kind == "list":
        needed = max(0, min(needed, MOST_ITEMS - len(column.categories)))
    size = len(column.categories) + needed
    fresh = not column.categories and not column.spare
    if fresh or (spare is None and column.spare < needed and size <= _MOST_GROWN_CATEGORIES):
        return dataclasses.replace(column, spare=needed + reserved_slots(size, spare))
    return column


def for_later_days(column: Column, spare: int | None) -> Column:
    """Gives a column that was just fitted room for the values that later days may bring."""
    if column.has_categories:
        return dataclasses.replace(column, spare=reserved_slots(len(column.categories), spare))
    if column.kind == "number" and not column.deviation:
        return dataclasses.replace(column, deviation=max(1.0, abs(column.mean)))
    return column


def reserved_slots(categories: int, given: int | None) -> int:
    """Returns how many slots a column keeps free for later categories."""
    return min(64, max(8, categories // 2)) if given is None else given


def feature_map(old: Encoder, new: Encoder) -> FeatureMap:
    """Says where each entry of a new context was in an old one, and how it is rescaled."""
    places = {name: place for place, name in enumerate(old.features) if not name.endswith(" spare")}
    source = np.array([places.get(name, -1) for name in new.features] or [-1])
    scale, shift = np.ones(len(source)), np.zeros(len(source))
    before = {column.name: column for column in old.columns}
    for column, place in zip(new.columns, new.starts, strict=True):
        if column.kind == "number" and (was := before.get(column.name)):
            scale[place] = was.deviation / column.deviation
            shift[place] = (was.mean - column.mean) / column.deviation
        elif column.name not in before and column.missing:  # The old rows lack it.
            shift[new.features.index(f"{column.name} is missing")] = 1
    return FeatureMap(source, scale, shift)
