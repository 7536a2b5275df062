"""Gives plugins' pieces their settings, and checks what they give back."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.agents.q.exploration import EpsilonGreedy, Exploration, exploration_of
from rlfw.agents.q.pieces import Errors, Forward, Head, Minibatch, PlainLoss, Rule
from rlfw.agents.q.settings import QSettings
from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.protocols import lacks
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array

_ARGUMENTS = {
    "network": ("layers", "x"),
    "head": ("env",),
    "loss": ("online", "target", "batch"),
    "exploration": ("q", "step"),
}


@dataclass(frozen=True)
class Pieces:
    """A piece that the settings name wins over a variant's own."""

    settings: QSettings
    own: dict[str, Callable[..., Any] | None]

    def get(self, kind: str) -> Callable[..., Any] | None:
        named = self.settings.plugged.get(kind)
        piece = named.load() if named else self.own.get(kind)
        if piece is None:
            return None
        try:
            inspect.signature(piece).bind("settings", *_ARGUMENTS[kind])
        except TypeError:
            arguments = ", ".join(("settings", *_ARGUMENTS[kind]))
            raise UsageError(f"{self._title(kind)} cannot be called with ({arguments}).") from None
        return functools.partial(piece, self.settings)

    def head(self, env: EnvSpec) -> Head | None:
        if not (make := self.get("head")):
            return None
        head: Head = make(env)
        if missing := lacks(head, Head):
            raise UsageError(f"{self._title('head')} lacks {', '.join(missing)}.")
        return head

    def loss(self) -> PlainLoss | None:
        if not (loss := self.get("loss")):
            return None

        def checked(online: Forward, target: Forward, batch: Minibatch) -> Errors:
            errors, rows = loss(online, target, batch), batch.reward_t.shape
            if not isinstance(errors, Errors) or any(
                one is not None and not rows.is_compatible_with(one.shape) for one in errors
            ):
                raise UsageError(
                    f"{self._title('loss')} must return Errors(loss, td_error), each with one "
                    f"number for each row: the shape {rows}."
                )
            return errors

        return checked

    def exploration(self) -> Exploration:
        usual, rule = exploration_of(self.settings), self.get("exploration")
        return _Ruled(rule, self._title("exploration"), usual) if rule else usual

    def _title(self, kind: str) -> str:
        return str(self.settings.plugged.get(kind, f"The agent's {kind}"))


@dataclass(frozen=True)
class _Ruled:
    """The rule is for training. Evaluation and exports stay greedy, but for `eval_epsilon`."""

    rule: Rule
    title: str
    usual: EpsilonGreedy

    def probabilities(self, q: Array, step: int | None) -> Array:
        if step is None:
            return self.usual.probabilities(q, None)
        chances = np.asarray(self.rule(q, step), np.float64)
        if chances.shape != q.shape or not (
            (chances >= 0).all() and np.allclose(chances.sum(axis=1), 1, atol=1e-4)
        ):
            raise TrainingError(
                f"{self.title} must return probabilities of the shape {q.shape}, with rows that "
                f"sum to 1. For the Q-values {q[0]}, it gave {np.atleast_2d(chances)[0]}."
            )
        return chances

    def served(self, q: tf.Tensor) -> tf.Tensor:
        return self.usual.served(q)

    def metrics(self, step: int) -> dict[str, float]:
        return {}
