"""`rlfw.load_model`: a daily model for Python callers."""

import difflib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.core.types import Array, Observation
from rlfw.daily.chooser import Chooser
from rlfw.daily.pages import check_slots, fill_slots, slot_propensities
from rlfw.daily.store import registry_for_model
from rlfw.logs.arms import ArmList, ArmsTable, Candidates
from rlfw.logs.columns import open_contexts
from rlfw.logs.events.features import flat_features
from rlfw.tables.rows import compact_row
from rlfw.tables.table import Table, tidy_name


@dataclass(frozen=True)
class Choice:
    """One decision. Log its first three fields."""

    action: str
    propensity: float
    model_version: int
    probabilities: dict[str, float]
    """The probability of each arm that was on offer."""
    scores: dict[str, float]
    """The predicted reward of each of those arms."""
    holdout: bool = False
    """Whether the holdout's baseline decided, and not the model. With a holdout, log it too."""
    slot_propensity: float | None = None
    """On a page, the probability that the arm came to this slot. Log it too."""


def load_model(folder: str | os.PathLike[str], version: int | None = None) -> "DailyModel":
    """Reads a version of the model that `rlfw daily` keeps in `folder`; by default the newest."""
    path = Path(folder).expanduser()
    actor = Chooser.open(path, version, {}, registry_for_model(path, quiet=True))
    actor.policy(0)  # Builds the agent, so that the folder is not needed again.
    return DailyModel(actor)


