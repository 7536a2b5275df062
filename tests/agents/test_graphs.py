import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.graphs import Graph
from rlfw.core.specs import Device
from rlfw.core.types import ALIGNMENT


@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.parametrize(("offset", "stride"), [(0, 1), (1, 1), (0, 2)])
def test_a_large_array_gives_the_right_result_and_stays_as_it_was_wherever_it_lies(
    offset, stride, xla
):
    room = np.random.default_rng(0).integers(100, size=2**21, dtype=np.uint8)
    array = room[-room.ctypes.data % ALIGNMENT + offset :: stride]
    before = array.copy()
    graph = Graph(lambda x: x + 1, tf.TensorSpec([None], tf.uint8), device=Device(xla=xla))
    np.testing.assert_array_equal(graph(array).numpy(), before + 1)
    np.testing.assert_array_equal(array, before)


def test_a_graph_that_asks_for_xla_is_compiled_by_it():
    def digits(number):  # XLA has no strings.
        return tf.strings.length(tf.strings.as_string(number))

    number, spec = np.array(123, np.int32), tf.TensorSpec([], tf.int32)
    assert int(Graph(digits, spec, device=Device())(number)) == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
        Graph(digits, spec, device=Device(), xla_wins=True)(number)
