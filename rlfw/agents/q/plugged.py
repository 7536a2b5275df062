"""Gives plugins' components their settings, and checks what they give back."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.agents.q.augmentation import Augmentation, drq
from rlfw.agents.q.components import Errors, ExplorationRule, Head, Loss, Minibatch, QNetwork
from rlfw.agents.q.exploration import EpsilonGreedy, Exploration, exploration_of
from rlfw.agents.q.heads import CategoricalHead, QuantileHead
from rlfw.agents.q.settings import QSettings, ReplaySettings
from rlfw.core.errors import MisfitError, TrainingError, UsageError
from rlfw.core.protocols import lacks
from rlfw.core.settings import spell
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array

_CHOOSING_OPS = {"ArgMax", "TopKV2", "Softmax", "LogSoftmax", "Equal"}
_DISTRIBUTIONAL = (
    " This agent's networks give a distribution for each action, [batch, actions, N]. For action"
    " values, call online.q_values and target.q_values."
)
_ARGUMENTS = {
    "network": ("layers", "x"),
    "head": ("env",),
    "loss": ("online", "target", "batch"),
    "exploration": ("q", "step"),
    "augmentation": ("frames", "rng"),
}


@dataclass
class Components:
    """Finds a Q agent's components. One that the settings name wins over a variant's `own`."""

    settings: QSettings
    own: dict[str, Callable[..., Any] | None]
    _loss_is_double: bool | None = None
    """Whether the loss is double Q-learning, which is known once it is traced."""

    def replaced_fields(self, actions: int) -> dict[str, str]:
        """Maps each setting that only a plugin's component can honour to the reason."""
        # A rule may read some settings only early or late in a run.
        if rule := self.get("exploration"):
            for step in (0, *(10**power for power in range(10))):
                rule(np.linspace(0, 1, actions, dtype=np.float32)[None], step)
        replaced = {
            name: f"with {self._title(kind).replace('The', 'the', 1)}, which does not read it"
            for kind, names in self.settings.replaceable.items()
            if self.get(kind)
            for name in names
            if name not in self.settings.plugged
            and hasattr(self.settings, name)
            and (name == "double" or getattr(self.settings, name))
        }
        if self.get("loss") and self._loss_is_double is None:  # It runs eagerly.
            return {}
        if self._loss_is_double == getattr(self.settings, "double", None):
            replaced.pop("double", None)
        elif "double" in replaced:
            replaced["double"] += f" and acts as agent.double={spell(self._loss_is_double)}"
        return replaced

    def get(self, kind: str) -> Callable[..., Any] | None:
        named = self.settings.plugged.get(kind)
        component = named.load() if named else self.own.get(kind)
        if component is None:
            return None
        try:
            inspect.signature(component).bind("settings", *_ARGUMENTS[kind])
        except TypeError:
            arguments = ", ".join(("settings", *_ARGUMENTS[kind]))
            raise UsageError(f"{self._title(kind)} cannot be called with ({arguments}).") from None
        return functools.partial(component, self.settings)

    def head(self, env: EnvSpec) -> Head | None:
        if not (make := self.get("head")):
            return None
        head: Head = make(env)
        if missing := lacks(head, Head):
            raise UsageError(f"{self._title('head')} lacks {', '.join(missing)}.")
        return head

    def loss(self, built_in: Callable[..., Errors]) -> Loss:
        """The plugin's loss, or else the agent's `built_in` one, with its result checked."""
        loss = self.get("loss") or functools.partial(built_in, self.settings)

        def checked(online: QNetwork, target: QNetwork, batch: Minibatch) -> Errors:
            calls: list[tuple[tf.Tensor, tf.Tensor]] = []

            def recording(observation: tf.Tensor) -> tf.Tensor:
                calls.append((observation, output := online.forward(observation)))
                return output

            distributional = isinstance(online.head, QuantileHead | CategoricalHead)
            advice = _DISTRIBUTIONAL if distributional else ""
            try:
                errors = loss(QNetwork(recording, online.head, online.masked), target, batch)
            except ValueError as error:  # As TensorFlow raises for shapes that do not fit.
                if not (distributional and self.get("loss")):
                    raise
                cause = str(error).partition(" for '{{")[0].partition("\n")[0]
                raise MisfitError(f"{self._title('loss')} failed: {cause}.{advice}") from error
            rows = batch.reward_t.shape
            if not isinstance(errors, Errors) or any(
                one is not None and not rows.is_compatible_with(one.shape) for one in errors[:3]
            ):
                raise UsageError(
                    f"{self._title('loss')} must return Errors(loss, td_error), each with one "
                    f"number for each row: the shape {rows}.{advice}"
                )
            if not isinstance(errors.metrics, Mapping):
                raise UsageError(
                    f"{self._title('loss')} must give its metrics by name, as in "
                    'Errors(loss, td_error, metrics={"gap": gap}).'
                )
            if tf.is_symbolic_tensor(errors.loss):
                self._loss_is_double = _is_double(errors.loss, calls, batch)
            return errors

        return checked

    def exploration(self) -> Exploration:
        usual, rule = exploration_of(self.settings), self.get("exploration")
        return _PluginExploration(rule, self._title("exploration"), usual) if rule else usual

    def augmentation(self) -> Augmentation | None:
        if isinstance(self.settings, ReplaySettings) and self.settings.augmentation == "drq":
            return functools.partial(drq, self.settings)
        if not (augment := self.get("augmentation")):
            return None

        def checked(frames: Array, rng: np.random.Generator) -> Array:
            changed = np.asarray(augment(frames, rng))
            if (changed.shape, changed.dtype) != (frames.shape, frames.dtype):
                raise TrainingError(
                    f"{self._title('augmentation')} must return uint8 frames of the shape "
                    f"{frames.shape}. It gave {changed.dtype} of {changed.shape}."
                )
            return changed

        return checked

    def _title(self, kind: str) -> str:
        return str(self.settings.plugged.get(kind, f"The agent's {kind}"))


