"""Decides what is ranked against what: a ranking per task, and one over Atari games."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rlfw.core.errors import listed
from rlfw.core.objectives import EVAL_RETURN, Objective
from rlfw.report.configs import Task
from rlfw.report.groups import ALL_OBJECTIVES, TRAIN_RETURN, Group
from rlfw.report.naming import differing
from rlfw.report.standings import Standing, ranked
from rlfw.report.verdict import Verdict, judge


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
