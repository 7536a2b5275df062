import numpy as np
import pytest

from rlfw.core.specs import Demand
from rlfw.core.types import Decision
from rlfw.debug.inspection.folders import inspect_folder
from rlfw.debug.inspection.recording import InspectionRecorder
from rlfw.training.trainer import Trainer
from tests.fakes import CounterEnv, Listener, make_buffer
from tests.runs import ending, tiny


class Scorer(Listener):
    get_state = dict

    def policy(self, seed):
        return lambda seen: Decision(np.zeros(len(seen), int), scores=seen.values * [1, -2])


def _loop(agent):
    env = CounterEnv(45)
    loop = Trainer(env, make_buffer("deque", env.spec, 100), agent, Demand(schedule=None))
    list(loop.run(80))
    return loop


def test_the_scores_are_the_policys_for_the_positions_named():
    entries = InspectionRecorder(_loop(Scorer())).get_state()
    positions = entries["buffer/positions"]
    assert len(positions) == 16
    assert {0, 44, 79} <= set(positions)
    assert entries["buffer/scores"].tolist() == [[p % 45, -2 * (p % 45)] for p in positions]


def test_an_agent_that_cannot_score_does_not_fail_the_save():
    assert list(InspectionRecorder(_loop(Listener())).get_state()) == ["facts"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "buffer"), [("cartpole", "dqn", "fifo"), ("news", "neural_bandit", "uniform")]
)
def test_recording_changes_no_result(train, monkeypatch, env, agent, buffer):
    overrides = tiny(env, agent, f"buffer={buffer}", "checkpoint.every=10")
    recorded = train(*overrides)
    monkeypatch.setattr(InspectionRecorder, "get_state", lambda _: {})
    assert ending(train(*overrides).folder) == ending(recorded.folder)


@pytest.mark.slow_except(agent=["random", "linear_ts"])
@pytest.mark.parametrize(
    ("env", "agent", "kind", "scored"),
    [
        ("cartpole", "random", "buffer", 0),
        ("news", "random", "buffer", 0),
        ("bandit", "tf_agents", "buffer", 5),
        ("bandit", "neural_bandit", "memory", 5),
        ("news", "linear_ts", "buffer", 1),
        ("news", "neural_bandit", "memory", 1),
        ("logs", "neural_bandit", "memory", 1),
    ],
)
def test_each_agent_records_what_it_can(train, env, agent, kind, scored):
    if agent == "tf_agents":
        pytest.importorskip("tf_keras")
    run = train(*tiny(env, agent, "run.steps=72", "eval.episodes=0"))
    inspection = inspect_folder(run.folder)
    assert not inspection.broken
    assert {len(sample.scores) for sample in inspection.summaries[kind].samples} == {scored}
    assert "Traceback" not in (run.folder / "run.log").read_text()
