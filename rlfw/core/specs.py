"""What the parts declare about themselves, so that they can be fitted together before training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.types import Array


@dataclass(frozen=True)
class ArraySpec:
    """The shape and type of one row of an array."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """What an env gives and takes."""

    observation: ArraySpec
    num_actions: int
    num_envs: int
    """Rows in an observation: exactly so many if `sequential`, else at most."""
    sequential: bool = True
    """Whether a row's action leads to its next observation. False for bandits."""
    frames: bool = False
    """Whether observations are uint8 pictures, `[stack, height, width]` or with `[channels]`."""
    brightest: int = 255
    """The highest value that a frame can hold."""
    frames_per_step: int = 1
    changing_arms: bool = False
    """Whether observations come with `Arms`. `num_actions` is then the number at the start."""
    arm_features: int = 0
    length: int | None = None
    """The steps after which its data ends, if it does."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Learn from minibatches: `updates` of them at each multiple of `every` steps past `starts`."""

    batch_size: int
    starts: int = 0
    every: int = 1
    updates: int = 1

    def due_by(self, step: int) -> int:
        """How many updates fall due up to and including `step`."""
        return max(0, step // self.every - self.starts // self.every) * self.updates

    def steps_of(self, first: int, count: int) -> Array:
        """The steps at which `count` updates fall due, from update `first` (counted from 0)."""
        rounds = np.arange(first, first + count) // self.updates
        return (self.starts // self.every + 1 + rounds) * self.every


@dataclass(frozen=True, kw_only=True)
class Draining:
    """Learn from each transition once: when a day ends, and sooner if the buffer fills."""

    every: int | None = None
    """Also drain after each so many steps."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What an agent needs from a buffer, and when."""

    schedule: Sampling | Draining | None
    """None if the agent does not learn."""
    n_step: int = 1
    discount: float = 1.0
    extras: Mapping[str, ArraySpec] = field(default_factory=dict)
    """The fields of `Decision.extras`, which come back in `Batch.extras`."""


@dataclass(frozen=True)
class Device:
    """Where an agent keeps its weights and computes."""

    name: str = "/device:CPU:0"
    xla: bool | None = None
    """Whether to compile with XLA; None leaves it to the agent."""
    precision: str = "float32"
    """The Keras policy for an agent that can mix precisions. Its weights stay float32."""
    read_every: int = 1
    """Updates between reads of their metrics, each of which waits for the device."""
