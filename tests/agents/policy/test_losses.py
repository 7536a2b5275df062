import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from rlfw.agents.policy import losses
from rlfw.agents.policy.distributions import Categorical, Gaussian, noise_for, squashed_gaussian
from rlfw.core.specs import Discrete, MultiDiscrete


def tensor(*values):
    return tf.constant(values, tf.float32)


def test_the_surrogate_stops_paying_once_the_ratio_has_moved_the_advantages_way():
    log_ratio, advantage = tf.math.log(tensor(1.5, 0.5, 1.5, 0.5, 1.1)), tensor(2, 2, -2, -2, 2)
    with tf.GradientTape() as tape:
        tape.watch(log_ratio)
        loss = losses.clipped_surrogate(log_ratio, advantage, clip=0.2)
    assert loss.numpy() == pytest.approx([-1.2 * 2, -0.5 * 2, 1.5 * 2, 0.8 * 2, -1.1 * 2])
    assert tape.gradient(loss, log_ratio).numpy() == pytest.approx([0, -1, 3, 0, -2.2])


def test_the_kl_estimate_averages_to_the_true_divergence():
    old, new = np.array([0.5, 0.5]), np.array([0.25, 0.75])
    estimates = losses.approximate_kl(tensor(*np.log(new / old))).numpy()
    assert old @ estimates == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(2 / 3))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_advantages_are_standardised_without_the_rows_that_only_fill(unit):
    standard = losses.standardized(unit * tensor(1, 5, 100), weight=tensor(1, 1, 0))
    assert standard[:2].numpy() == pytest.approx([-1, 1], rel=1e-5)


def test_the_soft_target_takes_the_lower_critic_and_adds_the_entropy_bonus():
    q_tm1, q_t = tensor([1, 1], [2, 3]), tensor([10, 4], [8, 6])
    with tf.GradientTape() as tape:
        tape.watch(q_t)
        errors = losses.soft_td_errors(
            q_tm1, tensor(1, 7), tensor(0.5, 0), q_t, tensor(-4, -4), 0.5
        )
    # The targets are 1 + 0.5 * (8 + 0.5 * 4) = 6, and 7 where the episode has terminated.
    assert errors.numpy().tolist() == [[5, 6], [4, 4]]
    assert tape.gradient(errors, q_t) is None


def test_the_soft_policy_loss_trades_the_lower_value_against_entropy():
    loss = losses.soft_policy_loss(tensor([3, 1], [2, 5]), tensor(-2, 4), tf.constant(0.5))
    assert loss.numpy().tolist() == [-1 - 2, 2 - 1]


@pytest.mark.parametrize(("entropy", "gradient"), [(-3, -2), (-1, 0), (2, 3)])
def test_the_temperature_rises_only_while_entropy_is_below_its_target(entropy, gradient):
    log_temperature = tf.Variable(0.7)
    with tf.GradientTape() as tape:
        loss = losses.temperature_loss(log_temperature, tensor(-entropy), target_entropy=-1)
    assert tape.gradient(loss, log_temperature).numpy() == gradient


def test_a_gaussian_agrees_with_scipy():
    gaussian, normal = (
        Gaussian(tensor([1, -1]), tf.math.log(tensor(2, 0.5))),
        stats.norm([1, -1], [2, 0.5]),
    )
    assert gaussian.sample(tensor([1, -2])).numpy()[0] == pytest.approx([3, -2])
    assert float(gaussian.log_prob(tensor([0, 0]))[0]) == pytest.approx(normal.logpdf(0).sum())
    assert float(gaussian.entropy()[0]) == pytest.approx(normal.entropy().sum())


def test_a_squashed_density_is_divided_by_the_slope_of_tanh_and_stays_finite():
    action, log_prob = squashed_gaussian(tensor([0.5], [40]), tensor([0], [0]), tensor([0.25], [0]))
    assert action[:, 0].numpy() == pytest.approx([math.tanh(0.75), 1])
    expected = stats.norm.logpdf([0.25, 0]) + 2 * np.log(np.cosh([0.75, 40]))
    assert log_prob.numpy() == pytest.approx(expected, abs=1e-5)


def test_each_entry_of_a_multi_discrete_action_is_a_choice_among_those_allowed():
    logits, mask = tf.math.log(tensor([1, 3, 1, 50, 1])), tf.constant([[True] * 3 + [False, True]])
    choices = Categorical(MultiDiscrete((2, 3)), logits, mask)
    assert choices.probabilities().numpy()[0] == pytest.approx([0.25, 0.75, 0.5, 0, 0.5])
    assert float(choices.log_prob(tf.constant([[1, 2]]))[0]) == pytest.approx(math.log(0.375))
    assert float(choices.entropy()[0]) == pytest.approx(stats.entropy([1, 3]) + math.log(2))


def test_gumbel_noise_draws_actions_with_their_probabilities():
    choices = Categorical(Discrete(3), tf.math.log(tensor([1, 2, 7])))
    actions = choices.sample(noise_for(Discrete(3), 20_000, np.random.default_rng(0)))
    assert np.bincount(actions) / 20_000 == pytest.approx([0.1, 0.2, 0.7], abs=0.01)
