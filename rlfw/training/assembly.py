"""Builds the parts that a config names, after the checks that need no TensorFlow."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from rlfw.config import gin_bridge, idle
from rlfw.config.kinds import build_env
from rlfw.config.schema import Config, GinSettings
from rlfw.core.compatibility import check_fit, check_length
from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.extensions import Preprocessing, Translating
from rlfw.core.protocols import Agent, Env
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Demand, Device, Precision
from rlfw.machine import memory
from rlfw.machine.devices import count_cores, start_tensorflow
from rlfw.storage.checkpoint import Checkpoint
from rlfw.training.sources import Sources, sources_of
from rlfw.training.trainer import Trainer

_STEPS_FOR_WORKERS = 5000  # A shorter run would not win back the second that they take to start.


@dataclass(frozen=True)
class Assembly:
    config: Config
    """The one to save: it has the precision that `auto` chose, which a resume must keep."""
    trainer: Trainer
    device: Device
    operative_gin: str
    sources: Sources
    unread: idle.Idle
    """The settings that a plugin's component ignores, of those that were `asked` about."""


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
    if config.eval.episodes and (obstacle := getattr(env, "why_no_evaluation", None)):
        raise UsageError(obstacle)
    for instrument in config.instruments:
        instrument.check_specs(env.spec, demand)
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
    asked: Collection[str] = (),
    runs_here: bool = True,
) -> Iterator[Assembly]:
    """Builds a run's parts, or raises `UsageError` for whatever would stop it. Writes no file.

    A key that has no effect is refused if it is `typed`.
    """
    with contextlib.closing(make_env(config)) as env:
        demand = check_parts(config, env, memory.free_bytes() if runs_here else None).demand
        idle.refuse(idle_keys(config, env, typed))
        sources = sources_of(config, env)
        config, device = _start(config, env)
        with contextlib.ExitStack() as stack:
            for instrument in config.instruments:
                stack.enter_context(instrument.context())
            stack.enter_context(gin_bridge.bound(_gin_settings(config, saved_gin)))
            buffer = config.buffer.part.make(
                config.buffer.settings, env.spec, demand, derive_seed(config.seed, "buffer")
            )
            for instrument in config.instruments:
                instrument.check_buffer(buffer)
            agent, unread = _make_agent(config, env, device, {*typed, *asked})
            idle.refuse({key: why for key, why in unread.items() if key in typed})
            trainer = Trainer(env, buffer, agent, demand)
            yield Assembly(config, trainer, device, gin_bridge.operative_config(), sources, unread)


def idle_keys(config: Config, env: Env, typed: Collection[str]) -> idle.Idle:
    """Finds the `typed` keys that have no effect, as far as that shows without an agent."""
    found = dict(idle.switched_off(config.agent, typed, env.spec.traits))
    if not (isinstance(env, Preprocessing) or env.spec.recorded or config.env.part.plugin):
        keys = (key for key in typed if key.startswith("gymnasium."))
        found |= {key: f"{key} has no effect with env={config.env.part.name}." for key in keys}
    return found


def _make_agent(
    config: Config, env: Env, device: Device, keys: Collection[str]
) -> tuple[Agent, idle.Idle]:
    """Builds the agent, and finds which of `keys` nothing reads."""
    choice, seed = config.agent, derive_seed(config.seed, "agent")
    if not (choice.is_plugged and choice.settings.replaceable):
        return _joined(choice.part.make(choice.settings, env.spec, seed, device), env), {}
    settings, read = idle.watched(choice.settings)
    agent = choice.part.make(settings, env.spec, seed, device)
    return agent, idle.unread(agent, choice.settings, read, keys, env.spec.traits)


def _joined(agent: Agent, env: Env) -> Agent:
    """Lets an agent that asks for it deal in the env's own observations and actions."""
    if isinstance(env, Translating) and (speak_as := getattr(agent, "speak_as", None)):
        speak_as(env)
    return agent


@contextlib.contextmanager
def assemble_player(config: Config, saved_gin: Path) -> Iterator[tuple[Env, Agent]]:
    """Builds the env and the agent alone, which is all that a policy needs."""
    with contextlib.closing(make_env(config)) as env:
        config.agent.settings.demand(env.spec)
        if config.run.precision == "mixed_bfloat16" and _is_mixable(config, env):
            config = with_precision(config, "auto")  # This device may only emulate bfloat16.
        config, device = _start(config, env)
        with gin_bridge.bound(_gin_settings(config, saved_gin)):
            agent = config.agent.part.make(config.agent.settings, env.spec, 0, device)
            # A policy from a data set plays in the live env that the data came from.
            played = (env.spec.recorded and getattr(env, "task", None)) or env
            yield played, _joined(agent, played)


@contextlib.contextmanager
def fitting(checkpoint: Checkpoint) -> Iterator[None]:
    """Explains a failure to restore a verified state: the parts were built otherwise."""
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
    cores = (config.run.threads or count_cores()) if config.run.steps >= _STEPS_FOR_WORKERS else 1
    return build_env(config.env, config.gymnasium, derive_seed(config.seed, "env"), cores)


def _start(config: Config, env: Env) -> tuple[Config, Device]:
    """Starts TensorFlow, and imports the parts, before which gin does not know their names."""
    device = start_tensorflow(config.device, config.run, mixable=_is_mixable(config, env))
    for part in (config.buffer.part, config.agent.part, *config.agent.components):
        part.load()
    return with_precision(config, device.precision), device


def with_precision(config: Config, precision: Precision | Literal["auto"]) -> Config:
    return dataclasses.replace(config, run=dataclasses.replace(config.run, precision=precision))


def _is_mixable(config: Config, env: Env) -> bool:
    """Only networks on frames gain from bfloat16, and a plugin's layers may not take it."""
    own_layers = {"network", "head"} & config.agent.settings.plugged.keys()
    return bool(env.spec.frame_arrays) and not own_layers


def _gin_settings(config: Config, saved: Path | None) -> GinSettings:
    """Returns the gin settings: a saved run's own record, since its gin files may have changed."""
    return GinSettings(files=(str(saved),)) if saved and saved.is_file() else config.gin
