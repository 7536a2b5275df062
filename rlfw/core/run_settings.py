"""The settings of a run as a whole."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from rlfw.core.errors import UsageError
from rlfw.core.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class TopSettings(Settings):
    """The keys outside any section."""

    adjustable = ("device",)

    seed: int = setting(0, "Decides every random draw.", low=0)
    device: str = setting("auto", "auto, cpu, gpu, or gpu:N.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch("auto|cpu|gpu(:[0-9]{1,4})?", self.device):
            raise UsageError(f"device={self.device} is not a choice. Use auto, cpu, gpu or gpu:N.")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    prefix: ClassVar[str] = "run."
    adjustable = (
        *("steps", "stop_at", "log_every", "trackers"),
        *("threads", "xla", "distinct_patches", "precision", "deterministic"),
    )

    steps: int = setting(
        100_000, "Agent steps, summed over envs; for bandits, rows (null: all of a table).", low=1
    )
    dir: str | None = setting(None, "The folder for the results (null: a new one under runs/).")
    init_from: str | None = setting(None, "A run's folder, from whose weights this one starts.")
    stop_at: float | None = setting(
        None, "Finish at the first evaluation with this mean return or more (null: never)."
    )
    log_every: int = setting(1000, "Steps between lines of learning metrics.", low=1)
    threads: int | None = setting(
        None, "TensorFlow's CPU threads (null: one per core).", low=1, high=1024
    )
    xla: bool | None = setting(
        None, "Compile with XLA (null: on a GPU, and where it wins on a CPU)."
    )
    distinct_patches: bool = setting(
        True, "On a CPU, convolve a patch that a batch of frames repeats only once."
    )
    precision: Literal["float32", "mixed_bfloat16", "mixed_float16", "auto"] = setting(
        "auto", "Of the hidden layers (auto: bfloat16 on frames, if the device has it)."
    )
    deterministic: bool = setting(
        True, "Make a GPU as repeatable as a CPU is. Off, it may be faster."
    )
    trackers: tuple[str, ...] = setting((), "Plugins' trackers that also get the metrics.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dir is not None and not self.dir.strip():
            raise UsageError("run.dir is empty. Name a folder, or leave it out for a new one.")
        if self.init_from is not None:
            if not self.init_from.strip():
                raise UsageError("run.init_from is empty. Name a run's folder, or leave it out.")
            # A sweep's job, or a resume, may start in another working folder.
            object.__setattr__(self, "init_from", str(Path(self.init_from).expanduser().absolute()))


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Settings):
    prefix: ClassVar[str] = "eval."
    adjustable = ("every", "episodes")

    every: int = setting(25_000, "Steps between evaluations (0: only the final one).", low=0)
    episodes: int = setting(10, "Episodes in an evaluation; for bandits, days (0: none).", low=0)


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Settings):
    prefix: ClassVar[str] = "checkpoint."
    adjustable = ("every", "minutes", "keep", "buffer")

    every: int = setting(0, "Steps between checkpoints (0: by time alone).", low=0)
    minutes: float = setting(10.0, "The longest time between checkpoints (0: no limit).", low=0)
    keep: int = setting(3, "How many of the latest checkpoints stay.", low=1)
    buffer: Literal["auto", "always", "until_finished", "never"] = setting(
        "auto", "When they hold the buffer (auto: always)."
    )
