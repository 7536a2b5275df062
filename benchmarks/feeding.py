"""The host's side of a run: how many steps a second it could feed to a learner of any speed."""

import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.turns import Player, Side, race
from rlfw.machine.devices import count_cores

_WARM_UP, _STEPS, _ENVS = 2000, 32_000, 8


def _ours(agent: str, workers: int) -> Side:
    task = f"env=breakout agent={agent} env.workers={workers} env.num_envs={_ENVS}"
    limits = f"run.steps={_STEPS} buffer.capacity=10000 device=cpu"
    module = "benchmarks.play_rlfw"
    return Side([sys.executable, "-m", module, str(_WARM_UP), *task.split(), *limits.split()])


def rates() -> Iterator[str]:
    """Breakout, with a worker on each core and with none, against ale-py's own vector env."""
    cores = count_cores()
    sides = {
        f"agent={agent} env.workers={workers}": _ours(agent, workers)
        for agent in ("random", "idle_learner")
        for workers in (0, cores)
    }
    timings = race(sides | {"ale-py": Side([sys.executable, "-m", __name__])})
    for name, timing in timings.items():
        ratio = timing.rate / timings["ale-py"].rate
        yield f"{name}: {timing.rate:,.0f} steps/s, {ratio:.2f}x ale-py"


def _play_ale() -> None:
    """The emulation and the preprocessing of `env=breakout`, with a thread on each core."""
    from ale_py.vector_env import AtariVectorEnv

    env = AtariVectorEnv(
        "breakout",
        _ENVS,
        num_threads=count_cores(),
        repeat_action_probability=0.25,
        noop_max=0,
        use_fire_reset=False,
    )
    env.reset(seed=0)
    player, rng = Player(_WARM_UP, _STEPS), np.random.default_rng(0)
    for step in range(_ENVS, _STEPS + 1, _ENVS):
        env.step(rng.integers(4, size=_ENVS))
        player.advance(step)


if __name__ == "__main__":
    _play_ale()