class DailyModel:
    """One version of a model, in memory. It never changes, and threads may share it."""

    def __init__(self, _actor: Chooser) -> None:
        self._actor = _actor

    @property
    def version(self) -> int:
        return self._actor.version

    @property
    def arms(self) -> list[str]:
        """The labels of the arms that the model chooses among."""
        return self._actor.schema.arm_index.written(self._actor.live)

    @property
    def features(self) -> list[str]:
        """The columns that the model reads. A row may lack one that was added after day one."""
        return [column.name for column in self._actor.schema.encoder.columns]

    def with_arms(self, arms: Any) -> "DailyModel":
        """Returns the model with other arms: a list of labels, or a table with their features."""
        form = self._actor.config.form
        if isinstance(arms, str | os.PathLike):
            given: ArmsTable | ArmList = ArmsTable.open(Path(arms), form)
        elif isinstance(arms, list | tuple | range | np.ndarray) and not _has_mappings(arms):
            given = ArmList.of_labels(arms, "The list of arms")
        else:
            # Unlike a file, a table in memory may leave out the dates.
            table, time = Table.of(arms, "The table of arms"), form.arms.time
            given = ArmsTable(table, form, time if time and table.has(time) else None)
        return DailyModel(self._actor.with_arms(given))

    @functools.cached_property
    def _live(self) -> Candidates:
        return self._actor.candidates()

    @overload
    def act(self, row: Mapping[str, Any], *, seed: int | None = None) -> Choice: ...

    @overload
    def act(
        self, row: Mapping[str, Any], *, seed: int | None = None, slots: int
    ) -> list[Choice]: ...

    def act(
        self, row: Mapping[str, Any], *, seed: int | None = None, slots: int | None = None
    ) -> Choice | list[Choice]:
        """Draws an arm for one row, or with `slots`, another for each slot from the top.

        Without `seed`, each call draws afresh.
        """
        if not hasattr(row, "keys"):
            raise UsageError("A row maps column names to values. For a table, use act_table.")
        check_slots(slots)
        row, actor, schema = dict(row), self._actor, self._actor.schema
        arms, available = self._offer(row)
        if slots and slots > available.sum():
            raise UsageError(f"There are {slots} slots to fill, and fewer arms for this row.")
        contexts = schema.expand(compact_row(schema.encoder, self._flat(row)))
        policy, held_out = actor.policy(seed), False
        if actor.holdout:
            assignment = actor.holdout.of_row(_with_unit(row, actor.holdout.unit))
            policy = assignment.applied(policy, arms.labels, np.random.default_rng(seed))
            held_out = bool(assignment.held_out[0])
        observation, choices = Observation(contexts, arms.arms(available[None])), []
        page = fill_slots(policy, observation, slots or 1)
        reached = slot_propensities(page, arms.ids)[0].tolist() if slots else [None]
        for decision, slot_propensity in zip(page, reached, strict=True):
            place = np.searchsorted(arms.ids, decision.action[0])
            choice = Choice(
                action=arms.written[place],
                propensity=1.0 if decision.propensity is None else float(decision.propensity[0]),
                model_version=actor.version,
                probabilities=_by_label(decision.probabilities, arms, available),
                scores=_by_label(decision.scores, arms, available),
                holdout=held_out,
                slot_propensity=slot_propensity,
            )
            choices.append(choice)
            available[place] = False
        return choices if slots else choices[0]

    def _flat(self, row: dict[str, Any]) -> dict[str, Any]:
        """Adds the features that a row's lists and objects give, as those of a request do."""
        if not self._nested_keys:
            return row
        nested = {
            str(key): one
            for key, one in row.items()
            if isinstance(one, dict | list) and str(key).casefold() in self._nested_keys
        }
        return row | flat_features(nested)

    @functools.cached_property
    def _nested_keys(self) -> set[str]:
        """The keys that the names of optional features start with, as `user` of `user.age`."""
        names = (column.name for column in self._actor.schema.encoder.columns if column.optional)
        return {found[1] for name in names if (found := re.match(r"([^.=]+)[.=]", name))}

    def _offer(self, row: Mapping[str, Any]) -> tuple[Candidates, Any]:
        actor, arms = self._actor, self._live
        name = (actor.config.form.columns.available or "").casefold()
        cells = [row[key] for key in row if str(key).casefold() == name] if name else []
        if name and not cells:
            self._refuse_misnamed_list(row, name)
        if (labels := actor.listed(cells[0] if cells else None)) is None:
            return arms, np.ones(len(arms.labels), bool)
        if not actor.arms_given and (more := sorted(labels.difference(arms.labels))):
            arms = actor.schema.arm_index.candidates([*actor.live, *more])
        if not (available := np.array([label in labels for label in arms.labels])).any():
            raise UsageError(f"The row's {name} leaves none of the model's arms.")
        return arms, available

    def _refuse_misnamed_list(self, row: Mapping[str, Any], name: str) -> None:
        """Refuses a row that seems to have its list of arms under another key than `name`."""
        read = {*self.features, self._actor.config.form.columns.action.casefold(), "action"}
        for key in (key for key in row if str(key).casefold() not in read):
            value, alike = row[key], difflib.get_close_matches(str(key).casefold(), [name], 1, 0.75)
            words = re.split(r"[|;,\[\]{}'\"]", value) if isinstance(value, str) else value
            if isinstance(words, list | tuple | set | frozenset | np.ndarray):
                alike = alike or [*{str(word).strip() for word in words} & {*self._live.written}]
            if alike:
                raise UsageError(
                    f"The row has {key}, but no {name}, which columns.available names. Rename it, "
                    f"or give {name} as None for all arms."
                )

    def act_table(
        self, table: Any, *, seed: int | None = None, scores: bool = False, slots: int | None = None
    ) -> pa.Table:
        """Returns `action`, `propensity` and `model_version` for each row, in order.

        `table` is a file's path, an Arrow table, a DataFrame, a mapping of columns, or a list of
        rows. `scores` adds `score:LABEL` and `probability:LABEL` for each arm. With `slots`, a
        row comes once for each slot, as `rlfw daily act` writes it. A holdout adds `holdout`.
        """
        if isinstance(table, str | os.PathLike):
            opened = open_contexts(Path(table), self._actor.config.form.columns)
        else:
            opened = Table.of(table, "The table")
        parts = self._actor.decide(opened, seed, scores=scores, slots=slots)
        return pa.concat_tables(decisions for _, decisions in parts)


def _by_label(values: Array | None, arms: Candidates, available: Array) -> dict[str, float]:
    if values is None:
        return {}
    entries = zip(arms.written, values[0].tolist(), available.tolist(), strict=True)
    return {label: value for label, value, offered in entries if offered}


def _with_unit(row: Mapping[str, Any], unit: str) -> dict[str, Any]:
    """Returns the row's cells by their names in lower case, and refuses one without the unit."""
    nested = flat_features({key: one for key, one in row.items() if isinstance(one, dict)})
    cells = nested | {tidy_name(str(key)).casefold(): one for key, one in row.items()}
    if unit not in cells:
        raise UsageError(f"The model has a holdout, so a row needs {unit}. For none, give None.")
    return cells


def _has_mappings(items: Iterable[Any]) -> bool:
    return any(isinstance(item, Mapping) for item in items)
