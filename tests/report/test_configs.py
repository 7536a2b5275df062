"""Runs are told apart by what their code and data hold, and not by the names of those."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

from rlfw.report.configs import SplitConfig
from tests.fakes import TINY_DQN
from tests.plugins.making import local, write
from tests.report.folders import config, iqms, ranking, report, run, sweep
from tests.runs import LINEAR, tiny

ENV = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def step(self, action):
        from own_prices import PRICE
        observation, _, *rest = super().step(action)
        return observation, PRICE, *rest

gymnasium.register("Edited-v0", Mine)
"""
QUICK = ["agent=random", "buffer=deque", "run.steps=8", "env.num_envs=2", "eval.episodes=1"]


def plugin(sha256):
    return [{"name": "p", "origin": "", "local": True, "sha256": sha256, "parts": ["agent=dqn"]}]


def edit(file, text):
    """As a new process would see it."""
    write(file, text)
    gymnasium.registry.pop("Edited-v0", None)
    for name in ("own_env", "own_prices"):
        sys.modules.pop(name, None)


def test_a_run_of_an_edited_plugin_is_no_seed_of_the_old_one():
    for seed in range(3):
        run(1, seed=seed, plugins=plugin("a" * 64))
    run(9, seed=0, plugins=plugin("b" * 64))
    assert iqms(ranking()) == {"agent=dqn#bbbbbb": 9, "agent=dqn#aaaaaa": 1}


def test_of_true_repeats_the_newest_counts():
    for score, day in ((1, "02"), (2, "03"), (3, "01")):
        run(score, started_at=f"2030-01-{day}T00:00:00+00:00")
    assert list(iqms(ranking()).values()) == [2]


@pytest.mark.parametrize("chosen", ["float32", "mixed_bfloat16"])
def test_a_run_that_never_chose_a_precision_joins_those_that_did(chosen):
    run(1, {"run.precision": chosen}, hardware={"precision": chosen})
    run(2, {"run.precision": "auto"}, seed=1, hardware={"precision": chosen})
    run(None, {"run.precision": "auto"}, seed=2, status="failed", rows=[])
    assert [len(group.runs) for group in report().groups] == [3]


def test_a_job_that_has_not_started_joins_the_newest_content():
    sweep("s", {"uniform": [1, 2, None]})
    for job, sha256 in enumerate("ab"):
        file = Path(f"s/{job}/summary.json")
        more = {"plugins": plugin(sha256), "started_at": f"203{job}-01-01T00:00:00+00:00"}
        file.write_text(json.dumps(json.loads(file.read_text()) | more))
    assert [len(group.runs) for group in report("s").groups] == [1, 2]


def test_an_envs_source_is_copied_parts_its_runs_and_an_edit_is_named(train, cli, site):
    write(site / "own_env.py", ENV)
    edit(site / "own_prices.py", "PRICE = 1")
    for seed in (0, 1):
        train("env=gym", "env.id=own_env:Edited-v0", *QUICK, f"seed={seed}")
    assert "has changed" not in cli("eval", "run0").err
    edit(site / "own_prices.py", "PRICE = 100")
    train("env=gym", "env.id=own_env:Edited-v0", *QUICK, "seed=2")
    assert sorted(len(group.runs) for group in report(".").groups) == [1, 2]
    assert "env.id has changed" in cli("eval", "run0").err
    resumed = cli("resume", "run0", "run.steps=16", folder="run0")
    assert ("env.id has changed" in resumed.err, resumed.summary["exact"]) == (True, False)
    copies = [Path("run0/source", up, "own_prices.py").read_text() for up in ("", "from-step-8")]
    assert copies == ["PRICE = 1", "PRICE = 100"]
    assert len({group.task for group in report(".").groups}) == 3


def test_a_module_that_a_plugin_imports_counts_as_its_source(train, site):
    local(
        "mine",
        """
        def register(registry):
            import own_prices
            registry.add("agent", "mine", "rlfw.agents.random:RandomAgent")
        """,
    )
    for seed, price in enumerate((1, 22)):
        edit(site / "own_prices.py", f"PRICE = {price}")
        train("env=cartpole", *QUICK, "agent=mine", f"seed={seed}")
    assert len(report(".").groups) == 2
    assert Path("run0/source/rlfw_plugins/mine.py").is_file()


def test_data_counts_by_its_content_and_not_its_place(train):
    overrides = tiny("statlog", "linucb", "buffer=deque")
    (file,) = (Path(line.partition("=")[2]) for line in overrides if line.startswith("env.path"))
    train(*overrides)
    Path("other").mkdir()
    train(*overrides, f"env.path={shutil.copy(file, 'other')}", "seed=1")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    train(*overrides, "seed=2")
    assert sorted(len(group.runs) for group in report(".").groups) == [1, 2]


@pytest.mark.slow
def test_gin_files_count_with_those_that_they_include(train, cli):
    write("a.gin", "include 'b.gin'")
    for seed, activation in enumerate(("tanh", "tanh", "elu")):
        write("b.gin", f"dense_layers.activation = '{activation}'")
        train("env=cartpole", *TINY_DQN, "run.steps=32", "gin.files=[a.gin]", f"seed={seed}")
    resumed = cli("resume", "run0", "run.steps=64", folder="run0")
    assert ("gin.files has changed" in resumed.err, resumed.summary["exact"]) == (True, True)
    cli("resume", "run1", "run.steps=64"), cli("resume", "run2", "run.steps=64")
    assert sorted(len(group.runs) for group in report(".").groups) == [1, 2]


def test_a_report_says_which_runs_lost_their_buffer(train, cli):
    train(*tiny("cartpole", "dqn", "checkpoint.buffer=until_finished"))
    train(*LINEAR, "checkpoint.buffer=never")
    for folder in ("run0", "run1"):
        cli("resume", folder, "run.steps=80")
    cautions = [text for ranking in report(".").rankings for text in ranking.cautions]
    assert [text.rpartition(": ")[2] for text in cautions if "empty buffer" in text] == ["run0."]


def test_the_env_that_a_plugin_makes_by_its_id_counts_as_its_source(train, site):
    write(site / "own_env.py", ENV)
    maker = "lambda settings, seed: gym_env(lambda: make('own_env:Edited-v0'), seed, num_envs=1)"
    imports = "from gymnasium import make\nfrom rlfw.plugin import gym_env"
    local("mine", f"{imports}\ndef register(registry): registry.add('env', 'mine', {maker})")
    for seed, price in enumerate((1, 22)):
        edit(site / "own_prices.py", f"PRICE = {price}")
        train("env=mine", "agent=random", "run.steps=8", "eval.episodes=1", f"seed={seed}")
    assert len(report(".").groups) == 2


@pytest.mark.parametrize(("env", "pooled"), [("gym", True), ("call_centre", False)])
def test_workers_tell_runs_apart_only_in_a_plugins_env(env, pooled):
    few, many = (SplitConfig.of(config(0, {"env.name": env, "env.workers": n})) for n in (2, 20))
    assert (few.values == many.values) == pooled
