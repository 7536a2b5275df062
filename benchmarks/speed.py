"""Steps per second against Stable-Baselines3, which gets the best of several set-ups."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.turns import Side, Timing, race
from rlfw.machine.devices import count_cores

# Without these, glibc gives PyTorch's large buffers back to the kernel after every update.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "1000000000"}
_ATARI_PEER = "--learning-starts 1000 --warm-up 1400 --envs 8"


def ours(warm_up: int, overrides: str, **environment: str) -> Side:
    module = "benchmarks.play_rlfw"
    command = [sys.executable, "-m", module, str(warm_up), "device=cpu", *overrides.split()]
    return Side(command, environment)


def _peer(python: str, arguments: str, **environment: str) -> Side:
    return Side([python, "-m", "benchmarks.play_sb3", *arguments.split()], MALLOC | environment)


def _compare(timings: Mapping[str, Timing]) -> Iterator[str]:
    best = max(timing.rate for name, timing in timings.items() if name.startswith("SB3"))
    for name, timing in timings.items():
        ratio = f"{timing.rate / best:.2f}x the best peer"
        yield f"{name}: {timing.rate:,.0f} steps/s, {timing.seconds:.1f} s, {ratio}"


def atari(game: str, peer_python: str) -> Iterator[str]:
    """3,000 steps, after 1,000 of filling the buffer and 400 of learning."""
    task = (
        f"experiment=nature_dqn env.game={game} run.steps=4400 agent.learning_starts=1000 "
        f"buffer.capacity=100000 env.workers={count_cores()}"
    )
    exact, peer = f"{task} run.precision=float32", f"{game} {_ATARI_PEER} --steps 4400"
    sides = {
        "rlfw": ours(1400, exact),
        "rlfw, dense": ours(1400, f"{exact} run.distinct_patches=false"),
        "SB3, RMSProp": _peer(peer_python, peer),
        "SB3, Adam": _peer(peer_python, f"{peer} --adam"),
    }
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        sides["rlfw, bfloat16 by default"] = ours(1400, task)
    return _compare(race(sides))


def patch_shares(runs: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.patches", str(runs)]
    yield from subprocess.check_output(command, text=True).splitlines()


def peer_rate(peer_python: str) -> float:
    """The peer alone on Breakout, over 3,000 steps."""
    return race({"": _peer(peer_python, f"breakout {_ATARI_PEER} --steps 4400 --adam")})[""].rate


def cartpole(peer_python: str) -> Iterator[str]:
    """All 50,000 steps, with rlfw's compiling of its updates."""
    peer = "cartpole --steps 50000 --learning-starts 1000 --warm-up 0"
    sides = {
        "rlfw": ours(0, "experiment=cartpole"),
        "SB3, the zoo's 1 env": _peer(peer_python, f"{peer} --envs 1"),
        "SB3, 16 envs, 1 thread": _peer(peer_python, f"{peer} --envs 16", OMP_NUM_THREADS="1"),
    }
    return _compare(race(sides))


def long_run() -> Iterator[str]:
    """A run whose buffer has been full for 500,000 steps, against one whose has just filled."""
    task = "experiment=pong_fast buffer.capacity=20000"
    ages = {"young": 25_000, "old": 520_000}
    timings = race({n: ours(age, f"{task} run.steps={age + 20_000}") for n, age in ages.items()})
    for name, timing in timings.items():
        memory = f"{timing.resident_bytes / 1e6:,.0f} MB"
        yield f"from step {ages[name]:,}: {timing.rate:.0f} steps/s, {memory}"


def _cost(warm_up: int, task: str, on: str, off: str, turn_seconds: str) -> str:
    """Three runs with some overrides against three with others."""
    sides = {
        f"{name} {copy}": ours(warm_up, f"{task} {overrides}", TURN_SECONDS=turn_seconds)
        for copy in range(3)
        for name, overrides in (("on", on), ("off", off))
    }
    timings = race(sides)
    with_it, without = ([timings[f"{name} {n}"].rate for n in range(3)] for name in ("on", "off"))
    rates = " against ".join(", ".join(f"{x:,.0f}" for x in side) for side in (with_it, without))
    return f"{rates} steps/s, a cost of {1 - sum(with_it) / sum(without):.1%}"


def tracking() -> Iterator[str]:
    """W&B and TensorBoard, on short and on long episodes."""
    off = "wandb.mode=disabled tensorboard.enabled=false"
    for task in ("env=cartpole", "env=gym env.id=FrozenLake-v1 run.steps=50000"):
        yield f"{task}: {_cost(2000, task, 'wandb.mode=offline', off, '0.1')}"


def probes() -> Iterator[str]:
    """Probes that never match, at every place, on Breakout with a full buffer."""
    task = "env=breakout run.steps=5400 agent.learning_starts=1000 buffer.capacity=1000"
    for when in ("reward>9", "mean(observation)>255"):
        probe = f"debug.at=[add,sample,evict,clear] debug.when={when}"
        yield f"{when}: {_cost(1400, f'{task} wandb.mode=disabled', probe, '', '0.3')}"
