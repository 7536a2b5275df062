"""The signs that the process is wasting time or memory. They start afresh after a resume."""

import gc
import itertools
import weakref
from typing import Any

import numpy as np
import psutil

from rlfw import private_apis
from rlfw.core.protocols import Buffer

# Tracing in so many ticks, with no function to blame, means that each one makes a new function.
_MOST_TRACING_TICKS = 10
_STRETCHES = 5
_LEAST_RISE = 25e6  # Bytes from one stretch to the next.
_MOST_SAMPLES = 1000


class Retracing:
    """Notices a `tf.function` that is traced again and again."""

    def __init__(self) -> None:
        self._kind, self._time_spent = private_apis.tracing_class_and_clock()
        self._last, self._ticks = self._time_spent(), 0
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def check(self) -> str | None:
        """Returns a warning if a graph is traced again. Quick unless something was just traced."""
        before, self._last = self._last, self._time_spent()
        if before == self._last:
            return None
        self._ticks += 1
        what = "a new tf.function keeps being made. Make it once"
        # One that makes variables is traced twice by its first call, so only a later rise counts.
        for function in (one for one in gc.get_referrers(self._kind) if type(one) is self._kind):
            count, earlier = function.experimental_get_tracing_count(), self._counts.get(function)
            self._counts[function] = count
            if earlier and count > earlier:
                what = f"{function.name} has been traced {count} times. Give it an input_signature"
                break
        else:
            if self._ticks < _MOST_TRACING_TICKS:
                return None
        return (
            f"A graph is traced again, which is slow and takes memory: {what}, and pass it "
            "tensors, not Python numbers. debug.profile shows what it costs."
        )


class MemoryGrowth:
    """Compares the lowest use in each fifth of the time, so that a peak or a jump is no trend."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer, self._process = buffer, psutil.Process()
        self._samples: list[tuple[int, int]] = []
        self._every = self._calls = 1

    def check(self, step: int) -> str | None:
        self._calls += 1
        if len(self._buffer) < self._buffer.capacity or self._calls % self._every:
            return None
        # Compressed frames grow as a policy reaches busier screens.
        used = self._process.memory_info().rss - getattr(self._buffer, "frame_bytes", 0)
        if len(self._samples) == _MOST_SAMPLES:
            self._samples, self._every = self._samples[::2], 2 * self._every
        self._samples.append((step, used))
        if len(self._samples) < _STRETCHES:
            return None
        steps, uses = np.array(self._samples).T
        lows = [stretch.min() for stretch in np.array_split(uses, _STRETCHES)]
        if any(later - earlier < _LEAST_RISE for earlier, later in itertools.pairwise(lows)):
            return None
        return (
            f"Memory keeps growing with a full buffer: by {(used - lows[0]) / 1e6:,.0f} MB since "
            f"step {steps[0]:,}. Something holds on to old data. Run with agent=random to see "
            "whether it is the env or the agent."
        )
