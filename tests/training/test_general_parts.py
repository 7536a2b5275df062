"""Named arrays, actions that are not discrete, policy state and a minimal buffer, in whole runs."""

from pathlib import Path

import pytest

from rlfw.testing import check_agent, check_buffer, check_env
from tests.plugins.making import local
from tests.runs import at_step, ending, interrupt

RUN = ["env=slider", "agent=counting", "run.steps=24", "eval.episodes=3", "run.log_every=8"]


@pytest.fixture(autouse=True)
def _plugin():
    local("general", Path(__file__).with_name("general_parts.py").read_text())


@pytest.mark.parametrize("buffer", ["deque", "plain"])
def test_policy_state_lasts_for_an_episode_and_rollouts_flag_its_first_step(train, cli, buffer):
    whole = train(*RUN, f"buffer={buffer}")
    # The second env starts one step into its episode, so its first return is 1 + 2.
    assert [row["train/return"] for row in whole.rows("train/return")] == [3] + [1 + 2 + 3] * 7
    assert whole.summary["eval_return"] == 6
    # Episodes begin at the times 0, 3, 6, 9 in one env, and 0, 2, 5, 8, 11 in the other.
    assert [row["learn/begun"] for row in whole.rows("learn/begun")] == [4, 6, 9]

    with at_step(14, interrupt):
        stopped = train(*RUN, f"buffer={buffer}")
    assert cli("resume", str(stopped.folder)).status == 0
    assert ending(stopped.folder) == ending(whole.folder)


def test_the_parts_pass_their_conformance_checks():
    check_env("slider")
    check_buffer("plain")
    check_agent("counting", "env=slider", "buffer=plain", steps=20)
    check_agent("random", "env=slider", "buffer=deque", steps=20)


def test_a_probe_knows_each_named_array(train):
    run = train(*RUN, "buffer=deque", "debug.when=observation_time == 2")
    assert "The probe matched 8 of 24 rows at add" in run.out


def test_a_q_agent_is_refused_with_the_reason(train):
    run = train("env=slider", "agent=dqn")
    assert run.status == 2
    assert "A Q agent needs discrete actions, and this env takes continuous actions" in run.err
