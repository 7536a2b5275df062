"""From folders to a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfw.core.errors import UsageError, counted, listed
from rlfw.report.groups import Group, grouped
from rlfw.report.rankings import Ranking, rankings
from rlfw.report.runs import Run, Skipped, Survey


@dataclass(frozen=True, kw_only=True)
class Report:
    paths: Sequence[Path]
    groups: Sequence[Group]
    rankings: Sequence[Ranking]
    skipped: Sequence[Skipped]
    warnings: Sequence[str]

    @property
    def runs(self) -> list[tuple[Group, Run]]:
        return [(group, run) for group in self.groups for run in (*group.runs, *group.repeats)]

    @property
    def tally(self) -> str:
        """As in `6 runs: 5 finished, 1 failed`."""
        statuses = Counter(run.status for _, run in self.runs)
        parts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        skipped = f"; {counted(len(self.skipped), 'job')} skipped" if self.skipped else ""
        return f"{counted(statuses.total(), 'run')}: {parts}{skipped}"


def compare(paths: Sequence[Path]) -> Report:
    """Each path is a run, a sweep, or a folder above those. UsageError if they hold no run."""
    survey = Survey(paths)
    if not survey.runs:
        reasons = [*survey.warnings, *(f"{job.name}: {job.reason}" for job in survey.skipped)]
        advice = reasons[0] if reasons else "Name the folder of a run or a sweep, or one above it."
        raise UsageError(f"There is no run to report in {listed(map(str, paths))}. {advice}")
    groups = grouped(survey.runs)
    return Report(
        paths=paths,
        groups=groups,
        rankings=rankings(groups),
        skipped=survey.skipped,
        warnings=[*survey.warnings, *_warnings(groups)],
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
