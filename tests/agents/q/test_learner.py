import dataclasses

import numpy as np
import pytest

from rlfw.agents.q.family import dqn, munchausen, qr_dqn, rainbow
from rlfw.agents.q.settings import MunchausenSettings, QRDQNSettings, RainbowSettings
from rlfw.core.specs import Device
from rlfw.core.state import section
from rlfw.core.types import Observation
from tests.fakes import assert_same, batch, tiny_dqn_settings, vector_spec

STATES = Observation(np.eye(2, dtype=np.float32))
UNSCALED = {"normalize_observations": False, "normalize_rewards": False}


def agent(seed=0, xla=False, **settings):
    return dqn(tiny_dqn_settings(**settings), vector_spec(2), seed, Device(xla=xla))


def chain(repeats):
    """In state 0, action 1 leads to state 1, where action 0 pays 1. All else ends with nothing."""
    return batch(
        observation=np.tile(STATES.values[[0, 0, 1, 1]], (repeats, 1)),
        action=[0, 1, 0, 1] * repeats,
        reward=[0, 0, 1, 0] * repeats,
        discount=[0, 0.9, 0, 0] * repeats,
        next_observation=STATES.values[[1] * 4 * repeats],
    )


@pytest.mark.parametrize(
    "switches",
    [
        pytest.param({"double": False, "loss": "huber", "xla": None}, marks=pytest.mark.slow),
        {"double": True, "dueling": True, "loss": "squared"},
        pytest.param({"optimizer": "rmsprop", "optimizer_epsilon": 0.01}, marks=pytest.mark.slow),
    ],
)
def test_it_learns_the_values_of_a_two_state_chain(switches):
    learner = agent(
        learning_rate=0.01, decay_steps=1000, layer_norm=False, target_every=100, **switches
    )
    learner.learn(chain(1000), np.arange(1000))
    np.testing.assert_allclose(learner.q_values(STATES), [[0, 0.9], [1, 0]], atol=0.03)


def test_the_target_is_the_online_network_as_it_was_at_the_last_multiple():
    learner = agent(target_every=10)
    first = section("online", learner.get_state())
    learner.learn(chain(2), np.array([4, 8]))
    assert_same(section("target", learner.get_state()), first)
    before_sync = section("online", learner.get_state())
    learner.learn(chain(2), np.array([12, 16]))
    assert_same(section("target", learner.get_state()), before_sync)
    assert (before_sync["actions/bias"] != first["actions/bias"]).any()


def test_a_burst_equals_its_updates_made_one_at_a_time():
    settings = {"target_every": 10, "decay_to": 0.0, "decay_steps": 40}
    together, apart = agent(**settings), agent(**settings)
    steps = np.arange(4, 36, 4)
    learned = together.learn(chain(len(steps)), steps)
    for step in steps:
        apart.learn(chain(1), np.array([step]))
    for name, weight in together.weights().items():
        np.testing.assert_allclose(weight, apart.weights()[name], atol=1e-6)
    assert (learned.updates, together.target_syncs, apart.target_syncs) == (8, 3, 3)
    assert learned.metrics["learning_rate"] == pytest.approx(
        together._settings.learning_rate * 8 / 40
    )
    assert learned.priorities.shape == (8, 4)


@pytest.fixture(scope="module")
def exploring():
    """For tests that only act. Its epsilon falls from 1 to 0.2 between steps 20 and 120."""
    return agent(epsilon_end=0.2, epsilon_steps=100, epsilon_delay=20)


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1), (20, 1), (70, 0.6), (120, 0.2), (9e6, 0.2)])
def test_actions_are_drawn_with_the_scheduled_epsilon(exploring, step, epsilon):
    observation = Observation(np.ones((4000, 2), np.float32))
    decision = exploring.act(observation, step)
    greedy = decision.action == exploring.q_values(observation).argmax(axis=1)
    assert greedy.mean() == pytest.approx(1 - epsilon / 2, abs=0.03)
    np.testing.assert_allclose(decision.propensity, np.where(greedy, 1 - epsilon / 2, epsilon / 2))


def test_the_network_runs_even_when_every_action_is_random(exploring, monkeypatch):
    graph, calls = exploring.graphs["act"], []
    upload = graph.upload
    monkeypatch.setattr(graph, "upload", lambda *given: calls.append(0) or upload(*given))
    exploring.act(STATES, 0)
    assert len(calls) == 1


