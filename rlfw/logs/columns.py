"""Opens a log, finds the columns that are not features, and reads and checks their cells."""

import collections
import contextlib
import dataclasses
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.events.features import NO_LISTS, ListNames, joined
from rlfw.logs.events.table import ROLE_COLUMNS, EventTable, event_reader
from rlfw.logs.groups import Group, groups_of
from rlfw.logs.settings import (
    HOLDOUT,
    LARGEST_REWARD,
    PAGE,
    ROLES,
    SLOT,
    SLOT_PROPENSITY,
    WRITTEN,
    ColumnSettings,
    LogFormat,
)
from rlfw.tables.encoder import coded
from rlfw.tables.lists import read_lists
from rlfw.tables.settings import ReadSettings
from rlfw.tables.source import is_list
from rlfw.tables.table import BOOLEANS, Chunk, Table
from rlfw.tables.times import Times

SCORE, PROBABILITY = "score:", "probability:"
"""Prefixes of the columns that `act --scores` adds for each arm."""
_PEOPLE = (
    "user|cust(omer)?|visitor|reader|client|member|account|subscriber|player|shopper|person|buyer|"
    "patient|student|viewer|listener|household|e-?mail"
)
_PERSON_ID = (
    rf"(.*[\W_])?({_PEOPLE})[\W_]?(id|uid|uuid|key|hash|no|nr|number|pseudo_id)|uid|distinct_id"
)
_SESSION_ID = r"(.*[\W_])?(anonymous|cookie|device|session|visit)[\W_]?(id|uuid|key)"
_UNITS = ((_PERSON_ID, False), (_PEOPLE, True), (_SESSION_ID, False), ("session|cookie|sid", True))
"""Names of a unit, the widest first, and whether each is a bare word, which may be a category."""
_FEWEST_UNITS = 20
DAY = 86_400 * 10**6
"""A day in microseconds, the unit of all times."""
_FURTHEST_DAYS_AHEAD = 400


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The column that has each role in one log, as an entry of `Table.names`."""

    action: str
    reward: str | None
    propensity: str | None
    time: str | None
    id: str | None
    available: str | None
    position: str | None
    unit: str | None
    version: str | None
    holdout: str | None
    page: str | None
    depth: str | None
    """The column that orders a page's rows."""
    slot_propensity: str | None


def open_log(
    path: Path,
    form: LogFormat,
    until: str | None = None,
    features: Collection[str] = (),
    lists: ListNames = NO_LISTS,
) -> Table:
    """Opens a table or a log of events.

    The latter has a column for each of `features` and for any that a setting names, since its
    requests may not have had them yet.
    """
    columns = form.columns
    if read := event_reader(path, columns):
        unit = [columns.unit] if columns.unit and columns.unit != "auto" else []
        kinds = (*columns.categorical, *(columns.lists or ()), *(columns.text or ()))
        named = (joined("", name) for name in (*unit, *columns.ignore, *kinds))
        return EventTable(path, read, form, until, [*features, *named], lists)
    return _open_table(path, columns)


def open_contexts(path: Path, columns: ColumnSettings) -> Table:
    if event_reader(path, columns):
        raise UsageError(
            f"{path} is a log in a format of Vowpal Wabbit, which only train and evaluate read. "
            "Give the contexts as a table, with a column for each feature."
        )
    return _open_table(path, columns)


def _open_table(path: Path, columns: ColumnSettings) -> Table:
    table = _in_acts_format(path, columns) or Table(path, columns)
    if columns.time:
        table.take_from_folders(columns.time)
    return table


def _in_acts_format(path: Path, columns: ColumnSettings) -> Table | None:
    """Opens a log that `act` wrote, which ignores the team's read settings. None for other logs."""
    plain = dataclasses.replace(columns, **ReadSettings.defaults())
    if plain != columns:
        with contextlib.suppress(UsageError):
            table = Table(path, plain)
            foreign = table.encoding not in (None, "utf-8") or "semicolon" in table.source.format
            if _written_by_act(table, columns) and not foreign:
                if columns.encoding:
                    collections.deque(table.chunks(), 0)  # Raises unless all of it is in UTF-8.
                return table
    return None


def _written_by_act(table: Table, columns: ColumnSettings) -> bool:
    """Whether the table has the columns that `act` writes.

    A team's own log may use these names too. So if the table also has the team's action column,
    they count only when they stand side by side in `act`'s order.
    """
    if not all(map(table.has, WRITTEN)):
        return False
    if not table.has(columns.action) or table.find(columns.action) == table.find("action"):
        return True
    first = table.names.index(table.find("action"))
    return tuple(table.names[first : first + len(WRITTEN)]) == WRITTEN


