"""Runs every check."""

from concurrent.futures import ThreadPoolExecutor

from rlfw.debug.doctor.findings import Check
from rlfw.debug.doctor.framework import check_tensorflow
from rlfw.debug.doctor.login import check_wandb
from rlfw.debug.doctor.machine import check_machine, check_memory
from rlfw.debug.doctor.packages import check_packages
from rlfw.debug.doctor.roms import check_roms


def examine(seconds: float) -> list[Check]:
    """`seconds` is the limit for each child process."""
    memory = check_memory(seconds)  # Before the other probes take their share.
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(check_tensorflow, seconds)
        first = [check_packages(seconds), check_machine(seconds), memory]
        return [*first, check_roms(seconds), check_wandb(seconds), *slow.result()]
