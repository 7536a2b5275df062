"""Shares one machine's cores, GPUs and memory out between jobs that run at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlfw.core.errors import counted

# What a job takes besides its buffer.
_PROCESS_BYTES = 1.5e9


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: Sequence[str]
    """Those that the jobs would use."""
    free_bytes: int


@dataclass(frozen=True)
class Share:
    jobs: int
    """How many run at once."""
    threads: int | None
    """For a job that sets no `run.threads`. None leaves it all the cores."""
    limit: str = ""
    """What holds `jobs` down, if it is not the cores."""

    def __str__(self) -> str:
        each = f", with {counted(self.threads, 'thread')} each" if self.threads else ""
        return f"{self.jobs} at a time{each}{f' ({self.limit})' if self.limit else ''}"


def share_out(
    machine: Machine, jobs: int, asked: int, *, threads: int | None, buffer_bytes: int
) -> Share:
    """`asked` is joblib's `n_jobs`: a number, or -1 for as many as fit, -2 for one fewer, ...

    `threads` and `buffer_bytes` are the most that any of the `jobs` wants.
    """
    count, limit = min(jobs, asked), ""
    if asked < 0:
        count = min(jobs, max(1, (machine.cores + 1 + asked) // (threads or 1)))
        if 0 < len(machine.gpus) < count:
            count, limit = len(machine.gpus), "one per GPU; hydra.launcher.n_jobs sets more"
    fitting = max(1, int(machine.free_bytes // (buffer_bytes + _PROCESS_BYTES)))
    if fitting < count and (asked < 0 or count * buffer_bytes > machine.free_bytes):
        count, limit = fitting, "no more fit in memory"
    each = threads or max(1, machine.cores // count)
    return Share(count, each if count > 1 else None, limit)
