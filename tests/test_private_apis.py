"""These fail when a library changes a private name that rlfw uses."""

import os

import pytest
import tensorflow as tf
import wandb

from rlfw import private_apis
from rlfw.core.tf_agents_import import importing_tf_agents

HOST = "http://127.0.0.1:9"  # Only a name to look up credentials by. Nothing connects to it.


@pytest.fixture
def new_wandb_user(tmp_path, monkeypatch):
    """An empty home, and W&B with no settings loaded. Afterwards W&B must have written nothing."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        if name != "WANDB_ERROR_REPORTING":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_BASE_URL", HOST)
    monkeypatch.setenv("WANDB_MODE", "offline")
    wandb.teardown()
    yield
    wandb.teardown()
    assert not list(tmp_path.iterdir())


def test_wandbs_settings_follow_its_variables(new_wandb_user):
    settings = private_apis.wandb_global_settings()
    assert (settings.mode, settings.base_url) == ("offline", HOST)


def test_wandbs_login_is_found_without_a_prompt(new_wandb_user, monkeypatch):
    assert not private_apis.wandb_is_logged_in(HOST)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert private_apis.wandb_is_logged_in(HOST)


def test_wandb_takes_the_private_settings_of_a_run():
    wanted = private_apis.wandb_run_settings(training_pid=123)
    settings = wandb.Settings(**wanted)
    assert {name: getattr(settings, name) for name in wanted} == wanted


def test_the_tracing_clock_moves_only_when_a_function_is_traced():
    kind, clock = private_apis.tracing_class_and_clock()
    double, before = tf.function(lambda x: 2 * x), clock()
    double(tf.constant(1))
    traced = clock()
    double(tf.constant(2))
    assert type(double) is kind
    assert before < traced == clock()


def test_a_dataset_names_its_inputs():
    numbers = tf.data.Dataset.range(4)
    assert private_apis.dataset_inputs(numbers.batch(2)) == [numbers]
    assert private_apis.dataset_inputs(numbers) == []


def test_a_full_replay_buffer_names_the_items_that_it_will_overwrite():
    with importing_tf_agents():
        from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

    buffer = TFUniformReplayBuffer(tf.TensorSpec([], tf.int32), batch_size=2, max_length=2)
    evicted = []
    for items in ([1, 2], [3, 4], [5, 6], [7, 8]):
        evicted.append(private_apis.replay_buffer_next_evicted(buffer).numpy().tolist())
        buffer.add_batch(tf.constant(items))
    assert evicted == [[], [], [1, 2], [3, 4]]
    assert private_apis.replay_buffer_batch_size(buffer) == 2
