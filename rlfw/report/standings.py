"""Puts settings in order, on one task or over several games."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlfw.core.estimate import Estimate
from rlfw.core.types import Array
from rlfw.report import bootstrap
from rlfw.report.configs import Task
from rlfw.report.groups import Group
from rlfw.report.intervals import improvement
from rlfw.report.runs import Run

STATISTICS: Mapping[str, bootstrap.Statistic] = {
    "iqm": bootstrap.iqm,
    "mean": bootstrap.mean,
    "median": bootstrap.median,
    "optimality_gap": bootstrap.optimality_gap,
}


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A setting's row in a ranking."""

    groups: Sequence[Group]
    """One per task. Several are games, whose scores are human-normalised."""
    rank: int | None = None
    """None until it has finished runs on every task."""
    improvement: Estimate | None = None
    """The chance that a run of the leader does better than a run of this."""

    @property
    def name(self) -> str:
        return self.groups[0].name

    @cached_property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def seeds(self) -> int:
        """The fewest that are scored on any task."""
        return min(len(group.scores) for group in self.groups)

    @property
    def steps(self) -> list[int]:
        return sorted({score.step for group in self.groups for score in group.scores.values()})

    @property
    def provisional(self) -> bool:
        return any(not run.finished for group in self.groups for run in group.scores)

    @property
    def unfinished(self) -> int:
        return sum(run.unfinished for run in self.runs)

    @property
    def failed(self) -> int:
        return sum(run.failed for run in self.runs)

    @property
    def unscored(self) -> int:
        return sum(run.finished and run not in g.scores for g in self.groups for run in g.runs)

    def scaled(self, task: Task, scores: Array) -> Array:
        if len(self.groups) > 1 and (baselines := task.baselines):
            return np.asarray(baselines.normalize(scores))  # type: ignore[arg-type]
        return scores

    @cached_property
    def strata(self) -> list[Array]:
        return [
            self.scaled(group.task, np.array([score.value for score in group.scores.values()]))
            for group in self.groups
        ]

    @property
    def merits(self) -> list[Array]:
        """The strata, signed so that higher is better."""
        objective = self.groups[0].objective
        return [s if objective and objective.higher_is_better else -s for s in self.strata]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """By their names in `STATISTICS`. Empty if there is no score."""
        names = STATISTICS if len(self.groups) > 1 else ("iqm", "mean")
        return {n: bootstrap.estimate(STATISTICS[n], self.strata) for n in names if self.seeds}


def ranked(standings: Sequence[Standing]) -> list[Standing]:
    """By IQM. A half-trained setting is no rival of a finished one, so it follows, unranked."""

    def order(standing: Standing) -> tuple[int, float, float, str]:
        if not standing.seeds:
            return 2, 0, 0, standing.name
        iqm, mean = (-float(each(standing.merits)) for each in (bootstrap.iqm, bootstrap.mean))
        return standing.provisional, iqm, mean, standing.name

    ordered = sorted(((order(each), each) for each in standings), key=lambda pair: pair[0])
    rows: list[Standing] = []
    ranks: dict[float, int] = {}
    for (tier, iqm, *_), standing in ordered:
        if not tier:
            chance = improvement(rows[0].merits, standing.merits) if rows else None
            rank = ranks.setdefault(iqm, len(rows) + 1)
            standing = dataclasses.replace(standing, rank=rank, improvement=chance)
        rows.append(standing)
    return rows
