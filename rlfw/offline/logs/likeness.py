"""How alike two files are, by the fingerprints of their rows."""

import numpy as np

from rlfw.core.types import Array

VARIED = 0.9
"""From this `variety` on, two files do not share many rows by chance."""
_SAMPLE = 256


def overlap(earlier: Array, rows: Array, ordered: Array) -> float:
    """The share of the shorter file's rows that the longer has, as far as that means anything.

    Where rows repeat, any long day holds a short one. Then only an unbroken stretch counts, or
    the same rows in another order.
    """
    small, large = sorted((earlier, rows), key=len)
    if np.array_equal(small, large[: len(small)]) or _is_stretch(small, large):
        return 1.0
    if len(small) == len(large) and small.sum() == large.sum():
        return 1.0
    sample = np.sort(small[:: len(small) // _SAMPLE + 1])
    found = large[sample[np.searchsorted(sample[:-1], large)] == large]
    if not len(found) or variety(ordered if large is rows else np.sort(large)) < VARIED:
        return 0.0
    return float(np.isin(sample, found).mean())


def _is_stretch(small: Array, large: Array) -> bool:
    starts = np.flatnonzero(large[: len(large) - len(small) + 1] == small[0])
    for offset, row in enumerate(small[:_SAMPLE] if len(starts) else ()):
        starts = starts[large[starts + offset] == row]
    whole = any(np.array_equal(small, large[start:][: len(small)]) for start in starts[:3])
    return whole and len(np.unique(small)) >= 20  # Fewer kinds of row could match by chance.


def variety(ordered: Array) -> float:
    """The share of the rows that are distinct."""
    return (1 + np.count_nonzero(np.diff(ordered))) / len(ordered)
