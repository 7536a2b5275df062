"""Steps per second against Stable-Baselines3, which gets the best of several set-ups."""

import sys
from collections.abc import Iterator, Mapping

from benchmarks.turns import Side, race

# Without these, glibc gives PyTorch's large buffers back to the kernel after every update.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "1000000000"}


def _ours(warm_up: int, overrides: str, **environment: str) -> Side:
    module = "benchmarks.play_rlfw"
    command = [sys.executable, "-m", module, str(warm_up), "device=cpu", *overrides.split()]
    return Side(command, environment)


def _peer(python: str, arguments: str, **environment: str) -> Side:
    return Side([python, "-m", "benchmarks.play_sb3", *arguments.split()], _MALLOC | environment)


def _compare(ours: Mapping[str, Side], peers: Mapping[str, Side]) -> Iterator[str]:
    timings = race({**ours, **peers})
    best = max(timings[name].rate for name in peers)
    for name, timing in timings.items():
        ratio = f"{timing.rate / best:.2f}x the best peer"
        yield f"{name}: {timing.rate:,.0f} steps/s, {timing.seconds:.1f} s, {ratio}"


def breakout(peer_python: str) -> Iterator[str]:
    """6,000 steps, after 1,000 of filling the buffer and 400 of learning."""
    ours = "experiment=nature_dqn run.steps=7400 agent.learning_starts=1000 buffer.capacity=100000"
    peer = "breakout --steps 7400 --learning-starts 1000 --warm-up 1400"
    return _compare(
        {"rlfw": _ours(1400, ours), "rlfw, 8 envs": _ours(1400, f"{ours} env.num_envs=8")},
        {
            "SB3, 8 envs, RMSProp": _peer(peer_python, f"{peer} --envs 8"),
            "SB3, 8 envs, Adam": _peer(peer_python, f"{peer} --envs 8 --adam"),
        },
    )


def cartpole(peer_python: str) -> Iterator[str]:
    """All 50,000 steps, with rlfw's compiling of its updates."""
    peer = "cartpole --steps 50000 --learning-starts 1000 --warm-up 0"
    return _compare(
        {"rlfw": _ours(0, "experiment=cartpole")},
        {
            "SB3, the zoo's 1 env": _peer(peer_python, f"{peer} --envs 1"),
            "SB3, 16 envs, 1 thread": _peer(peer_python, f"{peer} --envs 16", OMP_NUM_THREADS="1"),
        },
    )


def _cost(warm_up: int, task: str, on: str, off: str, turn_seconds: str) -> str:
    """Three runs with some overrides against three with others."""
    sides = {
        f"{name} {copy}": _ours(warm_up, f"{task} {overrides}", TURN_SECONDS=turn_seconds)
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
