import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import hydra
import numpy as np
import pytest
from hydra.core.config_store import ConfigStore

import rlfw
from tests.runs import LINEAR, at_step, ending, tiny

CARTPOLE = tiny("cartpole", "dqn")


def test_a_result_holds_what_the_command_line_would_have_stored(train, capsys):
    result = rlfw.run(LINEAR, quiet=True)
    assert capsys.readouterr().out == ""
    assert result.folder.parent == Path.cwd() / "runs"
    command = train(*LINEAR)
    assert ending(result.folder) == ending(command.folder)
    assert result.summary["weights_sha256"] == command.summary["weights_sha256"]
    assert [row["step"] for row in result.metrics] == [row["step"] for row in command.rows()]


@pytest.mark.slow
def test_calls_from_several_threads_give_what_calls_in_turn_do():
    def weights(seed):
        result = rlfw.run([*CARTPOLE, f"seed={seed}"])
        assert (result.folder / "run.log").read_text().count("Finished") == 1
        return result.summary["weights_sha256"]

    with ThreadPoolExecutor(3) as pool:
        first, other, again = pool.map(weights, [0, 1, 0])
    assert first == again == weights(0) != other


@pytest.mark.slow
def test_a_new_process_is_left_as_it_was_by_a_run_and_by_a_mistake():
    program = f"""
import contextlib, logging, os, signal, sys, rlfw
def state():
    loggers = logging.getLogger(), logging.getLogger("rlfw")
    return (
        os.getcwd(), sys.stdout, sys.stderr, list(sys.argv),
        [(one.level, one.propagate, list(one.handlers)) for one in loggers],
        [signal.getsignal(number) for number in signal.valid_signals()],
    )
signal.signal(signal.SIGTERM, print)
before = state()
rlfw.run({CARTPOLE})
with contextlib.suppress(rlfw.UsageError):
    rlfw.run(["env=gym", "env.id=Pendulum-v1", "agent=dqn"])
assert state() == before, (state(), before)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_works_inside_a_hydra_application_and_leaves_that_its_config():
    ConfigStore.instance().store("theirs", {"size": 3}, "agent")
    with hydra.initialize(None, version_base="1.3"):
        assert rlfw.run(tiny("bandit", "random")).summary["steps"] == 64
        assert hydra.compose(None, ["+agent=theirs"]).agent.size == 3
    del ConfigStore.instance().repo["agent"]


def test_ctrl_c_saves_the_run_and_reaches_the_caller_who_can_resume():
    level = logging.getLogger("rlfw").level
    with at_step(40, lambda: os.kill(os.getpid(), signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        rlfw.run([*LINEAR, "run.dir=stopped"])
    assert logging.getLogger("rlfw").level == level
    resumed = rlfw.resume("stopped")
    assert resumed.summary["resumed_from"] == [40]
    assert ending(resumed.folder) == ending(rlfw.run(LINEAR).folder)
    assert rlfw.resume(resumed.folder, ["run.steps=80"]).summary["steps"] == 80


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("env=pong", "a list of KEY=VALUE"),
        ({"env": "pong"}, "a list of KEY=VALUE"),
        (["-m", "seed=0"], "a list of KEY=VALUE"),
        (["seed=0,1"], "make a sweep"),
        (["experiment=dqn_ablation"], "make a sweep"),
        (["agent.lr=1"], "Did you mean agent.learning_rate"),
    ],
)
def test_a_mistake_is_a_usage_error_and_leaves_no_folder(overrides, cause):
    with pytest.raises(rlfw.UsageError, match=cause):
        rlfw.run(overrides)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_loaded_policy_acts_as_the_export_does(cli):
    import tensorflow as tf

    folder = rlfw.run([*CARTPOLE, "agent.hidden_units=[32]"]).folder
    policy, seen = rlfw.load_policy(folder), np.random.default_rng(0).normal(0, 9, (50, 4))
    assert cli("export", str(folder), "-o", "out").status == 0
    expected = tf.saved_model.load("out")(seen.astype(np.float32))["action"].numpy().tolist()
    assert set(expected) == {0, 1}
    assert policy.act(seen).tolist() == [policy.act(row.tolist()) for row in seen] == expected
    env = gymnasium.make("CartPole-v1")
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))
    with pytest.raises(rlfw.UsageError, match=r"of the shape \(3,\), for Box.*\(4,\)"):
        policy.act(np.zeros((2, 3)))
