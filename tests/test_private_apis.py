"""These fail when a library changes a private name that rlfw uses."""

import os

import pytest
import wandb

from rlfw import private_apis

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