@pytest.mark.slow
def test_dueling_values_average_to_the_state_value():
    learner = agent(dueling=True, hidden_units=(), **UNSCALED)
    weights = learner.weights()
    value = STATES.values @ weights["value/kernel"] + weights["value/bias"]
    np.testing.assert_allclose(learner.q_values(STATES).mean(axis=1), value[:, 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "kind", "own"),
    [
        (qr_dqn, QRDQNSettings, {"quantiles": 4, "dueling": True}),
        (rainbow, RainbowSettings, {"min_return": -1, "max_return": 2, "atoms": 7}),
        (rainbow, RainbowSettings, {"distributional": False}),
        (munchausen, MunchausenSettings, {"bonus": 0, "temperature": 0.001}),
    ],
)
def test_each_variant_learns_the_values_of_the_chain(make, kind, own):
    shared = {"hidden_units": (8,), "batch_size": 4, "learning_rate": 0.02, "decay_steps": 1500}
    learner = make(kind(**shared, **own), vector_spec(2), 0, Device())
    learner.learn(chain(1500), np.arange(1500))
    np.testing.assert_allclose(learner.q_values(STATES), [[0, 0.9], [1, 0]], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_the_chain_and_keeps_its_weights_in_float32(precision):
    settings = tiny_dqn_settings(learning_rate=0.01, decay_steps=1000, target_every=100)
    learner = dqn(settings, vector_spec(2), 0, Device(precision=precision))
    learner.learn(chain(1000), np.arange(1000))
    q = learner.q_values(STATES)
    np.testing.assert_allclose(q, [[0, 0.9], [1, 0]], atol=0.03)
    assert {array.dtype.name for array in (q, *learner.weights().values())} == {"float32"}
    types = {
        op.outputs[0].dtype.name
        for op in learner.graphs["act"].concrete.graph.get_operations()
        if op.type == "MatMul"
    }
    assert types == {precision.removeprefix("mixed_"), "float32"}


@pytest.mark.slow
def test_float16_lowers_its_loss_scale_until_large_rewards_are_learned():
    settings = tiny_dqn_settings(**UNSCALED)
    learner = dqn(settings, vector_spec(2), 0, Device(precision="mixed_float16"))
    learner.set_state(agent(**UNSCALED).get_state())
    rows = batch(np.ones((4, 2)), action=0, reward=1e5)
    norms = [learner.learn(rows, np.array([n])).metrics["gradient_norm"] for n in range(20)]
    assert norms[0] == 0
    assert 1e4 < norms[-1] < np.inf


@pytest.mark.slow
def test_a_rows_weight_counts_as_so_many_copies_of_it():
    weighted = agent(optimizer="rmsprop", batch_size=2, **UNSCALED)
    copied = agent(optimizer="rmsprop", **UNSCALED)
    rows = batch(STATES.values, action=0, reward=[1, -1])
    # The mean of 1 and 1/3 is 2/3 of that over three copies and one.
    loss = weighted.learn(dataclasses.replace(rows, weight=np.float32([0.3, 0.1])), np.array([1]))
    plain = copied.learn(batch(STATES.values[[0, 0, 0, 1]], 0, [1, 1, 1, -1]), np.array([1]))
    for name in ("loss", "gradient_norm"):
        assert loss.metrics[name] == pytest.approx(plain.metrics[name] * 2 / 3)


def test_a_noisy_agent_is_greedy_under_noise_of_each_rows_own_and_is_evaluated_without():
    learner, same = agent(noisy=True), Observation(np.ones((200, 2), np.float32))
    decision = learner.act(same, 0)
    assert (decision.action == decision.scores.argmax(axis=1)).all()
    assert len(np.unique(decision.scores[:, 0])) > 190
    assert len(np.unique(learner.policy(0)(same).scores.round(5), axis=0)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("every", "periods"), [(1, [0, 1, 2, 3, 4]), (100, [0, 0, 2, 2, 4])])
def test_each_env_keeps_its_noise_until_the_next_multiple_of_noise_every(every, periods):
    learner = agent(noisy=True, noise_every=every)
    same = Observation(np.ones((3, 2), np.float32))
    scores = [learner.act(same, step).scores.tobytes() for step in (0, 99, 100, 199, 200)]
    assert [scores.index(one) for one in scores] == periods


@pytest.mark.slow
def test_the_size_of_the_noise_is_learned_and_the_target_has_noise_of_its_own():
    def loss_with(noise):
        learner = agent(noisy=True, double=False)
        learner._noise = lambda *_: np.outer(noise, np.ones(learner._online.noise_size, "f"))
        return learner.learn(chain(1), np.array([1])).metrics["loss"]

    assert len({loss_with(np.float32(noise)) for noise in ([0, 0], [0, 1], [1, 0], [1, 1])}) == 4
    learner = agent(noisy=True)
    first = learner.weights()["actions/kernel_noise"]
    learner.learn(chain(1), np.array([1]))
    assert (learner.weights()["actions/kernel_noise"] != first).any()


@pytest.mark.slow
def test_on_a_gpu_the_figures_of_many_updates_are_read_at_once_also_across_a_resume():
    def made(read_every):
        return dqn(tiny_dqn_settings(), vector_spec(2), 0, Device(xla=False, read_every=read_every))

    often, rarely, resumed = made(1), made(3), made(3)
    losses = [often.learn(chain(1), np.array([step])).metrics["loss"] for step in range(3)]
    assert "loss" not in rarely.learn(chain(2), np.arange(2)).metrics
    resumed.set_state(rarely.get_state())
    assert resumed.learn(chain(1), np.array([2])).metrics["loss"] == pytest.approx(np.mean(losses))
