"""Prepares logged rows for evaluating policies, among the arms that the log had on each day."""

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.seeding import generator
from rlfw.core.types import Arms, Array, Decision, Observation
from rlfw.logs.arm_features import consistent_runs
from rlfw.logs.arms import ArmIndex, Candidates
from rlfw.logs.batches import OFFERED_FEATURES, TrainingBatch
from rlfw.logs.groups import Group
from rlfw.logs.pages import LEVEL, whole_pages
from rlfw.logs.schema import Schema
from rlfw.logs.settings import SLOT_PROPENSITY, LogFormat, check_arms
from rlfw.ope.reward_model import RewardModel, folds_of

SELECTION_FOLDS = 9
_MOST_SLOTS = 100
# An arm that would have had this many rows on a day, and has none, was not on offer.
_MISSED_ROWS = 12
_NEARLY_ALL = 0.95
# A row whose arms have features of their own may need a call of the policy, which counts as this.
_PAIRS_PER_CALL = 200


@dataclass(frozen=True)
class LoggedRows:
    """Logged rows, encoded for a policy. `column` is each row's action, as an index in `arms`."""

    contexts: Array
    arms: Arms
    column: Array
    reward: Array
    propensity: Array
    predicted: Array
    """The reward model's predictions, `[rows, arms]`."""
    unit: Array
    target: Array
    """The reward as an agent learns it."""

    def __len__(self) -> int:
        return len(self.column)

    @property
    def observation(self) -> Observation:
        return Observation(self.contexts, self.arms)

    def take(self, rows: slice) -> "LoggedRows":
        arms = dataclasses.replace(self.arms, available=self.arms.available[rows])
        logged = (self.column, self.reward, self.propensity, self.predicted, self.unit, self.target)
        return LoggedRows(self.contexts[rows], arms, *(array[rows] for array in logged))

    def terms(self, decision: Decision) -> dict[str, Array]:
        """Returns the arguments of `EstimatorSums.add` for a policy's decision on these rows."""
        probabilities, column = decision.shares(self.arms.ids), self.column
        each = np.arange(len(column))
        return {
            "reward": self.reward,
            "propensity": self.propensity,
            "chance": probabilities[each, column].astype(np.float64),
            "predicted": self.predicted[each, column],
            "expected": np.sum(probabilities * self.predicted, axis=1),
        }


@dataclass(frozen=True)
class Step:
    """Some logged rows of one day. Arrays `[rows, labels]` have all the log's arms."""

    day: int
    records: pa.RecordBatch
    labels: tuple[str, ...]
    fold: Array
    """One of `SELECTION_FOLDS`, for a policy that is chosen on some rows and scored on others."""
    available: Array
    column: Array
    """Each row's action, as an index in `labels`."""
    predicted: Array
    level: Array
    """How many rows of its page are above each row. They come right before it."""

    def take(self, rows: Array) -> "Step":
        arrays = (self.fold, self.available, self.column, self.predicted, self.level)
        return Step(self.day, self.records.take(rows), self.labels, *(one[rows] for one in arrays))

    @property
    def propensity(self) -> Array:
        """The probability that each row's arm got there, past any slots above."""
        name = SLOT_PROPENSITY if self.has_pages else "propensity"
        propensity: Array = self.records[name].to_numpy()
        return propensity

    @property
    def has_pages(self) -> bool:
        return LEVEL in self.records.schema.names

    def arms_above(self) -> Array:
        """Marks the arms that the log has in the slots above each row."""
        above = np.zeros_like(self.available)
        for level in range(1, self.level.max() + 1):
            rows = np.flatnonzero(self.level == level)
            above[rows] = above[rows - 1]
            above[rows, self.column[rows - 1]] = True
        return above

    def without(self, arms: Array) -> "Step":
        """Takes the arms that a mask marks off offer, in each row that has others."""
        left = self.available & ~arms
        available = np.where(left.any(axis=1, keepdims=True), left, self.available)
        return dataclasses.replace(self, available=available)

    def available_of(self, offered: Collection[str] | None) -> Array:
        """Narrows each row that could have had any arm of `offered` to such arms."""
        if offered is None:
            return self.available
        own = self.available & np.array([label in offered for label in self.labels])
        return np.where(own.any(axis=1, keepdims=True), own, self.available)


