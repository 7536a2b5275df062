"""Finds the rows of a log without ids that an earlier file had too.

Equal rows prove little where features are coarse. Copies show as a long run in the same order, or
as more equal rows than chance explains.
"""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from rlfw.core.types import Array
from rlfw.logs import hashing

_REWARD_BITS, _DECISION_BITS = 8, 16
_PROOF_BITS = 24.0
_PATTERN_ROWS = 8
_FEWEST_COPIES = 3
_FINE_TIMES = 20
_LEAST_KEPT, _FEWEST_THINNED = 0.7, 50


class AmbiguousError(Exception):
    """Nothing shows whether some rows are copies, or only look like earlier ones."""


def fingerprints(context: Sequence[Array], decision: Sequence[Array], reward: Array) -> Array:
    """Packs hashes of the context, decision and reward into 40, 16 and 8 bits, from the highest."""
    packed = hashing.combined(context)
    for bits, parts in ((_DECISION_BITS, decision), (_REWARD_BITS, [reward])):
        packed = packed << bits | hashing.combined(parts) >> (64 - bits)
    return packed


def decisions(rows: Array) -> Array:
    """Strips the rewards from fingerprints, since a reward may be corrected later."""
    return rows >> _REWARD_BITS


def among(earlier: Array, rows: Array) -> Array:
    """Marks the `rows` that are in `earlier`, each at most as often as it is there."""
    ordered = np.sort(earlier)
    there = np.searchsorted(ordered, rows, "right") - np.searchsorted(ordered, rows)
    found: Array = hashing.occurrences(rows) < there
    return found


def copies(earlier: Array, rows: Array, times: Array | None) -> Array:
    """Marks the `rows` that are copies of `earlier` ones. With `times`, both are of one date."""
    old, new = decisions(earlier), decisions(rows)
    matched, nothing = among(old, new), np.zeros(len(rows), bool)
    if not matched.any():
        return nothing
    beyond_chance = bool(matched.sum() > 10 * _by_chance(old, new))
    run = _aligned(earlier, rows, certain=beyond_chance and times is not None)
    if times is not None and beyond_chance:
        return run | matched
    if run.any():
        return run
    corrections = _edits(rows) if len(np.unique(new)) > 5 else 0
    if len(old) == matched.sum() == len(new) and np.sum(~among(earlier, rows)) <= corrections:
        return matched  # The same, in another order.
    if (run := _edited(earlier, rows)).any():
        return run
    if matched.all() and _is_thinned(earlier, rows):
        return matched
    if times is not None:
        return matched if _is_same_stretch(matched, len(old), times) else nothing
    if beyond_chance and matched.sum() >= min(_FEWEST_COPIES, len(rows)):
        # Readers who come again have the same context, but not always the same decision.
        contexts = old >> _DECISION_BITS, new >> _DECISION_BITS
        if among(*contexts).sum() - matched.sum() <= 3 * _by_chance(*contexts) * np.mean(~matched):
            order = np.argsort(old)
            partners = earlier[order[np.searchsorted(old[order], new[matched])]]
            _check_rewards(partners, rows[matched])
            return matched
    return nothing


def _by_chance(earlier: Array, rows: Array) -> float:
    """Estimates the equal pairs between two unrelated files, from the pairs within each."""
    within = sum(hashing.occurrences(one).sum() for one in (earlier, rows))
    pairs = sum(len(one) * (len(one) - 1) / 2 for one in (earlier, rows))
    return float(within / max(1, pairs) * len(earlier) * len(rows))


def _is_same_stretch(matched: Array, earlier_rows: int, times: Array) -> bool:
    """Whether the matched rows fill a stretch of time.

    Exports of overlapping hours share all their rows there. The logs of two servers do not.
    """
    inside = (times > times[matched].min()) & (times < times[matched].max())
    contained = matched.all() or matched.sum() == earlier_rows
    if len(np.unique(times[matched])) >= _FINE_TIMES:
        return bool(contained or matched[inside].all())
    if contained and matched.sum() >= _FEWEST_COPIES:
        raise AmbiguousError
    return False


def _aligned(earlier: Array, rows: Array, *, certain: bool) -> Array:
    """Marks a shared run of rows, where one file contains the other or starts with its end."""
    old, new, run = decisions(earlier), decisions(rows), np.zeros(len(rows), bool)
    # The earlier file's last row may have been cut short, and is then whole here.
    head = old[: max(1, len(old) - 1)]
    shifts = [(start, 0) for start in _starts(head, new)] + [(0, s) for s in _starts(new, head)]
    for old_start, new_start in sorted(shifts, key=sum):
        length = min(len(old) - old_start, len(new) - new_start)
        before, now = earlier[old_start:][:length], rows[new_start:][:length]
        exact = length - (old_start + length == len(old) > 1)
        prefix = not old_start + new_start and np.array_equal(before[:exact], now[:exact])
        patterns, bits = _information(new, new_start, exact)
        if (prefix and before[-1] == now[-1]) or bits >= _PROOF_BITS:
            try:
                _check_rewards(before[:exact], now[:exact])
            except AmbiguousError:
                if not certain and patterns < exact / 2:  # A rota gives each day these decisions.
                    continue
                if not certain:
                    raise
            run[new_start:][:length] = True
            break
    return run


