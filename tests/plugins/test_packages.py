import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.fakes import TINY_DQN
from tests.plugins.making import from_the_docs, write


def rlfw(*arguments, cwd=None):
    command = [sys.executable, "-m", "rlfw", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.slow
def test_a_new_plugin_passes_its_own_tests_and_the_linter(maze):
    project = tomllib.loads(Path("maze/pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"rlfw.plugins": {"maze": "rlfw_maze:register"}}
    tested = subprocess.run([sys.executable, "-m", "pytest", "maze"], capture_output=True)
    assert b"4 passed" in tested.stdout, tested.stdout.decode()
    ruff = [sys.executable, "-m", "ruff", "check", "--select=E,F,B", "--line-length=100"]
    assert subprocess.run([*ruff, "maze", "site/rlfw_maze"]).returncode == 0
    assert len(Path("site/rlfw_maze/agent.py").read_text().splitlines()) <= 40


@pytest.mark.parametrize("name", ["9lives", "my maze", "é", "a" * 41, "plugins", "taken", "."])
def test_a_name_that_cannot_work_is_refused_and_nothing_is_written(cli, name):
    write("taken/mine.txt", "")
    assert cli("new-plugin", name).status == 2
    assert [str(path) for path in Path().rglob("*")] == ["taken", "taken/mine.txt"]


def test_a_name_may_have_a_dash_and_a_path(cli):
    assert cli("new-plugin", "deep/My-Maze").status == 0
    assert Path("deep/My-Maze/src/rlfw_my_maze/conf/env/My-Maze_env.yaml").is_file()
    assert os.listdir("deep") == ["My-Maze"]  # noqa: PTH208


@pytest.mark.slow
def test_plugins_mix_with_built_in_parts_in_parallel_and_resume_from_elsewhere(maze, tmp_path):
    file = from_the_docs("rlfw_plugins/advantage.py")
    arms = {"maze": ["agent=maze_agent"], "mine": ["agent=advantage", *TINY_DQN]}
    write("experiments/mixed.yaml", json.dumps({"sweep": {"arms": arms}}))
    quick = ["run.steps=64", "eval.episodes=1", "run.xla=false", "run.dir=sweep"]
    first = rlfw("run", "experiment=mixed", "env=maze_env", "launcher=parallel", *quick)
    assert first.returncode == 0, first.stdout + first.stderr

    file.write_text(file.read_text() + "# An edit.\n")
    (tmp_path / "elsewhere").mkdir()
    again = rlfw("resume", "../sweep", "seed=1", cwd="elsewhere")
    assert again.returncode == 0, again.stdout + again.stderr
    assert "advantage.py) has changed" in again.stderr
    summaries = (json.loads(Path(f"sweep/{job}/summary.json").read_text()) for job in range(4))
    used = [[plugin["name"] for plugin in summary["plugins"]] for summary in summaries]
    assert used == [["maze"], ["maze", "advantage"]] * 2

    file.unlink()
    refused = rlfw("resume", "sweep", "seed=2")
    assert refused.returncode == 2
    assert "agent=advantage is from the plugin advantage" in refused.stderr