def find_roles(table: Table, form: LogFormat) -> Roles:
    if isinstance(table, EventTable):
        return _event_roles(table, form.columns)
    names = {role: getattr(form.columns, role) for role in ROLES}
    optional = {"propensity"} if names["propensity"] == "propensity" else set()
    if form.rewards.window_hours is not None:
        optional.add("reward")
    if _written_by_act(table, form.columns):
        names |= {"action": "action", "propensity": "propensity"}
        if table.has("reward"):
            names["reward"] = "reward"
    if page := _find_page(table, form.columns):
        names["position"] = names["position"] or SLOT
    elif table.has(SLOT_PROPENSITY) and table.has(SLOT):
        raise UsageError(
            f"{table.path} has the slots of pages, and nothing says which rows make one page. "
            f"Keep the column {PAGE} that act writes, or name another: columns.page=NAME."
        )
    found: dict[str, str | None] = dict.fromkeys(ROLES)
    for role, name in names.items():
        if name is not None and (role not in optional or table.has(name)):
            column = _find(table, role, name)
            if rival := next((other for other in ROLES if found[other] == column), None):
                raise UsageError(f"columns.{rival} and columns.{role} both name column {name}.")
            found[role] = column
    version = table.find(WRITTEN[-1]) if table.has(WRITTEN[-1]) else None
    unit = find_unit(table, form.columns)
    return Roles(
        action=str(found.pop("action")),
        unit=unit,
        version=version,
        holdout=HOLDOUT if HOLDOUT in added_by_act(table) else None,
        page=page,
        depth=page and found["position"],
        slot_propensity=SLOT_PROPENSITY if page and table.has(SLOT_PROPENSITY) else None,
        **found,
    )


def added_by_act(table: Table) -> list[str]:
    """Returns the columns for a holdout and for pages that `act` put after its other three."""
    if not all(map(table.has, WRITTEN)):
        return []
    later = table.names[table.names.index(table.find(WRITTEN[-1])) :]
    of_pages = (SLOT, PAGE, SLOT_PROPENSITY) if PAGE in later else ()
    return [name for name in (HOLDOUT, *of_pages) if name in later]


def _find_page(table: Table, columns: ColumnSettings) -> str | None:
    if columns.page and (table.has(columns.page) or not _written_by_act(table, columns)):
        return table.find(columns.page, "columns.page")
    is_acts = _written_by_act(table, columns) or table.has(SLOT_PROPENSITY)
    has_slots = is_acts and table.has(columns.position or SLOT)
    return table.find(PAGE) if has_slots and table.has(PAGE) else None


def _event_roles(table: EventTable, columns: ColumnSettings) -> Roles:
    if columns.time and "time" not in table.roles and next(table.chunks(), None):
        raise UsageError(
            f"{table.path} has no times, and the model has columns.time={columns.time}. "
            "Train a model without it on such files."
        )
    return Roles(
        action="_action",
        reward="_reward",
        propensity="_propensity",
        time="_time" if columns.time else None,
        id="_id" if "id" in table.roles else None,
        available="_available",
        position="_position",
        unit=find_unit(table, columns),
        version=None,
        holdout=None,
        page="_page",
        depth="_depth",
        slot_propensity="_slot_propensity",
    )


def find_unit(table: Table, columns: ColumnSettings) -> str | None:
    """Returns the column whose rows are not independent, such as the user's id, or None."""
    if columns.unit != "auto":
        return columns.unit and table.find(columns.unit, "columns.unit")
    taken = {table.find(name) for role in ROLES if table.has(name := getattr(columns, role) or "")}
    for pattern, is_bare_word in _UNITS:
        for name in table.names:
            if name not in taken and re.fullmatch(pattern, name):
                first = next(table.chunks(), None) if is_bare_word else None
                if not first or len(first.columns[name].unique()) >= _FEWEST_UNITS:
                    return name
    return None


def is_named_as_unit(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern, _ in _UNITS)


def _find(table: Table, role: str, name: str) -> str:
    try:
        return table.find(name, f"columns.{role}")
    except UsageError as error:
        hints = {
            "action": "A file of rewards goes after --rewards, and one of arms after --arms.",
            "reward": "If rewards come later, set rewards.window_hours and columns.id.",
        }
        raise UsageError(f"{error}\n{hints.get(role, '')}".strip()) from None


def reserved(table: Table, columns: ColumnSettings) -> dict[str, str]:
    """Maps each column that can never be a feature to what it is."""
    written = (*WRITTEN, "reward")
    names = dict.fromkeys(written, "a name that rlfw daily act uses")
    names |= {name: name for name in written if _written_by_act(table, columns)}
    names |= {name: role for role in ROLES if (name := getattr(columns, role)) is not None}
    names |= dict.fromkeys(added_by_act(table), "holdout")
    if table.has(columns.page or PAGE) and (page := _find_page(table, columns)):
        names |= {page: "page", columns.position or SLOT: "position", SLOT_PROPENSITY: "propensity"}
    found = {table.find(name): what for name, what in names.items() if table.has(name)}
    scores = (name for name in table.names if name.startswith((SCORE, PROBABILITY)))
    if isinstance(table, EventTable):
        found = dict.fromkeys(found, "a name that rlfw daily act uses") | ROLE_COLUMNS
    return found | dict.fromkeys(scores, "a score")


