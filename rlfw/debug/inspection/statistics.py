"""Statistics of stored rows, accumulated page by page."""

import contextlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlfw.core.types import Array
from rlfw.debug.inspection.findings import ActionCount, Episodes, RunInfo, Spread, Statistics

Columns = Mapping[str, Array]


class RunningMoments:
    """A running mean and variance, merged by page (Chan et al. 1979) to keep small variances."""

    def __init__(self) -> None:
        self._count, self._mean, self._scatter = 0, 0.0, 0.0
        self._low, self._high = math.inf, -math.inf

    def add(self, values: Array) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if count := len(values):
            total, shift = self._count + count, float(values.mean()) - self._mean
            self._scatter += count * (float(values.var()) + shift * shift * self._count / total)
            self._count, self._mean = total, self._mean + shift * count / total
            self._low = min(self._low, float(values.min()))
            self._high = max(self._high, float(values.max()))

    def spread(self) -> Spread | None:
        if not self._count:
            return None
        deviation = math.sqrt(self._scatter / self._count)
        return Spread(mean=self._mean, deviation=deviation, low=self._low, high=self._high)


class RunningStatistics:
    """Accumulates the rewards, actions and observations of a buffer's pages."""

    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._observations, self._rewards = RunningMoments(), RunningMoments()
        self._action_entries = RunningMoments()
        self._taken: Counter[int] = Counter()
        self._reward_sums: defaultdict[int, float] = defaultdict(float)
        self._first_observation: Array | None = None
        self.changing: Array = np.zeros((), bool)
        """Whether each number of an observation has had two values."""
        self.counts: Counter[str] = Counter()
        """Counts all `rows`, and those that are `positive`, `terminated`, `varied` and so on."""

    def add(self, rows: Columns, *, pictures: bool = False) -> None:
        """Adds a page. With `pictures`, observations are fingerprints, which are only compared."""
        reward, seen = rows["reward"], rows["observation"]
        if not len(reward):
            return
        self._rewards.add(reward)
        if not pictures:
            self._observations.add(seen)
        if rows["action"].ndim > 1:
            self._action_entries.add(rows["action"])
        else:
            self._count_actions(rows["action"], reward)

        if self._first_observation is None:
            self._first_observation = seen[0].copy()
        changed = seen != self._first_observation
        if not pictures:
            self.changing = self.changing | changed.any(axis=0)
        marks = {
            "positive": reward > 0,
            "negative": reward < 0,
            "varied": any_in_row(changed),
            "moved": any_in_row(seen != rows.get("next_observation", seen)),
            **{name: rows[name] for name in ("terminated", "truncated") if name in rows},
        }
        self.counts.update({name: int(np.count_nonzero(mark)) for name, mark in marks.items()})
        self.counts["rows"] += len(reward)

    def _count_actions(self, taken: Array, reward: Array) -> None:
        actions, which, times = np.unique(taken, return_inverse=True, return_counts=True)
        sums = np.bincount(which, reward)
        for action, count, reward_sum in zip(actions.tolist(), times, sums, strict=True):
            self._taken[action] += int(count)
            self._reward_sums[action] += float(reward_sum)

    def statistics(self) -> Statistics:
        info, taken = self._info, self._taken
        offered = range(info.num_actions or 0) if taken else ()
        actions = [
            ActionCount(
                action=action,
                name=info.action_name(action),
                count=taken[action],
                mean_reward=self._reward_sums[action] / taken[action] if taken[action] else None,
            )
            for action in sorted({*taken, *offered})
        ]
        return Statistics(
            observations=self._observations.spread(),
            rewards=self._rewards.spread(),
            positive_rewards=self.counts["positive"],
            negative_rewards=self.counts["negative"],
            actions=actions,
            action_entries=self._action_entries.spread(),
        )

    def episodes(self, metrics: Path | None, steps: range) -> Episodes:
        """Describes the episodes that ended in `steps`.

        Records name neither their env nor a raw score, so returns and lengths come from `metrics`.
        """
        logged = np.array(_logged(metrics, steps) if metrics else [], float).reshape(-1, 2)
        returns, lengths = RunningMoments(), RunningMoments()
        returns.add(logged[:, 0])
        lengths.add(logged[:, 1])
        return Episodes(
            terminated=self.counts["terminated"],
            truncated=self.counts["truncated"],
            n_step=self._info.n_step,
            logged=len(logged),
            returns=returns.spread(),
            lengths=lengths.spread(),
        )


def any_in_row(marks: Array) -> Array:
    return np.asarray(marks.any(axis=tuple(range(1, marks.ndim))))


def _logged(metrics: Path, steps: range) -> list[tuple[float, float]]:
    found = []
    with contextlib.suppress(OSError), metrics.open("rb") as lines:
        for line in lines:
            if b"train/return" not in line:
                continue
            # A run that is under way may be in the middle of a line.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                row = json.loads(line)
                if steps.start <= row["step"] < steps.stop:
                    found.append((float(row["train/return"]), float(row["train/length"])))
    return found
