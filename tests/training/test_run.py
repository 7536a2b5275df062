"""Whole runs, in this process."""

import resource
import signal

import psutil
import pytest
import yaml
from tensorflow.python.framework import func_graph

from rlfw.envs.lockstep import Lockstep
from rlfw.storage.run_folder import RunFolder
from rlfw.training.assembly import assemble
from tests.fakes import BUFFERS
from tests.runs import COMPOSER, LINEAR, tiny


def test_the_run_folder_holds_what_the_docs_say(train):
    periods = ["run.steps=100", "eval.every=40", "eval.episodes=2"]
    run = train(*tiny("breakout", "dqn", "agent.network=mlp", *periods))
    assert {file.name for file in run.folder.iterdir()} == {
        "config.yaml",
        "operative.gin",
        "metrics.jsonl",
        "summary.json",
        "run.log",
        "checkpoints",
        "tensorboard",
        ".lock",
    }
    assert "env=breakout buffer=uniform agent=dqn" in run.out
    assert "env=breakout buffer=uniform agent=dqn" in (run.folder / "run.log").read_text()
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["env"]["sticky_actions"] == 0.25

    # Two envs, each capped at 20 steps a game.
    assert [(row["step"], row["train/length"]) for row in run.rows("train/return")] == [
        (40, 20)
    ] * 2 + [(80, 20)] * 2
    assert [row["step"] for row in run.rows("eval/return")] == [40, 40, 80, 80, 100, 100]
    assert run.rows("learn/loss")[-1]["learn/updates"] == 10
    assert run.rows("seconds") == run.rows("step")

    summary = run.summary
    assert (summary["format_version"], summary["frames"], summary["resumed_from"]) == (2, 400, [])
    assert summary["eval_return"] == run.rows("eval/mean_return")[-1]["eval/mean_return"]
    assert {"steps_per_second", "versions", "hardware", "git_commit"} <= summary.keys()


def test_the_peak_memory_is_that_of_the_process_and_a_resume_keeps_a_higher_one(train, cli):
    resident = psutil.Process().memory_info().rss
    run = train(*LINEAR)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert 0.99 * resident <= run.summary["peak_rss_bytes"] <= peak
    RunFolder(run.folder).write_summary(run.summary | {"peak_rss_bytes": 2 * peak})
    cli("resume", str(run.folder), "run.steps=80")
    assert (run.summary["steps"], run.summary["peak_rss_bytes"]) == (80, 2 * peak)


@pytest.mark.slow_except(agent=["linear_ts"])
@pytest.mark.parametrize(
    ("env", "agent"),
    [("breakout", "dqn"), ("cartpole", "dqn"), ("bandit", "neural_bandit"), ("news", "linear_ts")],
)
def test_the_weights_follow_the_seed_and_not_the_evaluations_or_the_container(train, env, agent):
    def weights(*more):
        return train(*tiny(env, agent, "run.xla=null", *more)).summary["weights_sha256"]

    first = weights("eval.episodes=0")
    assert weights("eval.every=20", "buffer=deque", "buffer.compress=true") == first
    assert weights("eval.episodes=0", "seed=1") != first


@pytest.mark.slow
@pytest.mark.parametrize("buffer", BUFFERS)
def test_no_graph_is_traced_once_the_parts_are_built(buffer, monkeypatch):
    config = COMPOSER.compose(tiny("breakout", "dqn", f"buffer={buffer}", "run.xla=null")).config
    with assemble(config) as assembly:
        monkeypatch.setattr(
            func_graph.FuncGraph, "__init__", lambda *_, **__: pytest.fail("traced")
        )
        list(assembly.trainer.run(300))
    assert assembly.trainer.updates == (296 - 16) // 8


@pytest.mark.slow
def test_the_daily_bandits_regret_falls_to_under_15(train):
    run = train("experiment=daily_bandit", "eval.episodes=0")
    days = [row["train/day_normalized_regret"] for row in run.rows("train/return")]
    assert days[0] == pytest.approx(100, abs=10)
    assert days[1] > days[3] > 2 > max(days[10:])
    assert (
        run.summary["normalized_regret"]
        == run.rows("train/return")[-1]["train/normalized_regret"]
        < 15
    )


def test_the_uniform_policys_regret_is_100(train):
    assert train("env=bandit", "agent=random").summary["normalized_regret"] == pytest.approx(
        100, abs=3
    )


@pytest.mark.slow
def test_a_run_says_how_few_updates_fifo_leaves(train):
    run = train(*tiny("cartpole", "dqn", "buffer=fifo", "agent.batch_size=32", "agent.n_step=1"))
    assert "left 1 of the 6 updates" in run.err


@pytest.mark.slow
def test_a_run_that_ends_before_its_first_update_says_so(train):
    assert (
        "before the first update, at step 24" in train(*tiny("cartpole", "dqn", "run.steps=10")).err
    )


def test_a_loss_that_is_not_finite_fails_the_run(train):
    unscaled = "agent.learning_rate=1e18 agent.layer_norm=false agent.normalize_rewards=false"
    unscaled += " agent.normalize_observations=false"
    run = train(*tiny("cartpole", "dqn", *unscaled.split()))
    assert (run.status, run.summary["status"]) == (1, "failed")
    assert "agent.learning_rate" in run.err
    assert run.rows("learn/loss")[-1]["learn/loss"] is None


def test_an_env_that_raises_leaves_a_failed_summary_and_its_traceback(train, tmp_path, monkeypatch):
    monkeypatch.setattr(Lockstep, "step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(*tiny("cartpole", "random"))
    assert '"status": "failed"' in (tmp_path / "run0/summary.json").read_text()
    assert '"steps": 0' in (tmp_path / "run0/summary.json").read_text()
    assert "ZeroDivisionError" in (tmp_path / "run0/run.log").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_run_between_steps_and_the_handler_is_put_back(
    train, monkeypatch, number
):
    handler, step = signal.getsignal(number), Lockstep.step
    if number == signal.SIGHUP and handler == signal.SIG_IGN:
        pytest.skip("under nohup, SIGHUP stays ignored")
    monkeypatch.setattr(Lockstep, "step", lambda *both: signal.raise_signal(number) or step(*both))
    run = train(*tiny("cartpole", "random"))
    assert (run.status, run.summary["status"], run.summary["steps"]) == (
        128 + number,
        "interrupted",
        2,
    )
    assert signal.getsignal(number) is handler


def test_runs_without_a_folder_get_one_each(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    for _ in range(2):
        assert "Results are in runs/now_bandit_random" in cli("run", *tiny("bandit", "random")).out
    assert sorted(p.name for p in (tmp_path / "runs").iterdir()) == [
        "now_bandit_random",
        "now_bandit_random_2",
    ]


def test_a_saved_config_repeats_its_run(train):
    first = train(*LINEAR, "seed=3")
    again = train("--config-path", str(first.folder))
    assert again.summary["weights_sha256"] == first.summary["weights_sha256"]
