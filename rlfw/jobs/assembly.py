"""Builds the parts that a config names, after the checks that need no TensorFlow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from rlfw.config import gin_bridge
from rlfw.config.schema import Config
from rlfw.core.protocols import Env
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Device
from rlfw.runner import memory
from rlfw.runner.devices import start_tensorflow
from rlfw.runner.fit import check_fit
from rlfw.runner.loop import Loop


@dataclass(frozen=True)
class Assembly:
    loop: Loop
    device: Device
    operative_gin: str


@contextlib.contextmanager
def assemble(config: Config) -> Iterator[Assembly]:
    """Raises `UsageError` for whatever would stop the run. It writes no file."""
    env: Env = config.env.part.load()(config.env.settings, derive_seed(config.seed, "env"))
    with contextlib.closing(env):
        demand = config.agent.settings.demand(env.spec)
        check_fit(env.spec, config.buffer.settings.capacity, demand)
        config.buffer.settings.check_memory(env, demand, memory.free_bytes())

        device = start_tensorflow(config.device, config.run)
        make_buffer, make_agent = config.buffer.part.load(), config.agent.part.load()
        with gin_bridge.bound(config.gin):
            buffer = make_buffer(
                config.buffer.settings, env.spec, demand, derive_seed(config.seed, "buffer")
            )
            agent = make_agent(
                config.agent.settings, env.spec, derive_seed(config.seed, "agent"), device
            )
            yield Assembly(Loop(env, buffer, agent, demand), device, gin_bridge.operative_config())
