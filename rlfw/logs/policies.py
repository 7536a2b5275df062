"""The policies that can be evaluated on a log: agents, fixed rules, and users' functions."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.protocols import Policy
from rlfw.core.types import Array
from rlfw.logs.batches import FEATURE_PREFIX
from rlfw.logs.casing import picked_arms
from rlfw.logs.evaluator import SELECTION_FOLDS, Step, observations
from rlfw.logs.schema import Schema
from rlfw.ope.evaluation import Caution
from rlfw.tables.encoder import Column, decoded
from rlfw.tables.lists import read_lists
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk

_MOST_MISPLACED_SHARE = 0.05
_PRIOR_ROWS = 10
_ROUNDING = 1e-3


class LogPolicy:
    """The uniform policy, and the base of the others."""

    name = "uniform"

    def __init__(self) -> None:
        self.offered: Collection[str] | None = None
        """The arms that the policy chooses among, or None for all of each row's."""
        self._rows = self._misplaced = 0.0

    def read(self, chunk: Chunk, features: Mapping[str, Column]) -> dict[str, pa.Array]:
        """Returns the cells that the policy needs, besides the `features` that are read."""
        return {}

    def probabilities(self, step: Step) -> Array:
        """Returns `[rows, labels]`."""
        available = step.available_of(self.offered)
        uniform: Array = available / available.sum(axis=1, keepdims=True)
        return uniform

    def cautions(self) -> Iterator[Caution]:
        if self._misplaced > _ROUNDING:
            share = self._misplaced / self._rows
            message = (
                f"In {share:.1%} of the rows, {self.name} picks no arm that the log had on offer. "
                "It counts as choosing at random there."
            )
            yield Caution("not_on_offer", message, share > _MOST_MISPLACED_SHARE)

    def _on_offer(self, wanted: Array, step: Step) -> Array:
        """Spreads evenly the probability that `wanted` does not give to a row's own arms.

        Below the top of a page, the arms that are left share it by their own probabilities.
        """
        kept, top = wanted * step.available, step.level[:, None] == 0
        total = kept.sum(axis=1, keepdims=True)
        kept = kept / np.where(top | (total == 0), 1, total)
        rest = np.maximum(0, 1 - kept.sum(axis=1, keepdims=True))
        self._rows += int(top.sum())
        self._misplaced += float(rest[top & (rest > _ROUNDING)].sum())
        spread: Array = kept + rest * step.available / step.available.sum(axis=1, keepdims=True)
        return spread

    def _key(self, name: str) -> str:
        """Names a cell that `read` adds to the rows, apart from those of any other policy."""
        return f"{id(self)}:{name}"

    def _own_cells(self, step: Step) -> dict[str, pa.Array]:
        prefix, names = self._key(""), step.records.schema.names
        return {n.removeprefix(prefix): step.records[n] for n in names if n.startswith(prefix)}


class AgentPolicy(LogPolicy):
    def __init__(self, name: str, policy: Policy, schema: Schema) -> None:
        super().__init__()
        self.name, self._policy, self._schema = name, policy, schema
        self._candidates = functools.lru_cache(1)(schema.arm_index.candidates)
        self.explored = np.zeros(2)
        """The probability given to other arms than the favourite, summed, and the rows so far."""

    def read(self, chunk: Chunk, features: Mapping[str, Column]) -> dict[str, pa.Array]:
        """Reads the features that only this model has, or takes for another kind."""
        columns = self._schema.encoder.columns
        own = (one for one in columns if getattr(features.get(one.name), "kind", "") != one.kind)
        return {self._key(column.name): decoded(column.read(chunk)) for column in own}

    def probabilities(self, step: Step) -> Array:
        cells = dict(zip(step.records.schema.names, step.records.columns, strict=True))
        cells |= {FEATURE_PREFIX + name: one for name, one in self._own_cells(step).items()}
        contexts = self._schema.contexts(pa.record_batch(cells))
        candidates = self._candidates(step.labels, step.day)
        probabilities = np.zeros(step.available.shape)
        parts = observations(step, contexts, self._schema.arm_index, candidates, self.offered)
        for rows, places, observation in parts:
            assert observation.arms is not None
            probabilities[rows, places] = self._policy(observation).shares(observation.arms.ids)
        top = probabilities[step.level == 0]
        self.explored += np.sum(1 - top.max(axis=1)), len(top)
        return probabilities


