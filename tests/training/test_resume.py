"""A run that was stopped and resumed is the run that was never stopped."""

import shutil
import signal
import subprocess
import sys

import pytest
import yaml

import tests.envs.test_gym  # noqa: F401  It registers Unrepeatable-v0.
from rlfw.machine import devices
from rlfw.storage.run_folder import RunFolder
from rlfw.training import evaluation, provenance
from tests.runs import (
    BANDITS,
    COMPOSER,
    LINEAR,
    VARIANTS,
    Killed,
    at_step,
    contents,
    ending,
    interrupt,
    kill,
    tiny,
)

LONGER = ["run.steps=200", "run.log_every=48", "eval.every=60", "env.num_envs=2"]
CARTPOLE = tiny("cartpole", "dqn", *LONGER)
BANDIT = [*LINEAR, *LONGER]
RESUMED = [
    ("breakout", "dqn", "buffer=uniform"),
    ("breakout", "dqn", "buffer=fifo"),
    ("breakout", "rainbow", "buffer=prioritized", "buffer.compress=true"),
    ("breakout", "pqn", "buffer=deque"),
    ("cartpole", "dqn", "buffer=prioritized"),
    *(("cartpole", agent) for agent in VARIANTS),
    *(("news", "linear_ts", f"buffer={buffer}") for buffer in COMPOSER.options("buffer")),
    ("breakout", "random"),
    ("cartpole", "random"),
    ("bandit", "dqn"),
    ("bandit", "neural_bandit", "buffer=fifo"),
    ("bandit", "tf_agents"),
    ("cartpole", "ppo"),
    ("pendulum", "sac"),
    ("cartpole", "scripted"),
    ("dataset", "bc"),
    ("dataset", "cql"),
    ("news", "random"),
    ("news", "linucb", "env.show_features=false", "agent.max_arms=20", "agent.discount=0.9"),
    ("news", "neural_bandit", "agent.exploration=thompson", "agent.memory=40", "agent.max_arms=20"),
    ("wheel", "neural_bandit", "agent.exploration=squarecb", "agent.discount=0.9", "buffer=deque"),
    ("classification", "neural_bandit", "agent.exploration=epsilon_greedy"),
    ("statlog", "tf_agents", "agent.algorithm=neural_epsilon_greedy", "agent.updates_per_day=2"),
    ("mushroom", "linucb"),
    ("logs", "neural_bandit", "buffer=deque", "buffer.capacity=10"),
]


@pytest.mark.parametrize(
    "parts",
    [("news", "linear_ts", "buffer=prioritized"), ("mushroom", "linucb", "buffer=deque")],
    ids=" ".join,
)
def test_a_run_without_graphs_resumes_exactly(train, cli, parts):
    with at_step(90, interrupt):
        stopped = train(*tiny(*parts, *LONGER))
    cli("resume", str(stopped.folder))
    assert (stopped.summary["resumed_from"], stopped.summary["exact"]) == ([90], True)
    assert ending(stopped.folder) == ending(train(*tiny(*parts, *LONGER)).folder)


@pytest.mark.parametrize(
    ("env", "has_bfloat16", "chosen"),
    [
        ("breakout", True, "mixed_bfloat16"),
        ("breakout", False, "float32"),
        ("cartpole", True, "float32"),
    ],
)
def test_a_run_keeps_the_precision_that_auto_chose_on_its_first_processor(
    train, cli, monkeypatch, env, has_bfloat16, chosen
):
    monkeypatch.setattr(devices, "_has_bfloat16", lambda *_: has_bfloat16)
    with at_step(32, interrupt):
        run = train(*tiny(env, "random", "buffer=deque", "eval.episodes=0"))
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["run"]["precision"] == chosen

    monkeypatch.setattr(devices, "_has_bfloat16", lambda *_: not has_bfloat16)
    resumed = cli("resume", str(run.folder))
    assert (run.summary["hardware"]["precision"], run.summary["changes"]) == (chosen, [])
    assert ("only emulates bfloat16" in resumed.err) == (chosen == "mixed_bfloat16")
    assert "emulates" not in cli("eval", str(run.folder), "--episodes", "1").err


@pytest.mark.parametrize(
    ("typed", "changes"), [("auto", []), ("mixed_float16", [("float32", "mixed_float16")])]
)
def test_a_resume_records_a_precision_only_if_it_differs(train, cli, typed, changes):
    with at_step(32, interrupt):
        run = train(*tiny("cartpole", "random", "buffer=deque", "eval.episodes=0"))
    assert cli("resume", str(run.folder), f"run.precision={typed}").status == 0
    assert [(change["old"], change["new"]) for change in run.summary["changes"]] == changes


