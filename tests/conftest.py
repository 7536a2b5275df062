"""Starts TensorFlow as a run would, but with two CPU devices for the placement tests."""

import contextlib
import gc
import json
import logging
import os
import shutil
import sys

import pytest
from hypothesis import settings

os.environ.update(
    TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="1", TF_FORCE_GPU_ALLOW_GROWTH="true"
)
# The suite runs a process on each core, where NumPy's idle threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A test that wants W&B says so with wandb.mode. Without these, its client would look for a cloud.
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
os.environ.update(WANDB_X_DISABLE_STATS="true", WANDB_X_DISABLE_MACHINE_INFO="true")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        return  # This process only hands out the tests, and its workers wait for it.
    import tensorflow as tf

    # The GPU tests start processes of their own.
    tf.config.set_visible_devices([], "GPU")
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if marker := item.get_closest_marker("slow_except"):
            given = item.callspec.params
            if not all(given[name] in values for name, values in marker.kwargs.items()):
                item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keeps Python's garbage collector from walking TensorFlow's modules again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _caches(request, monkeypatch):
    from tests import caches

    if not request.node.get_closest_marker("slow"):
        caches.switch_on(monkeypatch, installs_plugins="site" in request.fixturenames)


@pytest.fixture(autouse=True)
def _scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that counts as site-packages, here and in new processes."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    yield folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


class Finished:
    """A call to the command line, and the run folder that it may have left."""

    def __init__(self, status, output, folder):
        self.status, self.out, self.err, self.folder = status, output.out, output.err, folder

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def rows(self, key="step"):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [row for row in map(json.loads, lines) if key in row]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Calls `rlfw ARGUMENTS` in this process."""
    from rlfw.cli.main import main

    # Hydra's own flags leave a level behind, and a handler whose stream ends with the test.
    level = logging.root.level
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))

    def call(*arguments, folder="run"):
        status = main(list(arguments))
        return Finished(status, capsys.readouterr(), tmp_path / folder)

    yield call
    logging.root.setLevel(level)


@pytest.fixture
def train(cli):
    """Calls `rlfw run OVERRIDES` with a folder of its own."""
    folders = (f"run{number}" for number in range(100))

    def call(*overrides):
        folder = next(folders)
        return cli("run", f"run.dir={folder}", *overrides, folder=folder)

    return call


@pytest.fixture(scope="session")
def _trained_runs():
    return {}


@pytest.fixture
def trained(cli, _trained_runs, tmp_path_factory, tmp_path):
    """A copy, in `folder`, of a run that is trained only once for all tests that ask for it.

    With `stopped_at`, a signal has interrupted it at that step.
    """
    from tests.runs import at_step, interrupt

    def call(*overrides, stopped_at=None, folder="run0"):
        if (key := (overrides, stopped_at)) not in _trained_runs:
            original = tmp_path_factory.mktemp("trained") / "run"
            with at_step(stopped_at, interrupt) if stopped_at else contextlib.nullcontext():
                _trained_runs[key] = cli("run", f"run.dir={original}", *overrides, folder=original)
        run = _trained_runs[key]
        return Finished(run.status, run, shutil.copytree(run.folder, tmp_path / folder))

    return call
