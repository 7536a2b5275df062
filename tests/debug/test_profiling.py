import pytest
import tensorflow as tf

from rlfw.agents.q import losses
from tests.runs import ending, tiny


@pytest.mark.slow
def test_a_trace_names_the_loops_phases_and_changes_nothing(train):
    plain = train(*tiny("cartpole", "dqn"))
    run = train(*tiny("cartpole", "dqn", "debug.profile=[20,40]"))
    assert "Profiled steps 20 to 40." in run.out
    (trace,) = run.folder.glob("profile/plugins/profile/*/*.xplane.pb")
    for phase in ("env", "act", "add", "sample", "learn"):
        assert f"rlfw/{phase}".encode() in trace.read_bytes()
    assert ending(run.folder) == ending(plain.folder)


def test_a_range_that_the_run_never_reaches_is_said(train):
    run = train(*tiny("cartpole", "random", "debug.profile=[100,200]"))
    assert "ended before step 100, so nothing was profiled" in run.out + run.err


@pytest.mark.parametrize("steps", ["5", "[5]", "[9,5]"])
def test_a_range_needs_a_first_step_and_a_later_one(train, steps):
    run = train(f"debug.profile={steps}")
    assert run.status == 2
    assert "must be a first step and a later one" in run.err


@pytest.mark.slow
def test_eager_mode_shows_python_the_values_of_every_update(train, monkeypatch):
    graph, errors = train(*tiny("cartpole", "dqn")), []

    def squared(error):
        errors.append(error.numpy())
        return tf.square(error)

    monkeypatch.setitem(losses._PENALTIES, "squared", squared)
    eager = train(*tiny("cartpole", "dqn", "debug.eager=true"))
    assert len(errors) == eager.summary["updates"] == 6
    loss, expected = (run.rows("learn/loss")[-1]["learn/loss"] for run in (eager, graph))
    assert loss == pytest.approx(expected, rel=1e-4)
    assert not tf.config.functions_run_eagerly()


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), [("breakout", "dqn"), ("news", "neural_bandit")])
def test_other_networks_run_eagerly_too(train, env, agent):
    run = train(*tiny(env, agent, "debug.eager=true"))
    assert (run.summary["status"], run.summary["health_warnings"]) == ("finished", [])
