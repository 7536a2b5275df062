"""A model in Python, and as a SavedModel."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from threadpoolctl import threadpool_info, threadpool_limits

import rlfw
from rlfw.agents.bandit.blas import one_blas_thread
from rlfw.agents.bandit.frozen import FrozenNetwork
from rlfw.agents.bandit.network import NetworkTrainer
from rlfw.agents.bandit.settings import NeuralBanditSettings
from rlfw.core.specs import ArraySpec, Device, Discrete, EnvSpec
from tests.daily.logs import DATED, LINEAR, NEURAL, day, read, renamed, without, write

ARMS = [
    {"action": arm, "topic": topic, "length": length}
    for arm, topic, length in (("arts", "calm", 3), ("news", "loud", 1), ("sport", "loud", 2))
]
ROWS = [
    {"age": 31.5, "device": "phone", "member": True},
    {"age": None, "device": None, "member": None},
    {"age": 1e30, "device": "watch", "member": False},
]


@pytest.fixture
def model(daily):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR, "columns.available=null")
    return rlfw.load_model("m")


@pytest.mark.parametrize(
    "row",
    [
        *ROWS,
        {" AGE ": "31.5", "Device": " phone ", "member": "Yes", "other": object},
        {"age": np.float32(31.1), "device": np.str_("desk"), "member": np.True_},
        {"age": "$1,234.5", "device": 12.0, "member": 1},
        {"age": math.nan, "device": "", "member": "NA"},
        {"age": np.int64(-3), "device": 7, "member": 0.0},
    ],
)
def test_a_row_scores_the_same_alone_and_in_a_table(model, row):
    (in_table,) = model.act_table(without([row], "other"), scores=True, seed=1).to_pylist()
    choice = model.act(row, seed=1)
    assert (choice.action, choice.propensity) == (in_table["action"], in_table["propensity"])
    assert choice.scores == {arm: in_table[f"score:{arm}"] for arm in model.arms}
    assert choice.propensity == choice.probabilities[choice.action]


def test_every_kind_of_table_gets_the_commands_decisions(daily, model):
    daily("act", "m", "a.csv", "-o", "out.csv", "seed=5")
    shutil.rmtree("m")  # A loaded model needs no folder.
    arrow = pa.Table.from_pylist(day(1))
    for table in ("a.csv", Path("a.csv"), day(1), arrow, arrow.to_pydict()):
        drawn = model.act_table(table, seed=5)["action"].to_pylist()
        assert drawn == [row["action"] for row in read("out.csv")]


def test_it_draws_afresh_among_the_arms_given_and_the_first_model_keeps_its_own(model):
    today = model.with_arms([7, "fresh"])
    assert {today.act(ROWS[0]).action for _ in range(60)} == {"7", "fresh"}
    assert model.arms == ["arts", "news", "sport"]


def test_a_row_may_list_its_arms(daily):
    rows = [row | {"offer": ""} for row in day(1)]
    daily("train", "m", write("a.csv", rows), *DATED, *LINEAR, "columns.available=offer")
    model = rlfw.load_model("m")
    for offer in (["news", "sport"], "news|sport"):
        assert model.act(ROWS[0] | {"offer": offer}).probabilities.keys() == {"news", "sport"}
        with pytest.raises(rlfw.UsageError, match="has in stock, but no offer"):
            model.act(ROWS[0] | {"in stock": offer})
    with pytest.raises(rlfw.UsageError, match='"newz", which is no arm'):
        model.act(ROWS[0] | {"offer": ["newz"]})
    assert model.with_arms(["news", "arts"]).act(ROWS[0] | {"offer": offer}).propensity == 1
    with pytest.raises(rlfw.UsageError, match="leaves none"):
        model.act(ROWS[0] | {"offer": []})


@pytest.mark.parametrize(
    ("row", "message"),
    [({"age": 3}, "has no column device"), (ROWS[0] | {"age": "old"}, "not a finite number")],
)
def test_a_bad_row_is_refused_with_its_column(model, row, message):
    with pytest.raises(rlfw.UsageError, match=message):
        model.act(row)


@pytest.mark.slow
def test_a_linear_model_serves_without_tensorflow(model):
    script = "import rlfw, sys; rlfw.load_model('m').act_table('a.csv'); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"tensorflow" not in printed.stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize("agent", [LINEAR, NEURAL, (*NEURAL, "agent.exploration=thompson")])
def test_the_export_gives_the_models_probabilities_for_arms_that_it_never_met(daily, cli, agent):
    log = write("a.csv", renamed(day(1, 333), age="Age (years)", member="class"))
    daily("train", "m", log, "--arms", write("arms.csv", ARMS), *DATED, *agent)
    assert cli("export", "m", "-o", "out").status == 0
    arms = [{"action": "noon", "topic": "new", "length": None}, *ARMS[::-1]]
    rows = renamed(ROWS, age="Age (years)", member="class")
    model = rlfw.load_model("m").with_arms(arms)

    given = {"arms": tf.constant(model.arms)}
    for name, spec in json.loads(Path("out/policy.json").read_text())["inputs"].items():
        if "column" in spec:
            table = arms if spec["of"] == "arm" else renamed(rows, **{"Age (years)": "age (years)"})
            cells = [row[spec["column"]] for row in table]
            text = spec["kind"] == "category"
            given[name] = tf.constant([c or "" for c in cells] if text else np.array(cells, float))
    loaded = tf.saved_model.load("out")
    served = loaded.signatures["serving_default"](**given)
    for number, row in enumerate(rows):
        choice = model.act(row)
        for output, own in (("probabilities", choice.probabilities), ("scores", choice.scores)):
            expected = [own[arm] for arm in model.arms]
            np.testing.assert_allclose(served[output][number], expected, rtol=1e-4, atol=1e-5)
    mask = tf.constant([[True, False, False, False]] * 3)
    masked = loaded.signatures["with_available"](**given, available=mask)
    np.testing.assert_allclose(masked["probabilities"], [[1, 0, 0, 0]] * 3)
    assert served["model_version"].numpy().tolist() == [1] * 3


@pytest.mark.slow
def test_the_export_holds_no_rows(daily, cli):
    sizes = []
    for count in (100, 3000):
        daily("train", f"m{count}", write("a.csv", day(1, count)), *DATED, *NEURAL)
        assert cli("export", f"m{count}", "-o", f"out{count}", "--version", "1").status == 0
        sizes.append(sum(one.stat().st_size for one in Path(f"out{count}").rglob("*")))
    assert abs(sizes[1] - sizes[0]) < 2900  # Under a byte for each further row.


@pytest.mark.parametrize(("size", "arm_features"), [(3, 0), (200, 4)])
def test_a_network_that_only_acts_scores_as_the_one_that_was_trained(size, arm_features):
    spec = EnvSpec(
        observation=ArraySpec((size,)),
        action=Discrete(3),
        num_envs=1,
        changing_arms=True,
        arm_features=arm_features,
    )
    rng, settings = np.random.default_rng(0), NeuralBanditSettings(hidden_units=(8, 5))
    trainer, frozen = NetworkTrainer(settings, spec, 0, Device()), FrozenNetwork()
    state = {k: rng.normal(size=v.shape).astype(v.dtype) for k, v in trainer.get_state().items()}
    trainer.set_state(state)
    frozen.set_state(state)
    contexts, arms = (rng.random(shape, "f4") for shape in ((5, size), (3, arm_features)))
    inputs = contexts, np.array([0, 7, settings.slots(spec)]), arms
    for ours, expected in zip(frozen.embed(*inputs), trainer.embed(*inputs), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


def test_the_last_thread_to_finish_restores_the_threads_of_blas():
    def threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == before
