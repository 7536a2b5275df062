import math

import pytest
import tensorflow as tf

from rlfw.agents.q.components import Minibatch, QNetwork
from rlfw.agents.q.heads import QHead
from rlfw.agents.q.losses import huber, munchausen, q_learning, return_regression
from rlfw.agents.q.settings import DQNSettings, MunchausenSettings, PQNSettings

# Each "network" here returns its input, or its input reversed, as the action values.
BATCH = Minibatch(
    observation_tm1=tf.constant([[1.0, 2.0], [1.0, 2.0]]),
    action_tm1=tf.constant([0, 1]),
    reward_t=tf.constant([1.0, 1.0]),
    discount_t=tf.constant([0.5, 0.0]),
    observation_t=tf.constant([[4.0, 10.0], [4.0, 10.0]]),
)


def networks(online=lambda x: x, target=lambda x: x[:, ::-1]):
    return QNetwork(online, QHead(2)), QNetwork(target, QHead(2))


@pytest.mark.parametrize(
    ("double", "errors"), [(False, [1 + 0.5 * 10 - 1, 1 - 2]), (True, [1 + 0.5 * 4 - 1, 1 - 2])]
)
def test_the_target_bootstraps_by_the_discount_from_the_chosen_action(double, errors):
    losses, td_errors, *_ = q_learning(DQNSettings(double=double), *networks(), BATCH)
    assert losses.numpy().tolist() == [error**2 for error in errors]
    assert td_errors.numpy().tolist() == errors


def test_double_q_learning_takes_the_targets_value_of_the_online_networks_action():
    # The online values 4 and 10 pick the second action, which the target values at 3 * 4.
    errors = q_learning(DQNSettings(double=True), *networks(target=lambda x: 3 * x[:, ::-1]), BATCH)
    assert errors.td_error.numpy().tolist() == [1 + 0.5 * 12 - 1, 1 - 2]


def test_no_gradient_flows_through_the_target():
    weight = tf.Variable(1.0)
    both = networks(lambda x: weight * x, lambda x: weight * x)
    with tf.GradientTape() as tape:
        first = q_learning(DQNSettings(double=True), *both, BATCH).loss[0]
    assert float(tape.gradient(first, weight)) == -2 * 5 * 1


def test_huber_is_half_a_square_within_one_and_its_gradient_is_the_clipped_error():
    errors = tf.Variable([-3.0, -1.0, 0.0, 0.5, 2.0])
    with tf.GradientTape() as tape:
        losses = huber(errors)
    assert losses.numpy().tolist() == [2.5, 0.5, 0.0, 0.125, 1.5]
    assert tape.gradient(losses, errors).numpy().tolist() == [-1.0, -1.0, 0.0, 0.5, 1.0]


@pytest.mark.parametrize(("lowest_log", "log_taken"), [(-9.0, 2 * math.log(1 / 4)), (-1.0, -1.0)])
def test_munchausen_adds_the_clipped_log_policy_and_bootstraps_softly(lowest_log, log_taken):
    # At a temperature of 2, these values give chances of 1/4 and 3/4, and then of 1/2 each.
    batch = Minibatch(
        tf.constant([[0.0, 2 * math.log(3)]]),
        tf.constant([0]),
        tf.constant([1.0]),
        tf.constant([0.5]),
        tf.constant([[6.0, 6.0]]),
    )
    settings = MunchausenSettings(temperature=2.0, bonus=0.9, lowest_log=lowest_log)
    errors = munchausen(settings, *networks(lambda x: x + 1, lambda x: x), batch)
    expected = 1 + 0.9 * log_taken + 0.5 * (6 + 2 * math.log(2)) - 1
    assert errors.td_error.numpy() == pytest.approx([expected])


@pytest.mark.parametrize("double", [False, True])
def test_a_cold_munchausen_without_its_bonus_is_q_learning(double):
    cold = MunchausenSettings(temperature=1e-4, bonus=0.0, double=double)
    plain = q_learning(DQNSettings(double=double), *networks(), BATCH)
    assert munchausen(cold, *networks(), BATCH).loss.numpy() == pytest.approx(plain.loss.numpy())


def test_a_whole_return_is_the_target_as_it_is():
    errors = return_regression(PQNSettings(), *networks(), BATCH)
    assert errors.td_error.numpy().tolist() == [1 - 1, 1 - 2]
