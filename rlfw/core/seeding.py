"""Derives independent random streams from one seed."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends only on `seed` and `purpose`, on any machine."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """The random stream of `seed` that is reserved for `purpose`."""
    return np.random.Generator(np.random.PCG64(derive_seed(seed, *purpose)))
