from pathlib import Path

import pytest

from rlfw.testing import check_agent, check_buffer, check_env
from tests.plugins.making import local
from tests.runs import AGENTS, COMPOSER, tiny

BROKEN = Path(__file__).with_name("broken_parts.py")


@pytest.mark.slow_except(name=["cartpole", "news", "logs"])
@pytest.mark.parametrize("name", COMPOSER.options("env"))
def test_every_built_in_env_conforms(name):
    check_env(name, *tiny(name, "random"))


@pytest.mark.parametrize("name", COMPOSER.options("buffer"))
def test_every_built_in_buffer_conforms(name):
    check_buffer(name)


@pytest.mark.slow_except(name=["linucb", "linear_ts", "random"])
@pytest.mark.parametrize("name", COMPOSER.options("agent"))
def test_every_built_in_agent_conforms(name):
    envs = dict.fromkeys(AGENTS, "cartpole") | {"sac": "pendulum", "neural_bandit": "bandit"}
    envs |= dict.fromkeys(("bc", "cql"), "dataset")
    check_agent(name, *tiny(envs.get(name, "bandit"), name), steps=32)


@pytest.mark.slow_except(
    name=[
        "ForgetsItsGenerator",
        "WrongShape",
        "IgnoresNStep",
        "Counts",
        "UnseededAgent",
        "ForgetsItsCount",
    ]
)
@pytest.mark.parametrize(
    ("check", "name", "message"),
    [
        (check_env, "WrongShape", r"an observation must have the shape \(2, 3\), but has \(2, 2\)"),
        (check_env, "Unseeded", "same seed and actions gave other steps"),
        (check_env, "ForgetsItsGenerator", "After set_state, a new env went on otherwise"),
        (check_env, "HidesTheLastObservation", "It must be the true last observation"),
        (check_env, "SharesItsArray", "step changed what observe had returned"),
        (check_env, "NeverEnds", "No step reported an episode in 10,000 steps"),
        (check_env, "SpawnsItself", "spawn must give a separate env"),
        (
            check_env,
            "HoldsAnObject",
            "state's rng must be a NumPy array of numbers or a JSON value",
        ),
        (check_env, "IgnoresItsSeed", "generator is the same for two seeds"),
        (check_env, "ReportsTuples", "episodes must each be an Episode"),
        (check_buffer, "DropsPropensities", "must give the propensity that was added"),
        (check_agent, "Diverges", "the weight count is not finite"),
        (check_agent, "ForgetsARarePeriod", "After set_state, a new agent went on otherwise"),
        (check_buffer, "IgnoresNStep", "With n_step=3 .* gave the reward"),
        (check_buffer, "StopsAtTruncation", "discount 0.0 .* episode's end. It must be 0.5"),
        (check_buffer, "UnseededBuffer", "same seed gave another sample"),
        (check_buffer, "Counts", "After set_state, a new buffer went on otherwise"),
        (check_buffer, "OffByOne", "choose must give 8 whole numbers from 0 to 19"),
        (check_agent, "OutOfRange", "Actions go from 0 to 1, but 2 was chosen"),
        (check_agent, "UnseededAgent", "same seed gave other decisions"),
        (check_agent, "ForgetsItsCount", "After set_state, a new agent went on otherwise"),
        (check_agent, "EvaluatesWithItsGenerator", "Using its policy changed the agent's state"),
        (check_agent, "SharesItsState", "get_state returned has changed since.* differs in count"),
        (check_agent, "LacksAMethod", "lacks weights"),
    ],
)
def test_a_broken_part_fails_with_the_cause(check, name, message):
    local("broken", BROKEN.read_text())
    with pytest.raises(AssertionError, match=f"={name} fails its check.*{message}"):
        check(name)


@pytest.mark.parametrize(
    ("check", "name"), [(check_env, "Walk"), (check_agent, "Counter"), (check_buffer, "OneStep")]
)
def test_the_parts_that_have_no_fault_pass(check, name):
    local("broken", BROKEN.read_text())
    assert check(name) is None
