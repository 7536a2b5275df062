"""Refuses rows that cannot be decisions: totals, stray gaps, and actions not on offer."""

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.logs.columns import Roles
from rlfw.tables.table import Chunk

TOTALS = r"(?i)^((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|\(?all\)?):?$"


class TotalsCheck:
    """Refuses the row in which a spreadsheet adds up the others."""

    _PROBLEM = "looks like a row of totals, not a decision. Delete the row."

    def __init__(self, roles: Roles) -> None:
        self._roles, self._sum, self._terms = roles, 0.0, 0

    def check_words(self, chunk: Chunk, arms: Collection[str]) -> None:
        """Looks for a word such as "Total" in the actions, and in the first column's last cell."""
        for name in (self._roles.action, chunk.table.names[0]):
            found = pc.match_substring_regex(cells := chunk.cells(name), TOTALS)
            if 0 < found.true_count <= max(1, len(chunk) / 1000) and len(chunk) > 5:
                row = pc.index(found, True).as_py()
                if name == self._roles.action:
                    is_total = cells[row].as_py() not in arms
                else:
                    is_total = row == len(chunk) - 1 and "all" not in cells[row].as_py().lower()
                if is_total:
                    raise chunk.fault(row, name, self._PROBLEM)

    def check_sum(self, chunk: Chunk, records: pa.RecordBatch) -> None:
        """Looks for a last row with an action of its own and the sum of the rewards above it.

        This finds a row of totals in any language.
        """
        reward = np.nan_to_num(records["reward"].to_numpy())
        action = records["action"].indices.to_numpy()
        self._sum += reward[:-1].sum()
        self._terms += int(np.count_nonzero(reward[:-1]))
        is_sum = (
            self._terms >= 5 and self._sum and math.isclose(reward[-1], self._sum, rel_tol=1e-3)
        )
        if is_sum and action[-1] not in action[:-1]:
            raise chunk.fault(len(chunk) - 1, self._roles.action, self._PROBLEM)
        self._sum += reward[-1]


class PropensityCheck:
    """Refuses a file that has propensities in only some of its rows."""

    def __init__(self, name: str | None) -> None:
        self._name, self._any = name, False
        self._gap: UsageError | None = None

    def check(self, chunk: Chunk, values: Array) -> None:
        if self._name is None:
            return
        if (gaps := np.isnan(values)).any() and not self._gap:
            problem = "is no propensity, and other rows have one. Fill it in, or delete the row."
            self._gap = chunk.fault(int(gaps.argmax()), self._name, problem)
        self._any |= not gaps.all()
        if self._gap and self._any:
            raise self._gap


def check_available(chunk: Chunk, name: str | None, lists: pa.Array, action: pa.Array) -> None:
    if name is None:
        return
    row = pc.list_parent_indices(lists).to_numpy()
    place = pc.index_in(lists.flatten(), action.dictionary).fill_null(-1).to_numpy()
    valid = lists.is_null().to_numpy(zero_copy_only=False).copy()
    valid[row[place == action.indices.to_numpy()[row]]] = True
    if not valid.all():
        first = int(valid.argmin())
        raise chunk.fault(
            first,
            name,
            f'lacks the row\'s action, "{action[first].as_py()}". '
            "Correct it, or set columns.list_separator.",
        )
