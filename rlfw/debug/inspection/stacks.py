"""Checks that the frame stacks of a buffer's records are whole, and each of one episode."""

import numpy as np

from rlfw.core.types import Array
from rlfw.debug.inspection.frames import SavedFrames
from rlfw.debug.inspection.invariants import Checks
from rlfw.debug.inspection.subject import Subject
from rlfw.debug.inspection.tally import Columns, any_in_row


class StackChecks:
    """Takes pages in order."""

    def __init__(self, frames: SavedFrames, subject: Subject, checks: Checks) -> None:
        self._frames, self._checks = frames, checks
        # A lost life may count as a termination, and then the game and its stack go on.
        self._termination_restarts = subject.setting("env.terminal_on_life_loss") is False
        # The windows that can be open at once. An env's records lie less than twice so far apart.
        self._edge = subject.num_envs * subject.n_step
        self._observed = np.empty(0, np.int64)
        self._restarted = np.empty(0, np.int64)
        self._endings: set[bytes] = set()

    def add(self, start: int, rows: Columns) -> None:
        members = np.hstack(
            [self._frames.members(rows[name]) for name in ("observation", "next_observation")]
        )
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
        """An episode opens with the last one's final stack, or with that moved on by a frame."""
        frames, seen, last = self._frames, rows["observation"], rows["next_observation"]
        restarts = rows["truncated"] | (rows["terminated"] & self._termination_restarts)
        self._restarted = np.concatenate([self._restarted, last[restarts]])
        self._observed = np.concatenate([self._observed[-2 * self._edge :], seen])
        ended = frames.fingerprints(last[rows["terminated"] | rows["truncated"]])
        self._endings.update(ending[1:].tobytes() for ending in ended)

        prints = frames.fingerprints(seen)
        # A still picture may be the same in both episodes.
        moving = prints != prints[:, :1]
        crossing: Array = np.isin(seen, self._restarted) & moving.any(axis=1)
        opens = ~np.isin(frames.before(seen), self._observed) & moving[:, :-1].any(axis=1)
        # The oldest records only seem to open episodes: the ones before them are gone.
        opens[: max(0, self._edge - start)] = False
        for row in np.flatnonzero(opens):
            crossing[row] |= prints[row, :-1].tobytes() in self._endings
        return crossing
