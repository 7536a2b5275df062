"""State is a flat mapping of stable names to NumPy arrays and JSON values."""

import hashlib
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rlfw.core.types import Array

State = dict[str, Any]


class Block(Protocol):
    """Stands for an array that stays on a disk until it is needed."""

    def load(self) -> Array: ...


def prefixed(prefix: str, state: State) -> State:
    """Returns `state` with its names moved under `prefix/`."""
    return {f"{prefix}/{name}": value for name, value in state.items()}


def section(prefix: str, state: Mapping[str, Any]) -> State:
    """The entries under `prefix/`, with that prefix removed."""
    start = f"{prefix}/"
    # By name, since `state` may read each value from a disk.
    return {name[len(start) :]: state[name] for name in state if name.startswith(start)}


def weights_sha256(weights: Mapping[str, Array]) -> str:
    """A fingerprint that changes with any name, shape, type or bit of the weights."""
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name}:{array.dtype}:{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
