import numpy as np
import pytest

from rlfw.agents.bandit.rewards import RewardScale
from rlfw.core.errors import TrainingError
from rlfw.core.types import Observation
from rlfw.envs.bandit.news import News
from rlfw.envs.bandit.settings import NewsSettings, SyntheticBanditSettings, WheelSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from rlfw.envs.bandit.wheel import Wheel
from tests.agents.bandit.agents import loop_of, make, regret, spec, teach
from tests.fakes import BUFFERS

ONE = Observation(np.ones((1, 1)))


def normals(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.slow_except(buffer=["deque"], day_size=[7])
@pytest.mark.parametrize("buffer", BUFFERS)
@pytest.mark.parametrize(
    ("day_size", "capacity", "batch_size"), [(1, 100, 64), (7, 3, 2), (30_001, 9000, 1024)]
)
def test_every_row_of_a_day_is_trained_on_by_the_days_end(buffer, day_size, capacity, batch_size):
    env = SyntheticBandit(SyntheticBanditSettings(day_size=day_size, num_envs=day_size), seed=0)
    agent = make("ucb", env.spec, batch_size=batch_size, updates_per_day=10, memory=0)
    graph, trained_on, seen = agent.graphs["learn"], set(), set()

    def signature(contexts):
        """Inputs beyond 3 are squeezed before training."""
        return (row.tobytes() for row in contexts.reshape(-1, 8).clip(-3, 3))

    def spy(context, *more):
        trained_on.update(signature(context))
        return graph(context, *more)

    agent.graphs["learn"] = spy
    loop = loop_of(agent, env, buffer, capacity)
    for tick in loop.run(2 * day_size):
        seen.update(signature(tick.step.next_observation))
        if tick.step.day_ended:
            assert (trained_on, len(loop.buffer)) == (seen, 0)
    assert (len(seen), agent.rows_learned, loop.buffer.dropped) == (2 * day_size, 2 * day_size, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "remembered"), [(400, True), (0, False)])
def test_only_its_memory_keeps_an_earlier_day(memory, remembered):
    agent = make("ucb", memory=memory, updates_per_day=96)
    teach(agent, np.full((100, 1), 1.0), 0, np.tile([0.5, 1.5], 50))
    for _ in range(3):
        teach(agent, np.full((100, 1), 2.0), 0, np.tile([-0.5, -1.5], 50))
    assert (abs(agent.scores(ONE)[0, 0] - 1) < 0.3) == remembered


@pytest.mark.slow
def test_days_of_one_row_are_learned_without_a_memory():
    agent = make("ucb", memory=0)
    for day in range(20):
        teach(agent, [[1]], day % 2, 3 + day % 2)
    assert np.diff(agent.scores(ONE)) > 0.2


def test_the_reward_scale_follows_the_discounted_history():
    rewards, scale = normals(0, 3, 50) * [[1], [2], [9]] + 1e4, RewardScale(log=False)
    for day in rewards:
        scale = scale.updated(day, discount=0.5)
    weights = np.repeat([0.25, 0.5, 1], 50)
    assert scale.mean == pytest.approx(np.average(rewards.flat, weights=weights))
    assert scale.deviation**2 == pytest.approx(np.cov(rewards.flat, aweights=weights, ddof=0))


@pytest.mark.slow
def test_on_news_the_squared_loss_does_not_explore_every_new_article():
    def lost(loss):
        env = News(NewsSettings(context_size=3, article_size=3), seed=0)
        return regret(make("ucb", env.spec, loss=loss), env, 5000)

    assert lost("squared") < 1.5 * lost("log")


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["ucb", "squarecb"])
def test_the_rewards_scale_and_level_change_nothing_but_the_scores(rule):
    contexts, action = normals(0, 200, 2), np.arange(200) % 2
    reward = contexts[range(200), action].round(1)

    def decision(scale, level):
        agent = make(rule, spec(2))
        for _ in range(2):
            teach(agent, contexts, action, scale * reward + level)
        return agent.act(Observation(contexts), 0)

    plain = decision(1, 0)
    for scale, level in [(1e-6, 0), (1e6, -3e7)]:
        other = decision(scale, level)
        np.testing.assert_allclose((other.scores - level) / scale, plain.scores, atol=0.01)
        assert np.abs(other.probabilities - plain.probabilities).mean() < 0.01


