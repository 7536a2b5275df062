"""Settings that another one switches off."""

import re
from pathlib import Path

import pytest

from tests.daily.logs import DATED, day, write
from tests.runs import tiny

EPSILONS = "epsilon_start=0.5 epsilon_end=0.3 epsilon_steps=9 epsilon_delay=3"


def named(text):
    return sorted(re.findall(r"agent\.(\w+) has no effect", text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "switches", "idle"),
    [
        ("cartpole", "rainbow", "", f"{EPSILONS} loss=huber motion_gain=2 convolution_norm=true"),
        ("cartpole", "rainbow", "distributional=false", "atoms=5 min_return=0 max_return=1"),
        ("breakout", "dqn", "network=mlp", "noise_scale=0.3 decay_steps=9 convolution_norm=true"),
        ("cartpole", "pqn", "", "noise_every=9"),
        ("bandit", "neural_bandit", "", "epsilon=0.5 greed=1 samples=3"),
        ("bandit", "neural_bandit", "exploration=squarecb", "alpha=3 epsilon=0.5"),
        ("bandit", "tf_agents", "", "batch_size=3 updates_per_day=2"),
    ],
)
def test_each_setting_that_is_warned_of_leaves_the_weights_as_they_are(
    train, env, agent, switches, idle
):
    plain = train(*tiny(env, agent, *(f"agent.{one}" for one in switches.split())))
    run = train(*tiny(env, agent, *(f"agent.{one}" for one in f"{switches} {idle}".split())))
    assert named(plain.err) == []
    assert named(run.err) == sorted(one.partition("=")[0] for one in idle.split())
    assert run.summary["weights_sha256"] == plain.summary["weights_sha256"]


@pytest.mark.slow
def test_a_setting_that_is_switched_on_is_not_warned_of(train):
    on = ["agent.noisy=false", "agent.epsilon_end=0.3", "agent.motion_gain=2"]
    run = train(*tiny("breakout", "rainbow", *on, "agent.convolution_norm=true", "agent.atoms=5"))
    assert (run.status, named(run.err)) == (0, [])


@pytest.mark.slow
def test_a_plugins_piece_may_read_any_setting(train):
    Path("rlfw_plugins").mkdir()
    Path("rlfw_plugins/even.py").write_text(
        "def register(registry):\n"
        "    registry.add('exploration', 'even', lambda settings, q, step: 0 * q + 0.5)\n"
    )
    run = train(*tiny("cartpole", "rainbow", "agent.exploration=even", "agent.epsilon_end=0.3"))
    assert (run.status, named(run.err)) == (0, [])


@pytest.mark.slow
def test_a_resume_warns_of_what_it_changes(train, cli):
    run = train(*tiny("cartpole", "rainbow", "agent.epsilon_start=0.5"))
    resumed = cli("resume", str(run.folder), "run.steps=80", "agent.epsilon_end=0.3")
    assert "warning: agent.epsilon_end has no effect with agent.noisy=true.\n" in resumed.err
    assert (resumed.status, named(resumed.err)) == (0, ["epsilon_end"])


@pytest.mark.slow
@pytest.mark.parametrize("search", [[], ["search=optuna", "hydra.sweeper.n_trials=2"]])
def test_a_sweep_warns_once_and_runs(train, search):
    sweep = train("-m", *tiny("bandit", "neural_bandit", "agent.greed=1,2"), *search)
    assert (sweep.status, named(sweep.err)) == (0, ["greed"])


@pytest.mark.slow
def test_a_daily_model_warns_when_it_is_made_and_when_it_is_changed(cli):
    first = cli("daily", "train", "m", str(write("a.csv", day(1, 40))), *DATED, "agent.alpha=2")
    later = cli("daily", "train", "m", str(write("b.csv", day(2, 40))), "agent.epsilon=0.1")
    assert (first.status, named(first.err)) == (0, ["alpha"])
    assert (later.status, named(later.err)) == (0, ["epsilon"])
