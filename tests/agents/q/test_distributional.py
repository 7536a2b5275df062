import math

import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.q.components import Minibatch, QNetwork
from rlfw.agents.q.heads import CategoricalHead, QuantileHead
from rlfw.agents.q.losses import (
    categorical_q_learning,
    projected,
    quantile_q_learning,
    quantile_regression,
)
from rlfw.agents.q.settings import QRDQNSettings, RainbowSettings
from rlfw.core.specs import Device


def one_row(before, after, reward, discount):
    """Each "network" here returns its input, or that with its actions swapped."""
    columns = [before], [0], [reward], [discount], [after]
    return Minibatch(*map(tf.constant, columns))


def networks(head):
    return QNetwork(lambda x: x, head), QNetwork(lambda x: x[:, ::-1], head)


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        # The levels are 1/4 and 3/4. The errors are 0.5 and 4 at the first, -1.5 and 2 at the next.
        (0.0, (0.25 * 0.5 + 0.25 * 4) / 2 + (0.25 * 1.5 + 0.75 * 2) / 2),
        (1.0, (0.25 * 0.125 + 0.25 * 3.5) / 2 + (0.25 * 1.0 + 0.75 * 1.5) / 2),
        (2.0, (0.25 * 0.0625 + 0.25 * 3) / 2 + (0.25 * 0.5625 + 0.75 * 1) / 2),
    ],
)
def test_quantile_regression_is_that_worked_by_hand(threshold, expected):
    loss = quantile_regression(tf.constant([[0.0, 2.0]]), tf.constant([[0.5, 4.0]]), threshold)
    assert loss.numpy().tolist() == [expected]


@pytest.mark.parametrize(("double", "targets"), [(False, [1.0, 6.0]), (True, [3.0, 3.0])])
def test_the_target_quantiles_are_those_of_the_action_with_the_best_mean(double, targets):
    batch = one_row([[0.0, 2.0], [9.0, 9.0]], [[0.0, 10.0], [4.0, 4.0]], 1.0, 0.5)
    settings, head = QRDQNSettings(double=double), QuantileHead(2, quantiles=2)
    errors = quantile_q_learning(settings, *networks(head), batch, device=Device(xla=False))
    assert errors.loss == quantile_regression(tf.constant([[0.0, 2.0]]), tf.constant([targets]), 1)
    assert errors.td_error == np.mean(targets) - 1


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([-2, 0, 2], [0.5, 0.3, 0.2]),
        ([-0.5, 0.5, 1.5], [0.125, 0.375 + 0.225 + 0.05, 0.075 + 0.15]),
        ([-9, 2, 9], [0.5, 0, 0.5]),
        ([1, 1, 1], [0, 0.5, 0.5]),
    ],
)
def test_a_returns_chance_is_shared_between_its_two_atoms(returns, expected):
    arrays = [returns], [[0.5, 0.3, 0.2]], [-2, 0, 2]
    assert projected(*map(np.float32, arrays)).numpy()[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("double", "discount", "target"),
    [(False, 0.5, [0, 0.5, 0.5]), (True, 0.5, [0, 1, 0]), (False, 0.0, [0, 1, 0])],
)
def test_the_categorical_loss_is_the_divergence_from_the_shifted_target(double, discount, target):
    surely_1, about_0 = [-99.0, -99.0, 0.0], [-99.0, 0.0, -99.0]
    predicted = [0.25, 0.25, 0.5]
    batch = one_row([[*map(math.log, predicted)], about_0], [surely_1, about_0], 0.0, discount)
    head = CategoricalHead(2, False, 3, -1, 1)
    errors = categorical_q_learning(RainbowSettings(double=double), *networks(head), batch)
    divergence = sum(p * math.log(p / q) for p, q in zip(target, predicted, strict=True) if p)
    assert errors.loss.numpy() == errors.priority.numpy() == pytest.approx([divergence])
    assert errors.td_error.numpy() == pytest.approx([target[2] - 0.25])