def observations(
    step: Step,
    contexts: Array,
    arm_index: ArmIndex,
    candidates: Candidates,
    offered: Collection[str] | None,
) -> Iterator[tuple[slice, Array, Observation]]:
    """Yields a step's rows as an agent takes them, and where its arms are among the labels."""
    places = np.argsort(candidates.columns_of(pa.array(step.labels, pa.string())))
    available = step.available_of(offered)
    runs: Iterable[tuple[slice, Array, Array | None]]
    runs = [(slice(None), np.arange(len(places)), candidates.features)]
    if candidates.features is not None and OFFERED_FEATURES in step.records.schema.names:
        runs = consistent_runs(step.records, arm_index, candidates)
    for rows, columns, features in runs:
        own = places[columns]
        arms = Arms(ids=candidates.ids[columns], available=available[rows, own], features=features)
        yield rows, own, Observation(contexts[rows], arms)


class PolicyEvaluator:
    """Fits a reward model to logged rows, and gives the rows with its predictions."""

    def __init__(
        self,
        batches: Sequence[TrainingBatch],
        schema: Schema,
        form: LogFormat,
        *,
        most_pairs: float = math.inf,
        also: Sequence[str] = (),
        contextual: bool = True,
        with_holdout: bool = False,
    ) -> None:
        """Fits the reward model, to a random sample if rows times arms exceed `most_pairs`.

        A row that lists no arms could have had any that the log had on its day, or any of `also`.
        Unless `contextual`, the reward model has no features, so that none can bias it.
        A holdout's baseline need not explore, so its rows are left out, unless `with_holdout`.
        """
        parts = (records for batch in batches for records in batch.record_batches())
        self._with_holdout = with_holdout or all(_held_out(one).all() for one in parts)
        self._batches, self._schema, self._form = batches, schema, form
        self._width = schema.width if contextual else 0
        self.arms_by_day = {day: arms | set(also) for day, arms in _arms_by_day(batches).items()}
        taken, listed, slots = (
            sorted({value for batch in batches for value in batch.counts.get(name, ())})
            for name in ("action", "available", "position")
        )
        self.labels = sorted({*taken, *also, *listed})
        check_arms(len({*taken, *listed}), "This stretch of the log")
        row_by_row = schema.arm_index.width and any(batch.of_events for batch in batches)
        per_row = max(len(self.labels), _PAIRS_PER_CALL if row_by_row else 0)
        pairs = sum(batch.rows for batch in batches) * per_row
        self._share = min(1, most_pairs / pairs)
        self._slots = pa.array(slots[:_MOST_SLOTS], pa.string())
        self._model = RewardModel(self._width, len(self.labels), len(self._slots))
        labels = pa.array(self.labels, pa.string())
        for _, fold, records in self._steps():
            arm = pc.index_in(records["action"], labels).to_numpy()
            reward = records["reward"].to_numpy()
            contexts = schema.contexts(records)[:, : self._width]
            self._model.add(fold, contexts, arm, self._slot(records), reward)

    def _steps(self) -> Iterator[tuple[int, Array, pa.RecordBatch]]:
        """Yields the rows in parts of bounded size, each with its day and its rows' fold keys."""
        rng, size, done = generator(0, "sample"), self._schema.step_rows(len(self.labels)), 0
        for batch in self._batches:
            for records in whole_pages(batch) if batch.has_pages else batch.record_batches():
                if self._share < 1:
                    page = records["page"].to_numpy()
                    ranks = np.where(page, page / 2**64, rng.random(len(records)))
                    records = records.filter(ranks < self._share)
                if not self._with_holdout and (held_out := _held_out(records)).any():
                    records = records.filter(~held_out)
                starts = np.arange(0, len(records), size)
                starts = np.unique(starts - _levels(records)[starts]).tolist()
                for start, end in itertools.pairwise([*starts, len(records)]):
                    step = records[start:end]
                    # A unit's rows share a fold, so that none is predicted from another.
                    row, unit = np.arange(done, done + len(step)), step["unit"].to_numpy()
                    done += len(step)
                    yield batch.day, np.where(unit, unit, row.view(np.uint64)), step

    def _slot(self, records: pa.RecordBatch) -> Array:
        slot: Array = pc.index_in(records["position"], self._slots).fill_null(0).to_numpy()
        return slot

    def steps(self, *, predicting: bool = True) -> Iterator[Step]:
        labels, ids = tuple(self.labels), np.arange(len(self.labels))
        arms = Candidates(self.labels, self.labels, ids, None, [])
        for day, group in itertools.groupby(self._steps(), lambda step: step[0]):
            taken = np.array([label in self.arms_by_day[day] for label in labels])
            for _, key, records in group:
                predicted = np.empty((len(records), 0))
                if predicting:
                    contexts = self._schema.contexts(records)[:, : self._width]
                    predicted = self._model.predict(key, contexts, self._slot(records))
                available = arms.available(records["available"], taken)
                column = arms.columns_of(records["action"])
                fold, level = folds_of(key, SELECTION_FOLDS), _levels(records)
                yield Step(day, records, labels, fold, available, column, predicted, level)

    def logged_rows(self) -> Iterator[LoggedRows]:
        """Yields the rows as an env offers them. A slot has the arms that those above left."""
        schema, candidates = self._schema, functools.lru_cache(1)(self._schema.arm_index.candidates)
        for whole in self.steps():
            step = whole.without(whole.arms_above()) if whole.has_pages else whole
            records, arms = step.records, candidates(step.labels, step.day)
            reward, propensity, unit = (
                records[n].to_numpy() for n in ("reward", "propensity", "unit")
            )
            contexts, targets = schema.contexts(records), schema.targets(records, self._form)
            for rows, places, seen in observations(step, contexts, schema.arm_index, arms, None):
                assert seen.arms is not None
                column = np.argmax(step.column[rows, None] == places, axis=1)
                logged = reward[rows], propensity[rows], step.predicted[rows][:, places], unit[rows]
                yield LoggedRows(seen.values, seen.arms, column, *logged, targets[rows])