@pytest.mark.slow
def test_every_env_agent_and_buffer_resumes_exactly_in_a_new_process(train):
    # Step 90 is inside an episode, a day, a period of the metrics and the fall of epsilon.
    expected = {}
    for env, agent, *more in RESUMED:
        overrides = tiny(env, agent, *more, *LONGER)
        with at_step(90, interrupt):
            stopped = train(*overrides)
        assert (stopped.status, stopped.summary["steps"]) == (128 + signal.SIGTERM, 90)
        expected[stopped] = ending(train(*overrides).folder)
    assert {agent for _, agent, *_ in RESUMED} == set(COMPOSER.options("agent"))
    assert {env for env, *_ in RESUMED} > set(BANDITS)

    script = "import sys, rlfw.cli.main as cli; sys.exit(any(cli.main(['resume', folder]) for folder in sys.argv[1:]))"  # noqa: E501
    subprocess.run([sys.executable, "-c", script, *(run.folder for run in expected)], check=True)
    for run, whole in expected.items():
        assert ending(run.folder) == whole
        assert (run.summary["resumed_from"], run.summary["exact"]) == ([90], True)


@pytest.mark.parametrize(
    ("overrides", "killed_at", "resumed_from"),
    [(BANDIT, 30, 0), (CARTPOLE, 130, 100)],
    ids=["the start", "a checkpoint"],
)
def test_after_a_kill_it_goes_on_from_the_last_checkpoint_or_the_start(
    train, cli, tmp_path, overrides, killed_at, resumed_from
):
    with at_step(killed_at, kill):
        train(*overrides, "checkpoint.every=50")
    with (tmp_path / "run0/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 1')
    resumed = cli("resume", "run0", folder="run0")
    assert resumed.summary["resumed_from"] == [resumed_from]
    assert ending(resumed.folder) == ending(train(*overrides).folder)
    seconds = [row["seconds"] for row in resumed.rows()]
    assert seconds == sorted(seconds)


def test_a_run_killed_while_it_starts_up_has_only_its_config_and_resumes(train, cli, tmp_path):
    whole = train(*BANDIT)
    (tmp_path / "run").mkdir()
    shutil.copy(whole.folder / "config.yaml", tmp_path / "run")
    assert ending(cli("resume", "run").folder) == ending(whole.folder)


@pytest.mark.parametrize("steps", [60, 200])
def test_an_evaluation_that_was_cut_short_is_made_again(train, cli, monkeypatch, steps):
    whole, evaluate = train(*BANDIT), evaluation.evaluate
    with monkeypatch.context() as patch:

        def arm():
            patch.setattr(evaluation, "evaluate", lambda *all: interrupt() or evaluate(*all))

        with at_step(steps, arm):
            stopped = train(*BANDIT)
    assert (stopped.summary["status"], stopped.summary["steps"]) == ("interrupted", steps)
    cli("resume", str(stopped.folder))
    assert ending(stopped.folder) == ending(whole.folder)


@pytest.mark.slow
def test_a_moved_folder_resumes_without_its_gin_files(train, cli, tmp_path):
    (tmp_path / "my.gin").write_text("dense_layers.activation = 'tanh'")
    whole = train(*CARTPOLE, "gin.files=[my.gin]")
    with at_step(90, interrupt):
        stopped = train(*CARTPOLE, "gin.files=[my.gin]")
    (tmp_path / "my.gin").unlink()
    stopped.folder.rename(tmp_path / "new [place]")
    resumed = cli("resume", "new [place]", folder="new [place]")
    assert ending(resumed.folder) == ending(whole.folder)
    assert not stopped.folder.exists()


@pytest.mark.slow_except(agent=["linucb"])
@pytest.mark.parametrize(
    ("env", "agent"), [("cartpole", "dqn"), ("bandit", "neural_bandit"), ("bandit", "linucb")]
)
def test_an_extended_run_is_the_longer_run_with_one_more_evaluation(train, cli, env, agent):
    whole, short = (train(*tiny(env, agent, *LONGER, f"run.steps={n}")) for n in (200, 110))
    assert cli("resume", str(short.folder), "run.steps=200").status == 0
    rows = ending(short.folder)["rows"]
    extra = [row for row in rows if row["step"] == 110 and any("eval/" in key for key in row)]
    assert len(extra) == 2
    assert [row for row in rows if row not in extra] == ending(whole.folder)["rows"]
    assert short.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert short.summary["changes"] == [{"step": 110, "key": "run.steps", "old": 110, "new": 200}]
    assert yaml.safe_load((short.folder / "config.yaml").read_text())["run"]["steps"] == 200


@pytest.mark.slow
def test_schedules_go_on_and_an_override_applies_from_the_resume(train, cli):
    run = train(*CARTPOLE, "run.steps=96", "agent.epsilon_steps=1000", "agent.epsilon_end=0")
    cli("resume", str(run.folder), "run.steps=144", "agent.learning_rate=0.5", "agent.decay_to=1")
    last = run.rows("learn/loss")[-1]
    # The mean over the updates at steps 104, 112, ... 144.
    assert (last["learn/epsilon"], last["learn/learning_rate"]) == (pytest.approx(0.876), 0.5)


def test_a_finished_run_is_left_as_it_is(train, cli):
    run = train(*tiny("cartpole", "random"))
    before = contents(run.folder)
    resumed = cli("resume", str(run.folder), "seed=0", "agent=random", "eval.every=5")
    assert (resumed.status, "raise run.steps" in resumed.out) == (0, True)
    assert "eval.every stayed as before" in resumed.err
    assert contents(run.folder) == before


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("seed=1", "seed=1 cannot apply"),
        ("env=pong", "env=pong cannot apply"),
        ("buffer.name=fifo", "buffer.name=fifo cannot apply"),
        ("experiment=cartpole", "experiment=cartpole cannot apply"),
        ("env.num_envs=4", "env.num_envs=4 cannot apply"),
        ("env.kwargs.a=1", "env.kwargs={'a': 1} cannot apply"),
        ("buffer.capacity=99", "saved with buffer.capacity=64"),
        ("agent.hidden_units=[9]", "agent.hidden_units=[9] cannot apply"),
        ("run.dir=other", "run.dir=other cannot apply"),
        ("run.steps=10", "run.steps=10 is below step 20"),
        ("run.steps=10,20", "must give one value"),
        ("agent.lr=1", "agent.learning_rate?"),
        ("seed.x=1", "seed.x is not a setting"),
        ("agent=dqn.x", "cannot apply"),
        ("run=3", "names a section"),
    ],
)
def test_an_override_that_cannot_apply_is_refused_by_name(trained, cli, override, named):
    run = trained(*CARTPOLE, stopped_at=20)
    before = contents(run.folder)
    refused = cli("resume", str(run.folder), override)
    assert (refused.status, named in refused.err) == (2, True), refused.err
    assert contents(run.folder) == before


