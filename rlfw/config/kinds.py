"""Finds an env's kind from its actions, which only the env itself can tell."""

import contextlib
import contextvars
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from rlfw.config.registry import Registry
from rlfw.config.schema import Choice, choose
from rlfw.core.protocols import Env, EnvSettings
from rlfw.core.specs import Continuous, MultiDiscrete
from rlfw.envs.settings import CORES, GYMNASIUM, GymnasiumSettings, GymSettings

_log = logging.getLogger(__name__)


def build_env(
    choice: Choice[EnvSettings], gymnasium: GymnasiumSettings, seed: int, cores: int = 1
) -> Env:
    context = contextvars.copy_context()
    context.run(GYMNASIUM.set, gymnasium)
    context.run(CORES.set, cores)
    env: Env = context.run(choice.part.make, choice.settings, seed)
    return env


def kind_of_control(values: Mapping[str, Any], registry: Registry) -> str:
    """Makes the env of a composed config, and returns the kind that suits its actions."""
    try:
        choice = choose("env", values, registry)
        if isinstance(choice.settings, GymSettings):
            choice = Choice(choice.part, dataclasses.replace(choice.settings, num_envs=1))
        gymnasium = GymnasiumSettings.from_mapping(values["gymnasium"])
        with contextlib.closing(build_env(choice, gymnasium, seed=0)) as env:
            action = env.spec.action
    except Exception:  # The run makes the env again, and reports the fault then.
        _log.debug("The env's actions could not be read.", exc_info=True)
        return "control"
    if isinstance(action, Continuous):
        return "continuous" if action.bounded.all() else "unbounded"
    return "multi_discrete" if isinstance(action, MultiDiscrete) else "control"
