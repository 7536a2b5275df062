import numpy as np
import pytest

from rlfw.envs.bandit.settings import SyntheticBanditSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from tests.fakes import act, assert_same, stored


def bandit(seed=0, **settings):
    return SyntheticBandit(SyntheticBanditSettings(**settings), seed)


def pull(env, arm, rows):
    """The contexts and rewards of `rows` rows on which `arm` is always taken."""
    steps = []
    while (left := rows - sum(len(step.action) for step in steps)) > 0:
        steps.append(act(env, *[arm] * min(left, len(env.observe()))))
    return np.concatenate([s.next_observation for s in steps]), np.concatenate(
        [s.reward for s in steps]
    )


def fitted_weights(env, rows=200):
    return np.linalg.lstsq(*pull(env, 0, rows))[0]


@pytest.mark.parametrize("rewards", ["linear", "nonlinear"])
def test_regret_is_the_gap_to_the_best_arm_whatever_the_noise(rewards):
    table = np.array([pull(bandit(noise=0, rewards=rewards), arm, 250)[1] for arm in range(5)])
    regret = act(bandit(noise=3, rewards=rewards), *[2] * 250).regret
    assert regret.agent == pytest.approx(np.sum(table.max(axis=0) - table[2]), rel=1e-5)
    assert regret.uniform == pytest.approx(np.sum(table.max(axis=0) - table.mean(axis=0)), rel=1e-5)


@pytest.mark.parametrize(("rewards", "explained"), [("linear", 1.0), ("nonlinear", 0.0)])
def test_a_linear_model_explains_all_or_nothing(rewards, explained):
    contexts, reward = pull(bandit(noise=0, rewards=rewards), 0, 5000)
    residual = reward - contexts @ np.linalg.lstsq(contexts, reward)[0]
    assert 1 - residual.var() / reward.var() == pytest.approx(explained, abs=0.02)
    assert reward.std() == pytest.approx(1, abs=0.1)


def test_noise_has_the_deviation_that_was_set():
    noise = pull(bandit(noise=0.5), 1, 5000)[1] - pull(bandit(noise=0), 1, 5000)[1]
    assert noise.std() == pytest.approx(0.5, abs=0.02)


def test_drift_turns_the_weights_by_its_angle_and_a_spawned_env_follows():
    env = bandit(noise=0, drift=0.1)
    early = fitted_weights(env)
    pull(env, 0, 9800)
    assert fitted_weights(env.spawn(5)) @ early == pytest.approx(np.cos(1.0), abs=0.01)


def test_the_rows_do_not_depend_on_the_day_size_or_on_how_many_are_taken_at_once():
    expected = pull(bandit(day_size=3000, drift=1), 3, 2500)
    np.testing.assert_allclose(
        pull(bandit(day_size=7, num_envs=3, drift=1), 3, 2500)[1], expected[1], atol=1e-6
    )


def test_no_step_crosses_a_days_end():
    env = bandit(day_size=7, num_envs=5)
    steps = [act(env, *[0] * len(env.observe())) for _ in range(4)]
    assert [(len(step.action), step.day_ended) for step in steps] == [(5, False), (2, True)] * 2
    assert steps[1].episodes[0].score == pytest.approx(
        steps[0].reward.sum() + steps[1].reward.sum()
    )


def test_a_restored_env_goes_on_exactly():
    env, restored = bandit(seed=1, drift=0.3), bandit(seed=2, drift=0.3)
    pull(env, 0, 1010)
    restored.set_state(stored(env.get_state()))
    assert_same(act(restored, *[1] * 240), act(env, *[1] * 240))
