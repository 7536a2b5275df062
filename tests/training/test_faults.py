"""What a run does about damaged files, a full disk, a second process and a failing part."""

import errno
import json
import os
import shutil
import signal
import time

import pytest

from rlfw.agents.q.learner import QLearner
from rlfw.storage.lock import locked
from rlfw.training.provenance import History
from tests.fakes import start
from tests.runs import LINEAR, at_step, contents, ending, flip_byte, interrupt, kill, tiny, truncate

BREAKOUT = tiny("breakout", "dqn", "agent.network=mlp", "run.steps=200", "checkpoint.every=50")
CARTPOLE = tiny("cartpole", "dqn", "run.steps=200", "checkpoint.every=50")
RUN = [*LINEAR, "run.steps=200", "checkpoint.every=50"]


def checkpoints(folder):
    return sorted(path.name.partition("-")[2] for path in folder.glob("checkpoints/0*"))


def test_it_keeps_the_last_few_checkpoints_and_the_best_policy(train):
    run = train(*RUN, "eval.every=40", "checkpoint.keep=2")
    best = max(run.rows("eval/mean_return"), key=lambda row: (row["eval/mean_return"], row["step"]))
    assert checkpoints(run.folder) == [f"best-{best['step']}", "step-150", "step-200"]
    assert run.summary["best_eval_return"] == best["eval/mean_return"]


def test_checkpoints_also_fall_due_by_time(train):
    run = train(*RUN, "checkpoint.every=0", "checkpoint.minutes=1e-9", "run.steps=8")
    assert checkpoints(run.folder) == ["best-8", "step-4", "step-6", "step-8"]


@pytest.mark.slow
def test_until_finished_drops_the_buffer_when_the_run_finishes(train):
    with at_step(120, interrupt):
        stopped = train(*BREAKOUT, "checkpoint.buffer=until_finished")
    finished = train("-m", *BREAKOUT, "checkpoint.buffer=until_finished")
    assert list(stopped.folder.rglob("*.zst"))
    assert not [*finished.folder.rglob("*.zst"), *finished.folder.rglob("buffer.npz")]
    assert checkpoints(finished.folder / "0") == ["best-200", "step-200"]


@pytest.mark.parametrize("damage", [flip_byte, truncate])
def test_a_damaged_checkpoint_is_passed_over_with_a_warning(train, cli, tmp_path, damage):
    with at_step(130, kill):
        train(*RUN)
    (file,) = tmp_path.glob("run0/checkpoints/*-step-100/state.npz")
    damage(file)
    resumed = cli("resume", "run0", folder="run0")
    assert f"warning: {file.relative_to(tmp_path)} does not match" in resumed.err
    assert resumed.summary["resumed_from"] == [50]
    assert ending(resumed.folder) == ending(train(*RUN).folder)
    assert "step-100.damaged" in checkpoints(resumed.folder)


def test_if_only_the_buffer_is_damaged_a_resume_without_it_is_offered(train, cli, monkeypatch):
    monkeypatch.setattr("rlfw.storage.checkpoint._SHARED_FROM_BYTES", 1)
    with at_step(130, interrupt):
        run = train(*RUN, "checkpoint.keep=1")
    (file,) = run.folder.rglob("*.zst")
    flip_byte(file)
    before, refused = contents(run.folder), cli("resume", "run0")
    assert (refused.status, contents(run.folder)) == (1, before)
    assert file.name in refused.err
    assert "rlfw resume run0 --without-buffer" in refused.err
    assert cli("resume", "run0", "--without-buffer").status == 0
    assert (run.summary["resumed_from"], run.summary["exact"]) == ([130], False)


@pytest.mark.parametrize("lost", ["state.npz", "checkpoints"])
def test_with_no_whole_checkpoint_the_file_is_named_and_the_metrics_stay(train, cli, lost):
    with at_step(30, interrupt):
        run = train(*RUN)
    (path,) = run.folder.rglob(lost)
    shutil.rmtree(path) if path.is_dir() else truncate(path)
    before, refused = contents(run.folder), cli("resume", "run0")
    assert (refused.status, contents(run.folder)) == (1, before)
    assert (lost in refused.err, "--without-buffer" in refused.err) == (True, False)


def test_a_full_disk_fails_the_run_clearly_and_it_resumes_once_there_is_room(
    train, cli, monkeypatch
):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, at_step(70, lambda: patch.setattr(os, "fsync", no_room)):
        run = train(*RUN)
    assert (run.status, run.summary["status"], run.summary["steps"]) == (1, "failed", 100)
    assert "the disk is full" in run.err
    assert "checkpoint of step 50: rlfw resume run0" in run.out
    cli("resume", "run0")
    assert ending(run.folder) == ending(train(*RUN).folder)


@pytest.mark.slow
@pytest.mark.parametrize("step", [70, 98])
def test_weights_that_turn_nan_never_replace_a_good_checkpoint(train, cli, monkeypatch, step):
    """From step 98, the checkpoint falls due before the next loss would show it."""
    agents, build = [], QLearner.__init__
    monkeypatch.setattr(
        QLearner, "__init__", lambda self, *a, **k: agents.append(self) or build(self, *a, **k)
    )
    with at_step(
        step, lambda: agents[0].variables["online/actions/bias"].assign([float("nan")] * 2)
    ):
        run = train(*CARTPOLE, "checkpoint.keep=1")
    assert (run.status, run.summary["status"]) == (1, "failed")
    assert f"at step {step + 2}" in run.summary["error"]
    assert checkpoints(run.folder) == ["step-50"]
    assert cli("resume", "run0").status == 0


