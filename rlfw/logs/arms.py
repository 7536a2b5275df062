"""Reads tables of arms, and keeps the arms' ids, their features by day, and which are live."""

import bisect
import copy
import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, listed
from rlfw.core.state import State
from rlfw.core.types import Arms, Array
from rlfw.logs import hashing
from rlfw.logs.batches import deserialized, serialized
from rlfw.logs.columns import labels
from rlfw.logs.events.features import Features
from rlfw.logs.events.table import feature_cells
from rlfw.logs.settings import LogFormat, check_arms
from rlfw.tables.encoder import Column, Encoder, decoded
from rlfw.tables.rows import compact_leniently, items_of
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times

ARM_PREFIX = "arms: "
"""Precedes the name of an arms file's column, where it is listed with the logs' columns."""
_USUAL_NAMES = ("action", "arm", "id", "label")
_ALWAYS, _FAR_AHEAD = -(2**31), 2**31
_REMEMBERED_DAYS = 400

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArmList:
    """The arms that a file or a list names, with any dates and features."""

    labels: list[str]
    spellings: dict[str, str]
    """How each label was written."""
    days: Array | None = None
    """The day of each row, if the table has dates."""
    features: list[pa.Array] | None = None
    """The columns that `Encoder.prepare` gives. None if the table only names arms."""

    @classmethod
    def of_labels(cls, labels: Iterable[object], where: str) -> Self:
        """Normalises bare labels as those of a table are. `where` names them in errors."""
        spellings = {normalised_text(str(label)): str(label).strip() for label in labels}
        if not spellings or "" in spellings:
            raise UsageError(f"{where} must name one arm or more, and no label may be empty.")
        check_arms(len(spellings), where)
        return cls(list(spellings), spellings)

    def on_day(self, pick: Callable[[list[int]], int] = max) -> list[str]:
        """Returns the arms of the list's last day, or with `min` of its first."""
        if self.days is None:
            return self.labels
        return [self.labels[row] for row in np.flatnonzero(self.days == pick(self.days.tolist()))]


class ArmsTable:
    """A user's table with a row for each arm, or for each arm and day."""

    def __init__(self, table: Table, form: LogFormat, time: str | None) -> None:
        """`time` names the column of dates, if there is one."""
        self.table, self._settings = table, form.arms
        self.time = table.find(time, "arms.time") if time else None
        names = [form.arms.label] if form.arms.label else (form.columns.action, *_USUAL_NAMES)
        if not (found := list(filter(table.has, names))):
            raise UsageError(
                f"Which column of {table.path} has the arms' labels? "
                f"It has {listed(table.names, 30)}. "
                "Set arms.label=NAME, or for a bare list of labels, arms.header=0."
            )
        self.label = table.find(found[0])
        self._others = [name for name in table.names if name not in (self.label, self.time)]

    @classmethod
    def open(cls, path: Path, form: LogFormat) -> Self:
        table = Table(path, form.arms, names=["arm"] if form.arms.header == 0 else [])
        return cls(table, form, form.arms.time)

    def read(self, encoder: Encoder, times: Times) -> ArmList:
        """Reads the labels, any dates, and the features that `encoder` takes."""
        table, label, time = self.table, self.label, self.time
        described = bool(encoder.columns and self._others)
        names, spellings = list[str](), dict[str, str]()
        days, features, seen = [], [], set[int]()
        for chunk in table.chunks():
            column = labels(chunk, label, "a label")
            day = times.days(times.read(chunk, time)) if time else np.zeros(len(chunk), np.int64)
            _refuse_repeats(chunk, label, hashing.combined([hashing.of_column(column), day]), seen)
            names += column.cast(pa.string()).to_pylist()
            spellings |= chunk.spellings(label)
            days.append(day)
            features.append(encoder.prepare(chunk) if described else [])
            _, arms_per_day = np.unique(np.concatenate(days), return_counts=True)
            check_arms(arms_per_day.max(), str(table.path))
        if not names:
            raise UsageError(f"{table.path} lists no arms.")
        columns = [pa.concat_arrays(map(decoded, parts)) for parts in zip(*features, strict=True)]
        dates = np.concatenate(days) if time else None
        return ArmList(names, spellings, dates, columns if described else None)

    def warn_of_unused_columns(self, encoder: Encoder, left_out: Collection[str]) -> None:
        """Warns of columns that the model does not use, and that a new model would."""
        known = {*map(str.casefold, self._settings.ignore), *(one.name for one in encoder.columns)}
        known |= {name for name in self._others if ARM_PREFIX + name in left_out}
        if unused := [name for name in self._others if name not in known]:
            _log.warning(
                "The model was made without these arm features, so it does not use "
                f"{listed(unused)} of {self.table.path}. To use them, make a new model with --arms."
            )


