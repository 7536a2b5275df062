"""Builds the parts that a config names, after the checks that need no TensorFlow."""

import contextlib
import contextvars
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlfw.config import gin_bridge
from rlfw.config.idle import idle_warnings
from rlfw.config.schema import Config, GinSettings
from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.protocols import Agent, Env
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Demand, Device
from rlfw.debug.probes.buffers import check_places, fields_of
from rlfw.debug.probes.probe import condition_over
from rlfw.debug.profiling import eagerly
from rlfw.envs.settings import GYMNASIUM
from rlfw.runner import memory
from rlfw.runner.devices import start_tensorflow
from rlfw.runner.fit import check_fit, check_length
from rlfw.runner.loop import Loop
from rlfw.storage.checkpoint import Checkpoint

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assembly:
    loop: Loop
    device: Device
    operative_gin: str


class Needs(NamedTuple):
    demand: Demand
    buffer_bytes: int


def check_parts(config: Config, env: Env, free: int | None) -> Needs:
    """Raises `MisfitError` unless the parts fit one another, and the buffer any `free` bytes."""
    buffer = config.buffer.settings
    check_length(config.run.steps, env.spec.length)
    try:
        demand = config.agent.settings.demand(env.spec)
        check_fit(env.spec, buffer.capacity, demand)
    except UsageError as error:
        raise MisfitError(str(error)) from None
    condition_over(fields_of(env.spec, demand), config.debug.condition)
    size = buffer.bytes_when_full(env, demand)
    if free is not None and size > free:
        raise MisfitError(
            f"buffer.capacity={buffer.capacity} needs {size / 1e9:,.1f} GB "
            f"and {free / 1e9:,.1f} GB is free. {buffer.ways_to_shrink(env.spec)}"
        )
    return Needs(demand, size)


@contextlib.contextmanager
def assemble(
    config: Config,
    saved_gin: Path | None = None,
    *,
    typed: Collection[str] = (),
    runs_here: bool = True,
) -> Iterator[Assembly]:
    """Raises `UsageError` for whatever would stop the run. It writes no file."""
    with contextlib.closing(make_env(config)) as env:
        demand = check_parts(config, env, memory.free_bytes() if runs_here else None).demand
        for warning in idle_warnings(config.agent, typed, frames=env.spec.frames):
            _log.warning(warning)
        device = start_tensorflow(config.device, config.run)
        _import_parts(config)
        mode = eagerly() if config.debug.eager else contextlib.nullcontext()
        with mode, gin_bridge.bound(_gin_settings(config, saved_gin)):
            buffer = config.buffer.part.make(
                config.buffer.settings, env.spec, demand, derive_seed(config.seed, "buffer")
            )
            check_places(config.debug.places, buffer)
            agent = config.agent.part.make(
                config.agent.settings, env.spec, derive_seed(config.seed, "agent"), device
            )
            yield Assembly(Loop(env, buffer, agent, demand), device, gin_bridge.operative_config())


@contextlib.contextmanager
def assemble_player(config: Config, saved_gin: Path) -> Iterator[tuple[Env, Agent]]:
    """The env and the agent alone, which is all that a policy needs."""
    with contextlib.closing(make_env(config)) as env:
        config.agent.settings.demand(env.spec)
        device = start_tensorflow(config.device, config.run)
        _import_parts(config)
        with gin_bridge.bound(_gin_settings(config, saved_gin)):
            yield env, config.agent.part.make(config.agent.settings, env.spec, 0, device)


@contextlib.contextmanager
def fitting(checkpoint: Checkpoint) -> Iterator[None]:
    """For handing a verified state to parts, which fails only if they were built otherwise."""
    try:
        yield
    except UsageError:
        raise
    except (KeyError, ValueError) as error:
        raise UsageError(
            f"{checkpoint.folder} does not fit the run's settings: {error}\n"
            "Undo any override, or any edit to config.yaml or operative.gin, that changes a shape."
        ) from error


def make_env(config: Config) -> Env:
    context = contextvars.copy_context()
    context.run(GYMNASIUM.set, config.gymnasium)
    seed = derive_seed(config.seed, "env")
    env: Env = context.run(config.env.part.make, config.env.settings, seed)
    return env


def _import_parts(config: Config) -> None:
    """gin knows a name only after that."""
    for part in (config.buffer.part, config.agent.part, *config.agent.pieces):
        part.load()


def _gin_settings(config: Config, saved: Path | None) -> GinSettings:
    """A saved run's own record stands in for its gin files, which may have moved or changed."""
    return GinSettings(files=(str(saved),)) if saved and saved.is_file() else config.gin
