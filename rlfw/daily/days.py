"""What `train` reports of each day: its rows, its reward, and an estimate from before learning."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlfw.core.protocols import Policy
from rlfw.offline.estimation.evaluation import Evaluation, evaluate
from rlfw.offline.estimation.tally import Tally
from rlfw.offline.logs.intake import Intake
from rlfw.offline.logs.judge import Judge
from rlfw.offline.logs.lessons import Lesson
from rlfw.offline.logs.schema import Schema

# Scoring every arm for every row of a long day would take longer than learning it.
_JUDGED_PAIRS = 10**7


@dataclass(frozen=True)
class Day:
    name: str
    rows: int
    """Those that were learned."""
    skipped: int
    excluded: bool
    reward: float | None
    """The mean."""
    estimate: Evaluation | None

    def brief(self) -> dict[str, Any]:
        return {"day": self.name, "rows": self.rows, "reward": self.reward}

    def to_json(self) -> dict[str, Any]:
        estimate = self.estimate and self.estimate.to_json()
        rest = {"skipped": self.skipped, "excluded": self.excluded, "estimate": estimate}
        return self.brief() | rest


class Days:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._tallies: defaultdict[int, Tally] = defaultdict(Tally)
        self._rows: Counter[int] = Counter()
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def judge(self, lessons: Sequence[Lesson], policy: Policy) -> None:
        if not self._rows:
            self._schema.warn_of_leaks(max(lessons, key=lambda lesson: lesson.rows))
        in_order = sorted(lessons, key=lambda lesson: lesson.day)
        for day, group in itertools.groupby(in_order, lambda lesson: lesson.day):
            own = list(group)
            others = self._schema.catalogue.around(day)  # A few late rows show few of the arms.
            Judge(own, self._schema, _JUDGED_PAIRS, others).tally(policy, self._tallies[day])
            for batch in itertools.chain.from_iterable(map(Lesson.batches, own)):
                self._rows[day] += len(batch)
                self._rewards[day] += float(np.sum(batch["reward"].to_numpy()))

    def results(self, intake: Intake) -> list[Day]:
        return [
            Day(
                name=intake.register.name(day),
                rows=(rows := self._rows[day]),
                skipped=intake.skipped[day],
                excluded=day in intake.register.excluded,
                reward=self._rewards[day] / rows if rows else None,
                estimate=evaluate(self._tallies[day]) if rows else None,
            )
            for day in sorted(self._rows + intake.skipped)
        ]