def _refuse_repeats(chunk: Chunk, name: str, keys: Array, seen: set[int]) -> None:
    for row, key in enumerate(keys.tolist()):
        if key in seen:
            problem = "is listed twice. Delete one; for a file of several days, set arms.time."
            raise chunk.fault(row, name, problem)
        seen.add(key)


@dataclass(frozen=True)
class Candidates:
    """The arms of one decision, in the order of their ids, as an agent takes them."""

    labels: list[str]
    written: list[str]
    """The labels as the user spells them, such as 2.0 for 2."""
    ids: Array
    features: Array | None
    undescribed: list[str]
    """The arms whose features are needed, but not known."""

    def columns_of(self, labels: pa.Array) -> Array:
        """Returns each label's index among the candidates, or -1 if it is not one."""
        found = pc.index_in(labels, pa.array(self.labels, pa.string()))
        columns: Array = found.fill_null(-1).to_numpy()
        return columns

    def available(self, lists: pa.Array, otherwise: Array | bool = True) -> Array:
        """Turns a list of labels for each row into a mask, `[rows, arms]`.

        A row whose list is null gets the mask `otherwise`.
        """
        available = np.zeros((len(lists), len(self.labels) + 1), bool)
        available[pc.list_parent_indices(lists).to_numpy(), self.columns_of(lists.flatten())] = True
        available[lists.is_null().to_numpy(zero_copy_only=False), :-1] = otherwise
        return available[:, :-1]

    def arms(self, available: Array) -> Arms:
        return Arms(ids=self.ids, available=available, features=self.features)


