import subprocess
import sys

from rlfw.storage.lock import locked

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
