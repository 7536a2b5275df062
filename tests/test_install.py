"""Installs the last commit with plain pip, and uses it outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
BREAKOUT = (
    "python -m rlfw run env=breakout buffer=uniform buffer.capacity=2000 run.steps=400 "
    "agent.learning_starts=200 eval.episodes=1 env.max_frames=400"
)
SHORT = "run.steps=1500 eval.episodes=1 launcher=parallel"


class Environment:
    def __init__(self, python, folder):
        subprocess.run([python, "-m", "venv", folder], check=True)
        self._variables = {
            name: value for name, value in os.environ.items() if name != "PYTHONPATH"
        }
        self._variables["PATH"] = f"{folder}/bin:{os.environ['PATH']}"

    def __call__(self, command, status=0):
        done = subprocess.run(
            command, shell=True, env=self._variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def environment(tmp_path):
    yield lambda python=sys.executable: Environment(python, tmp_path / "venv")
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)  # It takes gigabytes.


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is made from it."""
    folder = tmp_path_factory.mktemp("built")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "source"], check=True)
    Environment(sys.executable, folder / "venv")(
        f"pip install build && python -m build --outdir '{folder}' '{folder}/source'"
    )
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def summaries(pattern):
    return [json.loads(file.read_text()) for file in sorted(Path().glob(f"{pattern}/summary.json"))]


def train_and_sweep(shell):
    shell(f"{BREAKOUT} run.dir=breakout")
    assert [(run["status"], run["updates"]) for run in summaries("breakout")] == [("finished", 50)]
    shell(f"rlfw run -m experiment=cartpole seed=0,1 {SHORT} run.dir=sweep")
    assert [run["status"] for run in summaries("sweep/*")] == ["finished"] * 2


def test_the_sdist_and_the_wheel_carry_every_file(built):
    listing = [
        "git",
        "-C",
        ROOT,
        "ls-tree",
        "-r",
        "--name-only",
        "HEAD",
        "rlfw",
        "conf",
        "experiments",
    ]
    tracked = set(subprocess.check_output(listing, text=True).splitlines())
    assert {"rlfw/py.typed", "conf/config.yaml"} < tracked
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        assert tracked <= {name.partition("/")[2] for name in sdist.getnames()}
        assert {f"rlfw/{name.removeprefix('rlfw/')}" for name in tracked} <= set(wheel.namelist())


def test_the_wheel_runs_and_takes_a_new_plugin_and_an_extra(built, environment):
    shell = environment()
    shell(f"pip install '{built[1]}' && pip check")
    train_and_sweep(shell)

    _, install, test, _ = shell("rlfw new-plugin maze").splitlines()
    shell(install)
    assert "4 passed" in shell(test)
    mixed = "agent=maze_agent,dqn buffer=maze_buffer,deque"
    shell(f"rlfw run -m env=maze_env {mixed} {SHORT} run.dir=mix")
    assert [run["status"] for run in summaries("mix/*")] == ["finished"] * 4

    filming = "rlfw eval breakout --video play.gif"
    shell(shell(filming, status=2).splitlines()[-1])
    shell(filming)
    assert Path("play.gif").read_bytes().startswith(b"GIF")


def test_a_git_url_installs_and_runs(environment):
    shell = environment()
    shell(f"pip install 'git+{ROOT.as_uri()}'")
    train_and_sweep(shell)


def test_the_wheel_runs_on_python_313_and_says_how_to_add_tf_agents(built, environment):
    shell = environment(os.environ["PYTHON313"])
    assert shell("python --version").startswith("Python 3.13")
    shell(f"pip install '{built[1]}' && pip check")
    train_and_sweep(shell)

    bandit = "rlfw run env=bandit agent=tf_agents run.steps=500 run.dir=bandit"
    shell(shell(bandit, status=2).splitlines()[-1])
    shell(bandit)
    assert [run["status"] for run in summaries("bandit")] == ["finished"]


def test_the_lowest_versions_that_it_allows_run(built, environment):
    shell = environment()
    lowest = "uv pip install --python venv/bin/python --resolution lowest-direct --compile-bytecode"
    shell(f"pip install uv && {lowest} -r '{ROOT}/pyproject.toml' --extra video")
    shell(f"pip install --no-deps '{built[1]}'")
    train_and_sweep(shell)
    shell("rlfw eval breakout --video play.mp4 && rlfw inspect breakout -o buffer.html")
    Path("log.csv").write_text("x,action,propensity,reward\n" + "1,a,0.5,1\n2,b,0.5,0\n" * 20)
    shell("rlfw daily train model log.csv && rlfw daily evaluate model log.csv")
