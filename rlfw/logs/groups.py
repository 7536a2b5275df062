"""Who made a logged decision: another system, the model, or the baseline of a holdout."""

import enum

import numpy as np

from rlfw.core.types import Array
from rlfw.logs import hashing

_SALT = np.array([0x686F6C646F7574], np.uint64)


class Group(enum.IntEnum):
    OTHER_SYSTEM = 0
    MODEL = 1
    """Outside any experiment: there was no holdout, or the row names no unit."""
    TREATED = 2
    """The model decided, for a unit that could have been held out."""
    HELD_OUT = 3


def groups_of(units: Array, share: float) -> Array:
    """Assigns the hashes of units, where 0 is none. A larger share keeps those it had held out."""
    held = hashing.combined([units, _SALT]) / 2**64 < share
    groups = np.where(held, Group.HELD_OUT, Group.TREATED)
    return np.where((units != 0) & (share > 0), groups, Group.MODEL).astype(np.int8)
