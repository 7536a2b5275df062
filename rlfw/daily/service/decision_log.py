"""Appends decisions and rewards to the service's log, durably and each decision once.

Workers take turns under a file lock. The log's files are the record, and a SQLite index of event
ids is derived from them: whoever holds the lock first adds any lines that a killed worker left.
"""

import contextlib
import datetime
import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import orjson
import xxhash

from rlfw.core.errors import StorageError
from rlfw.logs.events import service_log
from rlfw.storage.files import sync_folder, writing

Record = dict[str, Any]

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS segments (number INTEGER PRIMARY KEY, name TEXT UNIQUE, size INTEGER);
CREATE TABLE IF NOT EXISTS lines (
    event INTEGER, segment INTEGER, start INTEGER, PRIMARY KEY (event, segment, start)
) WITHOUT ROWID;
"""
# A client that rewards one unknown id again and again must not slow each look-up of it.
_NOTE = """
INSERT OR IGNORE INTO lines SELECT :event, number, :start FROM segments
WHERE name = :name AND (:decision OR (SELECT count(*) FROM lines WHERE event = :event) < 64)
"""
_FIND = """
SELECT name, start FROM lines JOIN segments ON number = segment WHERE event = ? ORDER BY name, start
"""


class Entry(NamedTuple):
    """A line to be logged, which has no time yet."""

    event_id: str
    is_decision: bool
    text: bytes

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        return cls(record["EventId"], service_log.RULE in record, _ascii_json(record))


def _ascii_json(record: Mapping[str, Any]) -> bytes:
    """In ASCII, a line that is being written never ends in half a character."""
    text = orjson.dumps(record)
    return text if text.isascii() else json.dumps(record, separators=(",", ":")).encode()


class DecisionLog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._hour = folder, ""
        self._sizes_before: dict[Path, int] = {}
        """The files that this turn has added to."""
        lock = service_log.lock_file(folder)
        with self._reporting_errors():
            lock.parent.mkdir(parents=True, exist_ok=True)
            self._lock = lock.open("ab")
            with self._locked():
                index = service_log.index_file(folder)
                for copied in (f for f in lock.parent.glob("*.sqlite*") if f.stem != index.stem):
                    copied.unlink()
                self._index = sqlite3.connect(index, check_same_thread=False)
                self._index.executescript(_SCHEMA)
        self.commit([])

    def close(self) -> None:
        self._index.close()
        self._lock.close()

    def commit(self, entries: Sequence[Entry]) -> list[Record | None]:
        """Logs all entries and syncs them to the disk, or raises `StorageError` and logs none.

        Returns for each the decision that its event id already had. A repeated one is not logged.
        """
        with self._reporting_errors(), self._locked():
            now = datetime.datetime.now(datetime.UTC)
            hour, self._sizes_before = service_log.segment_name(now), {}
            try:
                with self._index:
                    self._catch_up(hour)
                    stamp = f'{{"Timestamp":"{now:%Y-%m-%dT%H:%M:%S.%fZ}",'.encode()
                    earlier = [self._add(entry, stamp, hour) for entry in entries]
                    for file in self._sizes_before:
                        self._sync(file)
            except BaseException:
                for file, size in self._sizes_before.items():
                    os.truncate(file, size)
                raise
        self._hour = hour
        return earlier

    def _add(self, entry: Entry, stamp: bytes, hour: str) -> Record | None:
        found = list(self._find(entry.event_id))
        name, decision = next((one for one in found if service_log.RULE in one[1]), (hour, None))
        line = stamp + entry.text[1:]
        if decision is None:
            self._note(
                entry.event_id, hour, self._append(hour, line), is_decision=entry.is_decision
            )
            # A reward or an activation may come before its decision, and in another hour.
            for other, record in found if entry.is_decision else ():
                if other != hour:
                    self._append(hour, _ascii_json(record))
        elif not entry.is_decision:
            self._append(name, line)
        return decision

    def _find(self, event_id: str) -> Iterator[tuple[str, Record]]:
        """Yields an event's decision and any lines that came before it, with their files' names."""
        for name, start in self._index.execute(_FIND, [_key(event_id)]).fetchall():
            try:
                with (self._folder / name).open("rb") as stream:
                    stream.seek(start)
                    record = _parsed(stream.readline())
            except FileNotFoundError:
                continue
            if record.get("EventId") == event_id:
                yield name, record

    def _note(self, event_id: str, name: str, start: int, *, is_decision: bool) -> None:
        line = {"event": _key(event_id), "name": name, "start": start, "decision": is_decision}
        self._index.execute(_NOTE, line)

    def _append(self, name: str, line: bytes) -> int:
        """Returns where the line starts."""
        if (file := self._folder / name) not in self._sizes_before:
            self._sizes_before[file] = self._indexed_size(name, creating=True)
        with file.open("ab") as stream:
            start = stream.tell()
            stream.write(line + b"\n")
        return start

    def _sync(self, file: Path) -> None:
        with file.open("rb") as stream:
            os.fdatasync(stream)
            size = os.fstat(stream.fileno()).st_size
        self._index.execute("UPDATE segments SET size = ? WHERE name = ?", (size, file.name))

    def _catch_up(self, hour: str) -> None:
        """Brings the index up to date. Within an hour, only that hour's file gains decisions."""
        if hour == self._hour:
            self._indexed_size(hour)
            return
        names = [file.name for file in service_log.segments(self._folder)]
        known = self._index.execute("SELECT name, number FROM segments").fetchall()
        if not self._hour and (gone := [(number,) for name, number in known if name not in names]):
            self._index.executemany("DELETE FROM segments WHERE number = ?", gone)
            self._index.execute(
                "DELETE FROM lines WHERE segment NOT IN (SELECT number FROM segments)"
            )
        for name in names:
            self._indexed_size(name)

    def _indexed_size(self, name: str, *, creating: bool = False) -> int:
        """Returns a file's size, once its lines are indexed and half a line is cut off."""
        if not (file := self._folder / name).exists():
            if not creating:
                return 0
            file.touch()
            sync_folder(self._folder)
        row = self._index.execute("SELECT size FROM segments WHERE name = ?", [name]).fetchone()
        if (size := file.stat().st_size) == (row and row[0]):
            return size
        self._index.execute("INSERT OR IGNORE INTO segments (name) VALUES (?)", [name])
        with file.open("r+b") as stream:
            start = stream.seek(row[0] if row and row[0] < size else 0)
            for line in stream:
                if not line.endswith(b"\n"):  # Its request got no answer.
                    stream.truncate(start)
                    break
                if isinstance(event_id := (record := _parsed(line)).get("EventId"), str):
                    self._note(event_id, name, start, is_decision=service_log.RULE in record)
                start += len(line)
        self._sync(file)
        return start

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            with writing(self._folder):
                yield
        except sqlite3.DatabaseError as error:
            index = self._folder / service_log.INDEX_FOLDER
            message = f"Cannot use the index in {index}: {error}."
            if not isinstance(error, sqlite3.OperationalError):
                message += " Stop the service and delete that folder, which it makes anew."
            raise StorageError(message) from error


def _key(event_id: str) -> int:
    return xxhash.xxh3_64_intdigest(event_id.encode(errors="replace")) >> 1


def _parsed(line: bytes) -> Record:
    """Returns nothing for a line that is damaged, which training reports."""
    with contextlib.suppress(orjson.JSONDecodeError):
        if isinstance(record := orjson.loads(line), dict):
            return record
    return {}
