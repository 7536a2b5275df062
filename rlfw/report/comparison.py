"""Builds a report from the runs under some folders."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfw.core.errors import UsageError, counted, listed, suggestion
from rlfw.report.groups import Group, group_runs
from rlfw.report.options import Reference, ReportOptions, labelled, setting_named
from rlfw.report.rankings import Ranking, rankings
from rlfw.report.runs import Run, RunFinder, SkippedJob

_OWN_GROUPS = ("train/", "eval/", "learn/", "buffer/", "policy/", "time/")
_MOST_OF_A_KIND = 3


@dataclass(frozen=True, kw_only=True)
class Report:
    paths: Sequence[Path]
    groups: Sequence[Group]
    rankings: Sequence[Ranking]
    skipped: Sequence[SkippedJob]
    warnings: Sequence[str]
    metrics: Sequence[str] = ()
    """The metrics to draw besides each ranking's objective."""
    references: Sequence[Reference] = ()

    @property
    def runs(self) -> list[tuple[Group, Run]]:
        return [(group, run) for group in self.groups for run in (*group.runs, *group.repeats)]

    @property
    def status_counts(self) -> str:
        """Counts the runs by status, as in `6 runs: 5 finished, 1 failed`."""
        statuses = Counter(run.status for _, run in self.runs)
        parts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        skipped = f"; {counted(len(self.skipped), 'job')} skipped" if self.skipped else ""
        return f"{counted(statuses.total(), 'run')}: {parts}{skipped}"


def compare(paths: Sequence[Path], options: ReportOptions = ReportOptions()) -> Report:  # noqa: B008
    """Compares the runs in `paths`: runs, sweeps, or folders above those. There must be one."""
    found = RunFinder(paths)
    if not found.runs:
        reasons = [*found.warnings, *(f"{job.name}: {job.reason}" for job in found.skipped)]
        advice = reasons[0] if reasons else "Name the folder of a run or a sweep, or one above it."
        raise UsageError(f"There is no run to report in {listed(map(str, paths))}. {advice}")
    own = {run.config.objective for run in found.runs} - {None}
    objective = options.objective or (own.pop() if len(own) == 1 else None)
    for metric in [*options.metrics, *([options.objective.metric] if options.objective else [])]:
        if problem := _not_logged(metric, found.runs):
            raise UsageError(problem)
    if objective and (problem := _not_logged(objective.metric, found.runs)):
        found.warnings.append(problem)
    unlabelled = group_runs(found.runs, objective)
    titles = {group.task.title for group in unlabelled}
    groups = labelled(unlabelled, [pair for pair in options.labels if pair[0] not in titles])
    labels = {old: new for old, new in options.labels if old in titles}
    ranked = [dataclasses.replace(one, label=labels.get(one.title)) for one in rankings(groups)]
    if (baseline := options.baseline) is not None:
        if baseline not in (group.name for group in groups):
            name = setting_named("--baseline", baseline, unlabelled)
            baseline = groups[[group.name for group in unlabelled].index(name)].name
        ranked = [ranking.against(baseline) for ranking in ranked]
    return Report(
        paths=paths,
        groups=groups,
        rankings=ranked,
        metrics=list(dict.fromkeys(options.metrics)) or _users_metrics(found.runs),
        references=options.references,
        skipped=found.skipped,
        warnings=[*found.warnings, *_warnings(groups)],
    )


def _not_logged(metric: str, runs: Sequence[Run]) -> str | None:
    if any(len(run.curve(metric).steps) for run in runs):
        return None
    names = sorted({name for run in runs for name in run.metric_names or ()})
    advice = suggestion(metric, names, otherwise="Their metrics.jsonl shows what they have.")
    return f"No run has logged the metric {metric}. {advice}"


def _users_metrics(runs: Sequence[Run]) -> list[str]:
    """Picks a few of the metrics that came from a callback, a plugin's loss or an env's `info`."""
    names = sorted({name for run in runs for name in run.metric_names or ()})
    of_callbacks = [name for name in names if not name.startswith(_OWN_GROUPS)]
    of_losses = [name for name in names if name.startswith("learn/loss/")]
    of_envs = [name for name in names if name.startswith("eval/info/")]
    of_envs = of_envs or [name for name in names if name.startswith("train/info/")]
    of_envs.sort(key=lambda name: "success" not in name)
    return [name for kind in (of_envs, of_losses, of_callbacks) for name in kind[:_MOST_OF_A_KIND]]


def _warnings(groups: Sequence[Group]) -> Iterator[str]:
    if repeats := [str(run.folder) for group in groups for run in group.repeats]:
        yield (
            "Runs with the same settings and seed are not independent, so only one counts: the "
            f"newest of those that got furthest. Not counted: {listed(repeats)}."
        )
    commits = {str(run.summary.get("git_commit") or "") for g in groups for run in g.runs} - {""}
    if len(commits) > 1:
        yield f"The runs come from {len(commits)} git commits, so their code may differ too."
