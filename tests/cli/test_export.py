import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlfw.config.discovery import default_registry
from rlfw.core.types import Observation
from rlfw.training.saved_policy import SavedPolicy
from tests.runs import contents, tiny

WITHOUT_RLFW = """
import sys
sys.modules["rlfw"] = sys.modules["tf_agents"] = None
import numpy as np, tensorflow as tf
tf.config.experimental.enable_op_determinism()
for name in sys.argv[1:]:
    model, rows = tf.saved_model.load(name), np.load(f"{name}.npy")
    served = model.signatures["serving_default"]
    parts = [model(rows[:1]), model(rows[1:8]), served(observation=tf.constant(rows[8:]))]
    np.savez(name, **{key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
"""
RUNS = {
    # A dense layer that is wide enough to have a gradient of its own.
    "breakout": tiny("breakout", "dqn", "agent.hidden_units=[8192]", "agent.eval_epsilon=0.2"),
    "cartpole": tiny("cartpole", "dqn", "agent.dueling=true", "run.xla=null"),
    "bandit": tiny("bandit", "neural_bandit"),
}


@pytest.mark.slow
def test_it_picks_the_agents_actions_in_a_process_without_rlfw(train, cli, tmp_path):
    expected, rng = {}, np.random.default_rng(0)
    for name, overrides in RUNS.items():
        run = train(*overrides)
        assert cli("export", str(run.folder), "-o", name).status == 0
        description = json.loads((tmp_path / name / "policy.json").read_text())
        assert description["weights_sha256"] == run.summary["weights_sha256"]
        given = description["inputs"]["observation"]
        rows = rng.normal(0, 3, (50, *given["shape"][1:])) * (40 if name == "breakout" else 1)
        np.save(
            name, rows := rows.astype(int if name == "breakout" else float).astype(given["dtype"])
        )
        saved = SavedPolicy.read(run.folder, [], default_registry(), best=False)
        with saved.built() as (_, agent):
            expected[name] = agent.policy(0)(Observation(rows))

    loaded = subprocess.run([sys.executable, "-c", WITHOUT_RLFW, *RUNS], capture_output=True)
    assert (loaded.returncode, b"WARNING:absl" in loaded.stderr) == (0, False), loaded.stderr
    for name, decision in expected.items():
        best = (decision.probabilities if decision.scores is None else decision.scores).argmax(1)
        assert name == "breakout" or len(set(best)) > 1
        with np.load(f"{name}.npz") as served:
            assert (
                served["greedy_action" if name == "bandit" else "action"].tolist() == best.tolist()
            )
            np.testing.assert_allclose(served["probabilities"], decision.probabilities, atol=1e-4)

    description = json.loads((tmp_path / "breakout/policy.json").read_text())
    assert description["inputs"] == {"observation": {"shape": [None, 4, 36, 36], "dtype": "uint8"}}
    assert description["actions"] == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    assert "Resize it to 36x36 with OpenCV's INTER_AREA." in description["preprocessing"]["steps"]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["neural_bandit", "linear_ts"])
def test_where_arms_change_it_takes_them_as_inputs(train, cli, agent):
    run = train(*tiny("news", agent))
    assert cli("export", str(run.folder), "-o", "out").status == 0
    with SavedPolicy.read(run.folder, [], default_registry(), best=False).built() as (env, built):
        observation = env.observe()
        expected, arms = built.policy(0)(observation), observation.arms
    served = tf.saved_model.load("out").signatures["serving_default"](
        observation=observation.values,
        arm_ids=arms.ids.astype(np.int64),
        available=arms.available,
        arm_features=arms.features,
    )
    np.testing.assert_allclose(served["scores"], expected.scores, atol=1e-5)
    np.testing.assert_allclose(served["probabilities"], expected.probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("agent", "out", "message"),
    [("random", "out", "no network"), ("linucb", "run0", "already exists")],
)
def test_what_cannot_be_exported_is_refused(train, cli, tmp_path, agent, out, message):
    train(*tiny("bandit", agent))
    before, refused = contents(tmp_path), cli("export", "run0", "-o", out)
    assert (refused.status, message in refused.err) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.slow_except(env=["breakout"], agent=["dqn"])
@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("breakout", "dqn"),
        ("cartpole", "rainbow"),
        ("bandit", "neural_bandit"),
        ("bandit", "linear_ts"),
        ("bandit", "linucb"),
    ],
)
def test_an_empty_batch_gets_empty_answers(train, cli, env, agent):
    cli("export", str(train(*tiny(env, agent)).folder), "-o", "out")
    given = json.loads(Path("out/policy.json").read_text())["inputs"]["observation"]
    answers = tf.saved_model.load("out")(np.zeros((0, *given["shape"][1:]), given["dtype"]))
    assert {len(answer) for answer in answers.values()} == {0}
