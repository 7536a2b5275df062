import shutil
from pathlib import Path

import numpy as np
import pytest

import rlfw
from rlfw.core.state import section
from rlfw.storage.run_folder import RunFolder
from tests.plugins.making import write
from tests.runs import COMPOSER, LINEAR, at_step, ending, kill, tiny
from tests.sweeps.folders import FORKS_JOBS

NO_UPDATE = ["run.steps=2", "eval.episodes=0"]
ENVS = """
import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

class Three(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Discrete(3)

    def step(self, action):
        return super().step(action % 2)

class Real(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        self.action_space.contains = lambda action: True

    def step(self, action):
        return super().step(int(action[0] > 0))

class Two(PendulumEnv):
    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-2, 2, (2,), np.float32)

gymnasium.register("Three-v0", Three, max_episode_steps=20)
gymnasium.register("Real-v0", Real, max_episode_steps=20)
gymnasium.register("Two-v0", Two, max_episode_steps=20)
gymnasium.register("Scaled-v0", lambda: gymnasium.wrappers.NormalizeObservation(CartPoleEnv()))
"""


def train(folder, *overrides):
    return rlfw.run([*overrides, f"run.dir={folder}"], quiet=True)


def state_of(run, part="agent"):
    return section(part, RunFolder(run.folder).checkpoint_store.newest(buffer=False).state())


@pytest.mark.slow_except(agent=["dqn"])
@pytest.mark.parametrize(
    ("env", "agent"),
    [
        *(("cartpole", agent) for agent in ("dqn", "rainbow", "pqn", "ppo")),
        *[("pendulum", "ppo"), ("pendulum", "sac"), ("pong", "dqn"), ("bandit", "neural_bandit")],
    ],
)
def test_a_run_starts_with_its_parents_weights_and_normalisers(env, agent):
    parent = train("parent", *tiny(env, agent))
    child = train("child", *tiny(env, agent, "seed=1", "run.init_from=parent", *NO_UPDATE))
    assert child.summary["updates"] == 0 < parent.summary["updates"]
    assert child.summary["weights_sha256"] == parent.summary["weights_sha256"]
    record = child.summary["parent"]
    assert (record["folder"], record["step"], record["afresh"]) == (str(parent.folder), 64, [])
    counts = [value for name, value in state_of(child).items() if name.endswith("mizer/updates")]
    assert agent == "neural_bandit" or (counts and not any(counts))


def test_the_target_network_starts_as_the_inherited_one():
    train("parent", *tiny("cartpole", "dqn"))
    state = state_of(train("child", *tiny("cartpole", "dqn", "run.init_from=parent", *NO_UPDATE)))
    for name, weight in section("online", state).items():
        np.testing.assert_array_equal(state[f"target/{name}"], weight)


@pytest.mark.slow_except(agent=["dqn"])
@pytest.mark.parametrize(
    ("env", "other", "agent", "network", "afresh"),
    [
        ("cartpole", "Three", "dqn", "online", ["the head"]),
        ("cartpole", "Three", "ppo", "policy", ["the head"]),
        ("cartpole", "Real", "ppo", "policy", ["the head"]),
        ("pendulum", "Two", "sac", "policy", ["the head", "the critics"]),
    ],
)
def test_with_other_actions_only_the_head_starts_afresh(env, other, agent, network, afresh):
    write("fine_envs.py", ENVS)
    parent = train("parent", *tiny(env, agent))
    changed = f"env.id=fine_envs:{other}-v0", "run.init_from=parent", *NO_UPDATE
    child = train("child", *tiny(env, agent, *changed))
    old, new = (section(network, state_of(run)) for run in (parent, child))
    np.testing.assert_array_equal(new["dense_0/kernel"], old["dense_0/kernel"])
    assert not np.array_equal(new["actions/kernel"], old["actions/kernel"])
    assert child.summary["parent"]["afresh"] == afresh
    assert "afresh, as the parent has none that fits: the head" in log_of(child)


def log_of(run):
    return (run.folder / "run.log").read_text()


@pytest.mark.parametrize("step", [2, 40])
def test_a_fine_tuned_run_resumes_exactly_without_its_parent(step):
    train("parent", *LINEAR)
    child = [*LINEAR, "seed=1", "run.init_from=parent", "checkpoint.every=32", "eval.every=16"]
    whole = train("whole", *child)
    with at_step(step, kill):
        train("cut", *child)
    shutil.rmtree("parent")
    resumed = rlfw.resume("cut", quiet=True)
    assert ending(resumed.folder) == ending(whole.folder)
    assert resumed.summary["parent"] == whole.summary["parent"]
    assert [row["step"] for row in whole.metrics if "eval/mean_return" in row][:2] == [0, 16]


@pytest.mark.slow
def test_the_statistics_of_a_normalising_wrapper_go_on():
    write("fine_envs.py", ENVS)
    run = tiny("cartpole", "dqn", "env.id=fine_envs:Scaled-v0", "env.max_episode_steps=20")
    parent = state_of(train("parent", *run), "env")
    child = state_of(train("child", *run, "run.init_from=parent", *NO_UPDATE), "env")
    assert child["pooled/counts"][0] == pytest.approx(parent["pooled/counts"][0] + 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["agent.hidden_units=[5]"], r"another network. Add 'agent.hidden_units=\[.*\]'$"),
        (["agent.normalize_observations=false"], "Add agent.normalize_observations=true$"),
        (["env.id=Acrobot-v1"], "Use observations of the same shape"),
        (["run.init_from=nowhere"], "run.init_from: .*nowhere does not exist"),
    ],
)
def test_a_parent_that_does_not_fit_is_refused_and_leaves_no_folder(change, message, tmp_path):
    train("parent", *tiny("cartpole", "dqn", *NO_UPDATE))
    with pytest.raises(rlfw.UsageError, match=message):
        train("child", *tiny("cartpole", "dqn", "run.init_from=parent", *change))
    assert not (tmp_path / "child").exists()


def test_a_bandit_refuses_a_parent_with_other_arms():
    train("parent", *LINEAR)
    with pytest.raises(rlfw.UsageError, match="of the same sizes"):
        train("child", *LINEAR, "run.init_from=parent", "env.num_arms=3")


def test_fine_tuning_explores_less_unless_told_otherwise():
    def agent(*overrides):
        return COMPOSER.compose(["run.init_from=parent", *overrides]).config.agent.settings

    assert agent().epsilon_start == 0.2
    assert agent("agent.epsilon_start=1").epsilon_start == 1
    assert agent("env=pendulum").warm_up == "policy"


@FORKS_JOBS
def test_a_seed_that_is_added_to_a_sweep_gets_its_own_parent(cli):
    for seed in range(2):
        train(f"parents/{seed}", *LINEAR, f"seed={seed}")
    sweep = "seed=0", "run.init_from=parents/${seed}", "run.stop_at=-1e9", "eval.every=16"
    assert cli("run", "-m", *LINEAR, *sweep, "run.dir=s").status == 0
    assert "parents/2 does not exist" in cli("resume", "s", "seed=2").err
    assert cli("resume", "s", "seed=1").status == 0
    summary = RunFolder(Path("s/1")).read_summary()
    assert (summary["parent"]["config"]["seed"], summary["stopped_by"]) == (1, "run.stop_at")
