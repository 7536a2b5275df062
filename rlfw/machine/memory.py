"""How much memory this process may still take, and how much it has taken."""

import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class _Layout(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    folder: str
    limit: str
    usage: str
    cache_counters: tuple[str, str]


_V1 = _Layout(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_V2 = _Layout("", "memory.max", "memory.current", ("inactive_file", "active_file"))


def free_bytes(root: Path = Path("/")) -> int:
    """The machine's available memory, or what a container's limit leaves if that is less."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups(root)])


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """The room in the process's own control group and in each one above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _V1 if controllers else _V2
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / layout.folder / p for p in (own, *own.parents)):
            limit, usage = _read(folder / layout.limit), _read(folder / layout.usage)
            if limit.isdigit() and usage.isdigit():
                stats = dict(row.split() for row in _read(folder / "memory.stat").splitlines())
                # Cached files count as used, but give way when memory is needed.
                cache = sum(int(stats.get(name, 0)) for name in layout.cache_counters)
                yield max(0, int(limit) - int(usage) + cache)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def peak_rss_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
