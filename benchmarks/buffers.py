"""Memory and speed of the buffers, when full of Breakout.

`python -m benchmarks.buffers memory|speed OVERRIDE...` is one measurement, in a process of its own.
"""

import itertools
import subprocess
import sys
from collections.abc import Iterator

import psutil

from benchmarks.turns import Player, Side, race
from rlfw.buffers.base import RecordBuffer
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.schema import Config
from rlfw.core.protocols import Buffer
from rlfw.core.types import Transitions
from rlfw.training.assembly import assemble
from rlfw.training.trainer import Trainer

_COMMAND = [sys.executable, "-m", "benchmarks.buffers"]
_RECORDED_STEPS = 16_000
_TIMED_STEPS = 3200


def memory() -> Iterator[str]:
    for buffer, compress in itertools.product(("uniform", "deque", "fifo"), ("false", "true")):
        overrides = [f"buffer={buffer}", f"buffer.compress={compress}"]
        output = subprocess.check_output([*_COMMAND, "memory", *overrides], text=True)
        yield f"{' '.join(overrides)}: {output.strip()} bytes per transition"


def scale() -> Iterator[str]:
    sizes = (100_000, 1_000_000)
    timings = race({f"{n:,}": Side([*_COMMAND, "speed", f"buffer.capacity={n}"]) for n in sizes})
    small = timings[f"{sizes[0]:,}"]
    for size, timing in timings.items():
        yield f"{size} stored: {timing.rate:.1f} steps/s, {timing.rate / small.rate:.3f}x"


def compose(overrides: list[str]) -> Config:
    usual = ["experiment=nature_dqn", "agent.learning_starts=0", "device=cpu"]
    return Composer(default_registry()).compose([*usual, *overrides]).config


def record(trainer: Trainer) -> list[Transitions]:
    """Real play by an agent that has learned nothing."""
    recording = []
    for _ in range(_RECORDED_STEPS // trainer.env.spec.num_envs):
        observation = trainer.env.observe()
        decision = trainer.agent.act(observation, 0)
        recording.append(Transitions.of(observation, decision, trainer.env.step(decision)))
    return recording


def fill(buffer: Buffer, recording: list[Transitions]) -> None:
    """Adds the recording over and over, until a tenth has been replaced. No frame is shared."""
    assert isinstance(buffer, RecordBuffer)
    for transitions in itertools.cycle(recording):
        buffer.add(transitions)
        if buffer.dropped >= buffer.capacity // 10:
            return


def _bytes_per_transition(config: Config) -> int:
    """The growth of resident memory from before the buffer is made to when it is full."""
    process = psutil.Process()
    with assemble(config) as assembly:
        trainer = assembly.trainer
        recording = record(trainer)
        before = process.memory_info().rss
        buffer = config.buffer.part.load()(
            config.buffer.settings, trainer.env.spec, trainer.demand, 0
        )
        fill(buffer, recording)
        buffer.sample(32)
        grown = process.memory_info().rss - before
        return round(float(grown / buffer.capacity))


def _train_when_full(config: Config) -> None:
    with assemble(config) as assembly:
        trainer = assembly.trainer
        fill(trainer.buffer, record(trainer))
        player = Player(warm_up=400, total=400 + _TIMED_STEPS)
        for _ in trainer.run(400 + _TIMED_STEPS):
            player.advance(trainer.steps)


if __name__ == "__main__":
    chosen = compose(sys.argv[2:])
    if sys.argv[1] == "memory":
        print(_bytes_per_transition(chosen))
    else:
        _train_when_full(chosen)
