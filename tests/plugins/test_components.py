import csv
import json
from pathlib import Path

import pytest
import tensorflow as tf

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.core.errors import ForeignKeysError, MisfitError
from rlfw.machine import devices
from rlfw.plugin import Minibatch
from tests.fakes import TINY_ATARI, TINY_DQN
from tests.plugins.making import from_the_docs, local
from tests.runs import at_step, ending, interrupt, tiny

TINY = [*TINY_DQN, "run.steps=64", "eval.episodes=1", "run.xla=false", "env.num_envs=2"]


def composed(*overrides):
    return Composer(default_registry()).compose(overrides).config


def component(kind, body):
    local("mine", f"{body}\ndef register(registry): registry.add({kind!r}, 'mine', component)")
    return f"agent.{kind}=mine"


def test_the_worked_example_is_short_and_has_public_names_only():
    lines = from_the_docs("rlfw_plugins/advantage.py").read_text().splitlines()
    assert len(lines) < 30
    assert [line.split()[1] for line in lines if line.startswith(("from rlfw", "import rlfw"))] == [
        "rlfw.plugin"
    ]


def test_the_worked_examples_loss_is_that_of_advantage_learning():
    from_the_docs("rlfw_plugins/advantage.py")
    agent = composed("agent=advantage", "agent.gap=0.5").agent
    batch = Minibatch(*map(tf.constant, ([[1.0, 4.0]], [0], [1.0], [0.5], [[6.0, 2.0]])))
    errors = agent.part.load().keywords["loss"](agent.settings, lambda x: 2 * x, lambda x: x, batch)
    assert errors.td_error.numpy().tolist() == [1 + 0.5 * 6 - 0.5 * (4 - 1) - 2]


@pytest.mark.slow_except(env=["pong"])
@pytest.mark.parametrize("env", ["cartpole", "pong", "bandit"])
def test_a_variant_gets_the_tunings_and_the_buffer_of_dqn(env):
    from_the_docs("rlfw_plugins/advantage.py")
    mine, dqn = (composed(f"env={env}", f"agent={name}").to_dict() for name in ("advantage", "dqn"))
    assert mine == dqn | {"agent": dqn["agent"] | {"name": "advantage", "gap": 0.5}}


def test_a_variants_own_default_wins_over_the_tunings():
    local(
        "mine",
        """
        from dataclasses import dataclass
        from rlfw.plugin import DQNSettings, RingBuffer, RingBufferSettings, dqn
        @dataclass(frozen=True, kw_only=True)
        class Settings(DQNSettings):
            n_step: int = 5
        def register(registry):
            registry.add("agent", "mine", dqn, Settings)
            registry.add("buffer", "ring", RingBuffer, RingBufferSettings)
        """,
    )
    config = composed("env=pong", "agent=mine", "buffer=ring")
    assert (config.agent.settings.n_step, config.agent.settings.batch_size) == (5, 32)
    assert config.buffer.settings.capacity == 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "overrides"),
    [
        ("advantage", ["agent=advantage", "agent.noisy=true"]),
        ("boltzmann", ["agent.exploration=boltzmann", "agent.softness=2"]),
        ("pooled", ["env=pong", *TINY_ATARI, "agent.network=pooled", "agent.head=ensemble"]),
    ],
)
def test_the_docs_components_change_training_and_resume_and_export(cli, train, file, overrides):
    from_the_docs(f"rlfw_plugins/{file}.py")
    whole = train(*TINY, *overrides)
    assert (whole.status, whole.summary["updates"]) == (0, 6)
    assert [plugin["name"] for plugin in whole.summary["plugins"]] == [file]
    with at_step(40, interrupt):
        stopped = train(*TINY, *overrides)
    assert stopped.summary["status"] == "interrupted"
    assert cli("resume", str(stopped.folder)).status == 0
    assert ending(stopped.folder) == ending(whole.folder)
    assert cli("export", str(whole.folder), "-o", "out").status == 0
    plain = train(*TINY, *(one for one in overrides if one.startswith(("env", "agent.noisy"))))
    assert plain.summary["weights_sha256"] != whole.summary["weights_sha256"]


Q_LEARNING = """
from rlfw.plugin import Errors, double_q_target, td_error
def component(settings, online, target, batch):
    q_t = target.q_values(batch.observation_t)
    goal = double_q_target(batch.reward_t, batch.discount_t, q_t, q_t)
    error = td_error(online.q_values(batch.observation_tm1), batch.action_tm1, goal)
    return Errors(error**2, error)
"""


