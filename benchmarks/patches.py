"""How much of the Nature network's convolutions remains when each distinct patch is done once.

`python -m benchmarks.patches RUNS` is a process of its own, since it imports TensorFlow.
"""

import contextlib
import dataclasses
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from omegaconf import OmegaConf

import rlfw
from benchmarks.runs import Run
from rlfw.agents.convolutions import nature_cnn
from rlfw.agents.layers import FrameInput, Layers
from rlfw.agents.patches import with_distinct_patches
from rlfw.core.specs import Device
from rlfw.core.types import Array, Decision
from rlfw.envs.atari import AtariEnv
from rlfw.envs.settings import AtariSettings

_GAMES = ("breakout", "qbert", "pong", "ms_pacman", "seaquest", "space_invaders", "battle_zone")
_TRAINED = {"breakout_fast": "breakout", "pong_fast": "pong"}
_ENVS, _TICKS, _BATCHES, _BATCH_SIZE = 4, 1500, 50, 32


def shares(runs: Path) -> Iterator[str]:
    """On random play, and on the play of the agents that `pong-fast` and `breakout-fast` left."""
    for game in _GAMES:
        yield f"{game}, random: {_remaining_share(_played(game)):.0%}"
    for experiment, game in _TRAINED.items():
        if (folder := runs / experiment / "0").exists():
            score = Run.read(folder).summary["eval_return"]
            share = _remaining_share(_played(game, folder))
            yield f"{game}, by an agent that scores {score:.0f}: {share:.0%}"


def _played(game: str, run: Path | None = None) -> Array:
    """Returns stacks of 84x84. A run's policy sees the same games at its own size of frame."""
    settings = AtariSettings(game=game, num_envs=_ENVS, protocol="nature", workers=0)
    policy = rlfw.load_policy(run) if run else None
    own = OmegaConf.load(run / "config.yaml").env if run else settings
    resized = dataclasses.replace(settings, frame_size=own.frame_size)
    rng, stacks = np.random.default_rng(0), []
    with (
        contextlib.closing(AtariEnv(settings, 0)) as env,
        contextlib.closing(AtariEnv(resized, 0)) as seen,
    ):
        for _ in range(_TICKS):
            random = rng.integers(env.spec.num_actions, size=_ENVS)
            decision = Decision(policy.act(seen.observe().values) if policy else random)
            stacks.append(env.step(decision).next_observation)
            seen.step(decision)
    return np.concatenate(stacks)


def _remaining_share(stacks: Array) -> float:
    """The mean over random batches."""
    frames = keras.Input(stacks.shape[1:], dtype="uint8")
    dense = keras.Model(frames, nature_cnn(Layers(0, Device()), FrameInput(Device())(frames)))
    convolutions = with_distinct_patches(dense, Device()).layers[1]
    rng = np.random.default_rng(0)
    batches = (rng.choice(stacks, _BATCH_SIZE) for _ in range(_BATCHES))
    return statistics.fmean(float(convolutions.remaining_share(batch)) for batch in batches)


if __name__ == "__main__":
    print(*shares(Path(sys.argv[1])), sep="\n")
