"""Ranks settings per task and over Atari games, and decides whether the leader has won."""

import dataclasses
import functools
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from rlfw.core.errors import counted, listed
from rlfw.core.objectives import ALL_OBJECTIVES, EVAL_RETURN, TRAIN_RETURN, Objective
from rlfw.core.statistics import Estimate
from rlfw.core.types import Array
from rlfw.envs.atari_scores import ATARI_5
from rlfw.report import statistics
from rlfw.report.configs import Task
from rlfw.report.groups import Group, differing_keys
from rlfw.report.runs import Run
from rlfw.report.statistics import MIN_RUNS_FOR_IQM, MIN_SEEDS, THRESHOLD

STATISTICS: Mapping[str, statistics.Statistic] = {
    "iqm": statistics.iqm,
    "mean": statistics.mean,
    "median": statistics.median,
    "optimality_gap": statistics.optimality_gap,
}
ATARI_5_MEDIAN = "atari_5_median"


@dataclass(frozen=True, kw_only=True)
class RankingRow:
    """A setting's row in a ranking."""

    groups: Sequence[Group]
    """One group per task. Several tasks are Atari games, whose scores are human-normalised."""
    rank: int | None = None
    """The rank from 1, or None until the setting has finished runs on every task."""
    improvement: Estimate | None = None
    """The probability that a run of the leader does better than a run of this setting."""
    over_baseline: Estimate | None = None
    """The probability that a run of this setting does better than a run of the baseline."""

    @property
    def name(self) -> str:
        return self.groups[0].name

    @cached_property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def seeds(self) -> int:
        """The smallest number of scored runs on any task."""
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
        """Human-normalises a task's scores, if this row spans several games."""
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
    def signed_scores(self) -> list[Array]:
        """The strata, signed so that higher is better."""
        objective = self.groups[0].objective
        return [s if objective and objective.higher_is_better else -s for s in self.strata]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The aggregate scores, by their names in `STATISTICS`. Empty if there is no score."""
        names = STATISTICS if len(self.groups) > 1 else ("iqm", "mean")
        found = {n: statistics.estimate(STATISTICS[n], self.strata) for n in names if self.seeds}
        weights = [ATARI_5.get(group.task.title, 0.0) for group in self.groups]
        if found and np.count_nonzero(weights) == len(ATARI_5):
            median = functools.partial(statistics.atari_5, weights=weights)
            found[ATARI_5_MEDIAN] = statistics.estimate(median, self.strata)
        return found


def _ranked(rows: Sequence[RankingRow]) -> list[RankingRow]:
    """Sorts rows by IQM and ranks them. Provisional and unscored rows follow, without a rank."""

    def order(row: RankingRow) -> tuple[bool, float, float, str]:
        scores = row.signed_scores
        iqm, mean = float(statistics.iqm(scores)), float(statistics.mean(scores))
        return row.provisional, -iqm, -mean, row.name

    result: list[RankingRow] = []
    ranks: dict[float, int] = {}
    for row in sorted((row for row in rows if row.seeds), key=order):
        if not row.provisional:
            scores, improvement = row.signed_scores, None
            if result:
                improvement = statistics.probability_of_improvement(result[0].signed_scores, scores)
            rank = ranks.setdefault(float(statistics.iqm(scores)), len(result) + 1)
            row = dataclasses.replace(row, rank=rank, improvement=improvement)
        result.append(row)
    return result + sorted((row for row in rows if not row.seeds), key=lambda row: row.name)


Code = Literal["winner", "undecided", "too_few_seeds", "unfinished", "leader_failed", "no_rival"]


@dataclass(frozen=True)
class Verdict:
    """Whether the leader of a ranking has won, and if not, what it would take."""

    code: Code
    message: str
    winner: str | None = None
    seeds_needed: int | None = None
    """The seeds needed per setting and task, if there are too few."""
    commands: Sequence[str] = ()
    """The commands that add the missing seeds."""


def _verdict_of(rows: Sequence[RankingRow], unfinished: int) -> Verdict:
    """Names the first of the sorted `rows` the winner, if it beats each of the others."""
    if unfinished:
        return Verdict(
            "unfinished",
            f"No winner yet, with {counted(unfinished, 'run')} unfinished. "
            "These figures are provisional.",
        )
    contenders = [row for row in rows if row.rank]
    if len(contenders) < 2:
        having = "only one setting has" if contenders else "no setting has"
        return Verdict("no_rival", f"Nothing to compare: {having} a score.")
    leader, *rivals = contenders
    if min(row.seeds for row in contenders) < MIN_SEEDS:
        return _too_few(contenders)
    if lost := leader.failed + leader.unscored:
        return Verdict(
            "leader_failed",
            f"No winner: {leader.name} leads, but without {counted(lost, 'run')} that failed or "
            "gave no score, which may flatter it.",
        )
    largest = 0.0
    for rival in rivals:
        p = statistics.p_value(leader.signed_scores, rival.signed_scores)
        if p > THRESHOLD:
            return Verdict(
                "undecided",
                f"No winner: these seeds do not tell {leader.name} from {rival.name} "
                f"(p = {p:.2g}, and a winner needs {THRESHOLD:.2g} or less).",
            )
        largest = max(largest, p)
    beaten = rivals[0].name if len(rivals) == 1 else f"each of the other {len(rivals):,} settings"
    return Verdict(
        "winner",
        f"The winner is {leader.name}. It beats {beaten} "
        f"(p = {largest:.2g}, and a winner needs {THRESHOLD:.2g} or less).",
        winner=leader.name,
    )


def _too_few(contenders: Sequence[RankingRow]) -> Verdict:
    fewest = min(row.seeds for row in contenders)
    even = all(row.seeds == fewest for row in contenders)
    message = (
        f"Too few seeds to name a winner: {f'{fewest} each' if even else f'as few as {fewest}'}. "
        f"It takes at least {MIN_SEEDS} each, and {MIN_RUNS_FOR_IQM} for an interval."
    )
    unused = 1 + max(run.config.seed for row in contenders for run in row.runs)
    seeds = ",".join(map(str, range(unused, unused + MIN_RUNS_FOR_IQM - fewest)))
    # A setting needs its seeds from one sweep only.
    sweeps = dict.fromkeys(
        next((run.sweep for run in group.runs if run.sweep), None)
        for row in contenders
        for group in row.groups
        if len(group.scores) < MIN_RUNS_FOR_IQM
    )
    commands = [f"rlfw resume {shlex.quote(str(sweep))} seed={seeds}" for sweep in sweeps if sweep]
    return Verdict("too_few_seeds", message, seeds_needed=MIN_SEEDS, commands=commands)


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """Settings in order of one objective, on one task or over several Atari games."""

    tasks: Sequence[Task]
    objective: Objective
    rows: Sequence[RankingRow]
    verdict: Verdict
    cautions: Sequence[str]
    baseline: str | None = None
    label: str | None = None
    """The user's own title."""

    def against(self, name: str) -> "Ranking":
        """Compares each ranked setting with the one called `name`, if that is ranked here."""
        base = next((row for row in self.rows if row.name == name and row.rank), None)
        if base is None:
            return self
        rows = [
            dataclasses.replace(
                row,
                over_baseline=statistics.probability_of_improvement(
                    row.signed_scores, base.signed_scores
                ),
            )
            if row.rank and row is not base
            else row
            for row in self.rows
        ]
        return dataclasses.replace(self, rows=rows, baseline=name)

    def probability(self, row: RankingRow) -> Estimate | None:
        """The probability of improvement that tables and figures show."""
        return row.improvement if self.baseline is None else row.over_baseline

    @property
    def normalized(self) -> bool:
        return len(self.tasks) > 1

    @property
    def title(self) -> str:
        own = f"{len(self.tasks)} Atari games" if self.normalized else self.tasks[0].title
        return self.label or own

    @property
    def measure(self) -> str:
        title = self.objective.title
        return f"human-normalised {title} (%)" if self.normalized else title

    @property
    def criterion(self) -> str:
        direction = "higher" if self.objective.higher_is_better else "lower"
        return f"{self.measure}, {direction} is better"