@pytest.mark.slow
def test_a_plugins_loss_that_is_dqns_gives_dqns_weights(train):
    mine, dqn = train(*TINY, component("loss", Q_LEARNING)), train(*TINY, "agent.double=false")
    assert mine.summary["weights_sha256"] == dqn.summary["weights_sha256"]


@pytest.mark.slow_except(agent=["pqn"])
@pytest.mark.parametrize("agent", ["qr_dqn", "rainbow", "munchausen", "pqn"])
def test_every_q_agent_takes_a_plugins_loss(train, agent):
    constant = Q_LEARNING.replace("error**2", "0 * error + 7")
    overrides = tiny("cartpole", agent, "buffer=deque", component("loss", constant))
    assert train(*overrides).rows("learn/loss")[-1]["learn/loss"] == pytest.approx(7, rel=0.2)


@pytest.mark.slow
def test_a_loss_that_takes_a_distribution_for_action_values_is_told_what_to_call(train):
    run = train(*tiny("cartpole", "qr_dqn", component("loss", Q_LEARNING.replace(".q_values", ""))))
    assert run.status == 2
    assert "call online.q_values and target.q_values" in run.err


def test_another_agents_own_loss_is_a_key_that_a_sweep_leaves_out():
    with pytest.raises(ForeignKeysError, match="Choose from: quantile_huber") as refusal:
        composed("agent=qr_dqn", "agent.loss=huber")
    assert refusal.value.keys == {"agent.loss"}


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (
            "loss",
            "def component(s, online, target, batch): return batch.reward_t",
            "return Errors(",
        ),
        ("head", "def component(settings, env): return object()", "lacks build, q_values"),
        (
            "exploration",
            "def component(settings, q, step): return q * 0",
            "with rows that sum to 1",
        ),
        ("exploration", "def component(q): ...", "cannot be called"),
    ],
)
def test_a_component_that_breaks_its_contract_is_told_how(train, kind, body, cause):
    run = train(*TINY, component(kind, body))
    assert run.status
    assert cause in run.err


@pytest.mark.slow
def test_keras_own_layers_cannot_take_the_name_of_one_of_rlfws(train):
    layer = "keras.layers.Dense(4, name='dense_0')"
    network = component(
        "network", f"import keras\ndef component(settings, layers, x): return {layer}(x)"
    )
    assert train(*TINY, network).status == 0


def test_a_component_or_its_setting_is_a_misfit_for_an_agent_without_it():
    from_the_docs("rlfw_plugins/boltzmann.py")
    with pytest.raises(MisfitError, match="softness is not a setting"):
        composed("agent.softness=1")
    with pytest.raises(MisfitError):
        composed("env=bandit", "agent.exploration=boltzmann")
    with pytest.raises(ValueError, match="Did you mean boltzmann"):
        composed("agent.exploration=boltzman")
    with pytest.raises(ValueError, match=r"agent\.softness=0 must be above 0"):
        composed("agent=pqn", "agent.exploration=boltzmann", "agent.softness=0")


def test_a_tracker_gets_every_row_and_a_run_goes_on_without_it(cli, train):
    file = from_the_docs("rlfw_plugins/to_csv.py")
    quick = ["env=bandit", "agent=random", "run.steps=500"]
    run = train(*quick, "run.trackers=csv", "csv.file=mine.csv")
    written = list(csv.reader((run.folder / "mine.csv").read_text().splitlines()))
    assert len(written) == sum(len(row) for row in run.rows())
    other = train(*quick, "seed=1")
    report = cli("report", str(run.folder), str(other.folder), "--json")
    assert "csv" not in json.dumps(json.loads(report.out))

    Path(file).unlink()
    assert cli("eval", str(run.folder)).status == 0
    resumed = cli("resume", str(run.folder), "run.steps=750")
    assert "goes on without a tracker. run.trackers=csv is from the plugin to_csv" in resumed.err
    assert (run.summary["steps"], run.summary["exact"]) == (750, True)


def test_a_tracker_that_lacks_a_method_costs_a_warning(train):
    local("mine", "def register(registry): registry.add('tracker', 'mine', lambda *given: 0)")
    run = train("env=bandit", "agent=random", "run.steps=10", "run.trackers=mine")
    assert run.status == 0
    assert "run.trackers=mine of the plugin mine" in run.err
    assert "no attribute 'log'" in run.err


@pytest.mark.slow
def test_a_plugins_network_gets_float32_on_a_processor_with_bfloat16(train, monkeypatch):
    monkeypatch.setattr(devices, "_has_bfloat16", lambda *_: True)
    from_the_docs("rlfw_plugins/pooled.py")
    run = train(*TINY, "env=pong", *TINY_ATARI, "agent.network=pooled")
    assert run.summary["hardware"]["precision"] == "float32"
