"""Each kind of action and observation, through a whole run and all that is done with one."""

import json

import numpy as np
import pytest
import tensorflow as tf

import rlfw
from rlfw.storage.run_folder import RunFolder
from rlfw.testing import check_agent, check_env
from tests.plugins.making import local
from tests.runs import COMPOSER, at_step, ending, kill, tiny
from tests.strict_envs import Strict

MEMORY = "agent.recurrent=true agent.sequence_length=3 agent.memory_units=4"
CASES = {
    "ppo": (f"agent=ppo {MEMORY}", {"actions": "multi", "masks": "info", "pictures": True}),
    "sac": ("agent=sac buffer=prioritized agent.n_step=3", {"actions": "box"}),
    "dqn": ("agent=dqn", {"masks": "method", "pictures": True}),
    "pqn": (f"agent=pqn {MEMORY}", {"masks": "observation"}),
    "ppo, discrete": (f"agent=ppo {MEMORY}", {"masks": "observation"}),
    "ppo, unbounded": ("agent=ppo", {"actions": "unbounded"}),
    "ppo, dict": ("agent=ppo agent.value_network=shared", {"actions": "dict"}),
    "sac, pictures": ("agent=sac buffer=deque", {"actions": "dict", "pictures": True}),
    "sac, fifo": ("agent=sac buffer=fifo", {"actions": "box"}),
    "pqn, pictures": (f"agent=pqn {MEMORY}", {"masks": "info", "pictures": True}),
    "rainbow": ("agent=rainbow", {"masks": "info", "pictures": True}),
    "qr_dqn": ("agent=qr_dqn", {"masks": "observation"}),
    "munchausen": ("agent=munchausen", {"masks": "info"}),
}


def strict(**arguments):
    given = (f"env.kwargs.{name}={value}" for name, value in arguments.items())
    return ["env=gym", "env.id=tests.strict_envs:Strict-v0", *given]


def overrides_of(case):
    (agent, *more), arguments = CASES[case][0].split(), CASES[case][1]
    return tiny("gym", agent.removeprefix("agent="), *strict(**arguments)[1:], *more)


def each_case(*quick):
    return lambda test: pytest.mark.slow_except(case=quick)(
        pytest.mark.parametrize("case", CASES)(test)
    )


@each_case("sac", "pqn")
def test_a_killed_run_resumes_exactly(trained, cli, case):
    whole = trained(*overrides_of(case))
    assert (whole.status, whole.summary["updates"] > 0) == (0, True), whole.err
    with at_step(50, kill):
        cli("run", "run.dir=killed", *overrides_of(case), "checkpoint.every=38")
    resumed = cli("resume", "killed", folder="killed")
    assert ending(resumed.folder) == ending(whole.folder)


@each_case("ppo", "sac")
def test_the_loaded_policy_and_the_export_play_an_episode_alike(trained, cli, case):
    folder = trained(*overrides_of(case), "run.precision=float32").folder  # As an export is.
    env = Strict(**CASES[case][1])
    assert cli("export", str(folder), "-o", "model").status == 0
    policy, model = rlfw.load_policy(folder), tf.saved_model.load("model")
    inputs = json.loads((folder.parent / "model/policy.json").read_text())["inputs"]
    observation, _ = env.reset(seed=1)
    given = {"memory": np.zeros((1, 4), np.float32)} if "memory" in inputs else {}
    for _ in range(5):
        mask = env.mask if CASES[case][1].get("masks") in ("info", "method") else None
        action = policy.act(observation, action_mask=mask)
        encoded = policy._own.encoder.encode(observation)
        if isinstance(encoded, dict):
            given |= {f"observation_{name}": array[None] for name, array in encoded.items()}
        else:
            given["observation"] = encoded[None]
        if "action_mask" in inputs:
            given["action_mask"] = env.mask[None].astype(bool)
        served = model.signatures["serving_default"](**given)
        exported = policy._own.own_action(served["action"][0].numpy())
        for one, other in zip(*map(tf.nest.flatten, (exported, action)), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)
        if "memory" in inputs:
            given["memory"] = served["memory"]
            np.testing.assert_allclose(served["memory"], policy.state["memory"], atol=1e-5)
        observation = env.step(action)[0]
    if "action_mask" in inputs:
        with pytest.raises(tf.errors.InvalidArgumentError, match="allows no action"):
            model(**given | {"action_mask": np.zeros_like(given["action_mask"])})


@each_case("sac", "dqn")
def test_the_inspector_reads_the_buffer(trained, cli, case):
    folder = trained(*overrides_of(case)).folder
    found = json.loads(cli("inspect", str(folder), "--json").out)
    assert found["sound"]
    if found["buffer"]["size"]:
        codes = {check["code"] for check in found["buffer"]["checks"]}
        assert "action" in codes
        assert ("frames_stored" in codes) == ("pictures" in CASES[case][1])
    assert cli("inspect", str(folder), "-o", "page.html").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ppo", "sac", "pqn"])
