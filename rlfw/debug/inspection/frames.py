"""Reads a saved frame store one chunk at a time, keeping a link and a fingerprint of each frame."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
import zstandard

from rlfw.buffers.frames import CHUNK_FRAMES
from rlfw.core.types import Array
from rlfw.debug.inspection.invariants import Checks

STORE = "frames/store"
MISSING = -1


class SavedFrames:
    def __init__(self, state: Mapping[str, Any], shape: Sequence[int], checks: Checks):
        """`shape` is a stack's."""
        self._state, self._shape = state, shape
        self.depth = shape[0]
        self._decompressor = zstandard.ZstdDecompressor()
        names = ("data", "spans", "gaps")
        listed = sorted(state[f"{STORE}/chunks"])
        chunks = [n for n in listed if all(f"{STORE}/{n}/{name}" in state for name in names)]
        self._first = chunks[0] * CHUNK_FRAMES if chunks else 0
        # The last entry stands for every frame that is not stored.
        size = (chunks[-1] + 1) * CHUNK_FRAMES - self._first + 1 if chunks else 1
        self._gaps = np.full(size, MISSING, np.int32)
        self._prints = np.zeros(size, np.uint64)
        self.count = self.nbytes = 0
        for chunk in chunks:
            self._scan(chunk, checks)

    def _scan(self, chunk: int, checks: Checks) -> None:
        first = chunk * CHUNK_FRAMES
        used = min(CHUNK_FRAMES, max(0, self._state[f"{STORE}/count"] - first))
        data, spans = self._chunk(chunk)
        place = slice(first - self._first, first - self._first + used)
        self._gaps[place] = self._state[f"{STORE}/{chunk}/gaps"][:used]
        self.count, self.nbytes = self.count + used, self.nbytes + len(data)
        prints = []
        for number, (start, end) in enumerate(spans[:used].tolist(), first):
            frame = self._decoded(data, start, end)
            if frame is None:
                checks.require("frames_decode", False, f"frame {number:,}")
            prints.append(xxhash.xxh3_64_intdigest(frame or b""))
        self._prints[place] = prints
        checks.require("frames_decode", True, "")

    def _chunk(self, chunk: int) -> tuple[memoryview, Array]:
        return self._state[f"{STORE}/{chunk}/data"].data, self._state[f"{STORE}/{chunk}/spans"]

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
        """`[stacks, depth]`, oldest first."""
        columns = [numbers]
        while len(columns) < self.depth:
            columns.insert(0, self.before(columns[0]))
        return np.stack(columns, axis=1)

    def fingerprints(self, numbers: Array) -> Array:
        """`[stacks, depth]`: equal for equal pictures."""
        prints: Array = self._prints[self._places(self.members(numbers))]
        return prints

    def stack(self, number: int) -> Array | None:
        """None if it cannot be read."""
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
