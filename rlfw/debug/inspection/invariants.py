"""What must hold of stored rows, and where it first does not."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rlfw.core.types import Array
from rlfw.debug.inspection.findings import Check
from rlfw.debug.inspection.subject import Subject
from rlfw.debug.inspection.tally import Columns, any_in_row

_RULES = {
    "counts": "The counts agree with the stored rows and the capacity",
    "finite": "Every value is finite",
    "action": "Every action is in range",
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


class Checks:
    """Lists only the invariants that were put to the test."""

    def __init__(self) -> None:
        self._checks: dict[str, Check] = {}

    def require(self, code: str, holds: bool, fault: str) -> None:
        self._note(code, int(not holds), fault, None)

    def rows(self, code: str, start: int, broken: Array, fault: Callable[[int], str]) -> None:
        """`broken` marks rows from position `start` on. `fault` describes one, by its index."""
        if not broken.any():
            self._note(code, 0, "", None)
            return
        row = int(broken.argmax())
        place = f"position {start + row:,}: {fault(row)}"
        self._note(code, int(broken.sum()), place, start + row)

    def _note(self, code: str, faults: int, place: str, position: int | None) -> None:
        check = self._checks.get(code) or Check(code=code, rule=_RULES[code])
        earlier = position is not None and check.position is not None and position < check.position
        if faults and (earlier or not check.faults):
            check = replace(check, first=place, position=position)
        self._checks[code] = replace(check, faults=check.faults + faults)

    def results(self) -> list[Check]:
        return [self._checks[code] for code in _RULES if code in self._checks]

    def positions(self) -> set[int]:
        return {check.position for check in self._checks.values() if check.position is not None}


def check_values(checks: Checks, start: int, rows: Columns, subject: Subject) -> None:
    """Each invariant applies if `rows` has its column."""

    def require(code: str, name: str, sound: Array, more: str = "") -> None:
        def fault(row: int) -> str:
            return f"{name} is {np.ravel(rows[name][row])[np.ravel(sound[row]).argmin()]:g}{more}"

        checks.rows(code, start, any_in_row(~sound), fault)

    for name in filter(rows.__contains__, _FINITE):
        require("finite", name, np.isfinite(rows[name]))
    action, count = rows["action"], subject.num_actions
    if count is not None:
        require("action", "action", (action >= 0) & (action < count), f", of 0 to {count - 1}")
    if (discount := rows.get("discount")) is not None:
        ended, within = rows["terminated"], (discount >= 0) & (discount <= 1)
        require("discount", "discount", within)
        require("discount", "discount", ~(within & ended & (discount > 0)), " at a termination")
        if np.float32(subject.discount**subject.n_step) > 0:
            require("discount", "discount", ended | (discount != 0), " without a termination")
    if (chance := rows.get("propensity")) is not None:
        require("propensity", "propensity", ~((chance <= 0) | (chance > 1 + _ROUNDING)))
    for name in ("weight", "error"):
        if name in rows:
            require("weight", name, ~(rows[name] < 0))
