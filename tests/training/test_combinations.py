"""Any env, buffer and agent run together, or are refused with the reason."""

import contextlib
import dataclasses
import itertools
import math

import pytest

from rlfw.core.errors import MisfitError
from rlfw.training.assembly import check_parts, make_env
from tests.runs import BANDITS, COMPOSER, VARIANTS, tiny

ENVS, BUFFERS, AGENTS = (list(COMPOSER.options(group)) for group in ("env", "buffer", "agent"))
AGENTS.remove("scripted")  # It needs a function for each env, and has tests of its own.
Q_AGENTS = ("dqn", "cql", *VARIANTS)
EACH_PART = [
    ("cartpole", "prioritized", "qr_dqn"),
    ("gym", "fifo", "pqn"),
    ("bandit", "deque", "munchausen"),
    ("wheel", "uniform", "tf_agents"),
    ("logs", "deque", "neural_bandit"),
    ("news", "prioritized", "linear_ts"),
    ("classification", "deque", "linucb"),
    ("statlog", "deque", "linear_ts"),
    ("mushroom", "deque", "random"),
]
"""For the quick suite, in which other tests train `dqn` and `rainbow`, on CartPole and Breakout."""


def refusal(env, agent):
    if agent == "bc":
        return None if env == "dataset" else "imitates recorded actions"
    if agent in ("ppo", "pqn") and env == "dataset":
        return "its own rollouts"
    if agent in ("ppo", "sac") and env in BANDITS:
        return "this env is a bandit"
    if agent in ("ppo", "sac"):
        return "needs continuous actions" if agent == "sac" and env != "pendulum" else None
    if agent in Q_AGENTS and env == "pendulum":
        return "needs discrete actions"
    if agent not in (*Q_AGENTS, "random") and env not in BANDITS:
        return "this env is sequential"
    changing = env in ("news", "logs")
    return "arms come and go" if changing and agent in (*Q_AGENTS, "tf_agents") else None


def pairs_in(combination):
    return set(itertools.combinations(enumerate(combination), 2))


def pairwise(first):
    """Greedily adds to `first`, until any two parts that can run together meet somewhere."""
    sound = [one for one in itertools.product(ENVS, BUFFERS, AGENTS) if not refusal(*one[::2])]
    unmet = set().union(*map(pairs_in, sound)).difference(*map(pairs_in, first))
    while unmet:
        best = max(sound, key=lambda combination: len(pairs_in(combination) & unmet))
        unmet -= pairs_in(best)
        yield best


@pytest.fixture(scope="module")
def choices():
    """Each buffer and each agent, with its default settings."""
    return [
        [getattr(COMPOSER.compose([f"{group}={name}"]).config, group) for name in names]
        for group, names in (("buffer", BUFFERS), ("agent", AGENTS))
    ]


@pytest.mark.slow_except(name=[name for name in ENVS if name not in ("atari", "pong")])
@pytest.mark.parametrize("name", ENVS)
def test_an_env_fits_every_buffer_and_agent_or_gives_the_reason_before_any_graph(choices, name):
    config, reasons = COMPOSER.compose(tiny(name, "random")).config, {}
    with contextlib.closing(make_env(config)) as env:
        for buffer, agent in itertools.product(*choices):
            try:
                check_parts(dataclasses.replace(config, buffer=buffer, agent=agent), env, None)
            except MisfitError as error:
                reasons[buffer.part.name, agent.part.name] = str(error)
    expected = {(buffer, agent) for buffer in BUFFERS for agent in AGENTS if refusal(name, agent)}
    assert reasons.keys() == expected
    assert all(refusal(name, agent) in reason for (_, agent), reason in reasons.items())


@pytest.mark.parametrize(
    ("env", "buffer", "agent"),
    [*EACH_PART, *(pytest.param(*one, marks=pytest.mark.slow) for one in pairwise(EACH_PART))],
)
def test_parts_that_fit_train_together(train, env, buffer, agent):
    run = train(*tiny(env, agent, f"buffer={buffer}", "tensorboard.enabled=false"))
    summary = run.summary
    assert (run.status, summary["status"], summary["steps"]) == (0, "finished", 64)
    updates = dict.fromkeys((*Q_AGENTS, "sac", "bc"), (64 - 16) // 8)
    updates |= {"pqn": 4 * 2 * 3, "ppo": 4 * 2 * 3, "neural_bandit": 4 * (4 * 16 // 8), "random": 0}
    assert summary["updates"] == updates.get(agent, 4)
    assert math.isfinite(summary["eval_return"])
    assert ("dr_reward" in summary) == (env == "logs")
    assert ("normalized_regret" in summary) == (env in BANDITS and env != "logs")
