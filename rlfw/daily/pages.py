"""Fills the slots of a page, one after the other."""

import dataclasses
from typing import Any

import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.protocols import Policy
from rlfw.core.types import Array, Decision, Observation
from rlfw.logs.settings import MOST_SLOTS


def check_slots(slots: int | None) -> None:
    if slots is not None and not (isinstance(slots, int | np.integer) and 1 <= slots <= MOST_SLOTS):
        raise UsageError(f"A page has from 1 to {MOST_SLOTS} slots, and not {slots!r}.")


def fill_slots(policy: Policy, observation: Observation, slots: int) -> list[Decision]:
    """Decides among the arms that are left, so each propensity is given the slots above."""
    decisions, arms = [policy(observation)], observation.arms
    while len(decisions) < slots:
        assert arms is not None
        left = arms.available & (decisions[-1].action[:, None] != arms.ids)
        arms = dataclasses.replace(arms, available=left)
        decisions.append(policy(Observation(observation.values, arms)))
    return decisions


def slot_propensities(slots: list[Decision], ids: Array) -> Array:
    """Returns `[rows, slots]`: the probability that each arm was passed over above, and then drawn.

    Its inverse is an unbiased weight for that arm in that slot, whichever arms were above it.
    """
    passed, found = np.ones((len(slots[0].action), len(ids))), []
    for decision in slots:
        shares = decision.shares(ids)
        found.append((passed * shares)[decision.action[:, None] == ids])
        passed *= 1 - shares
    return np.stack(found, axis=1)


def by_row(slots: list[Decision]) -> Decision:
    """Joins the slots' decisions, with those of one row together."""

    def joined(name: str) -> Any:
        parts = [getattr(decision, name) for decision in slots]
        return None if parts[0] is None else np.stack(parts, 1).reshape(-1, *parts[0].shape[1:])

    return Decision(*map(joined, ("action", "propensity", "probabilities", "scores")))
