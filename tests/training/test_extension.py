"""A run that is extended equals one that was longer from the start, whatever its first length."""

import pytest

from tests.runs import tiny
from tests.sweeps.folders import FORKS_JOBS, summary


@pytest.mark.slow_except(env=["cartpole"], agent=["dqn"])
@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("cartpole", "dqn"),
        ("cartpole", "rainbow"),
        ("cartpole", "pqn"),
        ("bandit", "dqn"),
        ("bandit", "pqn"),
        ("bandit", "neural_bandit"),
        ("bandit", "linear_ts"),
    ],
)
def test_a_first_length_between_two_steps_of_the_envs_changes_nothing(train, cli, env, agent):
    overrides = tiny(env, agent, "env.num_envs=5")
    whole, _ = train(*overrides), train(*overrides, "run.steps=39")
    extended = cli("resume", "run1", "run.steps=64", folder="run1")
    assert extended.summary["weights_sha256"] == whole.summary["weights_sha256"]


@FORKS_JOBS
@pytest.mark.slow
def test_a_sweep_is_extended_as_a_single_run_is(train, cli):
    overrides = tiny("cartpole", "dqn", "env.num_envs=5", "run.threads=1")
    train("-m", *overrides), train("-m", *overrides, "run.steps=39")
    cli("resume", "run1", "run.steps=64")
    whole, extended = summary("run0/0"), summary("run1/0")
    assert (extended["weights_sha256"], extended["exact"]) == (whole["weights_sha256"], True)
