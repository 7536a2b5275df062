import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import rlfw
from rlfw.plugin import Observation
from tests.plugins.making import local, write
from tests.plugins.test_stateful_layers import PLUGIN
from tests.runs import tiny

ROWS = 1000
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))
ENVS = """
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

class Mixed(gymnasium.Env):
    observation_space = spaces.Dict(
        view=spaces.Box(0, 255, (16, 16, 3), np.uint8), place=spaces.Box(-9, 9, (2,))
    )
    action_space = spaces.MultiDiscrete([3, 4])

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), action[0], False, False, {}

def scaled():
    return gymnasium.wrappers.NormalizeObservation(CartPoleEnv())

gymnasium.register("OnnxMixed-v0", Mixed, max_episode_steps=5)
gymnasium.register("OnnxScaled-v0", scaled, max_episode_steps=20)
"""
CASES = {
    **{agent: ("cartpole", agent) for agent in ("dqn", "qr_dqn", "munchausen", "rainbow", "ppo")},
    "sac": ("pendulum", "sac"),
    "continuous ppo": ("pendulum", "ppo"),
    "frames": ("pong", "rainbow", "agent.motion_gain=2"),
    "impala": ("pong", "pqn", "agent.network=impala"),
    "memory": ("cartpole", "pqn", "agent.recurrent=true", "agent.sequence_length=2"),
    "ppo's memory": ("cartpole", "ppo", "agent.recurrent=true", "agent.sequence_length=2"),
    "masks": ("gym", "dqn", f"env.id={TAXI}"),
    "ppo's masks": ("gym", "ppo", f"env.id={TAXI}"),
    "named arrays": ("gym", "ppo", "env.id=onnx_envs:OnnxMixed-v0"),
    "wrapper": ("gym", "dqn", "env.id=onnx_envs:OnnxScaled-v0"),
    "batch norm": ("cartpole", "dqn", "agent.network=mine"),
    "bandit": ("bandit", "neural_bandit"),
    "linear bandit": ("bandit", "linucb"),
}


def random_inputs(session):
    rng, inputs = np.random.default_rng(0), {}
    for one in session.get_inputs():
        shape = ROWS, *one.shape[1:]
        if "uint8" in one.type:
            inputs[one.name] = rng.integers(256, size=shape, dtype=np.uint8)
        elif "bool" in one.type:
            inputs[one.name] = rng.permuted(np.broadcast_to(np.arange(shape[1]) < 3, shape), axis=1)
        else:
            inputs[one.name] = rng.normal(0, 0.2, shape).astype(np.float32)
    return inputs


def exported(cli, *overrides):
    rlfw.run([*overrides, "run.dir=run", "run.precision=float32"], quiet=True)
    done = cli("export", "run", "-o", "policy.onnx")
    assert done.status == 0, done.err
    session = onnxruntime.InferenceSession("policy.onnx")
    inputs, names = random_inputs(session), [one.name for one in session.get_outputs()]
    return session, inputs, dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.slow_except(case=["dqn"])
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_the_policys_own_actions(cli, case):
    write("onnx_envs.py", ENVS)
    local("mine", PLUGIN)
    session, inputs, outputs = exported(cli, *tiny(*CASES[case]))
    policy, mask = rlfw.load_policy("run"), inputs.pop("action_mask", None)
    if "memory" in inputs:
        policy.state = {"memory": inputs.pop("memory")}
    named = {name.removeprefix("observation_"): rows for name, rows in inputs.items()}
    seen = Observation(named.get("observation", named), policy_state=policy.state, action_mask=mask)
    explores = case in (
        "bandit",
        "linear bandit",
        "frames",
        "impala",
    )  # The export's `action` is the greedy one.
    expected = policy.action_values(seen).argmax(axis=1) if explores else policy.act(seen)
    np.testing.assert_allclose(outputs["action"], expected, atol=1e-5)
    assert ("next_memory" in outputs) == bool(policy.state)
    description = json.loads(session.get_modelmeta().custom_metadata_map["policy.json"])
    assert description["outputs"].keys() == outputs.keys()


@pytest.mark.slow
def test_the_file_runs_where_tensorflow_cannot_be_imported(cli):
    _, inputs, outputs = exported(cli, *tiny("cartpole", "dqn"))
    np.save("rows.npy", inputs["observation"])
    script = """if True:
        import sys
        sys.modules.update(tensorflow=None, rlfw=None)
        import numpy, onnxruntime
        session = onnxruntime.InferenceSession("policy.onnx")
        print(session.run(["action"], {"observation": numpy.load("rows.npy")})[0].tolist())
    """
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == outputs["action"].tolist()
    before = Path("policy.onnx").read_bytes()
    assert "already exists" in cli("export", "run", "-o", "policy.onnx").err
    assert Path("policy.onnx").read_bytes() == before
