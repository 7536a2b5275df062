"""A figure with its 95% interval."""

from typing import NamedTuple


class Estimate(NamedTuple):
    """`low` and `high` are None where the data cannot give them."""

    value: float
    low: float | None = None
    high: float | None = None
