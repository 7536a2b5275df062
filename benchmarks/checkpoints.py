"""What saving and resuming cost, with a million Breakout transitions stored. Linux only.

`python -m benchmarks.checkpoints save|resume OVERRIDE...` is one half, in a process of its own.
"""

import ctypes
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.buffers import compose, fill, record
from rlfw.config.schema import Config
from rlfw.storage.checkpoint_store import CheckpointStore
from rlfw.training.assembly import assemble
from rlfw.training.checkpointing import Checkpointer
from rlfw.training.trainer import Trainer

_COMMAND = [sys.executable, "-m", "benchmarks.checkpoints"]
_TRAINED_STEPS = 1600


def cost() -> Iterator[str]:
    for compress in ("false", "true"):
        with tempfile.TemporaryDirectory() as folder:
            overrides = [f"buffer.compress={compress}", f"run.dir='{folder}'"]
            save, resume = (
                json.loads(subprocess.check_output([*_COMMAND, half, *overrides]))
                for half in ("save", "resume")
            )
        usual = save["training_peak"]
        yield f"buffer.compress={compress}: training peaks at {usual / 1e9:.2f} GB"
        for name in ("first", "next"):
            seconds, written, peak = save[name]
            yield (
                f"  {name} save: {seconds:.1f} s, {written / 1e6:.0f} MB written, "
                f"peak {peak / usual - 1:+.1%}"
            )
        yield f"  share of training time at the defaults: {save['share']:.2%}"
        yield f"  resume: {resume['seconds']:.1f} s, peak {resume['peak'] / usual - 1:+.1%}"


def _peak_since_last_call() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    Path("/proc/self/clear_refs").write_text("5")
    return int(status["VmHWM"].split()[0]) * 1024


def _give_back_recording() -> None:
    """Memory that malloc kept from it would raise the baseline, and hide what a save needs."""
    ctypes.CDLL(None).malloc_trim(0)


def _train(trainer: Trainer) -> float:
    """Returns steps per second."""
    started = time.perf_counter()
    for _ in trainer.run(trainer.steps + _TRAINED_STEPS):
        pass
    return _TRAINED_STEPS / (time.perf_counter() - started)


def _timed_save(checkpointer: Checkpointer) -> tuple[float, int, int]:
    io = psutil.Process().io_counters
    written, started = io().write_chars, time.perf_counter()
    _peak_since_last_call()
    checkpointer.save()
    return time.perf_counter() - started, io().write_chars - written, _peak_since_last_call()


def _save(config: Config, store: CheckpointStore) -> dict[str, object]:
    """Between the two saves, the buffer takes as many steps as training would have made."""
    period = config.checkpoint.minutes * 60
    with assemble(config) as assembly:
        trainer = assembly.trainer
        fill(trainer.buffer, record(trainer))
        _give_back_recording()
        _train(trainer)
        _peak_since_last_call()
        rate = _train(trainer)
        training_peak = _peak_since_last_call()

        checkpointer = Checkpointer(config.checkpoint, store, trainer, config.run.steps)
        first = _timed_save(checkpointer)
        ticks = round(rate * period / trainer.env.spec.num_envs)
        for transitions in itertools.islice(itertools.cycle(record(trainer)), ticks):
            trainer.buffer.add(transitions)
        _give_back_recording()
        _train(trainer)
        later = _timed_save(checkpointer)
    return {
        "training_peak": training_peak,
        "first": first,
        "next": later,
        "share": later[0] / period,
    }


def _resume(config: Config, store: CheckpointStore) -> dict[str, object]:
    """The time is that of verifying and loading. The peak includes some training afterwards."""
    with assemble(config) as assembly:
        started = time.perf_counter()
        checkpoint = store.newest(buffer=True)
        assert checkpoint
        assembly.trainer.restore(checkpoint.state(), checkpoint.buffer())
        seconds = time.perf_counter() - started
        assert len(assembly.trainer.buffer) == 1_000_000
        _train(assembly.trainer)
    return {"seconds": seconds, "peak": _peak_since_last_call()}


if __name__ == "__main__":
    chosen = compose(sys.argv[2:])
    measure = {"save": _save, "resume": _resume}[sys.argv[1]]
    print(json.dumps(measure(chosen, CheckpointStore(Path(chosen.run.dir or ".")))))
