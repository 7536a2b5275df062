"""What the parts declare about themselves, so that they can be fitted together before training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from rlfw.core.errors import MisfitError
from rlfw.core.types import Array, named_arrays


@dataclass(frozen=True)
class ArraySpec:
    """The shape and type of one row of an array."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Discrete:
    """An action that is a whole number from 0 to `count - 1`."""

    count: int

    def __str__(self) -> str:
        return "discrete actions"

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def array(self) -> ArraySpec:
        return ArraySpec((), "int32")

    def sample(self, rows: int, rng: np.random.Generator, mask: Array | None = None) -> Array:
        if mask is None:
            return rng.integers(self.count, size=rows)
        return MultiDiscrete(self.counts).sample(rows, rng, mask)[:, 0]

    def contains(self, actions: Array) -> bool:
        return bool(np.all((actions >= 0) & (actions < self.count)))


@dataclass(frozen=True)
class MultiDiscrete:
    """An action that is a vector of whole numbers, each from 0 to its count less 1."""

    counts: tuple[int, ...]

    def __str__(self) -> str:
        return "multi-discrete actions"

    @property
    def array(self) -> ArraySpec:
        return ArraySpec((len(self.counts),), "int32")

    def sample(self, rows: int, rng: np.random.Generator, mask: Array | None = None) -> Array:
        if mask is None:
            return rng.integers(self.counts, size=(rows, len(self.counts)))
        draws = np.split(rng.random(mask.shape) + mask, np.cumsum(self.counts)[:-1], axis=1)
        return np.stack([draw.argmax(axis=1) for draw in draws], axis=1)

    def contains(self, actions: Array) -> bool:
        return bool(np.all((actions >= 0) & (actions < self.counts)))


@dataclass(frozen=True)
class Continuous:
    """An action that is a vector of real numbers, each within its bounds, which may be infinite."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __str__(self) -> str:
        return "continuous actions" if self.bounded.all() else "unbounded continuous actions"

    @property
    def array(self) -> ArraySpec:
        return ArraySpec((len(self.low),))

    @property
    def bounded(self) -> Array:
        """Whether each entry has both bounds."""
        both: Array = np.isfinite(self.low) & np.isfinite(self.high)
        return both

    def center_and_radius(self) -> tuple[Array, Array]:
        """The map from [-1, 1] to each entry's bounds. One that lacks a bound is not rescaled."""
        low, high = np.where(self.bounded, [self.low, self.high], [[-1], [1]])
        center = np.clip((low + high) / 2, self.low, self.high)
        return center.astype(np.float32), ((high - low) / 2).astype(np.float32)

    def sample(self, rows: int, rng: np.random.Generator, mask: Array | None = None) -> Array:
        center, radius = self.center_and_radius()
        return self.clip(center + radius * rng.uniform(-1, 1, (rows, len(self.low))))

    def clip(self, actions: Array) -> Array:
        return np.clip(actions, self.low, self.high).astype(np.float32)

    def contains(self, actions: Array) -> bool:
        low, high = np.array([self.low, self.high], actions.dtype)
        return bool(np.all((actions >= low) & (actions <= high)))


ActionSpec = Discrete | MultiDiscrete | Continuous
"""Each kind has the `array` spec of one action, can `sample` uniformly, and checks a batch."""

ObservationSpec = ArraySpec | Mapping[str, ArraySpec]
"""One array, or a flat mapping of named arrays."""


class EnvTraits(NamedTuple):
    """The facts about an env that decide which of an agent's settings have an effect."""

    frames: bool = False
    vectors: bool = True
    continuous: bool = False


