"""Checks the operating system, the processor and the memory."""

import platform
import sys

from rlfw.core.errors import counted
from rlfw.debug.doctor.child import Facts, ask
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.repairs import repair
from rlfw.machine.installation import cpu_name

# A million frames of 84x84 bytes, and the process around them.
_ATARI_BYTES = 8e9


def check_machine(seconds: float) -> Check:
    facts = {"platform": platform.platform(), "cpu": cpu_name(), "executable": sys.executable}
    cores = ask(_probe_cores, seconds=seconds).facts
    words = [f"{platform.system()} {platform.machine()}", facts["cpu"]]
    words += [counted(count, "core") for count in cores.values()]
    problems = []
    if platform.system() == "Windows":
        message = "rlfw does not run on native Windows. Install it inside WSL 2."
        problems.append(Problem("windows", message, "wsl --install", "fail"))
    return Check("machine", ", ".join(words), problems, {**facts, **cores})


def check_memory(seconds: float) -> Check:
    answer = ask(_probe_memory, seconds=seconds)
    if failure := answer.failure:
        message = f"It cannot be measured: {failure.detail}."
        problem = Problem("broken_package", message, repair("psutil", failure), "fail")
        return Check("memory", "unknown", [problem])
    return judge_memory(**answer.facts)


def judge_memory(free_bytes: int, total_bytes: int) -> Check:
    problems = []
    if free_bytes < _ATARI_BYTES:
        message = (
            f"A million Atari transitions need about {_ATARI_BYTES / 1e9:g} GB. "
            "Compress them, or lower buffer.capacity."
        )
        problems.append(Problem("low_memory", message, "rlfw run env=pong buffer.compress=true"))
    summary = f"{free_bytes / 1e9:,.1f} GB free of {total_bytes / 1e9:,.1f} GB"
    return Check(
        "memory", summary, problems, {"free_bytes": free_bytes, "total_bytes": total_bytes}
    )


def _probe_cores() -> Facts:
    from rlfw.machine.devices import count_cores

    yield {"cores": count_cores()}


def _probe_memory() -> Facts:
    import psutil

    from rlfw.machine.memory import free_bytes

    yield {"free_bytes": free_bytes(), "total_bytes": psutil.virtual_memory().total}