class ArmIndex:
    """Everything that a model knows of its arms: ids, spellings, features by day, and activity.

    An arm gets its id when it is first learned, so ids do not depend on what an arms file lists.
    """

    def __init__(self, encoder: Encoder, reserved: int = 0) -> None:
        self.encoder = encoder
        self.reserved = reserved
        """How many features follow the encoder's. They are 0 until a later column takes them."""
        self.ids: dict[str, int] = {}
        self._spans: dict[str, list[int]] = {}
        """The first and last day on which each learned arm had a row."""
        self._spellings: dict[str, str] = {}
        self._listed: list[str] = []
        self.described: set[str] = set()
        """The arms of the files that were read since the model was loaded."""
        self._unlisted: dict[str, int] = {}
        """The last day of each arm that has appeared in the logs since the last arms file."""
        kinds = [decoded(one.prepare(one.gaps(0))).type for one in encoder.columns]
        empty = [pa.array([], kind) for kind in (pa.string(), pa.int64(), pa.uint64(), *kinds)]
        self._set_table(self._records(empty))

    @property
    def width(self) -> int:
        """The size of an arm's encoded features."""
        return len(self.encoder.features) + self.reserved

    def compact(self, arms: Sequence[Features]) -> Array:
        return compact_leniently(self.encoder, arms)

    def expand(self, compact: Array) -> Array:
        features = np.zeros((len(compact), self.width), np.float32)
        features[:, : len(self.encoder.features)] = self.encoder.expand(compact)
        return features

    def _records(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        features = (f"feature:{column.name}" for column in self.encoder.columns)
        return pa.record_batch(columns, names=["label", "since", "check", *features])

    def _set_table(self, table: pa.RecordBatch) -> None:
        """Stores the rows that change an arm's features. Of two for one day, the later one wins."""
        labels, since, checks = (column.to_pylist() for column in table.columns[:3])
        newest = {entry: row for row, entry in enumerate(zip(labels, since, strict=True))}
        kept: list[int] = []
        self._versions: dict[str, list[tuple[int, int]]] = {}
        for (label, day), row in sorted(newest.items()):
            if label not in self._versions or checks[row] != checks[kept[-1]]:
                self._versions.setdefault(label, []).append((day, len(kept)))
                kept.append(row)
        self._table: pa.RecordBatch = table.take(np.array(kept, np.int64))

    def add_column(self, column: Column) -> None:
        """Gives some of the `reserved` features to a column, which all arms lack so far."""
        self.encoder = Encoder([*self.encoder.columns, column])
        self.reserved -= len(column.features)
        gaps = decoded(column.prepare(column.gaps(len(self._table))))
        self._table = self._records([*self._table.columns, gaps])

    def describe(self, arm_list: ArmList, since: int | None) -> None:
        """Records the arms' spellings and features.

        Features without dates hold from day `since` on, or from the start if that is None.
        """
        spellings = self._spellings | arm_list.spellings
        self.described = self.described | set(arm_list.labels)  # Not in place: copies share it.
        self._spellings = {label: text for label, text in spellings.items() if text != label}
        if arm_list.features is not None:
            days = np.full(len(arm_list.labels), _ALWAYS if since is None else since)
            days = days if arm_list.days is None else arm_list.days
            check = hashing.combined(map(hashing.of_column, arm_list.features))
            rows = self._records(
                [*map(pa.array, (arm_list.labels, days, check)), *arm_list.features]
            )
            self._set_table(pa.concat_batches([self._table, rows]))

    def describe_from_events(self, arms: Mapping[str, Features], day: int) -> None:
        """Records the features that a day's rows gave some arms."""
        rows, described = list(arms.values()), self.described
        cells = {column.name: feature_cells(rows, column.name) for column in self.encoder.columns}
        parts = map(self.encoder.prepare, Table.of(cells, "The arms", lenient=True).chunks())
        features = [pa.concat_arrays(map(decoded, one)) for one in zip(*parts, strict=True)]
        self.describe(ArmList(list(arms), {}, None, features or None), day)
        self.described = described

    def add_categories(self, arms: Iterable[tuple[Features, int]]) -> None:
        """Gives category slots to the values of some arms, each of which has a number of rows."""
        counts = {column.name: Counter[str]() for column in self.encoder.columns if column.spare}
        lists = {column.name: column for column in self.encoder.columns if column.kind == "list"}
        for features, rows in arms:
            for name in counts.keys() & features.keys():
                value = features[name]
                text = normalised_text(value if isinstance(value, str) else str(value).lower())
                for category in items_of(lists[name], text) if name in lists else [text]:
                    counts[name][category] += rows
        columns = self.encoder.columns
        self.encoder = Encoder([one.with_categories(counts.get(one.name, {})) for one in columns])

    @property
    def known(self) -> set[str]:
        """The labels of every arm that a log, a file or a list has named."""
        return {*self.ids, *self._listed, *self._unlisted, *self._versions, *self.described}

    def has_turnover(self) -> bool:
        """Whether any arm has joined since the first day."""
        return len({first for first, _ in self._spans.values()}) > 1

    def updated(self, arm_list: ArmList) -> Self:
        """Returns a copy for acting, in which the features of `arm_list` are the newest."""
        other = copy.copy(self)
        days = None if arm_list.days is None else arm_list.days + _FAR_AHEAD
        other.describe(dataclasses.replace(arm_list, days=days), _FAR_AHEAD)
        return other

    def note_spellings(self, logged: Mapping[str, str]) -> None:
        """Records how logs spell labels. An arms file's spelling wins, and then the first log's."""
        settled = {*self.ids, *self._listed, *self._spellings}
        self._spellings |= {k: text for k, text in logged.items() if text != k and k not in settled}

    def written(self, labels: Sequence[str]) -> list[str]:
        """Returns the labels as the user spells them."""
        return [self._spellings.get(label, label) for label in labels]

    def set_listed(self, labels: Sequence[str]) -> None:
        """Makes exactly these arms live, as the newest arms file does."""
        self._listed, self._unlisted = list(labels), {}

    def note_logged(self, labels: Sequence[str], day: int) -> None:
        """Keeps arms live that a log had on `day`, unless an arms file has retired them."""
        listed = set(self._listed)
        for label in labels:
            retired = label in self.ids and label not in self._unlisted
            if label not in listed and not retired:
                self._unlisted[label] = max(day, self._unlisted.get(label, day))

    def learn(self, rows: Mapping[str, int], day: int) -> None:
        """Gives ids and category slots to arms that are about to be learned, with their `rows`."""
        labels = sorted(rows)
        self.note_logged(labels, day)
        for label in labels:
            self.ids.setdefault(label, len(self.ids))
            first, last = self._spans.get(label, (day, day))
            self._spans[label] = [min(first, day), max(last, day)]
        columns = []
        for column, cells in zip(self.encoder.columns, self._cells(labels, day), strict=True):
            counts: Counter[str] = Counter()
            for label, value in zip(labels, cells.to_pylist(), strict=True):
                for category in value or () if column.is_compound else [value]:
                    counts[category] += rows[label]
            columns.append(column.with_categories(counts) if column.spare else column)
        self.encoder = Encoder(columns)

    def in_use(self) -> int:
        """Counts the arms that had rows in the last week."""
        oldest = self._latest_day() - 7
        return sum(last > oldest for _, last in self._spans.values())

    def _latest_day(self) -> int:
        return max((last for _, last in self._spans.values()), default=_ALWAYS)

    def around(self, day: int) -> list[str]:
        """Returns the arms that had rows on `day`, or both before and after it."""
        return [label for label, (first, last) in self._spans.items() if first <= day <= last]

    def live(self, idle_days: int) -> list[str]:
        """Returns the listed arms, and any newer ones that had a row in the last `idle_days`."""
        oldest = self._latest_day() - idle_days
        return self._listed + sorted(arm for arm, day in self._unlisted.items() if day >= oldest)

    def candidates(self, labels: Sequence[str], day: int | None = None) -> Candidates:
        """Encodes some arms with their features of `day`, or their newest.

        Arms that were never learned borrow the next free ids.
        """
        ordered, ids = self.ordered(labels)
        written = self.written(ordered)
        if not self.encoder.columns:
            return Candidates(ordered, written, ids, None, [])
        compact = self.encoder.compact_prepared(self._cells(ordered, day), len(ids))
        undescribed = [label for label in labels if label not in self._versions]
        return Candidates(ordered, written, ids, self.expand(compact), undescribed)

    def ordered(self, labels: Collection[str]) -> tuple[list[str], Array]:
        """Returns some arms in the order of their ids, and those ids."""
        known = sorted((label for label in labels if label in self.ids), key=self.ids.__getitem__)
        new = [label for label in labels if label not in self.ids]
        ids = np.array([*map(self.ids.get, known), *range(len(self.ids), len(self.ids) + len(new))])
        return known + new, ids

    def _cells(self, labels: Sequence[str], day: int | None) -> list[pa.Array]:
        def row(label: str) -> int | None:
            if not (versions := self._versions.get(label)):
                return None
            later = len(versions) if day is None else bisect.bisect(versions, (day + 1,))
            return versions[max(0, later - 1)][1]

        columns = self._table.take(pa.array(map(row, labels), pa.int64())).columns[3:]
        gaps = {pa.string(): "", pa.float32(): np.nan}
        return [one.fill_null(gaps[one.type]) if one.type in gaps else one for one in columns]

    def forget_old_features(self, today: int) -> None:
        """Drops features that were replaced long ago, and old ones of arms that are not listed."""
        oldest, listed = today - _REMEMBERED_DAYS, set(self._listed)
        kept = [
            row
            for label, versions in self._versions.items()
            for (since, row), (until, _) in zip(versions, [*versions[1:], (None, 0)], strict=True)
            if (until is None and (label in listed or since == _ALWAYS))
            or (since if until is None else until) > oldest
        ]
        self._set_table(self._table.take(np.array(kept, np.int64)))

    def get_state(self) -> State:
        return {
            "learned": [[label, *span] for label, span in self._spans.items()],
            "spellings": dict(self._spellings),
            "listed": list(self._listed),
            "unlisted": dict(self._unlisted),
            "features": serialized(self._table),
            "columns": self.encoder.get_state()["columns"],
            "reserved": self.reserved,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoder = Encoder.from_state({"columns": state["columns"], "unseen": {}})
        arm_index = cls(encoder, state["reserved"])
        arm_index._spans = {label: span for label, *span in state["learned"]}
        arm_index.ids = {label: number for number, label in enumerate(arm_index._spans)}
        arm_index._spellings = dict(state["spellings"])
        arm_index._listed, arm_index._unlisted = list(state["listed"]), dict(state["unlisted"])
        arm_index._set_table(deserialized(state["features"]))
        return arm_index