def test_the_parts_pass_their_conformance_checks(case):
    check_env("gym", *strict(**CASES[case][1]))
    check_agent(case, *overrides_of(case), steps=40)


def test_a_loaded_policy_needs_its_mask_and_forgets_only_the_episodes_that_restart(trained):
    policy, env = rlfw.load_policy(trained(*overrides_of("ppo")).folder), Strict(**CASES["ppo"][1])
    rows, masks = [env.reset(seed=0)[0]] * 2, [env.mask] * 2
    with pytest.raises(rlfw.UsageError, match="Give the env's mask"):
        policy.act(rows)
    assert policy.act(rows, action_mask=masks).shape == (2, 2)
    start = policy.state["memory"]
    policy.act(rows, action_mask=masks, first=[True, False])
    assert (policy.state["memory"] == start).all(axis=1).tolist() == [True, False]
    with pytest.raises(rlfw.UsageError, match=r"Call reset\(\)"):
        policy.act(rows[0], action_mask=masks[0])


def test_a_loaded_policy_takes_a_mask_in_each_form_that_training_does(trained):
    policy, env = rlfw.load_policy(trained(*overrides_of("ppo")).folder), Strict(**CASES["ppo"][1])
    seen, each = env.reset(seed=0)[0], [[0, 1], [0, 0, 1]]
    for mask in (each, tuple(each), [0, 1, 0, 0, 1], np.array([[0, 1, 0, 0, 1]])):
        assert policy.act(seen, action_mask=mask).tolist() == [0, 7]
    for masks in ([each, each], ([each[0]] * 2, [each[1]] * 2)):
        assert policy.act([seen, seen], action_mask=masks, first=True).tolist() == [[0, 7]] * 2
    with pytest.raises(rlfw.UsageError, match="allows no action"):
        policy.act(seen, action_mask=[0, 0, 0, 0, 1], first=True)


@pytest.mark.parametrize(
    ("actions", "agent"),
    [("discrete", "dqn"), ("multi", "ppo"), ("box", "sac"), ("dict", "sac"), ("unbounded", "ppo")],
)
def test_an_env_alone_picks_the_agent_for_its_actions(actions, agent):
    assert COMPOSER.compose(strict(actions=actions)).config.agent.part.name == agent


def test_a_named_agent_stays_and_gets_the_tunings_for_the_actions():
    envs = (strict(actions=actions) for actions in ("discrete", "box", "unbounded"))
    agents = (COMPOSER.compose([*env, "agent=ppo"]).config.agent for env in envs)
    weights = [agent.settings.entropy_weight for agent in agents]
    assert weights == [0.01, 0, 0]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (strict(actions="mixed"), "mixes discrete and continuous actions"),
        ([*strict(actions="unbounded"), "agent=sac"], "entry 0 of this env's has none"),
        ([*strict(masks="late"), "agent=random"], "though its first reset had none"),
        (["agent=ppo", "buffer.capacity=1000"], "Raise it to 1024 or more"),
        (["agent=ppo", "agent.initial_std=0.5"], "no effect on discrete actions"),
        (["agent=pqn", "agent.memory_units=8"], "no effect with agent.recurrent=false"),
        (["agent=ppo", "agent.recurrent=true", "agent.batch_size=100"], "must be a multiple of"),
        (["env=bandit", "agent=pqn", "agent.recurrent=true"], "needs episodes"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(train, overrides, reason):
    run = train(*overrides)
    assert (run.status, reason in run.err) == (2, True), run.err


@pytest.mark.slow
def test_a_dense_policy_trains_beside_a_convolutional_value_network(train):
    local(
        "torsos",
        "def register(registry):\n"
        "    registry.add('value_network', 'c', lambda _, x, y: x.convolution('c', y, 32, 8, 4))\n",
    )
    networks = "agent.network=mlp", "agent.value_network=c", "env.frame_size=84", "run.xla=null"
    assert train(*tiny("breakout", "ppo"), *networks).summary["updates"] > 0


@pytest.mark.slow_except(agent=["ppo"])
@pytest.mark.parametrize(("agent", "value"), [("ppo", "value"), ("sac", "critic/1")])
def test_plugins_replace_the_policy_network_and_the_value_network_apart(train, agent, value):
    local(
        "torsos",
        "def register(registry):\n"
        "    registry.add('network', 'a', lambda _, layers, x: layers.dense('own_a', x, 3))\n"
        "    registry.add('value_network', 'b', lambda _, made, x: made.dense('own_b', x, 5))\n",
    )
    run = train(*tiny("pendulum", agent, "agent.network=a", "agent.value_network=b"))
    state = RunFolder(run.folder).checkpoint_store.newest("step", buffer=False).state()
    own = {name for name in state if "own_" in name and name.endswith("/kernel")}
    assert own >= {"agent/policy/own_a/kernel", f"agent/{value}/own_b/kernel"}
    assert f"agent/{value}/own_a/kernel" not in own