@pytest.mark.slow_except(loss=["auto"])
@pytest.mark.parametrize("loss", ["auto", "log", "squared"])
def test_rare_clicks_are_predicted_at_their_rate(loss):
    agent, rows = make("ucb", loss=loss), np.arange(2000)
    teach(agent, np.ones((10, 1)), 0, 0)
    for _ in range(6):
        teach(agent, np.ones((2000, 1)), rows % 2, (rows % 200 == 0) | (rows % 50 == 1))
    np.testing.assert_allclose(agent.scores(ONE), [[0.01, 0.04]], atol=0.005)
    assert agent._scale.log == (loss != "squared")


@pytest.mark.slow
def test_a_reward_beyond_0_and_1_ends_an_automatic_log_loss_and_is_refused_by_a_chosen_one():
    automatic, chosen = make("ucb"), make("ucb", loss="log")
    teach(automatic, np.ones((100, 1)), 0, np.arange(100) % 2)
    for _ in range(4):
        teach(automatic, np.ones((100, 1)), 1, 50)
    np.testing.assert_allclose(automatic.scores(ONE), [[0.5, 50]], atol=2)
    with pytest.raises(TrainingError, match="from 0 to 1, but one is 50"):
        teach(chosen, [[1]], 0, 50)


@pytest.mark.slow
def test_its_weight_decay_rises_on_noise_and_falls_on_a_clean_signal():
    def last_decay(label):
        agent = make("squarecb", spec(8), hidden_units=(32,), updates_per_day=48)
        for day in range(8):
            contexts = normals(day, 250, 9)
            learned = teach(agent, contexts[:, :8], 0, label(contexts))
        return learned.metrics["weight_decay"]

    assert last_decay(lambda x: x[:, 0] * x[:, 1] > 0) < 2 < 4 < last_decay(lambda x: x[:, 8] > 0)


def test_a_day_that_it_predicted_gets_fewer_updates_and_a_long_one_more():
    agent, action = make("ucb", updates_per_day=48), np.arange(6400) % 2
    days = [teach(agent, np.ones((n, 1)), action[:n], action[:n]) for n in (100, 100, 100, 6400)]
    assert [day.updates for day in (days[0], *days[2:])] == [48, 16, 4 * 6400 // 64]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["ucb", "thompson"])
def test_its_posterior_sends_it_to_an_arm_that_it_has_not_tried_in_a_context(rule):
    """Arm 1 has lost in the first of two contexts, and has not been tried in the second."""
    agent, rows = make(rule, spec(2)), np.arange(600)
    for _ in range(2):
        noise = normals(0, 600) / 2
        teach(agent, 3 * np.eye(2)[rows // 400], rows < 200, np.where(rows < 200, 0, 1) + noise)
    probability = agent.act(Observation(3 * np.eye(2)), 0).probabilities[:, 1]
    assert probability[0] < 0.01 < 0.1 < probability[1]


@pytest.mark.slow
def test_it_finds_the_wheels_prizes():
    env = Wheel(WheelSettings(delta=0.7), seed=0)
    assert regret(make("ucb", env.spec, hidden_units=(64,)), env, 5000) < 12


@pytest.mark.slow
def test_a_wide_context_and_many_arms_are_learned():
    agent, contexts = make("ucb", spec(200, arms=70)), np.eye(200)[np.arange(400) % 2]
    for _ in range(3):
        teach(agent, contexts, 69, np.arange(400) % 2)
    np.testing.assert_allclose(agent.scores(Observation(contexts[:2]))[:, 69], [0, 1], atol=0.05)