def rankings(groups: Sequence[Group]) -> list[Ranking]:
    """Ranks the settings over all Atari games, if there are several, and then on each task."""
    by_task = defaultdict(list)
    for group in groups:
        by_task[group.task].append(group)
    aggregates = (_over_games(groups, objective) for objective in (EVAL_RETURN, TRAIN_RETURN))
    singles = (ranking for task in sorted(by_task) for ranking in _of_task(by_task[task]))
    return [*filter(None, aggregates), *singles]


def _of_task(groups: Sequence[Group]) -> Iterator[Ranking]:
    own = [group.objective for group in groups if group.objective]
    found = [one for one in dict.fromkeys([*ALL_OBJECTIVES, *own]) if one in own] or [EVAL_RETURN]
    for objective in found:
        rows = [RankingRow(groups=[g]) for g in groups if (g.objective or found[0]) == objective]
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
        RankingRow(groups=[own[task] for task in sorted(shared)])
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
    if tuned := {key for row in rows for key in differing_keys([g.values for g in row.groups])}:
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


def _unequal_keys(groups: Sequence[Group]) -> Iterator[str]:
    """Yields the keys that make one task easier or longer for some settings."""
    of_env = (key for key in differing_keys([g.values for g in groups]) if key.startswith("env."))
    yield from (key for key in of_env if key != "env.num_envs")
    learners = [group.values for group in groups if any(run.learned for run in group.runs)]
    yield from {"run.steps"} & {*differing_keys(learners)}


def _ranking(
    rows: Sequence[RankingRow], objective: Objective, cautions: list[str], outside: Sequence[Group]
) -> Ranking:
    """Ranks `rows`. Unfinished runs `outside` hold back the verdict, as they may yet join."""
    ordered = _ranked(rows)
    if objective is TRAIN_RETURN:
        cautions.append(
            "Each run is scored by its training episodes in the last tenth of its steps, which "
            "include exploration, and not by an evaluation."
        )
    unequal = {
        key
        for task in zip(*(row.groups for row in ordered if row.seeds), strict=True)
        for key in _unequal_keys(task)
    }
    if unequal:
        cautions.append(
            f"These settings differ in {listed(sorted(unequal))}. A lead may come from an easier "
            "problem or a longer run, and not from a better agent."
        )
    if early := sum(bool(run.summary.get("stopped_by")) for row in rows for run in row.runs):
        cautions.append(
            f"run.stop_at or a callback ended {counted(early, 'run')} early. A run that stops at a "
            "good evaluation is flattered by it, so compare the steps too."
        )
    if emptied := [str(run.folder) for row in rows for run in row.runs if run.lost_buffer]:
        cautions.append(
            "These runs were resumed with an empty buffer, so they learned differently from an "
            f"uninterrupted run: {listed(emptied)}."
        )
    groups = [*outside, *(group for row in rows for group in row.groups)]
    return Ranking(
        tasks=[group.task for group in ordered[0].groups],
        objective=objective,
        rows=ordered,
        verdict=_verdict_of(ordered, sum(run.unfinished for group in groups for run in group.runs)),
        cautions=cautions,
    )