@pytest.mark.slow
def test_without_its_buffer_a_run_says_so_and_refills_it_before_it_learns(train, cli):
    with at_step(96, interrupt):
        run = train(*CARTPOLE, "checkpoint.buffer=never")
    assert "will not be exact" in run.err
    assert not list(run.folder.rglob("buffer.npz"))
    assert "This resume is not exact" in cli("resume", str(run.folder)).err
    # The updates of steps 104 and 112 fall within learning_starts=16 of the resume.
    assert (run.summary["updates"], run.summary["exact"]) == ((200 - 16) // 8 - 2, False)


@pytest.mark.slow
def test_an_env_that_cannot_be_restored_starts_anew_and_leaves_no_false_transition(train, cli):
    overrides = ["env.id=Unrepeatable-v0", "agent.n_step=3", "agent.discount=0.5"]
    run = train(*tiny("gym", "dqn", *overrides, "run.steps=20", "eval.episodes=0"))
    resumed = cli("resume", str(run.folder), "run.steps=40")
    assert (resumed.status, "starts a new episode" in resumed.err) == (0, True)
    records = RunFolder(run.folder).checkpoint_store.newest(buffer=True).buffer()["records/0"]
    # The observation counts steps, so a window of k steps moves it by k and is discounted k times.
    moved = (records["next_observation"] - records["observation"]).ravel()
    assert (0.5**moved).tolist() == records["discount"].tolist()
    assert sorted(moved[records["truncated"]]) == [1, 1, 2, 2]
    assert len(records) == 40 - 4


def test_other_hardware_goes_on_with_a_warning(train, cli, monkeypatch):
    run = train(*tiny("cartpole", "random"))
    threads = run.summary["hardware"]["threads"]
    monkeypatch.setattr(provenance, "thread_count", lambda: 999)
    resumed = cli("resume", str(run.folder), "run.steps=80")
    assert f"had threads {threads}, and now has 999" in resumed.err
    assert (run.summary["status"], run.summary["exact"]) == ("finished", False)


def test_a_kill_just_before_the_last_summary_loses_nothing(train, cli, tmp_path, monkeypatch):
    overrides, write = [*BANDIT, "checkpoint.buffer=until_finished"], RunFolder.write_summary
    with monkeypatch.context() as patch:
        patch.setattr(
            RunFolder, "write_summary", lambda *both, last=False: kill() if last else write(*both)
        )
        with pytest.raises(Killed):
            train(*overrides)
    resumed = cli("resume", "run0", folder="run0")
    assert (resumed.err, ending(resumed.folder)) == ("", ending(train(*overrides).folder))
