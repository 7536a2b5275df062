"""A setting either takes effect or is refused."""

import re

import pytest

from tests.daily.logs import DATED, day, write
from tests.plugins.making import from_the_docs, local
from tests.runs import tiny
from tests.sweeps.folders import FORKS_JOBS, jobs

EPSILONS = "epsilon_start=0.5 epsilon_end=0.3 epsilon_steps=9 epsilon_delay=3"
LOSS = """
from rlfw.plugin import Errors

def loss(settings, online, target, batch):
    import tensorflow as tf

    chooser = online if {double} else target
    action = tf.argmax(chooser(batch.observation_t + 0), axis=1)
    goal = tf.gather(target(batch.observation_t), action, batch_dims=1)
    error = goal - online(batch.observation_tm1)[:, 0]
    return Errors(error**2 + online(batch.observation_t)[:, 0] ** 2, error)

def register(registry):
    registry.add("loss", "mine", loss)
"""


def named(text):
    return sorted(re.findall(r"agent\.(\w+)=\S+ has no effect", text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "switches", "idle"),
    [
        ("cartpole", "rainbow", "", f"{EPSILONS} loss=huber motion_gain=2 convolution_norm=true"),
        ("cartpole", "rainbow", "distributional=false", "atoms=5 min_return=-1 max_return=1"),
        ("breakout", "dqn", "network=mlp", "noise_scale=0.3 decay_steps=9 convolution_norm=true"),
        ("cartpole", "pqn", "", "noise_every=9"),
        ("bandit", "neural_bandit", "", "epsilon=0.5 greed=1 samples=3"),
        ("bandit", "neural_bandit", "exploration=squarecb", "alpha=3 epsilon=0.5"),
        ("bandit", "tf_agents", "", "batch_size=3 updates_per_day=2"),
    ],
)
def test_each_setting_that_is_refused_would_leave_the_weights_as_they_are(
    train, monkeypatch, env, agent, switches, idle
):
    plain = train(*tiny(env, agent, *(f"agent.{one}" for one in switches.split())))
    overrides = tiny(env, agent, *(f"agent.{one}" for one in f"{switches} {idle}".split()))
    run = train(*overrides)
    assert (run.status, run.folder.exists()) == (2, False)
    assert named(run.err) == sorted(one.partition("=")[0] for one in idle.split())
    monkeypatch.setattr("rlfw.config.idle.refuse", lambda idle: None)
    assert train(*overrides).summary["weights_sha256"] == plain.summary["weights_sha256"]


@pytest.mark.slow
def test_a_setting_that_is_switched_on_or_that_turns_off_is_taken(train):
    on = ["agent.noisy=false", "agent.epsilon_end=0.3", "agent.motion_gain=2", "agent.atoms=5"]
    off = ["agent.normalize_observations=false"]
    assert train(*tiny("breakout", "rainbow", *on, *off)).status == 0


@pytest.mark.slow_except(does=["False"])
@pytest.mark.parametrize(
    ("does", "statuses"), [("False", [2, 0]), ("True", [0, 2]), ("settings.double", [0, 0])]
)
def test_double_must_be_what_a_plugins_loss_does(train, does, statuses):
    local("mine", LOSS.format(double=does))
    mine = tiny("cartpole", "dqn", "agent.loss=mine")
    assert [train(*mine, f"agent.double={on}").status for on in ("true", "false")] == statuses


@pytest.mark.slow
@pytest.mark.parametrize(("reads", "idle"), [("0", ["epsilon_end"]), ("settings.epsilon_end", [])])
def test_a_plugins_rule_takes_the_settings_that_it_reads_however_late(train, reads, idle):
    rule = f"lambda settings, q, step: 0 * q + 0.5 + (step > 5000 and 0 * {reads})"
    local("even", f"def register(registry): registry.add('exploration', 'even', {rule})")
    run = train(*tiny("cartpole", "rainbow", "agent.exploration=even", "agent.epsilon_end=0.3"))
    assert (run.status, named(run.err)) == (2 * len(idle), idle)


@pytest.mark.slow
def test_a_plugins_head_and_a_variants_loss_refuse_what_they_replace(train):
    from_the_docs("rlfw_plugins/pooled.py"), from_the_docs("rlfw_plugins/advantage.py")
    for component, idle in (
        ("agent.head=ensemble", "dueling=true"),
        ("agent=advantage", "loss=huber"),
    ):
        run = train(*tiny("cartpole", "dqn", component, f"agent.{idle}"))
        assert f"agent.{idle} has no effect" in run.err


def test_gymnasiums_settings_are_refused_for_another_env(train):
    assert train("env=bandit", "gymnasium.pictures=none").status == 2


@pytest.mark.slow
def test_a_resume_refuses_a_change_without_effect(train, cli):
    run = train(*tiny("cartpole", "rainbow"))
    resumed = cli("resume", str(run.folder), "run.steps=80", "agent.epsilon_end=0.3")
    assert (resumed.status, named(resumed.err)) == (2, ["epsilon_end"])


@pytest.mark.slow
@pytest.mark.parametrize("search", [[], ["search=optuna", "hydra.sweeper.n_trials=2"]])
def test_a_sweep_refuses_a_setting_that_no_job_uses(train, search):
    sweep = train("-m", *tiny("bandit", "neural_bandit", "agent.greed=1,2"), *search)
    assert (sweep.status, named(sweep.err)) == (2, ["greed"])


@FORKS_JOBS
@pytest.mark.slow
@pytest.mark.parametrize("choice", ["agent=neural_bandit,linucb", "agent.exploration=squarecb,ucb"])
def test_a_baseline_runs_once_for_each_seed(train, choice):
    swept = [choice, "agent.greed=1,2", "seed=0,1"]
    fixed = ["env=bandit", "run.steps=9", "eval.episodes=0", "run.xla=false"]
    more = ["agent.exploration=squarecb"] * choice.startswith("agent=")
    sweep = train("-m", *fixed, *more, *swept)
    planned = jobs(sweep.folder)
    assert (sweep.status, "6 runs: 6 finished" in sweep.out) == (0, True)
    assert ["agent.greed" in job["varied"] for job in planned] == [True] * 4 + [False] * 2


@FORKS_JOBS
@pytest.mark.slow
def test_a_sweep_runs_a_plugins_loss_only_as_what_it_is(train):
    from_the_docs("rlfw_plugins/advantage.py")
    both = ["-m", *tiny("cartpole", "dqn")[2:], "env=cartpole", "agent=dqn,advantage"]
    assert named(train(*both, "agent.double=true").err) == ["double"]
    planned = jobs(train(*both, "agent.double=true,false").folder)
    assert [bool(job.get("skipped")) for job in planned] == [False, False, True, False]


@pytest.mark.slow
def test_a_daily_model_refuses_one_when_it_is_made_and_when_it_is_changed(cli):
    first = ["daily", "train", "m", str(write("a.csv", day(1, 40))), *DATED]
    assert named(cli(*first, "agent.alpha=2").err) == ["alpha"]
    assert cli(*first).status == 0
    later = cli("daily", "train", "m", str(write("b.csv", day(2, 40))), "agent.epsilon=0.1")
    assert (later.status, named(later.err)) == (2, ["epsilon"])
