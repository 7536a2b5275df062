import json

import pytest
import yaml

from tests.fakes import TINY_ATARI, TINY_DQN, start


@pytest.mark.slow_except(arguments=["run agent.learning_rat=1"])
@pytest.mark.parametrize(
    ("arguments", "status", "shown"),
    [
        ("--help", 0, "commands:"),
        ("run --help", 0, "atari, bandit, breakout"),
        ("run env=pong --cfg job", 0, "game: pong"),
        ("list", 0, "neural_bandit"),
        ("run env=brekout", 2, "env=breakout?"),
        ("run agent.learning_rat=1", 2, "agent.learning_rate?"),
        ("run buffer.capacity=10", 2, "agent.learning_starts"),
    ],
)
def test_help_and_mistakes_do_not_import_tensorflow(arguments, status, shown):
    process = start(*arguments.split(), python_flags=["-X", "importtime"])
    out, err = process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert (process.returncode, shown in out + err) == (status, True)
    assert "rlfw.cli" in imported
    assert not imported & {"tensorflow", "keras", "wandb"}


@pytest.mark.slow
def test_two_new_processes_train_quietly_to_the_same_weights(tmp_path):
    overrides = [
        "env=breakout",
        "buffer=uniform",
        *TINY_ATARI,
        *TINY_DQN,
        "run.steps=64",
        "eval.episodes=1",
        "device=cpu",
    ]
    processes = [start("run", *overrides, f"run.dir={seed}", PYTHONHASHSEED=seed) for seed in "12"]
    for process in processes:
        out, err = process.communicate()
        assert (process.returncode, err) == (0, "")
        first_words = {line.split()[0] for line in out.splitlines()}
        assert first_words - {"TF-Agents"} == {
            "env=breakout",
            "Training",
            "step",
            "Evaluation",
            "Finished",
            "Results",
        }
    first, second = (json.loads((tmp_path / seed / "summary.json").read_text()) for seed in "12")
    assert first["weights_sha256"] == second["weights_sha256"]


def test_hydras_flags_work_in_any_position(cli):
    shown = cli("run", "env=pong", "--cfg", "job", "seed=4", "-p", "env", "env.protocol=nature").out
    assert yaml.safe_load(shown)["noop_max"] == 30
    assert "tuned/dqn/atari" in cli("run", "env=pong", "--info", "defaults", "seed=4").out
    assert "sweeper" in cli("run", "--cfg", "hydra").out


def test_tab_completion_offers_the_options(cli, monkeypatch):
    monkeypatch.setenv("COMP_LINE", "rlfw run env=br")
    assert cli("-sc", "query=bash").out.split() == ["env=breakout"]


def test_list_shows_options_defaults_and_tuned_values(cli):
    everything = cli("list").out
    for text in (
        "breakout",
        "Atari Pong",
        "nature_dqn",
        "buffer.compress=false",
        "One of huber, squared",
        "eval.every",
    ):
        assert text in everything
    assert "buffer.capacity=1000000 " in cli("list", "env=pong").out
    assert [line.split()[0] for line in cli("list", "buffers").out.splitlines()] == [
        "buffer",
        "deque",
        "fifo",
        "prioritized",
        "uniform",
    ]
