import numpy as np
import pytest

import rlfw.agents.bandit.adapter  # noqa: F401  It registers the gin names.
from rlfw.config import gin_bridge
from rlfw.config.schema import GinSettings
from rlfw.core.state import weights_sha256
from rlfw.core.types import Observation
from tests.agents.bandit.agents import make, spec, teach
from tests.runs import ending, tiny


def test_our_linucb_is_tf_agents_linucb():
    env, rng = spec(4, arms=3), np.random.default_rng(0)
    bindings = [f"LinearUCBAgent.{one}" for one in ("alpha=2.5", "gamma=0.8", "tikhonov_weight=3")]
    with gin_bridge.bound(GinSettings(bindings=bindings)):
        theirs = make("tf_linucb", env)
    ours = make("linucb", env, alpha=2.5, discount=0.8, ridge=3)
    for _ in range(4):
        contexts, action = rng.standard_normal((20, 4)), rng.integers(3, size=20)
        for agent in (ours, theirs):
            teach(agent, contexts, action, contexts[range(20), action])
    observation = Observation(rng.standard_normal((500, 4), np.float32))
    actual, expected = ours.act(observation, 0), theirs.act(observation, 0)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)  # Theirs iterates.
    np.testing.assert_allclose(actual.probabilities, expected.probabilities)
    assert (actual.probabilities.argmax(axis=1) != actual.scores.argmax(axis=1)).sum() > 20


@pytest.mark.slow
def test_gin_sets_epsilon_and_the_network_whose_weights_follow_the_seed():
    bindings = ["NeuralEpsilonGreedyAgent.epsilon=0.3", "tf_agents_network.hidden_units=(7,)"]
    with gin_bridge.bound(GinSettings(bindings=bindings)):
        agents = [make("tf_neural_epsilon_greedy", seed=seed, floor=1e-9) for seed in (0, 0, 1)]
    first, again, other = (weights_sha256(agent.weights()) for agent in agents)
    assert first == again != other
    assert [w.shape for w in agents[0].weights().values()] == [(1, 7), (7,), (7, 2), (2,)]
    teach(agents[0], np.ones((10, 1)), np.arange(10) % 2, np.arange(10) % 2)
    probabilities = agents[0].act(Observation(np.ones((1, 1))), 0).probabilities
    np.testing.assert_allclose(probabilities, [[0.15, 0.85]], atol=1e-6)


def test_a_ridge_of_zero_is_refused(train):
    run = train(*tiny("wheel", "tf_agents", 'gin.bindings=["LinearUCBAgent.tikhonov_weight=0"]'))
    assert (run.status, "tikhonov_weight > 0" in run.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        ['gin.bindings=["LinearUCBAgent.add_bias=False"]'],
        ["agent.algorithm=neural_epsilon_greedy", "agent.updates_per_day=3"],
    ],
)
def test_it_resumes_with_its_bindings_and_exports(train, cli, more):
    overrides = tiny("bandit", "tf_agents", "eval.episodes=0", "run.log_every=16", *more)
    half = train(*overrides, "run.steps=32")
    cli("resume", str(half.folder), "run.steps=64")
    assert ending(half.folder) == ending(train(*overrides).folder)
    assert cli("export", str(half.folder), "-o", "out").status == 0
