"""Stores each frame once, and rebuilds stacks from the number of their newest frame."""

import contextlib
from collections import deque
from typing import NamedTuple

import numpy as np
import zstandard

from rlfw.core.protocols import Env
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Decision, aligned_bytes, named_arrays

CHUNK_FRAMES = 1024
_ZSTD_LEVEL = 1
_INDEX_BYTES = 20
_OVERLAP_STEPS = 8
_ESTIMATE_STEPS = 300
# A good player reaches busier screens than a random one.
_ESTIMATE_MARGIN = 1.4


def frame_bytes_per_step(env: Env, *, compress: bool) -> int:
    """Estimates from random play what the stores spend on the new frames of one step.

    That is one frame of each stack, unless the stack's axis holds a picture's channels.
    """
    steps, rng = [], generator(0)
    with contextlib.closing(env.spawn(0)) as trial:
        for _ in range(_ESTIMATE_STEPS if compress else _OVERLAP_STEPS):
            before = trial.observe()
            step = trial.step(Decision(env.spec.action.sample(1, rng, before.action_mask)))
            steps.append((named_arrays("", before.values), named_arrays("", step.next_observation)))
    total = 0
    for name, stack in env.spec.frame_arrays.items():
        size = stack.nbytes // stack.shape[0]
        overlaps = all(np.array_equal(old[name][0, 1:], new[name][0, :-1]) for old, new in steps)
        if compress:
            newest = (new[name][0, -1].tobytes() for _, new in steps)
            packed = [len(zstandard.compress(frame, _ZSTD_LEVEL)) for frame in newest]
            size = min(size, int(_ESTIMATE_MARGIN * np.mean(packed)))
        total += (size + _INDEX_BYTES) * (1 if overlaps else stack.shape[0])
    return total


class _Chunk(NamedTuple):
    """A block of `CHUNK_FRAMES` frames, end to end. It never changes once it is full."""

    data: Array
    spans: Array
    """`[frames, 2]`: each frame's start and end in `data`. A still picture's frames share one."""
    gaps: Array
    """`[frames]`: how many frames back the one before it in its stack is; 0 if it is the first."""

    def stored(self, slot: int) -> memoryview:
        return self.data.data[self.spans.item(slot, 0) : self.spans.item(slot, 1)]


