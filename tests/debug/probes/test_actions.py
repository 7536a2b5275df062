import sys

import numpy as np

from rlfw.debug.probes.actions import Debugger, Dumper, Match, Printer


def match(step=7, **rows):
    rows = rows or {"reward": np.float32([0.5, 2])}
    count = len(next(iter(rows.values())))
    return Match(place="add", condition="x", rows=rows, count=count, step=step, size=3, buffer="B")


def test_a_printed_line_has_small_fields_whole_and_large_ones_in_brief():
    lines = []
    Printer(lines.append)(
        match(frames=np.uint8([[range(9)]]), x=np.float32([[1, 0.25]]), done=np.array([True]))
    )
    assert lines == ["probe at add, step 7: done=True x=[1,0.25] frames=uint8[1,9](0..8)"]


def test_printing_slows_to_a_line_in_five_seconds_and_counts_what_it_left_out():
    lines, now = [], 0
    printer = Printer(lines.append, lambda: now)
    for step in range(30):
        printer(match(step))
    assert len(lines) == 20
    now = 5
    printer(match(30))
    assert lines[20:] == ["probe at add, step 30: reward=0.5 (and 21 more)"]


def test_dumps_overwrite_nothing_hold_no_pickle_and_stop_at_a_hundred_files(tmp_path):
    lines = []
    dumper = Dumper(lines.append, tmp_path / "dumps")
    for number in range(105):
        dumper(match(name=np.array([b"%d" % number], object)))
    assert len(list((tmp_path / "dumps").iterdir())) == 100
    assert np.load(tmp_path / "dumps/add_7.npz")["name"].tolist() == [b"0"]
    assert np.load(tmp_path / "dumps/add_7_100.npz")["name"].tolist() == [b"99"]
    assert "dumps no more" in lines[-1]


def test_without_a_terminal_break_dumps_and_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    lines = []
    debugger = Debugger(lines.append, tmp_path)
    debugger(match(1))
    debugger(match(2))
    assert sum("no terminal" in line for line in lines) == 1
    assert np.load(tmp_path / "add_2.npz")["reward"].tolist() == [0.5, 2]


def test_pythonbreakpoint_0_switches_break_off(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    lines = []
    Debugger(lines.append, tmp_path)(match())
    assert (lines, list(tmp_path.iterdir())) == ([], [])


def test_a_debugger_finds_the_rows_and_the_buffer_in_scope_and_can_switch_off(
    tmp_path, monkeypatch
):
    seen = []

    def hook():
        scope = sys._getframe(1).f_globals
        seen.append((scope["reward"].tolist(), scope["step"], scope["size"], scope["buffer"]))
        scope["off"]()

    monkeypatch.setattr(sys, "breakpointhook", hook)
    debugger = Debugger(lambda line: None, tmp_path)
    debugger(match())
    debugger(match())
    assert seen == [([0.5, 2], 7, 3, "B")]