def read_rewards(chunk: Chunk, name: str | None, *, may_wait: bool = False) -> Array:
    """Reads rewards, which are numbers, or true and false. With `may_wait`, a gap is NaN."""
    if name is None:
        return np.full(len(chunk), np.nan)
    values, unread = chunk.try_numbers(name)
    if unread.any():
        words, rows = chunk.categories(name)
        truth = np.array([BOOLEANS.get(word.lower(), np.nan) for word in words])[rows]
        values, unread = np.where(unread, truth, values), unread & np.isnan(truth)
    if (bad := unread | (np.abs(values) > LARGEST_REWARD)).any():
        problem = f"is not a reward, which is a number within ±{LARGEST_REWARD:g}. Correct it."
        raise chunk.fault(int(bad.argmax()), name, problem)
    if not may_wait and (gaps := np.isnan(values)).any():
        problem = "is no reward. Fill it in, or delete the row."
        if chunk.table.settings.prefix == "columns.":
            problem += " If rewards come later, set rewards.window_hours."
        raise chunk.fault(int(gaps.argmax()), name, problem)
    return values


def read_times(times: Times, chunk: Chunk, name: str) -> Array:
    values = times.read(chunk, name)
    if (ahead := values > time.time() * 1e6 + _FURTHEST_DAYS_AHEAD * DAY).any():
        problem = f"is over {_FURTHEST_DAYS_AHEAD} days ahead, and would set the model's clock."
        raise chunk.fault(int(ahead.argmax()), name, f"{problem} Correct it.")
    return values


def read_propensities(chunk: Chunk, name: str | None) -> Array:
    if name is None:
        return np.full(len(chunk), np.nan)
    values, unread = chunk.try_numbers(name)
    if (bad := unread | (values < np.finfo(np.float32).tiny) | (values > 1)).any():
        problem = "is not a propensity, which is above 0 and at most 1. Correct it."
        raise chunk.fault(int(bad.argmax()), name, problem)
    return values


def read_available(chunk: Chunk, name: str | None, settings: ColumnSettings) -> pa.Array:
    """Reads each row's list of available arms, which is null where the row lists none."""
    if not name:
        return pa.nulls(len(chunk), pa.list_(pa.string()))
    if is_list(cells := chunk.columns[name]):
        return cells
    return read_lists(chunk, name, settings.list_separator)


def read_units(chunk: Chunk, name: str | None) -> Array:
    """Hashes each row's unit, or page, and gives 0 for a row that names none."""
    if not name:
        return np.zeros(len(chunk), np.uint64)
    hashes = hashing.of_column(coded(*chunk.categories(name)))
    return np.where(pc.binary_length(chunk.cells(name)), hashes, 0)


def unit_hash(unit: str) -> int:
    """Does for one normalised value what `read_units` does for a column."""
    return hashing.of_text(unit.encode(errors="replace")) if unit else 0


def read_depths(chunk: Chunk, name: str | None, pages: Array) -> Array:
    if not (name and pages.any()):
        return np.zeros(len(chunk), np.int32)
    values = np.where(pages, chunk.try_numbers(name)[0], 0)
    if (bad := ~np.isin(values, np.arange(1001))).any():
        problem = "is not the number of a slot. Number a page's slots from the top: 1, 2, 3."
        raise chunk.fault(int(bad.argmax()), name, problem)
    return values.astype(np.int32)


def read_groups(chunk: Chunk, roles: Roles, units: Array, holdout_share: float) -> Array:
    """A log without the column `holdout` is taken to have had the model's share."""
    if isinstance(chunk.table, EventTable):
        return np.asarray(chunk.columns["_group"], np.int8)
    if not roles.version:
        return np.full(len(chunk), Group.OTHER_SYSTEM, np.int8)
    groups = groups_of(units, holdout_share)
    if roles.holdout:
        held = chunk.booleans(roles.holdout)
        cases = [held == 1, (held == 0) & (units != 0)]
        groups = np.select(cases, [Group.HELD_OUT, Group.TREATED], Group.MODEL)
    by_model = chunk.try_numbers(roles.version)[0] % 1 == 0
    return np.where(by_model, groups, Group.OTHER_SYSTEM).astype(np.int8)


def read_ids(chunk: Chunk, name: str) -> Array:
    return hashing.of_column(labels(chunk, name, "an id"))


def labels(chunk: Chunk, name: str, what: str) -> pa.DictionaryArray:
    """Reads a column of text that must have no gaps. `what` names a cell in the error."""
    values, rows = chunk.categories(name)
    if "" in values:
        problem = f"is not {what}, and each row needs one. Fill it in, or delete the row."
        raise chunk.fault(int(np.argmax(rows == values.index(""))), name, problem)
    return coded(values, rows)
