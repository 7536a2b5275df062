"""Checks stored rows: the invariants that must hold, and notes on what is merely suspicious."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlfw.core.errors import counted, listed
from rlfw.core.types import Array
from rlfw.debug.inspection.findings import Check, Note, RunInfo, Sample, Statistics
from rlfw.debug.inspection.statistics import Columns, RunningStatistics, any_in_row

_RULES = {
    "counts": "The counts agree with the stored rows and the capacity",
    "finite": "Every value is finite",
    "action": "Every action is in range",
    "mask": "Every action is one that its mask allows",
    "discount": "The discount is from 0 to 1, and 0 exactly where an episode terminated",
    "propensity": "The propensity is above 0 and at most 1, or unknown",
    "priority": "Every row can be drawn: its priority is finite and above 0",
    "weight": "No weight or error is negative",
    "frames_stored": "Every frame that a transition needs is stored",
    "frames_decode": "Every stored frame decodes",
    "stacks": "No frame stack crosses from one episode into the next",
}
_FINITE = ("observation", "next_observation", "reward", "arm_features", "weight", "error")
_ROUNDING = 1e-6
# Fewer rows can be all alike by chance.
_MIN_ROWS = 50
_ONE_ACTION_SHARE = 0.95
_ROWS_PER_ACTION = 20
_SAME_SCORE = 1e-6


class Checks:
    """Counts each invariant's faults, and keeps the first. Lists only the invariants tested."""

    def __init__(self) -> None:
        self._checks: dict[str, Check] = {}

    def require(self, code: str, holds: bool, fault: str) -> None:
        self._record(code, int(not holds), fault, None)

    def rows(self, code: str, start: int, broken: Array, fault: Callable[[int], str]) -> None:
        """Counts the `broken` rows of a page at `start`. `fault` describes one, by its index."""
        if not broken.any():
            self._record(code, 0, "", None)
            return
        row = int(broken.argmax())
        place = f"position {start + row:,}: {fault(row)}"
        self._record(code, int(broken.sum()), place, start + row)

    def _record(self, code: str, faults: int, place: str, position: int | None) -> None:
        check = self._checks.get(code) or Check(code=code, rule=_RULES[code])
        earlier = position is not None and check.position is not None and position < check.position
        if faults and (earlier or not check.faults):
            check = replace(check, first=place, position=position)
        self._checks[code] = replace(check, faults=check.faults + faults)

    def results(self) -> list[Check]:
        return [self._checks[code] for code in _RULES if code in self._checks]

    def positions(self) -> set[int]:
        return {check.position for check in self._checks.values() if check.position is not None}


def check_values(checks: Checks, start: int, rows: Columns, info: RunInfo) -> None:
    """Tests a page's values against each invariant for which it has the columns."""

    def require(code: str, name: str, sound: Array, more: str = "") -> None:
        def fault(row: int) -> str:
            return f"{name} is {np.ravel(rows[name][row])[np.ravel(sound[row]).argmin()]:g}{more}"

        checks.rows(code, start, any_in_row(~sound), fault)

    for name in (name for name in rows if name.partition("/")[0] in _FINITE):
        require("finite", name, np.isfinite(rows[name]))
    for code, sound, more in _action_rules(rows, info):
        require(code, "action", sound, more)
    if (discount := rows.get("discount")) is not None:
        ended, within = rows["terminated"], (discount >= 0) & (discount <= 1)
        require("discount", "discount", within)
        require("discount", "discount", ~(within & ended & (discount > 0)), " at a termination")
        if np.float32(info.discount**info.n_step) > 0:
            require("discount", "discount", ended | (discount != 0), " without a termination")
    if (propensity := rows.get("propensity")) is not None:
        require("propensity", "propensity", ~((propensity <= 0) | (propensity > 1 + _ROUNDING)))
    for name in ("weight", "error"):
        if name in rows:
            require("weight", name, ~(rows[name] < 0))


def _action_rules(rows: Columns, info: RunInfo) -> Iterator[tuple[str, Array, str]]:
    action, count = rows["action"], info.num_actions
    if count is not None:
        yield "action", (action >= 0) & (action < count), f", of 0 to {count - 1}"
        if (mask := rows.get("action_mask")) is not None:
            allowed = mask[np.arange(len(mask)), action.clip(0, count - 1)]
            yield "mask", allowed, ", which its mask forbids"
    elif (bounds := info.recorded.get("action_bounds")) is not None:
        yield "action", (action >= bounds[0]) & (action <= bounds[1]), ""


def notes(
    kind: str, totals: RunningStatistics, samples: Sequence[Sample], info: RunInfo
) -> Iterator[Note]:
    """Says in plain words what is suspicious about the `buffer` or the `memory`."""
    counts, statistics = totals.counts, totals.statistics()
    if counts["rows"] < _MIN_ROWS:
        return
    rewards, ends = statistics.rewards, counts["terminated"] + counts["truncated"]
    if rewards and rewards.low == rewards.high == 0:
        yield Note(
            "no_reward",
            f"There is no reward in the {kind}, so no action looks better than another. Explore "
            "for longer, or check that the env pays any.",
        )
    elif rewards and rewards.low == rewards.high and not (info.sequential and ends):
        yield Note(
            "same_reward",
            f"Every reward is {rewards.low:g}, so no action looks better than another.",
        )
    if not counts["varied"]:
        yield Note(
            "same_observation",
            "Every observation is the same, so the agent cannot tell one state from another. "
            "Check the env and its preprocessing.",
        )
    elif info.sequential and not counts["moved"] and ends < counts["rows"]:
        yield Note(
            "no_movement",
            "Every next observation equals its observation. The env may be returning one array "
            "that it changes in place.",
        )
    elif _scores_are_flat(samples):
        yield Note(
            "same_scores",
            "The agent scores different observations the same, so it ignores its input. Its "
            "units may have died: try a lower agent.learning_rate.",
        )
    # A bandit's encoded rows often have a column that is never used.
    changing = totals.changing
    if info.sequential and not info.named_shapes and changing.any() and not changing.all():
        still = [f"observation{index}" for index in np.argwhere(~changing).tolist()]
        yield Note("constant_inputs", f"These inputs never change: {listed(still, 5)}.")
    if info.sequential and not ends:
        yield Note("no_ending", f"No episode ends in the {kind}.")
    if statistics.actions:
        yield from _action_notes(statistics, counts["rows"])


def _scores_are_flat(samples: Sequence[Sample]) -> bool:
    scored = [sample for sample in samples if len(sample.scores) > 1]
    seen = (({**one.vectors, **one.pictures}).get("observation") for one in scored)
    observations = [observation for observation in seen if observation is not None]
    if all(np.array_equal(one, observations[0]) for one in observations):
        return False
    scores = np.array([list(sample.scores.values()) for sample in scored])
    # An agent that has learned nothing yet may score everything 0.
    return bool(scores.any() and np.allclose(scores, scores[0], rtol=_SAME_SCORE, atol=0))


def _action_notes(statistics: Statistics, rows: int) -> Iterator[Note]:
    actions = statistics.actions
    top = max(actions, key=lambda use: use.count)
    unused = [use.name for use in actions if not use.count]
    if top.count >= _ONE_ACTION_SHARE * rows:
        yield Note(
            "one_action",
            f"Action {top.name} is {top.count / rows:.0%} of all, so little can be learned about "
            "the others. Unless it is the best one, explore more.",
        )
    elif unused and rows >= _ROWS_PER_ACTION * len(actions):
        yield Note(
            "unused_actions", f"No row has {counted(len(unused), 'action')}: {listed(unused, 5)}."
        )
