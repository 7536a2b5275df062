"""Tiny whole runs, and ways to stop and compare them."""

import contextlib
import json
import signal

import gymnasium
import pytest

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.training.metrics import MetricsLogger
from tests.fakes import TINY_ATARI, TINY_BANDIT, TINY_DQN, TINY_PQN, TINY_SAC
from tests.labelled_tables import WRITERS
from tests.recordings import by_minari

COMPOSER = Composer(default_registry())
BANDITS = ("bandit", "news", "wheel", *WRITERS)
ENVS = {
    "atari": ["env.game=seaquest", *TINY_ATARI],
    "breakout": TINY_ATARI,
    "pong": TINY_ATARI,
    "cartpole": ["env.num_envs=2"],
    "pendulum": ["env.num_envs=2", "env.max_episode_steps=20"],
    "gym": ["env.id=FrozenLake-v1", "env.num_envs=2"],
} | {env: ["env.day_size=16"] for env in BANDITS}
ENVS["dataset"] = ["env.num_envs=2"]
ENVS["logs"] = ["columns.time=day"]
VARIANTS = ("qr_dqn", "rainbow", "munchausen", "pqn")
AGENTS = dict.fromkeys(("dqn", "cql", *VARIANTS), TINY_DQN) | {
    "scripted": ["agent.function=tests.fakes:toss_a_coin"],
    "bc": [one for one in TINY_DQN if "target" not in one and "n_step" not in one],
    "pqn": TINY_PQN,
    "ppo": TINY_PQN,
    "sac": TINY_SAC,
    "neural_bandit": TINY_BANDIT,
}


def tiny(env, agent, *more):
    """For an env that reads a table, it writes one into the working folder."""
    table = [f"env.path={WRITERS[env]('.', rows=200)}"] if env in WRITERS else []
    if env == "dataset":
        table = [f"env.path={by_minari(gymnasium.make('CartPole-v1'), name=f'for_{agent}-v0')}"]
    quick = ["run.steps=64", "eval.episodes=1", "run.xla=false"]
    return [
        f"env={env}",
        f"agent={agent}",
        *ENVS[env],
        *table,
        *AGENTS.get(agent, []),
        *quick,
        *more,
    ]


LINEAR = tiny("bandit", "linucb", "buffer=deque", "env.num_envs=2", "tensorboard.enabled=false")
"""A run that learns and builds no graph, for tests to which the agent does not matter."""


class Killed(BaseException):
    """Stands in for `kill -9`: no handler of rlfw's catches it."""


def kill():
    raise Killed


def interrupt():
    signal.raise_signal(signal.SIGTERM)


@contextlib.contextmanager
def at_step(step, action):
    """Calls `action` after the first tick that reaches `step`."""
    tick, pending = MetricsLogger.on_tick, [action]

    def watched(recorder, *arguments):
        tick(recorder, *arguments)
        if recorder._trainer.steps >= step and pending:
            pending.pop()()

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(MetricsLogger, "on_tick", watched)
        yield


def ending(folder):
    """All of a run's results that do not depend on the clock."""
    summary = json.loads((folder / "summary.json").read_text())
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    keys = "status steps updates dropped_transitions weights_sha256 eval_return best_step"
    results = {key: summary[key] for key in keys.split()}
    rows = [
        {name: value for name, value in row.items() if not name.startswith(("seconds", "time/"))}
        for row in map(json.loads, lines)
    ]
    optional = {key: summary.get(key) for key in ("normalized_regret", "health_warnings")}
    return results | optional | {"rows": rows}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def flip_byte(file, position=None):
    data = bytearray(file.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    file.write_bytes(data)


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
