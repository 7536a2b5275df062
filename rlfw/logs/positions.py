"""Estimates how much of a reward is due to the slot in which the arm was shown."""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.logs.pages import LEVEL
from rlfw.logs.settings import SLOT_PROPENSITY

_MOST_SLOTS, _DISTINCT_SLOTS = 100, 12
_WEAKEST = 0.05
_RARE = 0.005
"""The share of a slot's rows, the least likely ones, that count in full."""


def _grouped(slot: str) -> str:
    """Returns a slot's group. Far down a feed, slots within a third of an octave share one."""
    if slot.isdecimal() and len(slot) < 10 and int(slot) > _DISTINCT_SLOTS:
        return f"about {2 ** (round(3 * math.log2(int(slot))) / 3):.0f}"
    return slot


def _as_if_uniform(records: pa.RecordBatch) -> Array:
    """Weights the rows of pages as if arms had got their slots at random.

    A good policy puts an arm at the top for the readers who like it, which is not the slot's doing.
    """
    level, propensity = (records[name].to_numpy() for name in (LEVEL, SLOT_PROPENSITY))
    weight = np.ones(len(records))
    for number in np.unique(level[known := ~np.isnan(propensity)]):
        rows = known & (level == number)
        weight[rows] = np.minimum(1, np.quantile(propensity[rows], _RARE) / propensity[rows])
    return np.where(known | ~known.any(), weight, 0)


class PositionBias:
    """Compares slots within each arm and day, as Mantel and Haenszel 1959 do within strata.

    A slot multiplies the reward, as in the position-based click model. Once a reward has been
    negative, it adds to it.
    """

    def __init__(self) -> None:
        self._slots: list[str] = []
        self._rewards, self._pairs = np.zeros((2, 0, 0))
        """`[slots, slots]`: one slot's rewards or rows, times the other's share of the rows."""
        self._additive, self._largest = False, 0.0
        self._effects = np.zeros(0)

    def add(
        self, record_batches: Iterable[pa.RecordBatch], arms: list[str], slots: Iterable[str]
    ) -> None:
        """Updates the slots' effects with the rows of one day."""
        self._slots = [*self._slots, *sorted({*map(_grouped, slots)} - {"", *self._slots})][
            :_MOST_SLOTS
        ]
        rows, rewards = np.zeros((2, len(arms), len(self._slots) + 1))
        for records in record_batches:
            arm = pc.index_in(records["action"], pa.array(arms, pa.string())).to_numpy()
            cell, reward = (arm, self._codes(records)), records["reward"].to_numpy()
            weight = _as_if_uniform(records) if LEVEL in records.schema.names else 1
            np.add.at(rows, cell, weight)
            np.add.at(rewards, cell, weight * reward)
            self._additive |= bool((reward < 0).any())
            self._largest = max(self._largest, float(reward.max()))
        rows, rewards = rows[:, :-1], rewards[:, :-1]
        shares = rows / np.maximum(1, rows.sum(1, keepdims=True))
        grown = (0, len(self._slots) - len(self._pairs))
        self._rewards = np.pad(self._rewards, grown) + rewards.T @ shares
        self._pairs = np.pad(self._pairs, grown) + rows.T @ shares
        self._solve()

    def _codes(self, records: pa.RecordBatch) -> Array:
        slots = records["position"]
        groups = pa.array(map(_grouped, slots.dictionary.to_pylist()), pa.string())
        codes = pc.index_in(groups, pa.array(self._slots, pa.string())).fill_null(-1)
        known: Array = codes.take(slots.indices).to_numpy()
        return known

    def _solve(self) -> None:
        """Fits the slots' effects, relative to the average row's slot.

        A prior worth one reward says that no slot has an effect.
        """
        count, rewards = len(self._slots), self._rewards
        self._effects = np.full(count, float(not self._additive))
        if count < 2 or not rewards.any():
            return
        if self._additive:
            links, target = self._pairs + 1 / count, (rewards - rewards.T).sum(1)
        else:
            links, target = (
                rewards + min(self._largest, rewards.sum() / 20) / count,
                np.zeros(count),
            )
        balance = np.diag(links.sum(0)) - links
        traffic = self._pairs.sum(1) / self._pairs.sum()
        scale = np.abs(balance).max()
        system = (
            np.vstack([balance / scale, traffic]),
            np.append(target / scale, not self._additive),
        )
        self._effects = np.linalg.lstsq(*system)[0]

    def corrected(self, records: pa.RecordBatch, *, weakest: bool = False) -> Array:
        """Returns the rewards as in an average slot, or as in the `weakest`, so that none grows."""
        reward: Array = records["reward"].to_numpy()
        if self._additive:
            reward = reward - np.append(self._effects, 0)[self._codes(records)]
        else:
            factors = np.append(self._effects.clip(_WEAKEST), 1)
            reward = reward * (factors.min() if weakest else 1) / factors[self._codes(records)]
        return np.asarray(reward)

    def get_state(self) -> State:
        """Returns a state that has only JSON values."""
        sums = {"rewards": self._rewards.tolist(), "pairs": self._pairs.tolist()}
        return sums | {"slots": self._slots, "additive": self._additive, "largest": self._largest}

    def set_state(self, state: State) -> None:
        self._slots, shape = list(state["slots"]), (len(state["slots"]),) * 2
        self._rewards, self._pairs = (
            np.reshape(state[name], shape) for name in ("rewards", "pairs")
        )
        self._additive, self._largest = state["additive"], state["largest"]
        self._solve()
