import numpy as np
import pytest

from rlfw.agents.networks import Network
from rlfw.config import gin_bridge
from rlfw.config.schema import GinSettings
from rlfw.core.errors import UsageError
from rlfw.core.specs import Device
from tests.fakes import vector_spec

TANH = "dense_layers.activation = 'tanh'"


def build(**settings):
    with gin_bridge.bound(GinSettings(**settings)):
        network = Network(
            vector_spec(), Device(), kind="mlp", hidden_units=[4], head=lambda _, x: x, seed=0
        )
        return bool(np.abs(network(np.float32([[1e6]]))).max() <= 1), gin_bridge.operative_config()


def test_a_binding_reaches_the_network_is_recorded_and_does_not_outlive_its_job():
    bounded, operative = build(bindings=[TANH])
    assert bounded
    assert TANH in operative
    bounded, operative = build()
    assert not bounded
    assert "dense_layers.activation = 'relu'" in operative


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_however_it_was_saved_and_a_binding_beats_it(tmp_path, encoding):
    text = "# Réglages\r\nF = 'tanh'\r\ndense_layers.activation = %F\r\n"
    (tmp_path / "my.gin").write_bytes(text.encode(encoding))
    assert build(files=["my.gin"])[0]
    assert not build(files=["my.gin"], bindings=["F = 'linear'"])[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bindings": ["nature_cnn.padding = 'same'"]}, "nature_cnn.padding, which has no effect"),
        (
            {"bindings": [f"other/{TANH}"]},
            "other/dense_layers.activation, which has no effect",
        ),
        ({"bindings": ["UNUSED = 3"]}, "UNUSED, which has no effect"),
        ({"bindings": ["dense_layers.units = (3,)"]}, "gin.bindings: dense_layers.units"),
        ({"bindings": ["dens_layers.layer_norm = True"]}, "gin.bindings: dens_layers"),
        ({"bindings": ["dense_layers.activation = ("]}, "gin.bindings: dense_layers.activation"),
        ({"bindings": ["dense_layers.activation = 'rlu'"]}, "does not work: .*rlu"),
        ({"bindings": ["dense_layers.activation = tanh"]}, "Put text in quotes"),
        ({"files": ["missing.gin"]}, "gin.files: cannot read missing.gin"),
    ],
)
def test_a_binding_that_is_wrong_or_idle_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        build(**settings)
