"""The check of an agent, in the real loop."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from rlfw.config.schema import Config
from rlfw.core.protocols import Agent, AgentSettings
from rlfw.core.specs import Continuous, Device, Discrete, Draining, EnvSpec, Sampling
from rlfw.core.types import Array, Batch, Decision, Learned, Observation
from rlfw.testing._requirements import (
    Fault,
    Snapshot,
    checking,
    require,
    require_actions,
    require_array,
    require_same,
    require_seeded,
)
from rlfw.training.assembly import assemble, make_env
from rlfw.training.trainer import Trainer

_ROUNDS = 2  # Of learning, before the state is taken and again after that.
_DRAINED = 1_000  # The capacity for an agent that learns only when its buffer is full.


def check_agent(name: str, *overrides: str, steps: int = 2_000) -> None:
    """Checks decisions, seeding, state and evaluation, through twice `steps` of learning.

    It plays `env=cartpole` unless the overrides name another, as a bandit needs: `env=bandit`.
    """
    with checking("agent", name, overrides) as config:
        config = _quick_to_drain(config)
        with _checked_trainer(config) as (trainer, _):
            require(
                type(config.agent.settings).demand is not AgentSettings.demand
                or not trainer.agent.weights(),
                "It has weights, but would never be asked to learn. Give its settings a demand.",
            )
            first = list(_train(trainer, steps))
            snapshot, rest = Snapshot(trainer.agent), trainer.get_state()
            rest, buffer = copy.deepcopy((rest, trainer.buffer.get_state()))
            _check_policy(trainer)
            second, weights = list(_train(trainer, steps)), dict(trainer.agent.weights())
            snapshot.require_unchanged()
        for key, weight in weights.items():
            require(isinstance(weight, np.ndarray), f"The weight {key} must be a NumPy array.")
            require(np.isfinite(weight).all(), f"After learning, the weight {key} is not finite.")

        with _checked_trainer(config) as (trainer, _):
            require_same(
                first,
                list(_train(trainer, steps)),
                "The same seed gave other decisions. Draw only from a generator made from `seed`.",
            )
        with _checked_trainer(config) as (trainer, device):
            settings, spec = config.agent.settings, trainer.env.spec
            require_seeded(trainer.agent, config.agent.part.make(settings, spec, 1, device))
            own = {f"agent/{key}": value for key, value in snapshot.stored().items()}
            trainer.restore(rest | own, buffer)
            require_same(
                {"decisions": second, "weights": weights},
                {
                    "decisions": list(_train(trainer, steps)),
                    "weights": trainer.agent.weights(),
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


class _CheckedAgent:
    """Stands in for an agent, and checks what its `act` and `learn` return."""

    def __init__(self, agent: Agent, spec: EnvSpec) -> None:
        self._agent, self._spec = agent, spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def act(self, observation: Observation, step: int) -> Decision:
        return _checked("act", self._agent.act(observation, step), observation, self._spec)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        learned = self._agent.learn(batch, steps)
        require(isinstance(learned, Learned), "learn must return Learned(updates, metrics).")
        for name, value in learned.metrics.items():
            require(np.ndim(value) == 0, f"The metric {name} must be one number.")
            require(name != "loss" or math.isfinite(value), f"The loss is {value}.")
        return learned


@contextlib.contextmanager
def _checked_trainer(config: Config) -> Iterator[tuple[Trainer, Device]]:
    with assemble(config, runs_here=False) as built:
        parts = built.trainer
        require(
            isinstance(parts.demand.schedule, Sampling | Draining | None),
            "Its demand's schedule must be Sampling, Draining or None.",
        )
        agent = cast(Agent, _CheckedAgent(parts.agent, parts.env.spec))
        yield Trainer(parts.env, parts.buffer, agent, parts.demand), built.device


def _train(trainer: Trainer, steps: int) -> Iterator[Decision]:
    """Trains for `steps`, and on until there have been a few rounds of learning."""
    until, rounds = trainer.steps + steps, 0
    for tick in trainer.run(trainer.env.spec.length or 2**62):
        yield copy.deepcopy(tick.decision)
        rounds += bool(tick.learned) or trainer.demand.schedule is None
        if rounds >= _ROUNDS and trainer.steps >= until:
            break


def _checked(what: str, decision: Decision, observation: Observation, spec: EnvSpec) -> Decision:
    require(isinstance(decision, Decision), f"{what} must return a Decision.")
    rows, arms = len(observation), observation.arms
    require_actions(f"The action from {what}", decision.action, spec, rows)
    if not isinstance(spec.action, Discrete):
        require(spec.action.contains(decision.action), f"{what} left the range of {spec.action!r}.")
        _check_mask(what, decision, observation, spec)
        return decision
    try:
        column = (
            arms.checked_columns(decision.action)
            if arms
            else decision.checked_action(spec.num_actions)
        )
    except ValueError as error:
        raise Fault(f"{what}: {error}") from None
    _check_mask(what, decision, observation, spec)
    if (probabilities := decision.probabilities) is not None:
        shape = rows, len(arms.ids) if arms else spec.num_actions
        require_array(f"The probabilities from {what}", probabilities, shape, "floating")
        sound = (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1, atol=1e-4)
        require(sound, f"Each row of the probabilities from {what} must sum to 1.")
        taken = probabilities[np.arange(rows), column]
        true = (taken > 0).all() and (
            decision.propensity is None or np.allclose(decision.propensity, taken)
        )
        require(true, f"The propensity from {what} must be its action's probability, above 0.")
    return decision


def _check_mask(what: str, decision: Decision, observation: Observation, spec: EnvSpec) -> None:
    if observation.action_mask is not None and not isinstance(spec.action, Continuous):
        starts = np.cumsum([0, *spec.action.counts[:-1]])
        columns = decision.action.reshape(len(observation), -1) + starts
        allowed = np.take_along_axis(observation.action_mask, columns, axis=1)
        require(allowed.all(), f"{what} chose an action that Observation.action_mask forbids.")


def _check_policy(trainer: Trainer) -> None:
    agent, observation = trainer.agent, trainer.env.observe()
    before = Snapshot(agent).stored()
    one, other = (
        [
            _checked("its policy", policy(observation), observation, trainer.env.spec)
            for _ in range(3)
        ]
        for policy in (agent.policy(1), agent.policy(1))
    )
    require_same(
        before,
        Snapshot(agent).stored(),
        "Using its policy changed the agent's state, so evaluating would change what is learned.",
    )
    require_same(one, other, "Two policies of the same seed decided otherwise.")
