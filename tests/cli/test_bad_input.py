import pytest

from rlfw.machine import memory


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=brekout", "env=brekout does not exist. Did you mean env=breakout?"),
        ("buffer=unifrom", "Did you mean buffer=uniform?"),
        ("experiment=nature", "Did you mean experiment=nature_dqn?"),
        ("agent=muzero", "Choose from: bc, cql, dqn, linear_ts, linucb, munchausen,"),
        ("evn=pong", "evn is not a setting. Did you mean env?"),
        ("steps=5", "Did you mean run.steps?"),
        ("agnet.n_step=2", "Did you mean agent.n_step?"),
        ("agent.learning_rat=1", "Did you mean agent.learning_rate?"),
        (
            "+agent.lr=1",
            "agent.lr is not a setting of agent=dqn. Did you mean agent.learning_rate?",
        ),
        ("env=cartpole env.game=pong", "env.game is not a setting of env=gym."),
        ("run.stepz=1", "Did you mean run.steps?"),
        ("run=5", "run=5 names a section"),
        ("agent=null", "agent=null names no agent"),
        ("breakout", "Cannot read the override breakout"),
        ("seed=0,1", "Add -m to sweep"),
        ("hydra.run.dir=x", "Set run.dir"),
        ("seed=${nothing}", "nothing"),
        ("hydra.job.chdir=true", "does not use hydra.job.chdir"),
        ("hydra/launcher=none", "hydra/launcher=none does not exist"),
        ("env=space_invaders", "env=atari env.game=space_invaders"),
        ("env=gym env.id=a:b:c", "env.id=a:b:c is not a Gymnasium id"),
        ("seed=abc", "seed=abc must be a whole number"),
        ("run.steps=-5", "run.steps=-5 must be at least 1"),
        ("env.num_envs=0", "env.num_envs=0 must be at least 1"),
        ("device=tpu", "device=tpu is not a choice"),
        (
            "env=pong env.protocol=natrue",
            "env.protocol=natrue is not a choice. Did you mean nature?",
        ),
        (
            "env=atari env.game=breakoot",
            "env.game=breakoot is not an Atari game that ale-py has. Did you mean breakout?",
        ),
        (
            "env=gym env.id=Cartpole-v1",
            "env.id=Cartpole-v1 is not a Gymnasium id. Did you mean CartPole-v1?",
        ),
        ("env=gym env.id=Pendulum-v1 agent=dqn", "A Q agent needs discrete actions"),
        ("env=gym env.id=no_module:Env-v0", "env.id=no_module:Env-v0 cannot be made"),
        ("env=cartpole agent=neural_bandit", "A bandit agent ignores where an action leads"),
        ("env=cartpole agent.network=nature", "agent.network=nature needs frames"),
        ("env=pong env.frame_size=9 env.num_envs=1 buffer.capacity=9000", "Raise env.frame_size"),
        ("buffer.capacity=999", "agent.learning_starts=1000 is above buffer.capacity=999"),
        (
            "buffer.capacity=9 agent.learning_starts=0",
            "agent.batch_size=64 is above buffer.capacity=9",
        ),
        ("buffer.capacity=1e12", "buffer.capacity=1000000000000 needs"),
        ("gin.bindings=[nothing]", "gin.bindings: nothing"),
    ],
)
def test_a_mistake_is_named_in_a_few_lines_and_leaves_no_folder(train, overrides, message):
    run = train(*overrides.split())
    assert (run.status, run.folder.exists()) == (2, False)
    assert message in run.err
    assert len(run.err.splitlines()) <= 4


def test_a_missing_gpu_is_an_error_under_gpu_and_a_line_under_auto(train, monkeypatch):
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    refused = train("device=gpu")
    assert (refused.status, "device=gpu, but TensorFlow finds no GPU" in refused.err) == (2, True)
    assert train("agent=random", "run.steps=8").out.count("GPU") == 1


@pytest.mark.slow
def test_a_buffer_that_fits_only_compressed_is_told_so(train, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 2 * 10**9)
    overrides = [
        "env=breakout",
        "env.num_envs=1",
        "agent=random",
        "buffer=uniform",
        "buffer.capacity=1e6",
        "run.steps=4",
        "eval.episodes=0",
    ]
    assert (
        "needs 7.1 GB and 2.0 GB is free. Lower it, or set buffer.compress=true."
        in train(*overrides).err
    )
    assert train(*overrides, "buffer.compress=true").status == 0


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "summary.json", "run.log"])
def test_a_folder_that_holds_a_run_is_left_as_it_is(cli, tmp_path, name):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / name).write_text("precious")
    run = cli("run", "run.dir=old")
    assert (run.status, "run.dir=old already holds a run" in run.err) == (2, True)
    assert {file.name: file.read_text() for file in (tmp_path / "old").iterdir()} == {
        name: "precious"
    }


@pytest.mark.parametrize("folder", ["file", "file/below"])
def test_a_folder_that_cannot_be_made_is_refused(cli, tmp_path, folder):
    (tmp_path / "file").touch()
    run = cli("run", "agent=random", f"run.dir={folder}")
    assert (run.status, f"run.dir={folder} " in run.err) == (2, True)


@pytest.mark.parametrize(
    ("word", "message"),
    [("rnu", "Did you mean run?"), ("env=pong", "Did you mean rlfw run env=pong?")],
)
def test_a_wrong_command_is_refused(cli, word, message):
    run = cli(word)
    assert (run.status, message in run.err) == (2, True)
