import pytest

from rlfw.core.protocols import AgentSettings
from rlfw.debug.health.symptoms import Case, Lifetime, Window, collapsed_policy
from tests.fakes import vector_spec
from tests.runs import at_step, ending, interrupt

QUICK = ["eval.episodes=0", "tensorboard.enabled=false"]
SMALL_DQN = [
    *("env=cartpole", "run.steps=8000", "agent.hidden_units=[32]", "agent.batch_size=32"),
    *("agent.learning_starts=500", "agent.epsilon_steps=1000", "agent.updates_per_round=8"),
]


def broken(bug, *more):
    env = ["env=gym", "env.id=tests.debug.health.broken_envs:Broken-v0", "env.num_envs=1"]
    return [*env, f"env.kwargs={{bug:{bug}}}", "agent=random", "buffer=deque", *QUICK, *more]


def warnings(run):
    return [line for line in (run.out + run.err).splitlines() if line.startswith("warning: ")]


@pytest.mark.slow_except(steps=[1200, 2000])
@pytest.mark.parametrize(
    ("bug", "steps", "code", "words"),
    [
        ("unpaid", 7000, "no_reward", "No reward has reached the buffer in 5,000 steps"),
        ("unpaid", 1200, "no_reward", "No reward has reached the buffer in 1,200 steps"),
        ("frozen", 2000, "frozen_observations", "have never changed in 1,000 steps"),
        ("python_argument", 1000, "retracing", "<lambda> has been traced 2 times"),
        ("new_function", 2400, "retracing", "a new tf.function keeps being made"),
        ("leak", 7000, "memory_growth", "Memory keeps growing with a full buffer"),
    ],
)
def test_a_broken_env_gets_its_warning_once_and_no_other(train, bug, steps, code, words):
    run = train(*broken(bug, f"run.steps={steps}", "buffer.capacity=100"))
    assert run.summary["health_warnings"] == [code]
    (warning,) = warnings(run)
    assert words in warning
    assert words in (run.folder / "run.log").read_text()


@pytest.mark.slow
def test_episodes_of_one_step_need_only_differ_from_one_another(train):
    assert train(*broken("one_step", "run.steps=1000")).summary["health_warnings"] == []


@pytest.mark.slow
def test_memory_that_grows_while_the_buffer_fills_is_no_symptom(train):
    run = train(*broken("leak", "run.steps=7000", "buffer.capacity=10000"))
    assert run.summary["health_warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "code", "advice"),
    [
        (
            "agent.learning_rate=1e-9 agent.normalize_observations=false",
            "collapsed_policy",
            "or raise agent.epsilon_steps",
        ),
        (
            "agent.target_every=1 agent.layer_norm=false agent.double=false agent.n_step=1 "
            "agent.learning_rate=0.03 agent.updates_per_round=1 agent.train_every=2",
            "impossible_q_values",
            "Raise agent.target_every",
        ),
        ("agent.discount=0 seed=1", "stalled_return", "The loss is low, but the return stays"),
    ],
    ids=["collapsed", "diverged", "stalled"],
)
def test_a_mistuned_agent_gets_its_warning_once(train, mistake, code, advice):
    run = train(*SMALL_DQN, *QUICK, *mistake.split())
    assert run.summary["health_warnings"].count(code) == 1
    assert sum(advice in warning for warning in warnings(run)) == 1


@pytest.mark.parametrize(("regret", "collapsed"), [(51, True), (50, False)])
def test_a_bandit_that_keeps_to_one_arm_has_collapsed_if_the_arm_is_poor(regret, collapsed):
    case = Case(
        agent=AgentSettings(),
        env=vector_spec(sequential=False),
        discount=0,
        step=6000,
        settles_at=1000,
        finished=False,
        lifetime=Lifetime(),
        recent=Window(),
        settled=Window(steps=5000, greedy={"1": 5000}, regret=regret, uniform_regret=100),
    )
    assert ("preferred action 1 in 100%" in (collapsed_policy(case) or "")) == collapsed


@pytest.mark.slow
def test_a_bandit_that_does_no_better_than_uniform_has_stalled(train):
    run = train("env=bandit", "agent=dqn", "run.steps=8000", "agent.learning_rate=1e-9", *QUICK)
    assert run.summary["health_warnings"] == ["stalled_return"]
    assert "of a uniform policy's" in warnings(run)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["env=cartpole", "run.steps=30000"],
        ["env=bandit", "agent=linucb", "run.steps=12000"],
        ["env=news", "run.steps=12000"],
    ],
    ids=["cartpole", "bandit", "news"],
)
def test_a_healthy_run_gets_no_warning(train, overrides):
    run = train(*overrides, *QUICK)
    assert (run.summary["health_warnings"], warnings(run)) == ([], [])


def test_the_warnings_can_be_switched_off(train):
    run = train(*broken("frozen", "run.steps=1000", "debug.health=false"))
    assert (run.summary["health_warnings"], warnings(run)) == ([], [])


@pytest.mark.slow_except(stop=[1100])
@pytest.mark.parametrize("stop", [700, 1100])
def test_a_resume_keeps_the_evidence_and_does_not_warn_again(train, cli, stop):
    overrides = broken("frozen", "run.steps=1500")
    whole = train(*overrides)
    with at_step(stop, interrupt):
        first = train(*overrides)
    second = cli("resume", str(first.folder))
    assert warnings(first) + warnings(second) == warnings(whole)
    assert ending(first.folder) == ending(whole.folder)
