import sys

from rlfw.tracking.console import Console


def show(*times_and_steps):
    now = [0.0]
    console = Console(10_000, clock=lambda: now[0])
    for score in (1.0, 2.0):
        console.log({"train/return": score})
    for now[0], step in times_and_steps:
        console.advance(step)
    console.close()


def test_without_a_terminal_it_prints_a_plain_line_every_ten_seconds(capsys):
    show((5, 500), (10, 1000), (15, 1500))
    assert capsys.readouterr().out == "step 1,000/10,000  return 1.5  100 steps/s  01:30 left\n"


def test_the_time_left_follows_the_recent_speed(capsys):
    show((10, 9000), (25, 9150), (40, 9300))
    assert capsys.readouterr().out.endswith("10 steps/s  01:10 left\n")


def test_on_a_terminal_it_redraws_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show((1, 2500), (2, 5000))
    last = [frame for frame in capsys.readouterr().out.split("\r") if frame.strip()][-1]
    assert last.startswith(" 50%|")
    assert "step 5,000/10,000  return 1.5  2,500 steps/s  00:02 left" in last
