import os
import select
import socket

import pytest

from rlfw.debug.doctor.checks import check_wandb

KEY = "f00d" * 10


@pytest.fixture(autouse=True)
def _home_and_a_server_that_nothing_may_touch(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        if name != "WANDB_ERROR_REPORTING":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield
        assert not select.select([server], [], [], 0)[0]


@pytest.mark.slow
def test_a_login_in_netrc_means_online_and_no_file_is_written(tmp_path):
    host = os.environ["WANDB_BASE_URL"].removeprefix("http://")
    (tmp_path / ".netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
    check = check_wandb(60)
    assert (check.status, check.facts["auto"], KEY in repr(check)) == ("ok", "online", False)
    assert [file.name for file in tmp_path.iterdir()] == [".netrc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "status", "words"),
    [
        ({}, "note", "not logged in to 127.0.0.1; wandb.mode=auto logs offline"),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "offline"}, "ok", "offline, as WANDB_MODE says"),
        ({"WANDB_API_KEY": KEY[:20]}, "warn", "unset WANDB_API_KEY"),
        ({"WANDB_API_KEY": f"{KEY} "}, "warn", "api_key"),
    ],
)
def test_it_says_what_auto_does_and_never_shows_the_key(monkeypatch, variables, status, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    check = check_wandb(60)
    assert (check.status, words in repr(check), "f00d" in repr(check)) == (status, True, False)


def test_a_missing_wandb_does_not_stop_training(shadow):
    shadow("wandb")
    check = check_wandb(60)
    assert (check.status, "wandb==" in check.problems[0].command) == ("warn", True)
