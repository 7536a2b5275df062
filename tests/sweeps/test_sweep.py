"""Whole sweeps with the default launcher."""

import shutil
import signal
from pathlib import Path

import pytest

from rlfw.storage.lock import is_locked, locked
from rlfw.sweeps.task import Task
from tests.runs import contents, ending, tiny
from tests.sweeps.folders import (
    BANDIT,
    FORKS_JOBS,
    RANDOM,
    UNRULY,
    begin,
    config,
    is_dawdling,
    jobs,
    statuses,
    summary,
    wait_for,
)

pytestmark = FORKS_JOBS


@pytest.mark.slow
def test_each_job_gets_a_folder_and_the_weights_that_it_would_alone(train):
    sweep = train(*BANDIT, "buffer=uniform,fifo", "-m", "seed=0,1")
    configs = [config(sweep.folder / str(job)) for job in range(4)]
    assert [(c["buffer"]["name"], c["seed"]) for c in configs] == [
        ("uniform", 0),
        ("uniform", 1),
        ("fifo", 0),
        ("fifo", 1),
    ]
    assert ending(sweep.folder / "3") == ending(train(*BANDIT, "buffer=fifo", "seed=1").folder)
    assert summary(sweep.folder / "3")["resumed_from"] == []
    assert sweep.status == 0
    assert "  3  buffer=fifo seed=1     finished    500  normalised regret" in sweep.out
    assert "buffer=fifo" in (sweep.folder / "report.html").read_text()


@pytest.mark.slow
def test_gin_bindings_and_threads_stay_with_their_job(train):
    tanh = "gin.bindings=[\"dense_layers.activation='tanh'\"],[]"
    sweep = train("-m", *BANDIT, tanh, "run.threads=1,null")
    threads = [summary(sweep.folder / str(job))["hardware"]["threads"] for job in range(4)]
    alone = train(*BANDIT)
    assert threads == [1, alone.summary["hardware"]["threads"]] * 2
    assert ending(sweep.folder / "3") == ending(alone.folder) != ending(sweep.folder / "1")


@pytest.mark.slow_except(reason=["GB is free"])
@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("env=bandit,cartpole agent=neural_bandit", "this env is sequential"),
        ("env=bandit agent=random buffer.capacity=10,1e12", "GB is free"),
        ("env=bandit agent=dqn agent.batch_size=4 buffer.capacity=4,3", "above buffer.capacity"),
    ],
)
def test_parts_that_do_not_fit_are_skipped_with_the_reason(train, overrides, reason):
    sweep = train("-m", *overrides.split(), "run.steps=10", "eval.episodes=0", "run.xla=false")
    assert (sweep.status, statuses(sweep.folder)) == (0, ["finished", None])
    assert reason in jobs(sweep.folder)[1]["skipped"]
    assert any("skipped" in line and reason in line for line in sweep.out.splitlines())


@pytest.mark.slow_except(
    message=[
        "must be above 0",
        "No job of this sweep can run",
        "up to 10,000 jobs",
        "must be at most 1",
        "must maximize",
    ]
)
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=cartpole,brekout", "Did you mean env=breakout?"),
        ("env=atari env.game=pong,brekout buffer.capacity=9999", "Did you mean breakout?"),
        ("agent.learning_rate=1e-3,-1", "must be above 0"),
        ("agent.lerning_rate=1,2", "Did you mean agent.learning_rate?"),
        ("agent=random gin.files=[],[missing.gin]", "missing.gin"),
        ("agent=neural_bandit seed=0,1", "No job of this sweep can run"),
        ("device=cpu,gpu:99", "device=gpu:99"),
        ("agent.discount=interval(0,1)", "search=optuna"),
        ("seed=range(200) agent.n_step=range(1,200)", "up to 10,000 jobs"),
        ("seed=range(0)", "from 1 to 10,000 values"),
        ("launcher=serial,parallel", "share run.dir, the launcher"),
        ("launcher=parallel hydra.launcher.n_jobs=0", "would run nothing"),
        ("launcher=paralel", "Did you mean launcher=parallel?"),
        ("hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "one process"),
        ("experiment=dqn_ablation sweep.arm=no_double", "Did you mean no double?"),
        ("search=optuna agent.n_step=1,2 hydra.sweeper.storage=s.db", "must be a URL"),
        ("search=optuna +hydra.sweeper.search_space={a:{type:int}}", "Use hydra.sweeper.params"),
        ("search=optuna seed=0,1", "needs values to choose from"),
        ("search=optuna agent.discount=interval(0.5,1.5)", "must be at most 1"),
        ("search=optuna agent.discount=tag(log,interval(0,1))", "Optuna cannot search"),
        ("search=optuna agent.n_step=1,2 eval.episodes=0", "eval.episodes above 0"),
        ("search=optuna agent.n_step=1,2 hydra.sweeper.direction=minimize", "must maximize"),
    ],
)
def test_a_mistake_in_any_job_is_refused_before_the_first_starts(train, overrides, message):
    sweep = train("-m", *overrides.split())
    assert (sweep.status, sweep.folder.exists()) == (2, False)
    assert message in sweep.err


