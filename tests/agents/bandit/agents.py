"""Small bandit agents of every kind, and rows for them."""

import dataclasses

import numpy as np

from rlfw.config.discovery import default_registry
from rlfw.core.specs import Device
from rlfw.core.types import Arms, Observation
from rlfw.training.trainer import Trainer
from tests.fakes import batch, make_buffer, vector_spec

_SMALL = {"hidden_units": (16,), "updates_per_day": 32}
RULES = ("ucb", "thompson", "squarecb", "epsilon_greedy")
OWN = {rule: ("neural_bandit", {"exploration": rule, **_SMALL}) for rule in RULES} | {
    "linucb": ("linucb", {}),
    "linear_ts": ("linear_ts", {}),
}
KINDS = OWN | {
    f"tf_{algorithm}": ("tf_agents", {"algorithm": algorithm})
    for algorithm in ("linucb", "neural_epsilon_greedy")
}


def spec(size=1, arms=2, **more):
    return vector_spec(size, num_actions=arms, sequential=False, **more)


def make(kind, env=None, seed=0, **settings):
    name, usual = KINDS[kind]
    part, env = default_registry().get("agent", name), env or spec()
    settings = part.settings(**usual | settings)
    settings.demand(env)
    return part.load()(settings, env, seed, Device(xla=False))


def teach(agent, contexts, action, reward, arm_features=None):
    """One whole day."""
    rows = batch(contexts, action, reward)
    if arm_features is not None:
        rows = dataclasses.replace(rows, arm_features=np.float32(arm_features))
    learned = agent.learn(rows, np.array([0]))
    agent.end_day()
    return learned


def offer(contexts, ids, features=None, available=None):
    if available is None:
        available = np.ones((len(contexts), len(ids)), bool)
    features = None if features is None else np.float32(features)
    arms = Arms(ids=np.array(ids), available=np.array(available, bool), features=features)
    return Observation(np.float32(contexts), arms)


def loop_of(agent, env, buffer="deque", capacity=100_000):
    demand = agent._settings.demand(env.spec)
    return Trainer(env, make_buffer(buffer, env.spec, capacity), agent, demand)


def regret(agent, env, rows):
    loop = loop_of(agent, env)
    list(loop.run(rows))
    return loop.regret.normalized
