"""What a plugin needs; see docs/plugins.md. Importing it does not import TensorFlow."""

import typing as _typing
from collections import abc as _abc

from rlfw.agents.q.components import (
    Errors,
    Minibatch,
    QNetwork,
    double_q_target,
    td_error,
    value_of,
)
from rlfw.agents.q.settings import DQNSettings
from rlfw.buffers.ring import RingBuffer
from rlfw.buffers.settings import RecordBufferSettings as RingBufferSettings
from rlfw.core.errors import NotRestoredError
from rlfw.core.errors import UsageError as _UsageError
from rlfw.core.protocols import Agent, AgentSettings, Buffer, BufferSettings, Env, EnvSettings
from rlfw.core.settings import Settings, setting
from rlfw.core.specs import (
    ArraySpec,
    Continuous,
    Demand,
    Device,
    Discrete,
    Draining,
    EnvSpec,
    MultiDiscrete,
    Sampling,
)
from rlfw.core.types import (
    Arms,
    Batch,
    Decision,
    Episode,
    Learned,
    Observation,
    Regret,
    Step,
    Transitions,
)

__all__ = [
    "Agent",
    "AgentSettings",
    "Arms",
    "ArraySpec",
    "Batch",
    "Buffer",
    "BufferSettings",
    "Continuous",
    "DQNSettings",
    "Decision",
    "Demand",
    "Device",
    "Discrete",
    "Draining",
    "Env",
    "EnvSettings",
    "EnvSpec",
    "Episode",
    "Errors",
    "Learned",
    "Minibatch",
    "MultiDiscrete",
    "NotRestoredError",
    "Observation",
    "QNetwork",
    "Registry",
    "Regret",
    "RingBuffer",
    "RingBufferSettings",
    "Sampling",
    "Settings",
    "Step",
    "Transitions",
    "double_q_target",
    "dqn",
    "gym_env",
    "setting",
    "td_error",
    "value_of",
]

_Maker = _abc.Callable[..., _typing.Any]


class Registry(_typing.Protocol):
    """What a plugin's `register` is given."""

    def add(
        self, kind: str, name: str, target: str | _Maker, settings: type[Settings] | None = None
    ) -> None:
        """Names an env, buffer, agent, tracker, or a component such as a loss.

        `target` is a class or a function, or `module:attribute`, which is imported only when used.
        """


def dqn(
    settings: DQNSettings,
    env: EnvSpec,
    seed: int,
    device: Device,
    *,
    network: _Maker | None = None,
    head: _Maker | None = None,
    loss: _Maker | None = None,
    exploration: _Maker | None = None,
) -> Agent:
    """The agent `dqn`, with any of its components replaced."""
    if not isinstance(settings, DQNSettings):
        raise _UsageError(
            "An agent that dqn makes must be added with settings that extend DQNSettings."
        )
    from rlfw.agents.q import family

    return family.dqn(
        settings, env, seed, device, network=network, head=head, loss=loss, exploration=exploration
    )


def gym_env(
    make: _Maker,
    seed: int,
    /,
    *,
    num_envs: int = 16,
    env_workers: int = 0,
    **arguments: _typing.Any,
) -> Env:
    """Steps `num_envs` envs, each made as `make(**arguments)`, in `env_workers` processes."""
    from rlfw.envs.gym.env import GymEnv
    from rlfw.envs.settings import GymSettings

    name = getattr(make, "__name__", "Env").strip("<>")
    settings = GymSettings(id=name, num_envs=num_envs, workers=env_workers, kwargs=arguments)
    return GymEnv(settings, seed, make=make)
