"""Recording and replaying Minari data sets, against the Minari library."""

import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import tensorflow as tf

import rlfw
from rlfw.agents.q.components import Minibatch, QNetwork
from rlfw.agents.q.heads import QHead
from rlfw.agents.q.losses import conservative_q_learning
from rlfw.agents.q.settings import CQLSettings
from rlfw.core.types import Decision
from rlfw.envs.dataset.env import DatasetEnv
from rlfw.envs.settings import DatasetSettings
from tests.fakes import TINY_ATARI
from tests.plugins.making import write
from tests.recordings import by_minari
from tests.runs import at_step, ending, kill, tiny

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))
QUICK = [
    *("env=dataset", "env.num_envs=2", "run.steps=64", "eval.episodes=1", "run.xla=false"),
    *("agent.hidden_units=[8]", "agent.batch_size=4", "agent.learning_starts=8"),
    *("agent.train_every=8", "agent.updates_per_round=2"),
]


@pytest.fixture(autouse=True)
def _minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.fixture
def record(cli):
    def recorded(*env, name="data-v0", episodes=3):
        quick = "agent=random", "run.steps=2", "env.num_envs=2", "eval.episodes=0"
        run = rlfw.run([*quick, *env], quiet=True).folder
        done = cli("eval", str(run), "--episodes", str(episodes), "--record", name, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    return recorded


def replayed(*paths, steps):
    env = DatasetEnv(DatasetSettings(path=paths, num_envs=1), seed=0)
    return [(env.observe(), env.step(Decision(np.zeros(1)))) for _ in range(steps)]


@pytest.mark.slow_except(env_id=["CartPole-v1"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", TAXI])
def test_minari_loads_a_recording_and_recovers_its_env(record, env_id):
    scored = record("env=gym", f"env.id={env_id}")
    dataset = minari.load_dataset("data-v0")
    env = dataset.recover_environment()
    assert (env.spec.id, dataset.total_steps) == (env_id, sum(scored["lengths"]))
    assert sorted(one.rewards.sum() for one in dataset) == pytest.approx(sorted(scored["returns"]))
    for episode in dataset:
        ends = episode.terminations | episode.truncations
        assert ends.nonzero()[0].tolist() == [len(episode) - 1]
        assert all(action in env.action_space for action in episode.actions)
        assert ("action_mask" in episode.infos) == (env_id == TAXI)
    run = rlfw.run([*QUICK, "env.path=data-v0"], quiet=True)
    assert run.summary["dataset"]["mean_return"] == pytest.approx(scored["mean_return"]["value"])


def test_a_recording_follows_the_envs_dynamics(record):
    record("env=cartpole")
    env, episode = gymnasium.make("CartPole-v1").unwrapped, minari.load_dataset("data-v0")[0]
    env.reset()
    env.state = episode.observations[0]
    reached = [env.step(action)[0] for action in episode.actions]
    np.testing.assert_allclose(reached, episode.observations[1:], atol=1e-4)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_each_pass_replays_every_step_of_minaris_own_data_set_once(data_format):
    name = by_minari(gymnasium.make("CartPole-v1", max_episode_steps=15), data_format)
    dataset = minari.load_dataset(name)
    theirs = [
        (*one.observations[n], one.actions[n], *one.observations[n + 1], *ends)
        for one in dataset
        for n, ends in enumerate(
            zip(one.terminations, one.truncations & ~one.terminations, strict=True)
        )
    ]
    ours = [
        (
            *seen.values[0],
            step.action[0],
            *step.next_observation[0],
            *step.terminated,
            *step.truncated,
        )
        for seen, step in replayed("theirs-v0", steps=2 * len(theirs))
    ]
    assert sorted(ours[: len(theirs)]) == sorted(ours[len(theirs) :]) == sorted(theirs)


def test_evaluation_has_the_data_sets_env_with_its_limit_and_wrappers():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=7, g=3.0)
    by_minari(gymnasium.wrappers.FrameStackObservation(env, 2))
    run = rlfw.run([*QUICK, "env.path=theirs-v0"], quiet=True)
    assert [row["eval/length"] for row in run.metrics if "eval/length" in row] == [7]
    assert rlfw.load_policy(run.folder).act(np.zeros((2, 3), np.float32)).shape == (1,)


@pytest.mark.slow_except(agent=["bc"])
@pytest.mark.parametrize("agent", ["bc", "cql"])
def test_a_run_on_two_data_sets_resumes_exactly_and_exports(record, cli, agent):
    record("env=cartpole", name="a")
    record("env=cartpole", "seed=1", name="b")
    run = [*QUICK, "env.path=[a,b]", f"agent={agent}", "checkpoint.every=24"]
    whole = rlfw.run([*run, "run.dir=whole"], quiet=True)
    with at_step(40, kill):
        rlfw.run([*run, "run.dir=cut"], quiet=True)
    assert ending(rlfw.resume("cut", quiet=True).folder) == ending(whole.folder)
    assert whole.summary["dataset"]["episodes"] == 6
    assert cli("export", "whole", "-o", "policy.onnx").status == 0


@pytest.mark.slow
def test_an_atari_game_is_recorded_and_evaluated_under_its_own_settings(record, cli):
    scored = record("env=breakout", *TINY_ATARI, episodes=1)
    run = rlfw.run([*QUICK, "env.path=data-v0", "agent=cql"], quiet=True)
    protocol = json.loads(cli("eval", str(run.folder), "--json").out)["protocol"]
    assert protocol.startswith(scored["protocol"])


@pytest.mark.slow
def test_bc_learns_a_good_policy_and_ppo_starts_from_it(cli):
    write("teacher_rule.py", "def act(seen): return int(seen @ [0.01, 0.1, 1, 0.5] > 0)")
    teacher = "agent=scripted", "agent.function=teacher_rule:act", "run.steps=16", "run.dir=teacher"
    rlfw.run([*teacher, "eval.episodes=0"], quiet=True)
    cli("eval", "teacher", "--episodes", "10", "--record", "data")
    network = "agent.hidden_units=[64,64]", "agent.activation=tanh"
    clone = ["env=dataset", "env.path=data", *network, "run.steps=20000", "run.dir=bc"]
    assert rlfw.run(clone, quiet=True).summary["eval_return"] >= 475
    tuned = rlfw.run(["agent=ppo", "run.init_from=bc", "run.steps=16"], quiet=True)
    assert tuned.summary["eval_return"] >= 475
    assert tuned.summary["parent"]["afresh"] == ["the value network"]


def test_cql_adds_the_gap_between_the_soft_maximum_and_the_recorded_action():
    batch = Minibatch(
        *map(tf.constant, ([[0.0, np.log(3).item()]], [0], [0.5], [0.0], [[0.0, 0.0]]))
    )
    network = QNetwork(lambda x: x, QHead(2))
    errors = conservative_q_learning(CQLSettings(conservatism=2), network, network, batch)
    assert errors.loss.numpy() == pytest.approx([0.5**2 / 2 + 2 * np.log(4)])


def edit_metadata(**changes):
    file = Path("theirs-v0/data/metadata.json")
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({name: one for name, one in metadata.items() if one is not None}))


def edit_episodes(name, value):
    with h5py.File("theirs-v0/data/main_data.hdf5", "a") as file:
        file["episode_1"][name][2] = value


def naming(entry_point):
    spec = {"id": "Other-v0", "entry_point": entry_point, "kwargs": {"path": "made"}}
    edit_metadata(env_spec=json.dumps(spec), eval_env_spec=None)


@pytest.mark.parametrize(
    ("damage", "more", "message"),
    [
        (lambda: None, ["env.path=."], "is no Minari data set"),
        (lambda: None, ["env.id=Acrobot-v1"], "Name an env that fits the data"),
        (lambda: edit_metadata(env_spec=None, eval_env_spec=None), [], "which env it is from"),
        (lambda: edit_metadata(action_space=None), [], "no action_space"),
        (lambda: naming("os:mkdir"), [], "os:mkdir is no class of Gymnasium env"),
        (lambda: edit_episodes("rewards", np.nan), [], r"Episode 1 .* rewards\[2\] = nan"),
        (lambda: edit_episodes("actions", 2), [], "Episode 1 .* an action outside"),
        (lambda: Path("theirs-v0/data/main_data.hdf5").write_text("x"), [], "Cannot read the data"),
    ],
)
def test_a_faulty_data_set_is_refused_with_the_cause(damage, more, message):
    by_minari(gymnasium.make("CartPole-v1"))
    damage()
    with pytest.raises(rlfw.UsageError, match=message):
        rlfw.run([*QUICK, "env.path=theirs-v0", "env.num_envs=3", *more], quiet=True)
    assert not Path("made").exists()


def test_agents_that_do_not_fit_are_refused():
    by_minari(gymnasium.make("CartPole-v1"))
    with pytest.raises(rlfw.UsageError, match="its own rollouts"):
        rlfw.run(["env=dataset", "env.path=theirs-v0", "agent=ppo"])
    with pytest.raises(rlfw.UsageError, match="imitates recorded actions"):
        rlfw.run(["env=cartpole", "agent=bc"])


def test_a_recording_overwrites_nothing_and_is_not_for_bandits(record, cli):
    record("env=cartpole", "run.dir=run")
    assert "already exists" in cli("eval", "run", "--record", "data-v0").err
    rlfw.run(tiny("bandit", "linucb", "run.dir=bandit"), quiet=True)
    assert "is a bandit" in cli("eval", "bandit", "--record", "other").err
    assert not Path("other").exists()
