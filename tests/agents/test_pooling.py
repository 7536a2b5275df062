import keras
import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.pooling import with_sliced_pooling


@pytest.mark.parametrize("arguments", [(3, 2, "same"), (3, None, "valid"), ((2, 3), 1, "same")])
def test_sliced_pooling_has_the_values_and_the_gradient_of_keras(arguments):
    given = keras.Input((7, 10, 2))
    model = keras.Model(given, keras.layers.MaxPool2D(*arguments)(given))
    sliced = with_sliced_pooling(model)
    x = tf.constant(np.random.default_rng(0).normal(-5, size=(3, 7, 10, 2)), tf.float32)
    results = []
    for each in (model, sliced):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = each(x)
        results.append(np.concatenate([np.ravel(y), np.ravel(tape.gradient(y, x))]))
    np.testing.assert_array_equal(*results)
    assert not any(isinstance(layer, keras.layers.MaxPool2D) for layer in sliced.layers)
