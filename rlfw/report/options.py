"""What a user can ask of a report, and how the settings that they name are found."""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlfw.core.errors import UsageError
from rlfw.core.objectives import Objective
from rlfw.report.groups import Group
from rlfw.tracking.table import one_line

_MOST_SHOWN = 12


class Reference(NamedTuple):
    """A score that figures mark with a line."""

    value: float
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    labels: Sequence[Sequence[str]] = ()
    """Pairs of a setting and its new name."""
    baseline: str | None = None
    references: Sequence[Reference] = ()
    metrics: Sequence[str] = ()
    """The metrics to draw besides the objective."""
    objective: Objective | None = None
    """What to rank by, in place of the runs' own objective."""


def setting_named(flag: str, text: str, groups: Sequence[Group]) -> str:
    """Finds a setting by its name, by some of the words of its name, or by its runs' folder."""
    names, folder = list(dict.fromkeys(group.name for group in groups)), os.path.realpath(text)
    if text in names:
        return text
    found = [name for name in names if text.split() and {*text.split()} <= {*name.split()}] or {
        group.name
        for group in groups
        for run in group.runs
        if text and Path(os.path.realpath(run.folder)).is_relative_to(folder)
    }
    if len(found) == 1:
        return next(iter(found))
    shown = "".join(f"\n  {one_line(name)}" for name in sorted(found or names)[:_MOST_SHOWN])
    problem = "fits several settings" if found else "fits no setting"
    raise UsageError(
        f"{flag} {one_line(text)!r} {problem}. Give a setting's name, some of its words, or the "
        f"folder of its runs. The names are:{shown}"
    )


def labelled(groups: Sequence[Group], labels: Sequence[Sequence[str]]) -> list[Group]:
    new = {setting_named("--label", setting, groups): label for setting, label in labels}
    renamed = [dataclasses.replace(one, name=new.get(one.name, one.name)) for one in groups]
    (_, name), count = Counter((group.task, group.name) for group in renamed).most_common(1)[0]
    if count > 1:
        raise UsageError(f"--label gives two settings the name {name!r}. Give each its own.")
    return renamed