@dataclass(frozen=True, init=False)
class EnvSpec:
    """What an env gives and takes. `num_actions=N` is short for `action=Discrete(N)`."""

    observation: ObservationSpec
    action: ActionSpec
    num_envs: int
    """Rows in an observation: exactly so many if `sequential`, else at most."""
    sequential: bool
    """Whether a row's action leads to its next observation. False for bandits."""
    frames: bool
    """Whether an observation is one uint8 array, `[stack, height, width]` or with `[channels]`.

    Among named arrays, each one of that type and form is frames.
    """
    brightest: int | Mapping[str, int]
    """The highest value that a frame can hold, or that for each named array of frames."""
    masked: bool
    """Whether each observation comes with an `action_mask`."""
    frames_per_step: int
    changing_arms: bool
    """Whether observations come with `Arms`. `action` then counts the arms at the start."""
    arm_features: int
    length: int | None
    """The steps after which the env's data ends, if it does."""
    recorded: bool
    """Whether it replays recorded steps, whose actions take the place of the agent's."""

    def __init__(
        self,
        *,
        observation: ObservationSpec,
        action: ActionSpec | None = None,
        num_actions: int | None = None,
        num_envs: int,
        sequential: bool = True,
        frames: bool = False,
        brightest: int | Mapping[str, int] = 255,
        masked: bool = False,
        frames_per_step: int = 1,
        changing_arms: bool = False,
        arm_features: int = 0,
        length: int | None = None,
        recorded: bool = False,
    ) -> None:
        if num_actions is not None:
            action = Discrete(num_actions)
        if action is None:
            raise TypeError("EnvSpec needs action or num_actions.")
        vars(self).update(
            observation=observation,
            action=action,
            num_envs=num_envs,
            sequential=sequential,
            frames=frames,
            brightest=brightest,
            masked=masked,
            frames_per_step=frames_per_step,
            changing_arms=changing_arms,
            arm_features=arm_features,
            length=length,
            recorded=recorded,
        )

    @property
    def num_actions(self) -> int:
        """The number of discrete actions. Asking for it refuses an env with another kind."""
        if not isinstance(self.action, Discrete):
            raise MisfitError(f"Discrete actions are needed, and this env takes {self.action}.")
        return self.action.count

    @property
    def observation_array(self) -> ArraySpec:
        """The spec of an observation that is one array. Asking for it refuses named arrays."""
        if not isinstance(self.observation, ArraySpec):
            names = ", ".join(self.observation)
            raise MisfitError(f"An observation must be one array, and this env gives {names}.")
        return self.observation

    @property
    def frame_arrays(self) -> dict[str, ArraySpec]:
        """The arrays of an observation that are frames, named as by `named_arrays("", ...)`."""
        arrays = named_arrays("", self.observation).items()
        if isinstance(self.observation, ArraySpec):
            return dict(arrays) if self.frames else {}
        return {name: one for name, one in arrays if one.dtype == "uint8" and len(one.shape) > 2}

    @property
    def vector_arrays(self) -> dict[str, ArraySpec]:
        """The other arrays, named in the same way."""
        arrays = named_arrays("", self.observation).items()
        return {name: one for name, one in arrays if name not in self.frame_arrays}

    @property
    def traits(self) -> EnvTraits:
        continuous = isinstance(self.action, Continuous)
        return EnvTraits(bool(self.frame_arrays), bool(self.vector_arrays), continuous)

    @property
    def mask_array(self) -> ArraySpec:
        """The spec of an action mask, with the entries of a multi-discrete action end to end."""
        assert not isinstance(self.action, Continuous)
        return ArraySpec((sum(self.action.counts),), "bool")

    @property
    def observation_bytes(self) -> int:
        return sum(spec.nbytes for spec in named_arrays("", self.observation).values())


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Learn from minibatches: `updates` of them at each multiple of `every` steps past `starts`."""

    batch_size: int
    starts: int = 0
    every: int = 1
    updates: int = 1

    def due_by(self, step: int) -> int:
        """Counts the updates that fall due up to and including `step`."""
        return max(0, step // self.every - self.starts // self.every) * self.updates

    def steps_of(self, first: int, count: int) -> Array:
        """The steps at which `count` updates fall due, from update `first` (counted from 0)."""
        rounds = np.arange(first, first + count) // self.updates
        return (self.starts // self.every + 1 + rounds) * self.every


@dataclass(frozen=True, kw_only=True)
class Draining:
    """Learn from each transition once: when a day ends, and sooner if the buffer fills."""

    every: int | None = None
    """The steps in a rollout, over all envs. The buffer is also drained after each."""
    whole: bool = False
    """Whether to refuse a buffer that is too small for a rollout, which would cut it short."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What an agent needs from a buffer, and when."""

    schedule: Sampling | Draining | None
    """When the agent learns; None if it never does."""
    n_step: int = 1
    discount: float = 1.0
    extras: Mapping[str, ArraySpec] = field(default_factory=dict)
    """The fields of `Decision.extras`, which come back in `Batch.extras`."""


Precision = Literal["float32", "mixed_bfloat16", "mixed_float16"]


@dataclass(frozen=True)
class Device:
    """Where an agent keeps its weights and computes."""

    name: str = "/device:CPU:0"
    xla: bool | None = None
    """Whether to compile with XLA; None leaves it to the agent."""
    precision: Precision = "float32"
    """The Keras policy for an agent that can mix precisions. Its weights stay float32."""
    read_every: int = 1
    """Updates between reads of their metrics, each of which waits for the device."""
    distinct_patches: bool = False
    """Whether convolutions on frames may compute each distinct patch once. For a CPU only."""
    trains: bool = True
    """Whether the agent will learn. If not, it acts from the state that it is given."""

    @property
    def is_gpu(self) -> bool:
        return "GPU" in self.name

    def compiles(self, wins_on_cpu: bool) -> bool:
        """Whether XLA compiles a graph whose shapes are fixed. On a GPU, it saves launches."""
        return (wins_on_cpu or self.is_gpu) if self.xla is None else self.xla
