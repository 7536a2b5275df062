"""Names the parents of fine-tuned runs, so that a report can group their children."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlfw.report.configs import INIT_FROM, SplitConfig


def parent_names(runs: Sequence[tuple[SplitConfig, Mapping[str, Any]]]) -> dict[int, str]:
    """Takes each run's config and summary, and returns a name for each parent, by the run's index.

    Parents that differ only by seed share a name, if each seed of their children has one of them.
    """
    alike: defaultdict[object, dict[int, str]] = defaultdict(dict)
    for index, (config, summary) in enumerate(runs):
        if (path := config.values.get(INIT_FROM, "null")) != "null":
            alike[_setting_of_parent(summary) or path][index] = path
    families: list[dict[int, str]] = []
    for paths in alike.values():
        pairs = {(runs[index][0].seed, path) for index, path in paths.items()}
        if len(pairs) == len({seed for seed, _ in pairs}):
            families.append(paths)
        else:
            distinct = dict.fromkeys(paths.values())
            families += [{n: path for n in paths if paths[n] == path} for path in distinct]
    folders = [Path(os.path.commonpath([*family.values()])) for family in families]
    names: dict[int, str] = {}
    for number, (folder, family) in enumerate(zip(folders, families, strict=True)):
        suffix = f"#{folders[: number + 1].count(folder)}" if folders.count(folder) > 1 else ""
        names |= dict.fromkeys(family, _shortened(folder, folders) + suffix)
    return names


def _setting_of_parent(summary: Mapping[str, Any]) -> object | None:
    """Returns None for a run that has not begun."""
    try:
        config = SplitConfig.of(summary["parent"]["config"])
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    fine_tuned = config.values.get(INIT_FROM, "null") != "null"
    return config.task, frozenset({**config.values, INIT_FROM: str(fine_tuned)}.items())


def _shortened(folder: Path, others: Collection[Path]) -> str:
    """Keeps the end of a path that tells it from the others, and more than a job's number."""
    for count in range(1 + folder.name.isdigit(), len(folder.parts)):
        end = folder.parts[-count:]
        if all(other == folder or other.parts[-count:] != end for other in others):
            return str(Path(*end))
    return str(folder)