class ArmPolicy(LogPolicy):
    """Always takes one arm."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.name, self._label = f"arm:{label}", normalised_text(label)

    def probabilities(self, step: Step) -> Array:
        if self._label not in step.labels:
            advice = suggestion(self._label, step.labels, otherwise="Name one of its arms.")
            raise UsageError(f"{self.name}: the log has no such arm. {advice}")
        return self._on_offer(np.array([label == self._label for label in step.labels]), step)


class ColumnPolicy(LogPolicy):
    """Takes the arm that a column of the log names."""

    def __init__(self, column: str) -> None:
        super().__init__()
        self.name, self._column = f"column:{column}", column

    def read(self, chunk: Chunk, features: Mapping[str, Column]) -> dict[str, pa.Array]:
        labels = Column(chunk.table.find(self._column, self.name), "category").read(chunk)
        return {self._key("arm"): decoded(labels)}

    def probabilities(self, step: Step) -> Array:
        return self._on_offer(picked_arms(self._own_cells(step)["arm"], step.labels), step)


class FunctionPolicy(LogPolicy):
    """Asks a user's function, from an Arrow table of contexts to probabilities by label."""

    def __init__(self, function: Callable[[pa.Table], Any], hidden: Collection[str]) -> None:
        """The function does not get the columns `hidden`, which follow the decision."""
        super().__init__()
        self.name, self._function = getattr(function, "__name__", "the function"), function
        self._hidden = hidden

    def read(self, chunk: Chunk, features: Mapping[str, Column]) -> dict[str, pa.Array]:
        table, cells = chunk.table, {}
        hidden = {table.find(name) for name in self._hidden if table.has(name)}
        for name in (name for name in table.names if name not in hidden):
            kind = features[name].kind if name in features else "category"
            if kind == "list":
                values = read_lists(chunk, name, features[name].separator or None)
            elif kind in ("category", "text"):
                values = pc.if_else(pc.equal(text := chunk.cells(name), ""), None, text)
            else:
                values = pa.array(features[name].read(chunk).to_numpy(), from_pandas=True)
            written = table.written_name(name).strip()
            cells[self._key(written)] = values.cast(pa.bool_()) if kind == "boolean" else values
        return cells

    def probabilities(self, step: Step) -> Array:
        rows, cells = len(step.records), self._own_cells(step)
        answer = self._function(pa.table(cells) if cells else step.records.select([]))
        places = {label: place for place, label in enumerate(step.labels)}
        wanted, total = np.zeros(step.available.shape), np.zeros(rows)
        try:
            for label, given in _by_label(answer).items():
                values = np.broadcast_to(np.asarray(given, float), rows)
                total += np.where(values >= 0, values, np.nan)
                if (place := places.get(normalised_text(str(label)))) is not None:
                    wanted[:, place] += values
        except (AttributeError, TypeError, ValueError):
            total[:] = np.nan
        if not np.all(np.abs(total - 1) <= _ROUNDING):
            raise UsageError(
                f"{self.name} must map each arm's label to a probability for each of the "
                f"{rows:,} rows, and a row's probabilities must add up to 1."
            )
        return self._on_offer(wanted / total[:, None], step)


def _by_label(answer: Any) -> Any:
    """Takes an Arrow table or a polars frame as a mapping. A pandas frame is one already."""
    return answer if hasattr(answer, "items") else pa.table(answer).to_pydict()


class BestArmPolicy(LogPolicy):
    """Takes the arm that earned most in other folds' rows, among those that a row has.

    A fold's arm is chosen on the half of the others that precede it in a circle. If two folds
    chose for each other, their errors would be correlated, and the interval too narrow.
    """

    name = "the best arm"

    def __init__(
        self, steps: Iterator[Step], sign: int, earlier: Mapping[str, list[float]]
    ) -> None:
        """An arm's value is its SNIPS estimate, shrunk toward the mean where it has few rows.

        `earlier` has the `sums` of other rows, which count for every fold.
        """
        super().__init__()
        self.sums, self._labels, sums = (
            dict(earlier),
            tuple[str, ...](),
            np.zeros((3, SELECTION_FOLDS, 0)),
        )
        for step in steps:
            sums = sums if sums.size else np.zeros((3, SELECTION_FOLDS, len(step.labels)))
            weight = np.nan_to_num(1 / step.propensity)
            reward, self._labels = sign * step.records["reward"].to_numpy(), step.labels
            for own, values in zip(sums, (weight, weight * reward, weight**2), strict=True):
                np.add.at(own, (step.fold, step.column), values)
        known = np.reshape([earlier.get(label, [0] * 3) for label in self._labels], (-1, 3)).T
        total, back = known + sums.sum(axis=1), np.arange(SELECTION_FOLDS // 2) + 1
        before = (sums[:, fold - back].sum(axis=1) for fold in range(SELECTION_FOLDS))
        self._values = np.array([_shrunk(*known + own) for own in before])
        if self._labels:
            self.sums = dict(zip(self._labels, total.T.tolist(), strict=True))

    @property
    def arms(self) -> list[str]:
        """The best arm for each fold, without repeats."""
        return sorted({self._labels[values.argmax()] for values in self._values if len(values)})

    def probabilities(self, step: Step) -> Array:
        best = np.where(step.available, self._values[step.fold], -np.inf).argmax(axis=1)
        chosen: Array = 1.0 * (best[:, None] == np.arange(len(step.labels)))
        return chosen


def _shrunk(weights: Array, rewards: Array, squares: Array) -> Array:
    rows = weights**2 / np.maximum(squares, 1)
    mean = rewards.sum() / max(weights.sum(), 1)
    values: Array = (rewards / np.maximum(weights, 1) - mean) * rows / (rows + _PRIOR_ROWS)
    return values