def test_a_step_that_raises_leaves_the_last_checkpoint_and_names_its_step(train, tmp_path):
    with at_step(70, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        train(*RUN)
    summary = json.loads((tmp_path / "run0/summary.json").read_text())
    assert (summary["steps"], summary["error"]) == (70, "ZeroDivisionError: division by zero")
    assert checkpoints(tmp_path / "run0") == ["step-50"]


@pytest.mark.parametrize(("second", "saved"), [(signal.SIGINT, 50), (signal.SIGTERM, 70)])
def test_a_second_sigint_quits_without_saving_but_a_second_sigterm_does_not(train, second, saved):
    def twice():
        signal.raise_signal(second)
        time.sleep(0.1)
        signal.raise_signal(second)

    with at_step(70, twice):
        run = train(*RUN)
    assert (run.status, run.summary["status"]) == (128 + second, "interrupted")
    assert run.summary["checkpoint_step"] == saved


def test_a_folder_in_use_is_refused(train, cli, tmp_path):
    run = train(*tiny("cartpole", "random"))
    (tmp_path / "empty").mkdir()
    with locked(run.folder), locked(tmp_path / "empty"):
        for refused in cli("resume", "run0", "run.steps=99"), cli("run", "run.dir=empty"):
            assert (refused.status, f"in use by process {os.getpid()}" in refused.err) == (2, True)
        assert cli("eval", "run0").status == 0


@pytest.mark.slow
def test_a_killed_process_leaves_no_lock_and_ctrl_c_into_a_pipe_still_saves(cli, tmp_path):
    def wait_for(pattern, process):
        while not any(tmp_path.glob(pattern)):
            assert process.poll() is None
            time.sleep(0.02)

    with start("run", *tiny("cartpole", "random", "run.steps=1e9", "run.dir=run")) as process:
        wait_for("run/summary.json", process)
        assert "in use" in cli("resume", "run").err
        process.kill()
    with start("resume", "run") as process:
        wait_for("run/metrics.jsonl", process)
        process.stdout.close()  # As when the same Ctrl-C ends `tee`.
        process.send_signal(signal.SIGINT)
        process.wait()
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (process.returncode, summary["status"]) == (130, "interrupted")
    assert summary["checkpoint_step"] == summary["steps"]


@pytest.mark.parametrize("command", [["resume"], ["eval"], ["export", "-o", "out"]])
def test_a_newer_format_and_a_folder_without_a_run_are_refused(trained, cli, command):
    run = trained(*LINEAR)
    (run.folder / "summary.json").write_text('{"format_version": 99}')
    for folder, message in [
        ("run0", "format version 99"),
        ("nowhere", "does not exist"),
        (".", "such as run0"),
        ("run0/checkpoints", "Did you mean run0?"),
    ]:
        refused = cli(*command, folder)
        assert (refused.status, message in refused.err) == (2, True)


def test_a_config_that_lost_its_end_is_mended_from_the_checkpoint(train, cli):
    with at_step(130, interrupt):
        run = train(*RUN, "agent.ridge=3")
    config = run.folder / "config.yaml"
    config.write_text(config.read_text().partition("  ridge:")[0])
    assert cli("resume", "run0").status == 0
    assert ending(run.folder) == ending(train(*RUN, "agent.ridge=3").folder)


def test_an_edit_to_the_config_is_refused_or_recorded_as_an_override_is(train, cli):
    run = train(*RUN, "env.noise=0.9")
    config = run.folder / "config.yaml"
    text = config.read_text()
    config.write_text(text.replace("noise: 0.9", "noise: 0.1"))
    refused = cli("resume", "run0", "run.steps=220")
    assert (refused.status, "was trained with env.noise=0.9" in refused.err) == (2, True)
    config.write_text(text.replace("  steps: 200", "  steps: 220"))
    cli("resume", "run0")
    assert run.summary["changes"] == [{"step": 200, "key": "run.steps", "old": 200, "new": 220}]


def test_a_finished_run_makes_its_damaged_final_checkpoint_again(train, cli):
    run = train(*RUN)
    expected = ending(run.folder)
    truncate(*run.folder.glob("checkpoints/*-step-200/state.npz"))
    assert "step 150 is used" in cli("resume", "run0").err
    assert (ending(run.folder), "step-200" in checkpoints(run.folder)) == (expected, True)


def test_a_lost_summary_does_not_make_an_inexact_run_exact(train, cli):
    run = train(*RUN, "run.steps=100")
    cli("resume", "run0", "--without-buffer", "run.steps=150")
    truncate(run.folder / "summary.json")
    assert "summary of run0 is lost" in cli("resume", "run0", "run.steps=200").err
    assert (run.summary["resumed_from"], run.summary["exact"]) == ([100, 150], False)


def test_a_resume_that_is_stopped_before_its_first_step_leaves_the_checkpoint(
    train, cli, monkeypatch
):
    run = train(*RUN, "run.steps=100")
    before = contents(run.folder / "checkpoints")
    monkeypatch.setattr(History, "note_resume", lambda *all: interrupt())
    assert cli("resume", "run0", "--without-buffer", "run.steps=150").status == 128 + signal.SIGTERM
    assert contents(run.folder / "checkpoints") == before
