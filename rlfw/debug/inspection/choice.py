"""Picks the few rows that are worth a look."""

from collections.abc import Iterable

import numpy as np

from rlfw.core.types import Array

SHOWN = 16


def worth_seeing(size: int, blocks: Iterable[tuple[int, Array, Array]]) -> list[int]:
    """Picks evenly spaced positions, ascending, with a reward and an episode's end if any exist.

    A block is its first position, its rewards, and which of its rows end an episode. Blocks are
    read only until both are found.
    """
    rewarded: list[int] = []
    ending: list[int] = []
    for start, reward, ended in blocks:
        if not rewarded and reward.any():
            rewarded = [start + int(np.abs(reward).argmax())]
        if not ending and ended.any():
            ending = [start + int(np.flatnonzero(ended)[-1])]
        if rewarded and ending:
            break
    spread = np.linspace(0, size - 1, min(size, SHOWN)).round().astype(int).tolist()
    chosen = {*rewarded, *ending}
    # Each takes the place of its nearest neighbour, so that a network always gets one batch size.
    for position in sorted(chosen, key=lambda position: position not in spread):
        spread.pop(int(np.abs(np.array(spread) - position).argmin()))
    return sorted(chosen.union(spread))
