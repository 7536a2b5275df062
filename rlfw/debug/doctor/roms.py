"""Checks the Atari ROMs, and plays a few steps of Breakout."""

import os

from rlfw.core.errors import counted, listed
from rlfw.debug.doctor.child import Facts, ask
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.repairs import reinstall, repair

_STEPS = 10
_MOST_NAMES = 5


def check_roms(seconds: float) -> Check:
    answer = ask(_probe, seconds=seconds)
    facts, failure = answer.facts, answer.failure
    folder = os.environ.get("ALE_ROMS_DIR")
    restore = "unset ALE_ROMS_DIR" if folder else reinstall("ale-py")
    damaged = facts.get("damaged", [])
    problems = []
    if damaged:
        where = f" in ALE_ROMS_DIR={folder}" if folder else ""
        message = f"Missing or damaged{where}: {listed(damaged, _MOST_NAMES)}."
        problems.append(Problem("damaged_roms", message, restore, "fail" if failure else "warn"))
    if failure and "breakout" not in damaged:
        message = f"{'Breakout' if facts else 'ale-py'} does not load: {failure.detail}."
        problems.append(Problem("broken_package", message, repair("ale-py", failure), "fail"))
    games = counted(facts["games"], "game") if facts else "unknown"
    summary = f"{games}; Breakout {'does not run' if failure else 'loads and steps'}"
    return Check("roms", summary, problems, {**facts, "breakout_steps": not failure})


def _probe() -> Facts:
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
    for _ in range(_STEPS):
        env.step(Decision(np.ones(1, np.int32)))
