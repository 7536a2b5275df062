"""Ranks settings per task and over Atari games, and decides whether the leader has won."""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from rlfw.core.errors import counted, listed
from rlfw.core.estimate import Estimate
from rlfw.core.objectives import EVAL_RETURN, Objective
from rlfw.core.types import Array
from rlfw.report import statistics
from rlfw.report.configs import Task
from rlfw.report.groups import ALL_OBJECTIVES, TRAIN_RETURN, Group, differing
from rlfw.report.runs import Run
from rlfw.report.statistics import FEWEST_FOR_IQM, improvement

STATISTICS: Mapping[str, statistics.Statistic] = {
    "iqm": statistics.iqm,
    "mean": statistics.mean,
    "median": statistics.median,
    "optimality_gap": statistics.optimality_gap,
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
        return {n: statistics.estimate(STATISTICS[n], self.strata) for n in names if self.seeds}


def ranked(standings: Sequence[Standing]) -> list[Standing]:
    """By IQM. A half-trained setting is no rival of a finished one, so it follows, unranked."""

    def order(standing: Standing) -> tuple[int, float, float, str]:
        if not standing.seeds:
            return 2, 0, 0, standing.name
        iqm, mean = (-float(each(standing.merits)) for each in (statistics.iqm, statistics.mean))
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


Code = Literal["winner", "undecided", "too_few_seeds", "unfinished", "leader_failed", "no_rival"]


@dataclass(frozen=True)
class Verdict:
    code: Code
    message: str
    winner: str | None = None
    seeds_needed: int | None = None
    """Per setting and task, if there are too few."""
    commands: Sequence[str] = ()
    """They add the seeds."""


def judge(standings: Sequence[Standing], unfinished: int) -> Verdict:
    """`standings` are in rank order. The leader has won if it beats each of the others."""
    if unfinished:
        return Verdict(
            "unfinished",
            f"No winner yet, with {counted(unfinished, 'run')} unfinished. "
            "These figures are provisional.",
        )
    contenders = [standing for standing in standings if standing.rank]
    if len(contenders) < 2:
        having = "only one setting has" if contenders else "no setting has"
        return Verdict("no_rival", f"Nothing to compare: {having} a score.")
    leader, *rivals = contenders
    if min(standing.seeds for standing in contenders) < statistics.FEWEST_SEEDS:
        return _too_few(contenders)
    if lost := leader.failed + leader.unscored:
        return Verdict(
            "leader_failed",
            f"No winner: {leader.name} leads, but without {counted(lost, 'run')} that failed or "
            "gave no score, which may flatter it.",
        )
    threshold, largest = statistics.THRESHOLD, 0.0
    for rival in rivals:
        p = statistics.p_value(leader.merits, rival.merits)
        if p > threshold:
            return Verdict(
                "undecided",
                f"No winner: these seeds do not tell {leader.name} from {rival.name} "
                f"(p = {p:.2g}, and a winner needs {threshold:.2g} or less).",
            )
        largest = max(largest, p)
    beaten = rivals[0].name if len(rivals) == 1 else f"each of the other {len(rivals):,} settings"
    return Verdict(
        "winner",
        f"The winner is {leader.name}. It beats {beaten} "
        f"(p = {largest:.2g}, and a winner needs {threshold:.2g} or less).",
        winner=leader.name,
    )


def _too_few(contenders: Sequence[Standing]) -> Verdict:
    needed = statistics.FEWEST_SEEDS
    fewest = min(standing.seeds for standing in contenders)
    even = all(standing.seeds == fewest for standing in contenders)
    message = (
        f"Too few seeds to name a winner: {f'{fewest} each' if even else f'as few as {fewest}'}. "
        f"It takes at least {needed} each, and {FEWEST_FOR_IQM} for an interval."
    )
    unused = 1 + max(run.setup.seed for standing in contenders for run in standing.runs)
    seeds = ",".join(map(str, range(unused, unused + FEWEST_FOR_IQM - fewest)))
    # A setting needs its seeds from one sweep only.
    sweeps = dict.fromkeys(
        next((run.sweep for run in group.runs if run.sweep), None)
        for standing in contenders
        for group in standing.groups
        if len(group.scores) < FEWEST_FOR_IQM
    )
    commands = [f"rlfw resume {shlex.quote(str(sweep))} seed={seeds}" for sweep in sweeps if sweep]
    return Verdict("too_few_seeds", message, seeds_needed=needed, commands=commands)


@dataclass(frozen=True, kw_only=True)
class Ranking:
    tasks: Sequence[Task]
    objective: Objective
    standings: Sequence[Standing]
    verdict: Verdict
    cautions: Sequence[str]

    @property
    def normalized(self) -> bool:
        return len(self.tasks) > 1

    @property
    def title(self) -> str:
        return f"{len(self.tasks)} Atari games" if self.normalized else self.tasks[0].title

    @property
    def measure(self) -> str:
        title = self.objective.title
        return f"human-normalised {title} (%)" if self.normalized else title


def rankings(groups: Sequence[Group]) -> list[Ranking]:
    """Those over several games come first."""
    by_task = defaultdict(list)
    for group in groups:
        by_task[group.task].append(group)
    aggregates = (_over_games(groups, objective) for objective in (EVAL_RETURN, TRAIN_RETURN))
    singles = (ranking for task in sorted(by_task) for ranking in _of_task(by_task[task]))
    return [*filter(None, aggregates), *singles]


def _of_task(groups: Sequence[Group]) -> Iterator[Ranking]:
    found = [o for o in ALL_OBJECTIVES if any(g.objective == o for g in groups)] or [EVAL_RETURN]
    for objective in found:
        rows = [Standing(groups=[g]) for g in groups if (g.objective or found[0]) == objective]
        apart = [g for g in groups if (g.objective or found[0]) != objective]
        cautions = [f"Ranked apart, by another measure: {listed(g.name for g in apart)}."]
        yield _ranking(rows, objective, cautions if apart else [], apart)


def _over_games(groups: Sequence[Group], objective: Objective) -> Ranking | None:
    games = [group for group in groups if group.task.baselines]
    played: defaultdict[str, dict[Task, Group]] = defaultdict(dict)
    for group in games:
        if group.objective == objective:
            played[group.name][group.task] = group
    if not (shared := _shared_games(played)):
        return None
    rows = [
        Standing(groups=[own[task] for task in sorted(shared)])
        for own in played.values()
        if shared <= own.keys()
    ]
    used = {(group.name, group.task) for row in rows for group in row.groups}
    outside = [group for group in games if (group.name, group.task) not in used]
    cautions = []
    if lacking := sorted({group.name for group in outside} - {row.name for row in rows}):
        cautions.append(f"Left out, for lack of a score on some of these games: {listed(lacking)}.")
    if unshared := sorted({group.task.title for group in outside if group.task not in shared}):
        cautions.append(f"Left out, as not every setting has a score there: {listed(unshared)}.")
    if unknown := {g.task.title for g in groups if g.task.env == "atari" and not g.task.baselines}:
        cautions.append(f"Left out, for lack of a human score: {listed(sorted(unknown))}.")
    if tuned := {key for row in rows for key in differing([g.values for g in row.groups])}:
        cautions.append(f"A setting's games differ in {listed(sorted(tuned))}.")
    return _ranking(rows, objective, cautions, outside)


def _shared_games(played: Mapping[str, Mapping[Task, Group]]) -> frozenset[Task]:
    """The games, two or more, that make the largest full table of settings by games."""
    owned = [frozenset(own) for own in played.values() if len(own) > 1]
    if not owned:
        return frozenset()

    def size(games: frozenset[Task]) -> tuple[bool, int]:
        settings = sum(games <= own for own in owned)
        return settings > 1, settings * len(games)

    choices = dict.fromkeys([frozenset.intersection(*owned), *owned])
    return max((games for games in choices if len(games) > 1), key=size)


def _ranking(
    rows: Sequence[Standing], objective: Objective, cautions: list[str], outside: Sequence[Group]
) -> Ranking:
    """`outside` are the groups that may yet join it, once their runs are further on."""
    standings = ranked(rows)
    if objective is TRAIN_RETURN:
        cautions.append(
            "These runs have no evaluation. Each is scored by its training episodes in the last "
            "tenth of its steps, which include exploration."
        )
    terms = {
        key
        for task in zip(*(row.groups for row in standings if row.seeds), strict=True)
        for key in differing([group.values for group in task])
        if key == "run.steps" or (key.startswith("env.") and key != "env.num_envs")
    }
    if terms:
        cautions.append(
            f"These settings differ in {listed(sorted(terms))}. A lead may come from an easier "
            "problem or a longer run, and not from a better agent."
        )
    if emptied := [str(run.folder) for row in rows for run in row.runs if run.lost_buffer]:
        cautions.append(
            "These runs went on from an empty buffer when they were resumed, so they learned "
            f"otherwise than an unbroken run: {listed(emptied)}."
        )
    groups = [*outside, *(group for row in rows for group in row.groups)]
    return Ranking(
        tasks=[group.task for group in standings[0].groups],
        objective=objective,
        standings=standings,
        verdict=judge(standings, sum(run.unfinished for group in groups for run in group.runs)),
        cautions=cautions,
    )
