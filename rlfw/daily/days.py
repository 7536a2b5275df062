"""What `train` reports of each day: its rows, its reward, and an estimate from before learning."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlfw.core.protocols import Policy
from rlfw.logs.intake import Intake
from rlfw.logs.judge import Judge, has_propensities
from rlfw.logs.lessons import Lesson
from rlfw.logs.offers import own_arms
from rlfw.logs.schema import Schema
from rlfw.logs.settings import LogFormat
from rlfw.ope.evaluation import Evaluation, evaluate
from rlfw.ope.sums import EstimatorSums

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
    def __init__(self, schema: Schema, form: LogFormat) -> None:
        self._schema, self._form = schema, form
        self._tallies: defaultdict[int, EstimatorSums] = defaultdict(EstimatorSums)
        self._rows: Counter[int] = Counter()
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def judge(self, lessons: Sequence[Lesson], policy: Policy) -> None:
        catalogue = self._schema.catalogue
        in_order = sorted(lessons, key=lambda lesson: lesson.day)
        for day, group in itertools.groupby(in_order, lambda lesson: lesson.day):
            own = list(group)
            others = catalogue.around(day)  # A few late rows show few of the arms.
            contextual = bool(catalogue.ids) or not has_propensities(own)
            judge = Judge(
                own,
                self._schema,
                self._form,
                most_pairs=_JUDGED_PAIRS,
                also=others,
                contextual=contextual,
            )
            live = [*catalogue.live(self._form.arms.idle_days), *catalogue.described, *others]
            judge.tally(policy, self._tallies[day], own_arms(catalogue, live, judge.arms_by_day))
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
                estimate=evaluate(self._tallies[day], sign=self._form.sign) if rows else None,
            )
            for day in sorted(self._rows + intake.skipped)
        ]
