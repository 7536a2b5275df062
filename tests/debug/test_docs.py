"""The examples in the docs, as a reader would go through them."""

import re
import shlex
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.mark.slow
def test_the_planted_bug_is_found_as_the_page_says(cli, monkeypatch, tmp_path):
    Path("pole.py").write_text(*blocks("debugging.md", "python"))
    monkeypatch.syspath_prepend(tmp_path)
    velocities = []

    def prompt():
        scope = sys._getframe(1).f_globals
        velocities.extend(scope["next_observation"][0, [1, 3]])
        scope["off"]()

    monkeypatch.setattr(sys, "breakpointhook", prompt)
    lines = (line.replace("25000", "900") for line in blocks("debugging.md", "sh"))
    finished = [cli(*shlex.split(line)[1:]) for line in lines]
    assert [one.status for one in finished] == [0, 0, 0, 0]
    for shown in blocks("debugging.md", "text"):
        assert any(shown in one.out for one in finished)
    assert velocities == [0, 0]


def test_the_probe_in_python_prints_what_the_page_says(capsys):
    exec(*blocks("probes.md", "python"), {})
    assert [capsys.readouterr().out] == blocks("probes.md", "text")