def _edits(rows: Array) -> float:
    """Returns the most differences that count as corrections. Exploration would make more."""
    return 3 + 0.003 * len(rows)


def _edited(earlier: Array, rows: Array) -> Array:
    """Marks the rows of a copy in which a few were added, deleted or changed."""
    length = _proving_length(decisions(rows), len(earlier))
    old, new = (_windows(decisions(one), length) for one in (earlier, rows))
    run, order = np.zeros(len(rows), bool), np.argsort(old)
    if not (len(old) and len(new)):
        return run
    partners = order[np.searchsorted(old[order][:-1], new)]
    starts = np.flatnonzero((old[partners] == new) & (hashing.occurrences(new) == 0))
    breaks = np.sum(np.diff(partners[starts] - starts) != 0) + np.sum(np.diff(starts) > length)
    if len(starts) >= min(len(old), len(new)) / 4 and breaks <= _edits(rows):
        with contextlib.suppress(AmbiguousError):
            _check_rewards(earlier[partners[starts]], rows[starts])
            for offset in range(length):
                run[starts + offset] = True
    return run


def _is_thinned(earlier: Array, rows: Array) -> bool:
    """Whether `rows` are `earlier` with some rows deleted, such as those of one user.

    Among unrelated rows as varied as these, each would take over three tries to find.
    """
    shares = np.unique(rows, return_counts=True)[1] / len(rows)
    if len(rows) < max(_LEAST_KEPT * len(earlier), _FEWEST_THINNED) or shares @ shares > 1 / 3:
        return False
    left = iter(earlier.tolist())
    is_rota = _information(decisions(rows), 0, len(rows))[0] < min(len(rows) / 4, 100)
    return not is_rota and all(row in left for row in rows.tolist())


def _proving_length(rows: Array, others: int) -> int:
    """Returns the length of a run that chance would not repeat among `others` rows."""
    shares = np.unique(rows, return_counts=True)[1] / len(rows)
    bits = max(-math.log2(shares @ shares), 0.5)
    return max(2, math.ceil((_PROOF_BITS + math.log2(others * len(rows))) / bits))


def _windows(rows: Array, length: int) -> Array:
    """Hashes each run of `length` rows."""
    count = max(0, len(rows) - length + 1)
    return hashing.combined(rows[lag:][:count] for lag in range(length))


def repeated_within(rows: Array, times: Array) -> Array:
    """Marks the second copy of a stretch of time, in a file joined from overlapping exports."""
    run = np.zeros(len(rows), bool)
    if not 0 < np.sum(np.diff(times.view(np.int64)) < 0) <= _edits(rows):
        return run
    length = _proving_length(decisions(rows), len(rows))
    windows = _windows(decisions(rows), length)
    starts = np.flatnonzero(hashing.occurrences(windows) > 0)
    # Before the clock first goes back, only a rota repeats itself.
    starts = starts[starts > np.argmax(np.diff(times.view(np.int64)) < 0)]
    if len(np.unique(times[starts])) >= _FINE_TIMES:
        for offset in range(length):
            run[starts + offset] = True
    return run


def _starts(text: Array, pattern: Array) -> list[int]:
    """Returns the first indices from which `text` equals `pattern`, until either ends."""
    starts = np.flatnonzero(text == pattern[0])
    for offset, row in enumerate(pattern[:256]):
        if len(starts) > 3:
            starts = starts[
                (starts + offset >= len(text)) | (text.take(starts + offset, mode="clip") == row)
            ]
    return [
        start
        for start in starts[:3].tolist()
        if np.array_equal(text[start:][: len(pattern)], pattern[: len(text) - start])
    ]


def _information(rows: Array, start: int, length: int) -> tuple[int, float]:
    """Counts the distinct patterns in a run, and their bits. Sorted or periodic rows have few."""
    _, codes, counts = np.unique(rows, return_inverse=True, return_counts=True)
    run = codes[start:][:length]
    padded = np.pad(run, (_PATTERN_ROWS, 0))
    patterns = hashing.combined(padded[lag + 1 :][:length] for lag in range(_PATTERN_ROWS))
    first = np.unique(patterns, return_index=True)[1]
    return len(first), float(np.sum(np.log2(len(rows) / counts[run[first]])))


def _check_rewards(earlier: Array, rows: Array) -> None:
    """Raises `AmbiguousError` if the same decisions have unrelated rewards.

    Such rows may be another day of a deterministic policy.
    """
    before, now = ((one % 2**_REWARD_BITS).astype(int) for one in (earlier, rows))
    shares = [np.bincount(one, minlength=2**_REWARD_BITS) / len(one) for one in (before, now)]
    unfilled = shares[0].max() == 1
    if not unfilled and np.mean(before != now) > 0.6 * (1 - shares[0] @ shares[1]):
        raise AmbiguousError
