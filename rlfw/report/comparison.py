"""Builds a report from the runs under some folders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfw.core.errors import UsageError, counted, listed
from rlfw.report.groups import Group, group_runs
from rlfw.report.rankings import Ranking, rankings
from rlfw.report.runs import Run, RunFinder, SkippedJob


@dataclass(frozen=True, kw_only=True)
class Report:
    paths: Sequence[Path]
    groups: Sequence[Group]
    rankings: Sequence[Ranking]
    skipped: Sequence[SkippedJob]
    warnings: Sequence[str]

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


def compare(paths: Sequence[Path]) -> Report:
    """Compares the runs in `paths`: runs, sweeps, or folders above those. There must be one."""
    found = RunFinder(paths)
    if not found.runs:
        reasons = [*found.warnings, *(f"{job.name}: {job.reason}" for job in found.skipped)]
        advice = reasons[0] if reasons else "Name the folder of a run or a sweep, or one above it."
        raise UsageError(f"There is no run to report in {listed(map(str, paths))}. {advice}")
    groups = group_runs(found.runs)
    return Report(
        paths=paths,
        groups=groups,
        rankings=rankings(groups),
        skipped=found.skipped,
        warnings=[*found.warnings, *_warnings(groups)],
    )


def _warnings(groups: Sequence[Group]) -> Iterator[str]:
    if repeats := [str(run.folder) for group in groups for run in group.repeats]:
        yield (
            "Runs with the same settings and seed are not independent, so only one counts: the "
            f"newest of those that got furthest. Not counted: {listed(repeats)}."
        )
    commits = {str(run.summary.get("git_commit") or "") for g in groups for run in g.runs} - {""}
    if len(commits) > 1:
        yield f"The runs come from {len(commits)} git commits, so their code may differ too."
