"""Keeps the figures of updates on their device, and reads them in bulk."""

import numpy as np
import tensorflow as tf

from rlfw.core.state import State

_NAMES = ("loss", "td_error", "gradient_norm")


class Readings:
    def __init__(self, every: int) -> None:
        self._every = every
        self._unread: list[tf.Tensor] = []

    def add(self, figures: tf.Tensor) -> None:
        """`[updates, 3]`: each one's loss, absolute TD error and gradient norm."""
        self._unread.append(figures)

    def take(self) -> dict[str, float]:
        """Their means since the last reading; empty until there are enough for another."""
        if sum(map(len, self._unread)) < self._every:
            return {}
        unread, self._unread = self._unread, []
        figures = tf.concat(unread, axis=0) if len(unread) > 1 else unread[0]
        return dict(zip(_NAMES, figures.numpy().mean(axis=0).tolist(), strict=True))

    def get_state(self) -> State:
        return {"unread": np.concatenate(self._unread)} if self._unread else {}

    def set_state(self, state: State) -> None:
        self._unread = [tf.constant(state["unread"])] if "unread" in state else []
