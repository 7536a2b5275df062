"""Starts a new run from the weights and normalisers of another, its parent: `run.init_from`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from rlfw.config.schema import Config
from rlfw.core.errors import MisfitError, UsageError, listed
from rlfw.core.protocols import Agent
from rlfw.core.settings import spell
from rlfw.core.state import State, section
from rlfw.storage.checkpoint import Checkpoint
from rlfw.storage.run_folder import RunFolder
from rlfw.training.trainer import Trainer

_log = logging.getLogger(__name__)


@runtime_checkable
class WarmStarting(Protocol):
    """An agent or an env that can take what has been learned from the state of another."""

    def start_from(self, state: State) -> list[str]:
        """Returns what does not fit and starts afresh, such as "the head"."""


@dataclass(frozen=True)
class Parent:
    folder: Path
    config: dict[str, Any]
    checkpoint: Checkpoint

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """Opens the run that `run.init_from` names, and checks its settings. Reads no weights."""
        if config.run.init_from is None:
            return None
        path = Path(config.run.init_from)
        try:
            folder = RunFolder.existing(path)
        except UsageError as error:
            raise UsageError(f"run.init_from: {error}") from None
        if (checkpoint := folder.checkpoint_store.newest(buffer=False)) is None:
            raise UsageError(f"run.init_from: {path} has no checkpoint yet. Wait for one.")
        parent = cls(path, folder.read_config(), checkpoint)
        parent._check_network(config)
        return parent

    def _check_network(self, config: Config) -> None:
        """Refuses settings with which the same weights would compute something else."""
        settings, theirs = config.agent.settings, self.config["agent"]
        differing = [
            f"agent.{name}={spell(theirs[name])}"
            for name in settings.architecture
            if name in theirs and spell(theirs[name]) != spell(getattr(settings, name))
        ]
        if theirs["name"] != config.agent.part.name and differing:
            raise MisfitError(
                f"{self.folder} was trained by agent={theirs['name']}, with another network. Add "
                f"agent={theirs['name']}.\nA Q agent can also start from another Q agent, and ppo "
                f"from bc, if it has the same network: {_quoted(differing)}"
            )
        if differing:
            raise MisfitError(
                f"{self.folder} was trained with another network. Add {_quoted(differing)}"
            )

    def pass_on(self, trainer: Trainer) -> dict[str, Any]:
        """Gives a new run the parent's weights. Returns the record of that for its summary."""
        state, step, agent = self.checkpoint.state(), self.checkpoint.step, self.config["agent"]
        given = section("agent", state)
        if state["actions"] not in (None, trainer.actions):  # Even a head of the same shape.
            given = {name: one for name, one in given.items() if "/actions/" not in name}
        try:
            afresh = _inherit(trainer.agent, given)
            if isinstance(trainer.env, WarmStarting):
                afresh += trainer.env.start_from(section("env", state))
        except MisfitError as error:
            raise MisfitError(
                f"This run cannot start from {self.folder}, of agent={agent['name']}. {error}"
            ) from None
        _log.info(f"Starting from the weights of step {step:,} of {self.folder}")
        if afresh:
            _log.warning(f"Starting afresh, as the parent has none that fits: {listed(afresh)}.")
        return {"folder": str(self.folder), "step": step, "afresh": afresh, "config": self.config}


def _inherit(agent: Agent, state: State) -> list[str]:
    """An agent that cannot pick from a state takes all of it, but for its random generators."""
    if isinstance(agent, WarmStarting):
        return agent.start_from(state)
    own, weights = agent.get_state(), agent.weights()
    if not weights:
        raise MisfitError("This run's agent has no weights.")
    try:
        agent.set_state(state | {name: own[name] for name in own if name.endswith("rng")})
        fits = all(agent.weights()[name].shape == one.shape for name, one in weights.items())
    except (KeyError, ValueError):
        fits = False
    if not fits:
        raise MisfitError("Use the same agent, on observations and actions of the same sizes.")
    return []


def _quoted(overrides: list[str]) -> str:
    return " ".join(f"'{one}'" if "[" in one else one for one in overrides)
