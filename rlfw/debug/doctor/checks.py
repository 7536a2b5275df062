"""Runs all of doctor's checks, and holds the small ones: machine, memory, ROMs and W&B."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from rlfw.core.errors import counted, listed
from rlfw.debug.doctor.child import Facts, run_probe
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.framework import check_tensorflow
from rlfw.debug.doctor.packages import check_packages, reinstall_command, repair_command, version
from rlfw.machine.installation import cpu_name
from rlfw.private_apis import wandb_global_settings, wandb_is_logged_in

# A million frames of 84x84 bytes, and the process around them.
_ATARI_BYTES = 8e9

_BREAKOUT_STEPS = 10
_MAX_NAMES = 5

_WANDB_MODES = {"online": "logs online", "offline": "logs offline", "disabled": "logs nothing"}


def run_checks(seconds: float) -> list[Check]:
    """Runs every check, with a limit of `seconds` for each child process."""
    memory = check_memory(seconds)  # Before the other probes take their share.
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(check_tensorflow, seconds)
        first = [check_packages(seconds), check_machine(seconds), memory]
        return [*first, check_roms(seconds), check_wandb(seconds), *slow.result()]


def check_machine(seconds: float) -> Check:
    facts = {"platform": platform.platform(), "cpu": cpu_name(), "executable": sys.executable}
    cores = run_probe(_probe_cores, seconds=seconds).facts
    words = [f"{platform.system()} {platform.machine()}", facts["cpu"]]
    words += [counted(count, "core") for count in cores.values()]
    problems = []
    if platform.system() == "Windows":
        message = "rlfw does not run on native Windows. Install it inside WSL 2."
        problems.append(Problem("windows", message, "wsl --install", "fail"))
    return Check("machine", ", ".join(words), problems, {**facts, **cores})


def check_memory(seconds: float) -> Check:
    result = run_probe(_probe_memory, seconds=seconds)
    if failure := result.failure:
        message = f"The memory cannot be measured: {failure.detail}."
        problem = Problem("broken_package", message, repair_command("psutil", failure), "fail")
        return Check("memory", "unknown", [problem])
    return diagnose_memory(**result.facts)


def diagnose_memory(free_bytes: int, total_bytes: int) -> Check:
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


def check_roms(seconds: float) -> Check:
    """Checks the Atari ROMs, and plays a few steps of Breakout."""
    result = run_probe(_probe_roms, seconds=seconds)
    facts, failure = result.facts, result.failure
    folder = os.environ.get("ALE_ROMS_DIR")
    restore = "unset ALE_ROMS_DIR" if folder else reinstall_command("ale-py")
    damaged = facts.get("damaged", [])
    problems = []
    if damaged:
        where = f" in ALE_ROMS_DIR={folder}" if folder else ""
        message = f"Missing or damaged{where}: {listed(damaged, _MAX_NAMES)}."
        problems.append(Problem("damaged_roms", message, restore, "fail" if failure else "warn"))
    if failure and "breakout" not in damaged:
        message = f"{'Breakout' if facts else 'ale-py'} does not load: {failure.detail}."
        problems.append(
            Problem("broken_package", message, repair_command("ale-py", failure), "fail")
        )
    games = counted(facts["games"], "game") if facts else "unknown"
    summary = f"{games}; Breakout {'does not run' if failure else 'loads and steps'}"
    return Check("roms", summary, problems, {**facts, "breakout_steps": not failure})


def _probe_roms() -> Facts:
    import numpy as np
    from ale_py import ALEInterface, roms

    games, damaged = 0, []
    for name in roms.get_all_rom_ids():
        try:
            rom = roms.get_rom_path(name)  # It compares the file's checksum.
        except OSError:
            damaged.append(name)
        else:
            games += bool(rom and ALEInterface.isSupportedROM(rom))
    yield {"games": games, "damaged": damaged}

    from rlfw.core.types import Decision
    from rlfw.envs.atari import AtariEnv
    from rlfw.envs.settings import AtariSettings

    env = AtariEnv(AtariSettings(game="breakout", num_envs=1), seed=0)
    for _ in range(_BREAKOUT_STEPS):
        env.step(Decision(np.ones(1, np.int32)))


def check_wandb(seconds: float) -> Check:
    """Finds out what `wandb.mode=auto` would do, without the network and without writing a file."""
    result = run_probe(
        _probe_wandb, seconds=seconds, environment={"WANDB_ERROR_REPORTING": "false"}
    )
    facts = dict(result.facts)
    if failure := result.failure:
        message = f"wandb does not load: {failure.detail}."
        problem = Problem("broken_package", message, repair_command("wandb", failure), "warn")
        return Check("wandb", "runs go on without W&B", [problem])
    if "bad_settings" in facts:
        message = f"W&B refuses these settings: {facts['bad_settings']}. Look at its variables."
        problem = Problem("wandb_settings", message, "env | grep -o '^WANDB_[A-Z_]*'", "warn")
        return Check("wandb", "runs go on without W&B", [problem])

    chosen, logged_in = facts.pop("mode"), facts["logged_in"]
    auto = "offline" if chosen == "online" and not logged_in else chosen
    summary = (
        f"{version('wandb')}, {'logged in' if logged_in else 'not logged in'} to {facts['host']}; "
        f"wandb.mode=auto {_WANDB_MODES.get(auto, f'means {auto}')}"
    )
    problems = []
    if refusal := facts.pop("bad_login", None):
        command = "unset WANDB_API_KEY" if "WANDB_API_KEY" in refusal else "wandb login --relogin"
        problems.append(
            Problem("wandb_login", f"The login is unusable: {refusal}", command, "warn")
        )
    elif chosen == "online" and not logged_in:
        problems.append(Problem("wandb_login", "To see runs on the web, log in.", "wandb login"))
    if chosen != "online":
        source = "WANDB_MODE" if facts["mode_from_environment"] else "W&B's settings file"
        summary += f", as {source} says"
    return Check("wandb", summary, problems, facts | {"auto": auto})


def _probe_wandb() -> Facts:
    """Reads W&B's settings and login. An error's text is kept only if it cannot hold the key."""
    from wandb.errors import AuthenticationError

    try:
        settings = wandb_global_settings()
    except Exception as error:
        fields = [str(each["loc"][0]) for each in getattr(error, "errors", list)() if each["loc"]]
        if "API key" in str(error):
            fields.append("api_key")
        yield {"bad_settings": ", ".join(fields) or type(error).__name__}
        return
    yield {
        "mode": settings.mode,
        "mode_from_environment": bool(os.environ.get("WANDB_MODE")),
        "host": urlsplit(settings.base_url).hostname,
        "logged_in": False,
    }
    try:
        yield {"logged_in": wandb_is_logged_in(settings.base_url)}
    except Exception as error:
        safe = isinstance(error, AuthenticationError)
        yield {"bad_login": str(error) if safe else f"{type(error).__name__}."}
