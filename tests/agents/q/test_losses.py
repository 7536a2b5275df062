import pytest
import tensorflow as tf

from rlfw.agents.q.losses import Minibatch, TDLoss, huber, squared

# Each "network" here returns its input, or its input reversed, as the action values.
BATCH = Minibatch(
    observation_tm1=tf.constant([[1.0, 2.0], [1.0, 2.0]]),
    action_tm1=tf.constant([0, 1]),
    reward_t=tf.constant([1.0, 1.0]),
    discount_t=tf.constant([0.5, 0.0]),
    observation_t=tf.constant([[4.0, 10.0], [4.0, 10.0]]),
)


@pytest.mark.parametrize(
    ("double", "errors"), [(False, [1 + 0.5 * 10 - 1, 1 - 2]), (True, [1 + 0.5 * 4 - 1, 1 - 2])]
)
def test_the_target_bootstraps_by_the_discount_from_the_chosen_action(double, errors):
    loss = TDLoss(squared, double)
    losses, priorities = loss(lambda x: x, loss.consult(lambda x: x[:, ::-1], BATCH), BATCH)
    assert losses.numpy().tolist() == [error**2 for error in errors]
    assert priorities.numpy().tolist() == [abs(error) for error in errors]


def test_no_gradient_flows_through_the_target():
    weight = tf.Variable(1.0)
    loss = TDLoss(squared, double=True)
    with tf.GradientTape() as tape:
        consulted = loss.consult(lambda x: weight * x, BATCH)
        first = loss(lambda x: weight * x, consulted, BATCH)[0][0]
    assert float(tape.gradient(first, weight)) == -2 * 5 * 1


def test_huber_is_half_a_square_within_one_and_its_gradient_is_the_clipped_error():
    errors = tf.Variable([-3.0, -1.0, 0.0, 0.5, 2.0])
    with tf.GradientTape() as tape:
        losses = huber(errors)
    assert losses.numpy().tolist() == [2.5, 0.5, 0.0, 0.125, 1.5]
    assert tape.gradient(losses, errors).numpy().tolist() == [-1.0, -1.0, 0.0, 0.5, 1.0]
