"""Swaps the frame stacks of transitions for numbers, and frees the frames that no record needs."""

from collections import deque

import numpy as np

from rlfw.buffers.frames import CHUNK_FRAMES, FrameStore
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array


class StackIndex:
    """Follows each env's stacks, so that a step costs one new frame."""

    def __init__(self, env: EnvSpec, *, compress: bool) -> None:
        self.store = FrameStore(env.observation_array, compress=compress)
        self._latest_numbers = np.empty(0, np.int64)
        self._latest_stacks = np.empty((0, *env.observation_array.shape), np.uint8)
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
