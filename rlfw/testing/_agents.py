"""The check of an agent, in the real loop."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import cast

import numpy as np

from rlfw.config.schema import Config
from rlfw.core.protocols import Agent, AgentSettings
from rlfw.core.specs import Draining, EnvSpec, Sampling
from rlfw.core.types import Decision, Learned, Observation
from rlfw.testing._demands import (
    Fault,
    Snapshot,
    checking,
    require,
    require_array,
    require_same,
    require_seeded,
)
from rlfw.training.assembly import assemble, make_env
from rlfw.training.loop import Loop

_ROUNDS = 2  # Of learning, before the state is taken and again after that.
_DRAINED = 1_000  # The capacity for an agent that learns only when its buffer is full.


def check_agent(name: str, *overrides: str, steps: int = 2_000) -> None:
    """Checks decisions, seeding, state and evaluation, through twice `steps` of learning.

    It plays `env=cartpole` unless the overrides name another, as a bandit needs: `env=bandit`.
    """
    with checking("agent", name, overrides) as config:
        config = _quick_to_drain(config)
        with assemble(config, runs_here=False) as built:
            loop = built.loop
            require(
                type(config.agent.settings).demand is not AgentSettings.demand
                or not loop.agent.weights(),
                "It has weights, but would never be asked to learn. Give its settings a demand.",
            )
            first = list(_train(loop, steps))
            snapshot, rest = Snapshot(loop.agent), loop.get_state()
            rest, buffer = copy.deepcopy((rest, loop.buffer.get_state()))
            _check_policy(loop)
            second, weights = list(_train(loop, steps)), dict(loop.agent.weights())
            snapshot.require_unchanged()
        for key, weight in weights.items():
            require(isinstance(weight, np.ndarray), f"The weight {key} must be a NumPy array.")
            require(np.isfinite(weight).all(), f"After learning, the weight {key} is not finite.")

        with assemble(config, runs_here=False) as built:
            require_same(
                first,
                list(_train(built.loop, steps)),
                "The same seed gave other decisions. Draw only from a generator made from `seed`.",
            )
        with assemble(config, runs_here=False) as built:
            settings, spec = config.agent.settings, built.loop.env.spec
            require_seeded(
                built.loop.agent, config.agent.part.make(settings, spec, 1, built.device)
            )
            own = {f"agent/{key}": value for key, value in snapshot.stored().items()}
            built.loop.restore(rest | own, buffer)
            require_same(
                {"decisions": second, "weights": weights},
                {
                    "decisions": list(_train(built.loop, steps)),
                    "weights": built.loop.agent.weights(),
                },
                "After set_state, a new agent went on otherwise than the one that gave the state. "
                "The state must hold its weights, its optimizer's, its counters and its generator.",
            )


def _quick_to_drain(config: Config) -> Config:
    with contextlib.closing(make_env(config)) as env:
        if config.agent.settings.demand(env.spec).schedule != Draining() or not env.spec.sequential:
            return config
    settings = dataclasses.replace(config.buffer.settings, capacity=_DRAINED)
    return dataclasses.replace(config, buffer=dataclasses.replace(config.buffer, settings=settings))


def _train(loop: Loop, steps: int) -> Iterator[Decision]:
    """For `steps`, and on until it has had a few rounds of learning."""
    agent, spec, schedule = loop.agent, loop.env.spec, loop.demand.schedule
    require(
        schedule is None or isinstance(schedule, Sampling | Draining),
        "Its demand's schedule must be Sampling, Draining or None.",
    )
    watched = SimpleNamespace(
        act=lambda seen, step: _checked("act", agent.act(seen, step), seen, spec),
        learn=lambda batch, due: _checked_lesson(agent.learn(batch, due)),
        end_day=getattr(agent, "end_day", lambda: None),
    )
    loop.agent, until, rounds = cast(Agent, watched), loop.steps + steps, 0
    for tick in loop.run(spec.length or 2**62):
        yield copy.deepcopy(tick.decision)
        rounds += bool(tick.learned) or schedule is None
        if rounds >= _ROUNDS and loop.steps >= until:
            break
    loop.agent = agent


def _checked_lesson(learned: Learned) -> Learned:
    require(isinstance(learned, Learned), "learn must return Learned(updates, metrics).")
    for name, value in learned.metrics.items():
        require(np.ndim(value) == 0, f"The metric {name} must be one number.")
        require(name != "loss" or math.isfinite(value), f"The loss is {value}.")
    return learned


def _checked(what: str, decision: Decision, observation: Observation, spec: EnvSpec) -> Decision:
    require(isinstance(decision, Decision), f"{what} must return a Decision.")
    rows, arms = len(observation), observation.arms
    require_array(f"The action from {what}", decision.action, (rows,), "integer")
    try:
        column = (
            arms.checked_columns(decision.action)
            if arms
            else decision.checked_action(spec.num_actions)
        )
    except ValueError as error:
        raise Fault(f"{what}: {error}") from None
    if (chances := decision.probabilities) is not None:
        shape = rows, len(arms.ids) if arms else spec.num_actions
        require_array(f"The probabilities from {what}", chances, shape, "floating")
        sound = (chances >= 0).all() and np.allclose(chances.sum(axis=1), 1, atol=1e-4)
        require(sound, f"Each row of the probabilities from {what} must sum to 1.")
        taken = chances[np.arange(rows), column]
        true = (taken > 0).all() and (
            decision.propensity is None or np.allclose(decision.propensity, taken)
        )
        require(true, f"The propensity from {what} must be its action's probability, above 0.")
    return decision


def _check_policy(loop: Loop) -> None:
    agent, observation = loop.agent, loop.env.observe()
    before = Snapshot(agent).stored()
    one, other = (
        [_checked("its policy", policy(observation), observation, loop.env.spec) for _ in range(3)]
        for policy in (agent.policy(1), agent.policy(1))
    )
    require_same(
        before,
        Snapshot(agent).stored(),
        "Using its policy changed the agent's state, so evaluating would change what is learned.",
    )
    require_same(one, other, "Two policies of the same seed decided otherwise.")
