"""Works out which arms a log had on each day, and which of them a model would have offered."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rlfw.logs.catalogue import Catalogue
from rlfw.logs.lessons import Lesson

# An arm that would have had this many rows on a day, and has none, was not on offer.
_MISSED_ROWS = 12
_NEARLY_ALL = 0.95


def daily_arms(lessons: Sequence[Lesson]) -> dict[int, set[str]]:
    """A rare arm may have no row on a day, so arms count as changing only if chance fails."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for lesson in lessons:
        counts[lesson.day] += lesson.counts["action"]
    days, labels = sorted(counts), sorted(set().union(*counts.values()))
    rows = np.array([[counts[day][label] for label in labels] for day in days])
    expected, absent = np.outer(rows.sum(1), rows.sum(0) / rows.sum()), rows == 0
    by_chance = np.exp(-expected).sum()
    missed = absent & (expected >= _MISSED_ROWS)
    if not missed.any() and absent.sum() <= 1.2 * by_chance + 5 * np.sqrt(by_chance) + 3:
        return {day: set(labels) for day in days}
    begun, not_ended = rows.cumsum(0) > 0, rows[::-1].cumsum(0)[::-1] > 0
    on_offer = begun & not_ended & ~(absent & (expected >= _MISSED_ROWS / 4))
    if on_offer.mean() > _NEARLY_ALL and not _shows_fewer_arms(lessons, len(labels)):
        on_offer[:] = True  # A logger that learns may all but drop an arm for a day.
    return {
        day: {labels[n] for n in np.flatnonzero(own)}
        for day, own in zip(days, on_offer, strict=True)
    }


def _shows_fewer_arms(lessons: Sequence[Lesson], arms: int) -> bool:
    """The inverse propensities average the number of arms that a row could have had."""
    batches = (batch for lesson in lessons for batch in lesson.batches())
    inverse = np.concatenate([1 / batch["propensity"].to_numpy() for batch in batches])
    return bool(inverse.mean() + 3 * inverse.std() / np.sqrt(len(inverse)) < arms)


def own_arms(
    catalogue: Catalogue, live: Collection[str], by_day: Mapping[int, set[str]]
) -> set[str] | None:
    """The arms that `act` offers unless it is told others.

    None where arms come and go, since each day's are then given to `act`.
    """
    arms = [by_day[day] for day in sorted(by_day)]
    joined = catalogue.has_turnover() or any(later - arms[0] for later in arms)
    left = set(live) - arms[-1]
    return None if joined and left else set(live)