class FrameStore:
    """Stores frames in order of arrival, each linked to the one before it in its stack.

    A frame with no predecessor stands in for the missing ones, as at an episode's start. Frames are
    shared only after comparing them, so any stack comes back exactly as it was given.
    """

    def __init__(self, stack: ArraySpec, *, compress: bool) -> None:
        self._depth, *self._frame_shape = stack.shape
        self._frame_bytes = stack.nbytes // self._depth
        self._compressor = zstandard.ZstdCompressor(_ZSTD_LEVEL) if compress else None
        self._decompressor = zstandard.ZstdDecompressor()
        self._chunks: dict[int, _Chunk] = {}
        self._used = 0  # Bytes of the newest chunk.
        self.count = 0
        """How many frames were ever stored."""

    @property
    def nbytes(self) -> int:
        """The size of the frames that are held."""
        return sum(int(chunk.spans.max()) for chunk in self._chunks.values())

    def add_stack(self, stack: Array) -> int:
        """Stores a stack that continues no other, and returns its number."""
        repeats = 1
        while repeats < len(stack) and np.array_equal(stack[repeats], stack[0]):
            repeats += 1
        number = self.add_frame(stack[0], after=None)
        for frame in stack[repeats:]:
            number = self.add_frame(frame, after=number)
        return number

    def add_frame(self, frame: Array, after: int | None) -> int:
        """Stores the stack that is stack `after` moved on by `frame`, and returns its number."""
        number = self.count
        index, slot = divmod(number, CHUNK_FRAMES)
        if slot == 0:
            self._chunks[index], self._used = self._empty_chunk(), 0
        chunk = self._chunks[index]
        data = frame.tobytes()
        if self._compressor and len(packed := self._compressor.compress(data)) < len(data):
            data = packed
        gap = chunk.gaps[slot] = 0 if after is None else number - after
        if 0 < gap <= slot and data == chunk.stored(slot - gap).tobytes():
            chunk.spans[slot] = chunk.spans[slot - gap]
        else:
            start, self._used = self._used, self._used + len(data)
            chunk.spans[slot] = start, self._used
            chunk.data[start : self._used] = np.frombuffer(data, np.uint8)
        if slot == CHUNK_FRAMES - 1 and self._used < len(chunk.data):
            self._chunks[index] = chunk._replace(data=chunk.data[: self._used].copy())
        self.count += 1
        return number

    def _empty_chunk(self) -> _Chunk:
        return _Chunk(
            np.empty(CHUNK_FRAMES * self._frame_bytes, np.uint8),
            np.zeros((CHUNK_FRAMES, 2), np.int64),
            np.zeros(CHUNK_FRAMES, np.int32),
        )

    def members(self, number: int) -> list[int]:
        """The frames of stack `number`, oldest first."""
        numbers = [number]
        for _ in range(self._depth - 1):
            index, slot = divmod(number, CHUNK_FRAMES)
            number -= self._chunks[index].gaps.item(slot)
            numbers.append(number)
        return numbers[::-1]

    def stacks(self, numbers: Array) -> Array:
        """Rebuilds the stacks with these numbers, `[len(numbers), stack, ...]`."""
        members = [member for number in numbers.tolist() for member in self.members(number)]
        frames = {member: self._frame(member) for member in set(members)}
        size = self._frame_bytes
        stacks = aligned_bytes(len(members) * size)
        # A memoryview copies with a fraction of NumPy's overhead.
        view = stacks.data
        for start, member in zip(range(0, len(stacks), size), members, strict=True):
            view[start : start + size] = frames[member]
        return stacks.reshape(len(numbers), self._depth, *self._frame_shape)

    def _frame(self, number: int) -> memoryview | bytes:
        index, slot = divmod(number, CHUNK_FRAMES)
        data = self._chunks[index].stored(slot)
        return data if len(data) == self._frame_bytes else self._decompressor.decompress(data)

    def release_before(self, number: int) -> None:
        """Frees the chunks that hold only frames older than `number`."""
        for index in [index for index in self._chunks if index < number // CHUNK_FRAMES]:
            del self._chunks[index]

    def get_state(self) -> State:
        """Returns a snapshot, which shares the full chunks in place of copying them."""
        state: State = {"count": self.count, "chunks": list(self._chunks)}
        for index, chunk in self._chunks.items():
            if index == self.count // CHUNK_FRAMES:
                used = chunk._replace(data=chunk.data[: self._used])
                chunk = _Chunk(*(array.copy() for array in used))
            state |= {f"{index}/{name}": array for name, array in chunk._asdict().items()}
        return state

    def set_state(self, state: State) -> None:
        self.count = state["count"]
        self._chunks = {
            index: _Chunk(*(state[f"{index}/{name}"] for name in _Chunk._fields))
            for index in state["chunks"]
        }
        if (last := self.count // CHUNK_FRAMES) in self._chunks:
            saved, self._chunks[last] = self._chunks[last], self._empty_chunk()
            self._used = len(saved.data)
            for room, array in zip(self._chunks[last], saved, strict=True):
                room[: len(array)] = array


class StackIndex:
    """Follows each env's stacks, so that a step costs one new frame."""

    def __init__(self, stack: ArraySpec, *, compress: bool) -> None:
        self.store = FrameStore(stack, compress=compress)
        self._latest_numbers = np.empty(0, np.int64)
        self._latest_stacks = np.empty((0, *stack.shape), np.uint8)
        # (records, frame): every record after the first `records` uses only `frame` and later.
        self._marks: deque[tuple[int, int]] = deque()
        self._marked_chunk = 0

    def number(self, observation: Array, next_observation: Array) -> tuple[Array, Array]:
        """Stores what is new in one step of each env, and returns the numbers of both stacks."""
        before, after = np.empty((2, len(observation)), np.int64)
        for row, (stack, next_stack) in enumerate(zip(observation, next_observation, strict=True)):
            if row < len(self._latest_stacks) and _same(stack, self._latest_stacks[row]):
                before[row] = self._latest_numbers[row]
            else:
                before[row] = self.store.add_stack(stack)
            if _same(stack[1:], next_stack[:-1]):
                after[row] = self.store.add_frame(next_stack[-1], after=int(before[row]))
            else:
                after[row] = self.store.add_stack(next_stack)
        self._latest_numbers, self._latest_stacks = after.copy(), next_observation.copy()
        return before, after

    def mark(self, records: int, waiting: Array) -> None:
        """Notes that `records` records exist, and that the stacks `waiting` are yet to join one."""
        chunk = self.store.count // CHUNK_FRAMES
        if chunk > self._marked_chunk:
            self._marked_chunk = chunk
            in_use = [*waiting.tolist(), *self._latest_numbers.tolist()]
            self._marks.append((records, min(self.store.members(stack)[0] for stack in in_use)))

    def release(self, records_gone: int) -> None:
        """Frees the frames that only the first `records_gone` records used."""
        while self._marks and self._marks[0][0] <= records_gone:
            self.store.release_before(self._marks.popleft()[1])

    def get_state(self) -> State:
        return prefixed("store", self.store.get_state()) | {
            "latest": self._latest_numbers,
            "marks": np.array(self._marks, np.int64).reshape(-1, 2),
        }

    def set_state(self, state: State) -> None:
        self.store.set_state(section("store", state))
        self._latest_numbers = state["latest"]
        self._latest_stacks = self.store.stacks(self._latest_numbers)
        self._marks = deque((records, frame) for records, frame in state["marks"].tolist())
        self._marked_chunk = self.store.count // CHUNK_FRAMES


def _same(a: Array, b: Array) -> bool:
    # Several times faster than `np.array_equal` at the size of a stack.
    return a.tobytes() == b.tobytes()
