"""Sets a policy's probabilities against logged rows, for the off-policy estimators."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.types import Arms, Array, Decision, Observation
from rlfw.offline.estimation.reward_model import RewardModel
from rlfw.offline.estimation.tally import Tally
from rlfw.offline.logs.decisions import check_arms
from rlfw.offline.logs.lessons import Lesson
from rlfw.offline.logs.schema import Schema

_MOST_SLOTS = 100


@dataclass(frozen=True)
class Case:
    """Logged rows. `column` is each one's action among the arms."""

    contexts: Array
    arms: Arms
    column: Array
    reward: Array
    propensity: Array
    predicted: Array
    """`[rows, arms]`, by the reward model."""

    def __len__(self) -> int:
        return len(self.column)

    @property
    def observation(self) -> Observation:
        return Observation(self.contexts, self.arms)

    def take(self, rows: slice) -> "Case":
        arms = dataclasses.replace(self.arms, available=self.arms.available[rows])
        logged = (self.column, self.reward, self.propensity, self.predicted)
        return Case(self.contexts[rows], arms, *(array[rows] for array in logged))

    def terms(self, decision: Decision) -> dict[str, Array]:
        """What `Tally.add` takes."""
        probabilities, column = decision.probabilities, self.column
        if probabilities is None:
            probabilities = decision.action[:, None] == self.arms.ids
        each = np.arange(len(column))
        return {
            "reward": self.reward,
            "propensity": self.propensity,
            "chance": probabilities[each, column].astype(np.float64),
            "predicted": self.predicted[each, column],
            "expected": np.sum(probabilities * self.predicted, axis=1),
        }


class Judge:
    """A row that lists no arms could have had any that the lessons' rows took, or `also`."""

    def __init__(
        self,
        lessons: Sequence[Lesson],
        schema: Schema,
        most_pairs: float = math.inf,
        also: Sequence[str] = (),
    ) -> None:
        """If rows times arms are over `most_pairs`, it takes a random sample of the rows."""
        self._lessons, self._schema = lessons, schema
        taken, listed, slots = (
            sorted({value for lesson in lessons for value in lesson.counts.get(name, ())})
            for name in ("action", "available", "position")
        )
        self._taken = sorted({*taken, *also})
        self.labels = sorted({*self._taken, *listed})
        check_arms(len({*taken, *listed}), "This stretch of the log")
        pairs = sum(lesson.rows for lesson in lessons) * len(self.labels)
        self._share = min(1, most_pairs / pairs)
        self._slots = pa.array(slots[:_MOST_SLOTS], pa.string())
        self._model = RewardModel(schema.width, len(self.labels), len(self._slots))
        labels = pa.array(self.labels, pa.string())
        for _, row, batch in self._batches():
            arm = pc.index_in(batch["action"], labels).to_numpy()
            reward = batch["reward"].to_numpy()
            self._model.add(row, schema.contexts(batch), arm, self._slot(batch), reward)

    def _batches(self) -> Iterator[tuple[Lesson, Array, pa.RecordBatch]]:
        rng, done = generator(0, "sample"), 0
        for lesson in self._lessons:
            for batch in lesson.batches():
                if self._share < 1:
                    batch = batch.filter(rng.random(len(batch)) < self._share)
                for step in self._schema.steps(batch, len(self.labels)):
                    yield lesson, np.arange(done, done := done + len(step)), step

    def _slot(self, batch: pa.RecordBatch) -> Array:
        slot: Array = pc.index_in(batch["position"], self._slots).fill_null(0).to_numpy()
        return slot

    def cases(self) -> Iterator[Case]:
        places = {label: place for place, label in enumerate(self.labels)}
        for day, batches in itertools.groupby(self._batches(), lambda entry: entry[0].day):
            shortlist = self._schema.catalogue.shortlist(self.labels, day)
            place = np.array([places[label] for label in shortlist.labels])
            taken = np.isin(shortlist.labels, self._taken)
            for _, row, batch in batches:
                contexts = self._schema.contexts(batch)
                arms = shortlist.arms(shortlist.available(batch["available"], taken))
                yield Case(
                    contexts,
                    arms,
                    shortlist.columns_of(batch["action"]),
                    batch["reward"].to_numpy(),
                    batch["propensity"].to_numpy(),
                    self._model.predict(row, contexts, self._slot(batch))[:, place],
                )

    def tally(self, policy: Policy, tally: Tally) -> None:
        for case in self.cases():
            tally.add(**case.terms(policy(case.observation)))
