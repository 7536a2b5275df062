import math

import pytest
import tensorflow as tf

from rlfw.agents.optimizers import Adam, CenteredRMSProp
from rlfw.core.specs import Device


def descend(optimizer_class, gradients, rate, **options):
    weight = tf.Variable([0.0])
    optimizer = optimizer_class({"w": weight}, Device(), **options)
    for gradient in gradients:
        with tf.GradientTape() as tape:
            loss = gradient * weight[0]
        optimizer.minimize(tape, loss, tf.constant(rate))
    return float(weight[0])


def test_adam_takes_the_steps_of_its_paper():
    first = 2 / (2 + 0.5)
    mean = (0.9 * 0.1 * 2 + 0.1 * -1) / (1 - 0.9**2)
    square = (0.999 * 0.001 * 4 + 0.001 * 1) / (1 - 0.999**2)
    expected = -0.1 * (first + mean / (math.sqrt(square) + 0.5))
    assert descend(Adam, [2.0, -1.0], 0.1, epsilon=0.5) == pytest.approx(expected, rel=1e-4)


def test_rmsprop_is_centered_with_epsilon_inside_the_root():
    first = 2 / math.sqrt(0.05 * 4 - 0.1**2 + 0.01)
    second = -1 / math.sqrt((0.95 * 0.2 + 0.05) - (0.95 * 0.1 - 0.05) ** 2 + 0.01)
    moved = descend(CenteredRMSProp, [2.0, -1.0], 0.1, epsilon=0.01)
    assert moved == pytest.approx(-0.1 * (first + second), rel=1e-5)


def test_rmsprop_stays_finite_on_a_gradient_that_never_changes():
    assert math.isfinite(descend(CenteredRMSProp, [77.7] * 400, 0.1, epsilon=1e-8))


def test_the_gradient_is_clipped_to_the_largest_norm():
    assert descend(Adam, [100.0], 1.0, epsilon=1.0, max_norm=3.0) == pytest.approx(-3 / 4, rel=1e-4)
