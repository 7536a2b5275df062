"""A log of events as a table: a column for each role, and one for each feature."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from rlfw.core.errors import counted
from rlfw.logs.batches import ScratchFile
from rlfw.logs.events.dsjson import is_dsjson, read_dsjson
from rlfw.logs.events.event import Event, Reading
from rlfw.logs.events.features import Features, ListNames, gathered
from rlfw.logs.events.vw_text import is_vw_text, read_vw_text
from rlfw.logs.settings import LogFormat
from rlfw.tables.encoder import FEWEST_FOR_A_PLACE
from rlfw.tables.files import File
from rlfw.tables.settings import MAX_LINE_BYTES, ReadSettings
from rlfw.tables.source import Block, NumberNotation, normalised_text, objects_to_text
from rlfw.tables.table import Table
from rlfw.tables.times import Times

ROLE_COLUMNS = {
    "_action": "action",
    "_reward": "reward",
    "_propensity": "propensity",
    "_id": "id",
    "_time": "time",
    "_available": "available",
    "_offered_features": "the features of the arms on offer",
    "_arm_features": "the features of the arm that was taken",
    "_group": "who decided",
    "_page": "page",
    "_position": "position",
    "_depth": "the slot's number",
    "_slot_propensity": "propensity",
}
"""No feature's name starts with an underscore. An arm's features are a JSON object."""
IMPLIED_COLUMNS = {"id": "event_id", "time": "timestamp"}
"""The `columns.*` of a model that is made from DSJSON, which name those of any tables later."""
MOST_COLUMNS = 500
"""How many of a file's features are read, besides those that a model has."""
_HEAD_BYTES, _BLOCK_BYTES, _BLOCK_EVENTS = 2**16, 2**24, 8192

Reader = Callable[[File, Reading], Iterator[Event]]

_log = logging.getLogger(__name__)


def event_reader(path: Path, settings: ReadSettings) -> Reader | None:
    """Returns the reader for a log of events, or None for any other file."""
    file = File(path, settings)
    if is_dsjson(file, head := _head(file)):
        return read_dsjson
    return read_vw_text if is_vw_text(file, head) else None


def _head(file: File) -> bytes:
    """Returns the file's start in UTF-8, with all of the first line if that may be JSON."""
    is_json = file.first_bytes.decode(file.encoding, "ignore").lstrip().startswith(("{", "["))
    with file.binary() as stream:
        start = stream.read(MAX_LINE_BYTES if is_json else _HEAD_BYTES)
    return start.decode(file.encoding, "ignore").encode()


def implied_columns(logs: Sequence[Path], settings: ReadSettings) -> dict[str, str]:
    """Returns the `columns.*` that a new model needs for these logs' ids and times."""
    if not logs or any(event_reader(path, settings) is not read_dsjson for path in logs):
        return {}
    head, keys = _head(File(logs[0], settings)), {"id": b'"EventId"', "time": b'"Timestamp"'}
    return {role: name for role, name in IMPLIED_COLUMNS.items() if keys[role] in head}


def commonest(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda name: (-counts[name], name))[:MOST_COLUMNS]


def feature_cells(rows: Sequence[Features], name: str) -> pa.Array:
    values = [row.get(name) for row in rows]
    if {*map(type, values)} <= {int, float, type(None)}:
        return pa.array(values, pa.float64())
    return objects_to_text(values)


