import contextlib
import errno
import sys

import pytest

from rlfw.storage.lock import locked
from rlfw.storage.manifest import Entry
from rlfw.storage.run_folder import RunFolder
from rlfw.sweeps.progress import ProgressDisplay


@pytest.fixture
def display(tmp_path):
    """The display of a sweep whose one job is at step 25 of 100."""
    job = Entry(0, {"sweep.arm": "[red]{n}\x1b[2J"}, {"run": {"steps": 100, "stop_at": None}})
    folder = RunFolder(tmp_path / "0")
    folder.path.mkdir()
    folder.write_summary({"status": "running"})
    folder.metrics_file.write_text('{"step": 25, "train/return": 3}\n')
    with (
        locked(folder.path),
        contextlib.closing(ProgressDisplay(tmp_path, [job], set())) as display,
    ):
        yield display


def test_a_terminal_shows_a_bar_for_each_job_with_its_name_as_plain_text(
    display, capsys, monkeypatch
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    display.refresh()
    shown = capsys.readouterr().out
    assert "0 of 1 done, 1 running" in shown
    assert "0 [red]{n} [2J |" in shown
    assert "step 25/100, return 3.0" in shown


def test_a_terminal_that_has_closed_does_not_end_the_sweep(display, monkeypatch):
    def fail(text):
        raise OSError(errno.EPIPE, "Broken pipe")

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "isatty", lambda: True)
        display.refresh()
        patch.setattr(sys.stdout, "write", fail)
        display.refresh()
        display.close()
    assert display.running == 1