def _is_double(
    loss: tf.Tensor, online: list[tuple[tf.Tensor, tf.Tensor]], batch: Minibatch
) -> bool:
    """Whether the online network's values of the next observations choose among the actions."""
    reached = id(tf.nest.flatten(batch.observation_t)[0])
    next_values = [out for shown, out in online if reached in _ancestors(tf.nest.flatten(shown)[0])]
    choices = (one for one in _ancestors(loss).values() if one.op.type in _CHOOSING_OPS)
    return any(id(values) in _ancestors(choice) for choice in choices for values in next_values)


def _ancestors(tensor: tf.Tensor) -> dict[int, tf.Tensor]:
    """The tensor and all that it is computed from, by id."""
    found, waiting = {}, [tensor]
    while waiting:
        if id(one := waiting.pop()) not in found:
            found[id(one)] = one
            waiting += one.op.inputs
    return found


@dataclass(frozen=True)
class _PluginExploration:
    """Explores by a plugin's rule. Evaluation and exports stay greedy, but for `eval_epsilon`."""

    rule: ExplorationRule
    title: str
    usual: EpsilonGreedy

    def probabilities(self, q: Array, step: int | None, mask: Array | None = None) -> Array:
        if step is None:
            return self.usual.probabilities(q, None, mask)
        probabilities = np.asarray(self.rule(q, step), np.float64)
        if probabilities.shape != q.shape or not (
            (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1, atol=1e-4)
        ):
            raise TrainingError(
                f"{self.title} must return probabilities of the shape {q.shape}, with rows that "
                f"sum to 1. For the Q-values {q[0]}, it gave {np.atleast_2d(probabilities)[0]}."
            )
        if mask is None:
            return probabilities
        allowed = probabilities * mask
        allowed = np.where(allowed.any(axis=1, keepdims=True), allowed, mask)
        return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))

    def served(self, q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return self.usual.served(q, mask)

    def metrics(self, step: int) -> dict[str, float]:
        return {}
