import errno
import itertools
import os
import subprocess
import sys

import pytest

from rlfw.storage import lock
from rlfw.storage.lock import InUseError, is_locked, locked

FORKS_AND_DIES = """
import os, pathlib, sys
from rlfw.storage.lock import locked
with locked(pathlib.Path()):
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.read()
    os._exit(0)
"""


def test_a_forked_helper_that_outlives_its_run_does_not_keep_the_lock(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKS_AND_DIES], **pipes) as process:
        assert (process.stdout.readline(), process.wait()) == (b"forked\n", 0)
        with locked(tmp_path):
            assert "process" in (tmp_path / ".lock").read_text()


@pytest.fixture(params=["kept to one machine", "missing"])
def _no_shared_flock(request, monkeypatch):
    """As on a cluster's file system, with each owner on a machine of its own."""

    def flock(*_):
        if request.param == "missing":
            raise OSError(errno.ENOSYS, "Function not implemented")

    machines = (f"node{number}" for number in itertools.count())
    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("platform.node", lambda: next(machines))
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_BEATS_TO_MISS", 10)


@pytest.mark.usefixtures("_no_shared_flock")
def test_a_live_owner_on_another_machine_keeps_the_folder_until_it_lets_go(tmp_path):
    with locked(tmp_path):
        assert is_locked(tmp_path)
        with pytest.raises(InUseError, match="on node0"), locked(tmp_path):
            pass
    assert not is_locked(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("_no_shared_flock")
def test_a_dead_owner_on_another_machine_loses_the_folder(tmp_path):
    (tmp_path / ".lock").write_text("process 1 on gone\n7")
    os.utime(tmp_path / ".lock", (0, 0))
    assert not is_locked(tmp_path)
    with locked(tmp_path):
        assert f"process {os.getpid()}" in (tmp_path / ".lock").read_text()
