"""The state that every deep agent saves: variables, normalisers, a generator and unread metrics."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rlfw.agents.graphs import read_variables, write_variables
from rlfw.agents.networks import Network
from rlfw.agents.normalizers import Normalizer, ValueNormalizer, VectorNormalizers
from rlfw.agents.optimizers import LOSS_SCALE
from rlfw.core.errors import MisfitError
from rlfw.core.seeding import generator
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch


class LearnerState:
    def __init__(
        self,
        seed: int,
        variables: Mapping[str, tf.Variable],
        observations: VectorNormalizers | None,
        values: ValueNormalizer | None,
        metrics: "DeferredMetrics",
    ) -> None:
        self.rng, self.metrics, self._variables = generator(seed, "acting"), metrics, variables
        self._normalizers: dict[str, Normalizer] = {
            **(observations.by_state_name if observations else {}),
            **({"normalizer/values": values} if values else {}),
        }

    def update_normalizers(self, batch: Batch) -> None:
        for normalizer in self._normalizers.values():
            normalizer.update(batch)

    def with_normalizers(self, weights: Mapping[str, tf.Variable]) -> dict[str, Array]:
        """Reads some weights, and what the normalisers have derived."""
        scales = {name: normalizer.variable for name, normalizer in self._normalizers.items()}
        return read_variables({**weights, **scales})

    def start_from(self, acting: Network, name: str, state: State) -> list[str]:
        """Takes the normalisers from another agent's state, and the acting network `name`.

        Returns "the head" if that starts afresh. The optimizer and the generator always do.
        """
        if not (weights := section(name, state)):
            raise MisfitError("That agent's network is of another kind. Use the same agent.")
        if (inherited := acting.start_from(weights)) == "nothing":
            first = acting.unfit(weights)[0]
            theirs = weights[first].shape if first in weights else "missing"
            raise MisfitError(
                f"The weights {first} are {acting.weights[first].shape} here, and {theirs} there. "
                "Use observations of the same shape, and the same layers and gin bindings."
            )
        for prefix, normalizer in self._normalizers.items():
            normalizer.start_from(section(prefix, state))
        return [] if inherited == "all" else ["the head"]

    def get_state(self) -> State:
        state = {
            **read_variables(self._variables),
            **self.metrics.get_state(),
            "rng": self.rng.bit_generator.state,
        }
        for name, normalizer in self._normalizers.items():
            state |= prefixed(name, normalizer.get_state())
        return state

    def set_state(self, state: State) -> None:
        # A resume may be the first to use float16.
        scales = (name for name in self._variables if name.endswith("optimizer/loss_scale"))
        first_scales = dict.fromkeys(scales, np.array(LOSS_SCALE, np.float32))
        write_variables(self._variables, first_scales | state)
        self.metrics.set_state(state)
        for name, normalizer in self._normalizers.items():
            normalizer.set_state(section(name, state))
        self.rng.bit_generator.state = state["rng"]


class DeferredMetrics:
    """Keeps the metrics of updates on their device, and reads them in bulk."""

    def __init__(self, names: Sequence[str], read_every: int) -> None:
        self.names, self._read_every = names, read_every
        self._unread: list[tf.Tensor] = []

    def add(self, metrics: tf.Tensor) -> None:
        """Takes `[updates, names]`."""
        self._unread.append(metrics)

    def take(self) -> dict[str, float]:
        """The means since the last read; empty until there are enough updates for another."""
        if sum(map(len, self._unread)) < self._read_every:
            return {}
        unread, self._unread = self._unread, []
        metrics = tf.concat(unread, axis=0) if len(unread) > 1 else unread[0]
        return dict(zip(self.names, metrics.numpy().mean(axis=0).tolist(), strict=True))

    def get_state(self) -> State:
        return {"unread": np.concatenate(self._unread)} if self._unread else {}

    def set_state(self, state: State) -> None:
        self._unread = [tf.constant(state["unread"])] if "unread" in state else []
