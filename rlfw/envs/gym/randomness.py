"""Gives an env that draws from the global `random` or `numpy.random` a stream of its own."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Afterwards the caller's global generators are where they were."""
    bits, state = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(bits)
        random.setstate(state)


class GlobalStream:
    """While it is entered, both global generators draw from it.

    It puts nothing back, which `global_generators_kept` does once for a whole batch of envs.
    """

    def __init__(self, seed: int) -> None:
        self._bits = np.random.MT19937(seed)
        self._state = random.Random(seed).getstate()

    def __enter__(self) -> None:
        set_bit_generator(self._bits)
        random.setstate(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = random.getstate()


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed)
    # Both are Mersenne Twisters, which are seeded in different ways from one number.
    random.seed(seed)
