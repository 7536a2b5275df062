"""Times copies of one run that are of different ages, which take their days in turn.

Usage: `python -m benchmarks.play_days OVERRIDE...`.
"""

import collections
import statistics
import sys
import time

import numpy as np
import psutil

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.training.assembly import assemble
from rlfw.training.trainer import Trainer

_DAY_ROWS, _TIMED_DAYS = 250, 40
_DAYS = (100, 250, 1000)


def _play(trainer: Trainer, until_day: int) -> float:
    started = time.perf_counter()
    collections.deque(trainer.run(until_day * _DAY_ROWS), 0)
    return time.perf_counter() - started


def main() -> None:
    config = Composer(default_registry()).compose(sys.argv[1:]).config
    loops, sizes = {}, {}
    with assemble(config) as longest:
        for day in _DAYS:
            _play(longest.trainer, day)
            state = longest.trainer.get_state()
            saved = sum(one.nbytes for one in state.values() if isinstance(one, np.ndarray))
            sizes[day] = f"{psutil.Process().memory_info().rss / 1e6:,.0f} MB resident, "
            sizes[day] += f"{saved / 1e6:.1f} MB of state"
    for day in _DAYS:
        with assemble(config) as copy:
            loops[day] = copy.trainer
            _play(copy.trainer, day)
    turns = [[_play(loops[day], day + 1 + n) for day in _DAYS] for n in range(_TIMED_DAYS)]
    for day, seconds in zip(_DAYS, zip(*turns, strict=True), strict=True):
        print(f"day {day:,}: {1000 * statistics.fmean(seconds):.1f} ms a day, {sizes[day]}")


if __name__ == "__main__":
    main()
