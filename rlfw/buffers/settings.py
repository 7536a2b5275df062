"""The settings of the built-in buffers, apart from them so that reading these is quick."""

from dataclasses import dataclass
from typing import ClassVar

from rlfw.buffers.frames import bytes_per_frame
from rlfw.buffers.records import record_dtype
from rlfw.core.errors import UsageError
from rlfw.core.protocols import BufferSettings, Env
from rlfw.core.settings import setting
from rlfw.core.specs import Demand


@dataclass(frozen=True, kw_only=True)
class RecordBufferSettings(BufferSettings):
    """What all buffers that are built on `RecordBuffer` take."""

    container_bytes: ClassVar[int] = 0
    """What the container spends on a record beyond its content."""

    compress: bool = setting(False, "Compress frames without loss. Vectors are kept as they are.")

    def check_memory(self, env: Env, demand: Demand, free: int) -> None:
        each = record_dtype(env.spec, demand).itemsize + self.container_bytes
        if env.spec.frames:
            each += bytes_per_frame(env, compress=self.compress)
        if self.capacity * each > free:
            fix = ", or set buffer.compress=true" if env.spec.frames and not self.compress else ""
            raise UsageError(
                f"buffer.capacity={self.capacity} needs {self.capacity * each / 1e9:,.1f} GB "
                f"and {free / 1e9:,.1f} GB is free. Lower it{fix}."
            )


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
