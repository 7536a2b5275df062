"""The settings of the built-in buffers, apart from them so that reading these is quick."""

from dataclasses import dataclass
from typing import ClassVar

from rlfw.buffers.frames import frame_bytes_per_step
from rlfw.buffers.records import record_dtype
from rlfw.core.protocols import BufferSettings, Env
from rlfw.core.settings import setting
from rlfw.core.specs import Demand, EnvSpec


@dataclass(frozen=True, kw_only=True)
class RecordBufferSettings(BufferSettings):
    """What all buffers that are built on `RecordBuffer` take."""

    container_bytes: ClassVar[int] = 0
    """What the container spends on a record beyond its content."""

    compress: bool = setting(False, "Compress frames without loss. Vectors are kept as they are.")

    def bytes_when_full(self, env: Env, demand: Demand) -> int:
        each = record_dtype(env.spec, demand).itemsize + self.container_bytes
        if env.spec.frame_arrays:
            each += frame_bytes_per_step(env, compress=self.compress)
        return int(self.capacity * each)

    def ways_to_shrink(self, env: EnvSpec) -> str:
        compressible = env.frame_arrays and not self.compress
        return "Lower it, or set buffer.compress=true." if compressible else "Lower it."


@dataclass(frozen=True, kw_only=True)
class UniformSettings(RecordBufferSettings):
    """Uniform sampling from TF-Agents' TFUniformReplayBuffer."""

    container_bytes: ClassVar[int] = 8


@dataclass(frozen=True, kw_only=True)
class FifoSettings(RecordBufferSettings):
    """A tf.queue.FIFOQueue: oldest first, and each transition once."""

    container_bytes: ClassVar[int] = 200


@dataclass(frozen=True, kw_only=True)
class DequeSettings(RecordBufferSettings):
    """Uniform sampling from a collections.deque, in plain Python for a debugger."""

    container_bytes: ClassVar[int] = 56


@dataclass(frozen=True, kw_only=True)
class PrioritizedSettings(RecordBufferSettings):
    """Samples in proportion to the TD error, with importance weights."""

    container_bytes: ClassVar[int] = 9
    adjustable = ("importance_start", "importance_steps")

    exponent: float = setting(
        0.5, "Rows are sampled by their priority to this power.", low=0, high=2
    )
    importance_start: float = setting(
        0.4, "The share of that bias which the weights undo at first.", low=0, high=1
    )
    importance_steps: int = setting(
        100_000, "Transitions over which that share rises to all, linearly.", low=1
    )