class EventTable(Table):
    """The events that a file has when it is opened. They wait in a scratch file."""

    lenient = True

    def __init__(
        self,
        path: Path,
        read: Reader,
        form: LogFormat,
        until: str | None,
        keep: Collection[str],
        lists: ListNames,
    ) -> None:
        """The table has the columns `keep`, even if no event does."""
        self.path, self.settings, self.encoding = path, form.columns, None
        self.reading = Reading(form, Times(form.columns).parse(until, "--until") if until else None)
        events = read(File(path, form.columns), self.reading)
        if any(lists):
            events = (_with_lists(event, lists) for event in events)
        source = _EventSource(events, keep)
        source.format, self._unread = self.reading.format, source.unread
        self.roles = source.roles
        """The roles of which some event has a value."""
        self._set_source(source)

    @property
    def unfinished(self) -> bool:
        """Whether the same file may give more rows later."""
        return self.reading.cut or self.reading.pending > 0

    def log_reading(self, rows: int) -> None:
        super().log_reading(rows)
        for reason, count in self.reading.left_out.items():
            _log.warning(f"Left out of {self.path}: events that {reason} ({count:,}).")
        if self.reading.cut:
            _log.warning(f"{self.path} ends in half a line, which is left out for now.")
        if self._unread:
            _log.warning(
                f"Left out of {self.path}: {counted(self._unread, 'rare feature')}. "
                f"The limit is the {MOST_COLUMNS} commonest."
            )


def _with_lists(event: Event, lists: ListNames) -> Event:
    arms = event.arms and {label: gathered(one, lists.arms) for label, one in event.arms.items()}
    return event._replace(context=gathered(event.context, lists.context), arms=arms)


class _EventSource:
    unit, format, header_line = "line", "", 0

    def __init__(self, events: Iterable[Event], keep: Collection[str]) -> None:
        self.notation, self.roles = NumberNotation("."), set[str]()
        self._counts, self._events, scratch = Counter[str](), 0, ScratchFile()
        self._blocks = [scratch.put(np.frombuffer(one, np.uint8)) for one in self._packed(events)]
        fewest = min(FEWEST_FOR_A_PLACE, self._events // 10)
        counts = Counter({name: count for name, count in self._counts.items() if count >= fewest})
        self._features = sorted({*keep, *commonest(counts)} - {*ROLE_COLUMNS})
        self.unread = len(counts.keys() - {*self._features})
        self.header: Sequence[str] = [*ROLE_COLUMNS, *self._features]

    def _packed(self, events: Iterable[Event]) -> Iterator[bytes]:
        """Yields JSON lists of events, and counts their features on the way."""
        texts, size = list[bytes](), 0
        for event in events:
            self._events += 1
            self._counts.update(event.context.keys())
            self.roles.update(role for role in ("id", "time") if getattr(event, role))
            texts.append(orjson.dumps(tuple(event)))
            size += len(texts[-1])
            if size > _BLOCK_BYTES or len(texts) == _BLOCK_EVENTS:
                yield b"[%b]" % b",".join(texts)
                texts, size = [], 0
        if texts:
            yield b"[%b]" % b",".join(texts)

    def blocks(self) -> Iterator[Block]:
        for block in self._blocks:
            events = [Event(*one) for one in orjson.loads(block.load().data)]
            contexts = [event.context for event in events]
            features = (feature_cells(contexts, name) for name in self._features)
            lines = np.array([event.line for event in events])
            yield Block(lines, [*_role_cells(events), *features])


def _role_cells(events: Sequence[Event]) -> list[pa.Array]:
    def packed(features: Any) -> bytes:
        return orjson.dumps(features, option=orjson.OPT_SORT_KEYS)

    arms = [event.arms or {} for event in events]
    taken = (own.get(normalised_text(e.action), {}) for own, e in zip(arms, events, strict=True))
    return [
        pa.array([event.action for event in events], pa.string()),
        pa.array([event.reward for event in events], pa.float64()),
        pa.array([event.propensity for event in events], pa.float64()),
        pa.array([event.id or "" for event in events], pa.string()),
        pa.array([event.time or "" for event in events], pa.string()),
        pa.array([list(own) or None for own in arms], pa.list_(pa.string())),
        pa.array([[*map(packed, own.values())] for own in arms], pa.list_(pa.binary())),
        pa.array([*map(packed, taken)], pa.binary()),
        pa.array([event.group for event in events], pa.int8()),
        pa.array([event.page for event in events], pa.string()),
        pa.array([event.position for event in events], pa.string()),
        pa.array([event.depth for event in events], pa.int32()),
        pa.array([event.slot_propensity for event in events], pa.float64()),
    ]