@pytest.mark.slow
def test_jobs_that_fail_in_any_way_leave_the_cause_and_the_others_go_on(train, cli):
    sweep = train("-m", *UNRULY, "env.kwargs.fault=raise,exit,vanish,segfault,kill,null")
    assert (sweep.status, statuses(sweep.folder)) == (1, ["failed"] * 5 + ["finished"])
    assert "5 of 6 jobs failed" in sweep.err
    causes = ["ZeroDivisionError", "SystemExit", "status 0", "Segmentation fault", "SIGKILL"]
    for job, cause in enumerate(causes):
        assert cause in summary(sweep.folder / str(job))["error"]
        assert cause in sweep.out
    for job in "013":
        assert 'unruly_env.py", line' in (sweep.folder / job / "output.log").read_text()

    Path("mended").touch()
    assert cli("resume", str(sweep.folder)).status == 0
    assert ending(sweep.folder / "4") == ending(sweep.folder / "5")


@pytest.mark.slow
def test_a_job_that_cannot_be_built_keeps_its_config_and_its_reason(train):
    small = "env=pong env.num_envs=1 env.frame_size=20 buffer.capacity=9000 agent.network=nature"
    sweep = train("-m", *small.split(), "run.steps=10")
    assert (sweep.status, config(sweep.folder / "0")["env"]["frame_size"]) == (1, 20)
    assert "Raise env.frame_size" in summary(sweep.folder / "0")["error"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_resumes_from_another_place_to_the_same_weights(cli, train, number):
    Path("dawdle").touch()
    process = begin("run", "-m", *UNRULY, "seed=0,1", "run.dir=sweep")
    wait_for(lambda: is_dawdling("sweep/0"), process)
    refused = cli("resume", "sweep")
    assert (refused.status, f"in use by process {process.pid}" in refused.err) == (2, True)
    process.send_signal(number)
    out, _ = process.communicate()
    wait_for(lambda: not is_locked(Path("sweep/0")))
    assert statuses("sweep") == ["interrupted", None]
    if number == signal.SIGTERM:
        assert (process.returncode, "rlfw resume sweep" in out) == (143, True)

    assert "which job 0 has reached" in cli("resume", "sweep", "run.steps=10").err

    Path("dawdle").unlink()
    shutil.move("sweep", "moved")
    assert cli("resume", "moved").status == 0
    assert summary("moved/0")["resumed_from"][0] >= 56
    for seed in range(2):
        assert ending(Path(f"moved/{seed}")) == ending(train(*UNRULY, f"seed={seed}").folder)


def test_a_resume_adds_seeds_and_leaves_finished_jobs_and_ids_alone(cli, train):
    sweep = train("-m", *RANDOM, "env.noise=0,1", "seed=0,1").folder
    shutil.rmtree(sweep / "1")
    before = contents(sweep / "0")
    assert cli("resume", str(sweep), "seed=1,7").status == 0
    configs = [config(sweep / str(job["id"])) for job in jobs(sweep)]
    assert [(c["env"]["noise"], c["seed"]) for c in configs] == [
        *[(0, 0), (0, 1), (1, 0), (1, 1)],
        *[(0, 7), (1, 7)],
    ]
    assert (statuses(sweep), contents(sweep / "0")) == (["finished"] * 6, before)


@pytest.mark.slow
def test_a_resume_extends_every_job_and_those_that_it_adds(cli, train):
    sweep = train("-m", *BANDIT).folder
    assert cli("resume", str(sweep), "run.steps=750").status == 0
    assert cli("resume", str(sweep), "seed=1").status == 0
    assert [summary(sweep / job)["steps"] for job in "01"] == [750, 750]


@pytest.mark.slow
def test_a_job_that_cannot_be_extended_stays_finished_and_says_why(cli, train):
    sweep = train("-m", *RANDOM).folder
    shutil.rmtree(sweep / "0/checkpoints")
    resumed = cli("resume", str(sweep), "run.steps=20")
    assert (resumed.status, statuses(sweep)) == (1, ["finished"])
    assert "could not be extended" in resumed.err


@pytest.mark.slow
def test_a_resume_refuses_what_cannot_apply_and_changes_nothing(cli, train):
    sweep = train("-m", *BANDIT, "agent.exploration=squarecb", "agent.greed=1,2").folder
    before = contents(sweep)
    for override, message in {
        "env.noise=1": "cannot apply",
        "agent.greed=3": "would make jobs alike",
        "device=gpu:99": "device=gpu:99",
        "seed=-1": "at least 0",
        "run.steps=600,700": "one value",
        "hydra.launcher.n_jobs=2": "Add launcher=NAME",
        "--without-buffer": "is for one job",
    }.items():
        refused = cli("resume", str(sweep), "seed=5", override)
        assert (refused.status, message in refused.err) == (2, True), refused.err
    assert contents(sweep) == before


@pytest.mark.slow
def test_a_job_that_another_process_has_is_waited_for(train):
    sweep = train("-m", *RANDOM, "seed=0,1").folder
    for job in "01":
        (sweep / job / "summary.json").unlink()
    with locked(sweep / "1"):
        process = begin("resume", str(sweep))
        wait_for(lambda: statuses(sweep) == ["finished", None], process)
    process.communicate()
    assert (process.returncode, statuses(sweep)) == (0, ["finished"] * 2)


@pytest.mark.parametrize("text", ["", "jobs: [", "format_version: 1\njobs: [{id: 3}]"])
def test_a_damaged_manifest_is_named(cli, text):
    Path("sweep.yaml").write_text(text)
    refused = cli("resume", ".")
    assert (refused.status, "sweep.yaml" in refused.err) == (1, True)


def test_a_sweeps_folder_is_not_used_twice(cli):
    arguments = ["run", *RANDOM, "run.dir=sweep"]
    assert [cli(*arguments, *more).status for more in (["-m"], ["-m"], [])] == [0, 2, 2]


def test_a_sweep_does_not_adopt_a_run_that_has_a_jobs_number(cli):
    cli("run", *RANDOM, "run.dir=sweep/7")
    refused = cli("run", "-m", *RANDOM, "run.dir=sweep")
    assert (refused.status, "sweep/7 already holds a run" in refused.err) == (2, True)


@pytest.mark.slow
def test_a_job_reuses_the_compiled_code_of_another_and_still_equals_a_lone_run(train, monkeypatch):
    run, compiled = Task._run, []

    def listing(task, *arguments):
        run(task, *arguments)
        compiled.append({file: file.stat().st_mtime_ns for file in task.scratch.glob("xla-*/*")})

    monkeypatch.setattr(Task, "_run", listing)
    task = tiny("cartpole", "dqn", "run.xla=true")
    sweep, alone = train(*task, "-m", "seed=0,1"), train(*task, "seed=1")
    assert compiled[0]
    assert compiled[1] == compiled[0]
    assert ending(sweep.folder / "1") == ending(alone.folder)
