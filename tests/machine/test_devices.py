import json

import pytest
import tensorflow as tf

from rlfw.core.errors import UsageError
from rlfw.core.run_settings import RunSettings
from rlfw.machine import devices
from rlfw.machine.devices import start_tensorflow
from tests.fakes import TINY_ATARI, TINY_BANDIT, TINY_DQN, start
from tests.runs import AGENTS, VARIANTS


@pytest.fixture
def two_gpus(monkeypatch):
    """Stands in for TensorFlow's device list, and returns what is done to it."""
    calls = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: calls.append(gpus))
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *a: calls.append(a))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {})
    monkeypatch.setattr(
        tf.config,
        "list_logical_devices",
        lambda kind: [tf.config.LogicalDevice(f"/device:{kind}:0", kind)],
    )
    return calls


@pytest.mark.parametrize(
    ("requested", "gpu"), [("auto", "first"), ("gpu", "first"), ("gpu:1", "second")]
)
def test_only_the_chosen_gpu_is_visible_and_its_memory_grows(two_gpus, requested, gpu):
    assert start_tensorflow(requested, RunSettings()).name == "/device:GPU:0"
    assert two_gpus == [[gpu], (gpu, True)]


def test_cpu_hides_the_gpus(two_gpus):
    assert start_tensorflow("cpu", RunSettings()).name == "/device:CPU:0"
    assert two_gpus == [[]]


def test_a_gpu_beyond_the_last_is_refused(two_gpus):
    with pytest.raises(UsageError, match="device=gpu:2, but the GPUs here go from gpu:0 to gpu:1"):
        start_tensorflow("gpu:2", RunSettings())


@pytest.mark.gpu
@pytest.mark.parametrize(
    "overrides",
    [
        ["env=breakout", *TINY_ATARI, *TINY_DQN],
        *(["env=cartpole", f"agent={name}", *AGENTS[name]] for name in ("dqn", *VARIANTS, "pqn")),
        ["env=bandit", *TINY_BANDIT],
    ],
)
def test_a_deterministic_run_on_the_gpu_repeats(tmp_path, overrides):
    summaries = []
    for folder in ("a", "b"):
        process = start(
            "run",
            *overrides,
            "device=gpu",
            "run.deterministic=true",
            "run.steps=500",
            f"run.dir={folder}",
        )
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
        summaries.append(json.loads((tmp_path / folder / "summary.json").read_text()))
    assert summaries[0]["hardware"]["device"] == "GPU:0"
    assert summaries[0]["updates"] > 0
    assert summaries[0]["weights_sha256"] == summaries[1]["weights_sha256"]


@pytest.mark.parametrize(
    ("capability", "precision"), [((7, 5), "float32"), ((8, 0), "mixed_bfloat16")]
)
def test_auto_mixes_precisions_on_a_gpu_that_has_bfloat16(
    two_gpus, monkeypatch, capability, precision
):
    details = {"compute_capability": capability}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    device = start_tensorflow("gpu", RunSettings(), mixable=True)
    assert (device.precision, device.read_every) == (precision, 64)


@pytest.mark.parametrize(
    ("flags", "precision"), [("avx2 avx512f", "float32"), ("avx2 avx512_bf16", "mixed_bfloat16")]
)
def test_and_on_a_processor_that_has_it(two_gpus, monkeypatch, tmp_path, flags, precision):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(devices, "Path", lambda _: tmp_path / "cpuinfo")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    assert start_tensorflow("cpu", RunSettings(), mixable=True).precision == precision
    assert start_tensorflow("cpu", RunSettings(), mixable=False).precision == "float32"
