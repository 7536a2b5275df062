"""Reads a saved frame store one chunk at a time, and checks the frame stacks made from it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
import zstandard

from rlfw.buffers.frames import CHUNK_FRAMES
from rlfw.buffers.records import stack_columns
from rlfw.core.types import Array
from rlfw.debug.inspection.checks import Checks
from rlfw.debug.inspection.findings import RunInfo
from rlfw.debug.inspection.statistics import Columns, any_in_row

_MISSING = -1


class SavedFrames:
    """An index of a saved frame store: each frame's fingerprint, and its link to the one before."""

    def __init__(
        self, state: Mapping[str, Any], name: str, stack_shape: Sequence[int], checks: Checks
    ) -> None:
        """`name` is `/NAME` for one of several named arrays, and otherwise empty."""
        self._state, self._shape, self._store = state, stack_shape, f"frames{name}/store"
        self.columns = stack_columns(name)
        self.depth = stack_shape[0]
        self._decompressor = zstandard.ZstdDecompressor()
        names = ("data", "spans", "gaps")
        listed = sorted(state[f"{self._store}/chunks"])
        chunks = [n for n in listed if all(f"{self._store}/{n}/{name}" in state for name in names)]
        self._first = chunks[0] * CHUNK_FRAMES if chunks else 0
        # The last entry stands for every frame that is not stored.
        size = (chunks[-1] + 1) * CHUNK_FRAMES - self._first + 1 if chunks else 1
        self._gaps = np.full(size, _MISSING, np.int32)
        self._fingerprints = np.zeros(size, np.uint64)
        self.count = self.nbytes = 0
        for chunk in chunks:
            self._scan(chunk, checks)

    def _scan(self, chunk: int, checks: Checks) -> None:
        first = chunk * CHUNK_FRAMES
        used = min(CHUNK_FRAMES, max(0, self._state[f"{self._store}/count"] - first))
        data, spans = self._chunk(chunk)
        place = slice(first - self._first, first - self._first + used)
        self._gaps[place] = self._state[f"{self._store}/{chunk}/gaps"][:used]
        self.count, self.nbytes = self.count + used, self.nbytes + len(data)
        fingerprints = []
        for number, (start, end) in enumerate(spans[:used].tolist(), first):
            frame = self._decoded(data, start, end)
            if frame is None:
                checks.require("frames_decode", False, f"frame {number:,}")
            fingerprints.append(xxhash.xxh3_64_intdigest(frame or b""))
        self._fingerprints[place] = fingerprints
        checks.require("frames_decode", True, "")

    def _chunk(self, chunk: int) -> tuple[memoryview, Array]:
        prefix = f"{self._store}/{chunk}"
        return self._state[f"{prefix}/data"].data, self._state[f"{prefix}/spans"]

    def _decoded(self, data: memoryview, start: int, end: int) -> memoryview | bytes | None:
        size = math.prod(self._shape[1:])
        if not 0 <= start < end <= len(data):
            return None
        if end - start == size:
            return data[start:end]
        try:
            if zstandard.frame_content_size(data[start:end]) != size:
                return None
            return self._decompressor.decompress(data[start:end])
        except zstandard.ZstdError:
            return None

    def _places(self, numbers: Array) -> Array:
        places = numbers - self._first
        return np.where((places >= 0) & (places < len(self._gaps)), places, -1)

    def stored(self, numbers: Array) -> Array:
        found: Array = self._gaps[self._places(numbers)] >= 0
        return found

    def before(self, numbers: Array) -> Array:
        """The frame before each in its stack, or itself if there is none."""
        earlier: Array = numbers - self._gaps[self._places(numbers)].clip(min=0)
        return earlier

    def members(self, numbers: Array) -> Array:
        """The frames of the stacks that end in `numbers`: `[stacks, depth]`, oldest first."""
        columns = [numbers]
        while len(columns) < self.depth:
            columns.insert(0, self.before(columns[0]))
        return np.stack(columns, axis=1)

    def fingerprints(self, numbers: Array) -> Array:
        """The hashes of each stack's frames: `[stacks, depth]`, equal for equal pictures."""
        fingerprints: Array = self._fingerprints[self._places(self.members(numbers))]
        return fingerprints

    def stack(self, number: int) -> Array | None:
        """Decodes the stack that ends in frame `number`, or returns None if it cannot be read."""
        members = self.members(np.array([number]))[0]
        if not self.stored(members).all():
            return None
        chunks = {chunk: self._chunk(chunk) for chunk in set((members // CHUNK_FRAMES).tolist())}
        frames = []
        for member in members.tolist():
            data, spans = chunks[member // CHUNK_FRAMES]
            if (frame := self._decoded(data, *spans[member % CHUNK_FRAMES].tolist())) is None:
                return None
            frames.append(frame)
        return np.frombuffer(b"".join(frames), np.uint8).reshape(self._shape)


class StackChecks:
    """Checks that each frame stack is stored whole, and is of one episode. Takes pages in order."""

    def __init__(self, frames: SavedFrames, info: RunInfo, checks: Checks) -> None:
        self._frames, self._checks = frames, checks
        # A lost life may count as a termination, and then the game and its stack go on.
        self._termination_restarts = info.setting("env.terminal_on_life_loss") is False
        # The windows that can be open at once. An env's records lie less than twice so far apart.
        self._edge = info.num_envs * info.n_step
        self._observed = np.empty(0, np.int64)
        self._restarted = np.empty(0, np.int64)
        self._endings: set[bytes] = set()

    def add(self, start: int, rows: Columns) -> None:
        members = np.hstack([self._frames.members(rows[name]) for name in self._frames.columns])
        stored = self._frames.stored(members)
        lacking = any_in_row(~stored)

        def fault(row: int) -> str:
            return f"it needs frame {members[row, stored[row].argmin()]:,}"

        self._checks.rows("frames_stored", start, lacking, fault)
        if self._frames.depth > 1:
            crossing = self._crossing(start, rows) & ~lacking
            words = "its observation has frames of the episode before"
            self._checks.rows("stacks", start, crossing, lambda _: words)

    def _crossing(self, start: int, rows: Columns) -> Array:
        """Marks the rows that open an episode with frames of the episode before.

        Such a row has that episode's final stack, or that stack moved on by one frame.
        """
        frames = self._frames
        seen, last = (rows[name] for name in frames.columns)
        restarts = rows["truncated"] | (rows["terminated"] & self._termination_restarts)
        self._restarted = np.concatenate([self._restarted, last[restarts]])
        self._observed = np.concatenate([self._observed[-2 * self._edge :], seen])
        ended = frames.fingerprints(last[rows["terminated"] | rows["truncated"]])
        self._endings.update(ending[1:].tobytes() for ending in ended)

        fingerprints = frames.fingerprints(seen)
        # A still picture may be the same in both episodes.
        moving = fingerprints != fingerprints[:, :1]
        crossing: Array = np.isin(seen, self._restarted) & moving.any(axis=1)
        opens = ~np.isin(frames.before(seen), self._observed) & moving[:, :-1].any(axis=1)
        # The oldest records only seem to open episodes: the ones before them are gone.
        opens[: max(0, self._edge - start)] = False
        for row in np.flatnonzero(opens):
            crossing[row] |= fingerprints[row, :-1].tobytes() in self._endings
        return crossing