def _held_out(records: pa.RecordBatch) -> Array:
    held_out: Array = records["group"].to_numpy() == Group.HELD_OUT
    return held_out


def _levels(records: pa.RecordBatch) -> Array:
    has_pages = LEVEL in records.schema.names
    return records[LEVEL].to_numpy() if has_pages else np.zeros(len(records), int)


def lacks_propensities(batches: Sequence[TrainingBatch]) -> bool:
    """Whether no row has a propensity.

    The reward model then needs the features: only the direct method is left, and there is no
    verdict that they could bias.
    """
    return not any(batch.has_propensities for batch in batches)


def _arms_by_day(batches: Sequence[TrainingBatch]) -> dict[int, set[str]]:
    """Infers which arms were on offer on each day.

    A rare arm may have no row on a day, so the arms count as changing only if more are absent than
    chance explains.
    """
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for batch in batches:
        counts[batch.day] += batch.counts["action"]
    days, labels = sorted(counts), sorted(set().union(*counts.values()))
    rows = np.array([[counts[day][label] for label in labels] for day in days])
    expected, absent = np.outer(rows.sum(1), rows.sum(0) / rows.sum()), rows == 0
    by_chance = np.exp(-expected).sum()
    missed = absent & (expected >= _MISSED_ROWS)
    if not missed.any() and absent.sum() <= 1.2 * by_chance + 5 * np.sqrt(by_chance) + 3:
        return {day: set(labels) for day in days}
    begun, not_ended = rows.cumsum(0) > 0, rows[::-1].cumsum(0)[::-1] > 0
    on_offer = begun & not_ended & ~(absent & (expected >= _MISSED_ROWS / 4))
    if on_offer.mean() > _NEARLY_ALL and not _shows_fewer_arms(batches, len(labels)):
        on_offer[:] = True  # A logger that learns may all but drop an arm for a day.
    return {
        day: {labels[n] for n in np.flatnonzero(own)}
        for day, own in zip(days, on_offer, strict=True)
    }


def _shows_fewer_arms(batches: Sequence[TrainingBatch], arms: int) -> bool:
    """Whether rows had fewer than `arms` on offer, going by the mean inverse propensity."""
    record_batches = (records for batch in batches for records in batch.record_batches())
    inverse = np.concatenate([1 / records["propensity"].to_numpy() for records in record_batches])
    return bool(inverse.mean() + 3 * inverse.std() / np.sqrt(len(inverse)) < arms)


def offered_arms(
    arm_index: ArmIndex, live: Collection[str], by_day: Mapping[int, set[str]]
) -> set[str] | None:
    """Returns the arms that `act` offers by default.

    Returns None where arms come and go, since each day's are then given to `act`.
    """
    arms = [by_day[day] for day in sorted(by_day)]
    joined = arm_index.has_turnover() or any(later - arms[0] for later in arms)
    left = set(live) - arms[-1]
    return None if joined and left else set(live)
