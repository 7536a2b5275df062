"""What a daily model has earned and learned, in plain words and tables."""

import datetime
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlfw.core.errors import counted, listed
from rlfw.core.statistics import Estimate
from rlfw.logs.track_record import DayRecord, Total
from rlfw.report.rendering import Table
from rlfw.tracking.table import figure, interval

_BASELINES = {
    "uniform": "choosing at random",
    "best_arm": "always choosing the best single option",
    "log": "the system that made the logs",
}
_ROUNDING = 1e-5
_DAYS_FOR_A_USUAL_SIZE, _THIN = 4, 0.25


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    name: str
    version: int
    outcome: str
    """The name of the reward."""
    sign: int
    days: list[DayRecord]
    live: bool
    """Whether the totals are of the model's own decisions, and not what it would have earned."""
    holdout_policy: str
    holdout_rewards: Mapping[str, list[float | None]]
    """By day, the mean reward of the model's group and of the holdout."""
    insights: Mapping[str, Any]
    noted_problems: list[str]
    left_out: Mapping[str, str]
    pending: int

    @property
    def totals(self) -> dict[str, Total]:
        return self.days[-1].totals if self.days else {}

    @property
    def main_baseline(self) -> str | None:
        """The most direct comparison that there is, or the first that has a verdict."""
        names = [name for name in ("holdout", "log", "uniform") if name in self.totals]
        decided = (name for name in names if self.totals[name].verdict in ("better", "worse"))
        return next(decided, names[0] if names else None)

    @property
    def main_total(self) -> Total | None:
        return self.totals.get(self.main_baseline or "")

    def baseline(self, name: str) -> str:
        if name != "holdout":
            return _BASELINES[name]
        kind, _, rest = self.holdout_policy.partition(":")
        what = {"uniform": "a random choice", "arm": f"always {rest}", "column": f"by {rest}"}
        return f"the control group ({what[kind]})" if kind in what else "the control group"

    @property
    def headline(self) -> str:
        if not (name := self.main_baseline):
            return "Nothing shows yet what this model earns."
        does, baseline = "does" if self.live else "would do", self.baseline(name)
        if (verdict := self.totals[name].verdict) in ("better", "worse"):
            return f"The model {does} {verdict} than {baseline}."
        if verdict == "withheld" and not self.totals[name].rows_needed:
            return f"These logs cannot show whether the model {does} better than {baseline}."
        return f"It is too early to say whether the model {does} better than {baseline}."

    @property
    def explanation(self) -> str:
        if not (total := self.main_total):
            if not self.days:
                return "It has learned no day yet that it keeps figures of."
            return "Its logs lack the probability with which each choice was made."
        value, low, high = total.gain
        if max(abs(end or 0) for end in total.lift) < _ROUNDING * abs(total.baseline or 0):
            return f"In {counted(total.rows, 'decision')}, it has chosen just as that does."
        has = "has" if self.live else "would have"
        text = (
            f"In {counted(total.rows, 'decision')}, the total of {self.outcome} {has} been about "
            f"{_rough(abs(value))} {'higher' if value >= 0 else 'lower'}."
        )
        if low is not None and high is not None and total.verdict != "withheld":
            ends = f"{_rough(low, '+')} to {_rough(high, '+')}"
            text += f" The true difference is very likely from {ends}."
        if total.rows_needed:
            text += f" A clear answer needs about {total.rows_needed:,} more decisions."
        return text

    @property
    def tiles(self) -> list[tuple[str, str]]:
        """The few figures of the first screen, each with what it is."""
        if not self.days:
            return []
        rows, last = sum(day.rows for day in self.days), self.days[-1]
        tiles = [(f"{rows:,}", f"decisions learned, over {counted(len(self.days), 'day')}")]
        tiles.append((figure(last.mean), f"{self.outcome} per decision on the last day"))
        total = self.main_total
        if total and total.verdict != "withheld" and (total.baseline or 0) > 0:
            change = total.lift.value / (total.baseline or 1)
            tiles.append((f"{change:+.0%}", f"against {self.baseline(self.main_baseline or '')}"))
        return [
            *tiles,
            (str(count := len(self.problems)), f"problem{'s' * (count != 1)} in the data"),
        ]

    @property
    def problems(self) -> list[str]:
        problems = [*self.noted_problems, *self._odd_days()]
        for name, share in self.insights.get("empty", {}).items():
            problems.append(f"Column {name} was empty in {share:.0%} of the latest rows.")
        for name, reason in self.left_out.items():
            problems.append(f"Column {name} is not used: {reason}.")
        return problems

    def _odd_days(self) -> Iterator[str]:
        if gaps := [
            f"{before.name} and {after.name}"
            for before, after in itertools.pairwise(self.days)
            if (first := as_date(before.name))
            and (second := as_date(after.name))
            and (second - first).days > 1
        ]:
            yield f"There are no rows between {listed(gaps[::-1], 3)}."
        if len(self.days) < _DAYS_FOR_A_USUAL_SIZE:
            return
        usual, whole = sorted(day.rows for day in self.days)[len(self.days) // 2], self.days[1:-1]
        if thin := [day.name for day in whole if day.rows < _THIN * usual]:
            yield f"These days have under a quarter of the usual rows: {listed(thin[::-1])}."
        flat = [day.name for day in self.days if not day.squares and day.rows >= _THIN * usual]
        if 0 < len(flat) < len(self.days) / 4:
            yield f"On these days, every row has the same {self.outcome}: {listed(flat[::-1])}."

    @property
    def totals_table(self) -> Table:
        header = ("Against", "Rows", "Per row", "Total", "95% interval, at any look", "Verdict")
        rows = [
            [
                self.baseline(name),
                f"{one.rows:,}",
                figure(one.lift.value, "+"),
                figure(one.gain.value, "+"),
                interval(one.gain, "+"),
                _verdict(one),
            ]
            for name, one in self.totals.items()
        ]
        return Table(header, rows, numeric=(1, 2, 3))

    @property
    def segments_table(self) -> Table:
        everyone = [("Everyone", self.insights["everyone"])] if self.insights else []
        named = ((f"{s['feature']}: {s['value']}", s) for s in self.insights.get("segments", ()))
        rows = [
            [
                name,
                f"{one['share']:.0%}",
                one["arm"],
                f"{one['favoured']:.0%}",
                figure(one["reward"]),
            ]
            for name, one in (*everyone, *named)
        ]
        header = ("Segment", "Of all rows", "Best arm", "Best for", f"Predicted {self.outcome}")
        return Table(header, rows, numeric=(1, 3, 4))

    @property
    def features_table(self) -> Table:
        rows = [
            [one["feature"], f"the {one['of']}", figure(one["lost"]), f"{one['changed']:.0%}"]
            for one in self.insights.get("features", ())
        ]
        return Table(("Feature", "Of", "Worth per row", "Choices that it decides"), rows, (2, 3))

    @property
    def days_table(self) -> Table:
        rows = [
            [
                day.name,
                f"{day.rows:,}",
                figure(day.mean),
                interval(day.reward),
                _share(day.exploration),
            ]
            for day in self.days
        ]
        return Table(("Day", "Rows", self.outcome, "95% interval", "Exploration"), rows, (1, 2, 4))

    def metrics(self, day: DayRecord) -> dict[str, Any]:
        """Returns one day's figures by name, for W&B and for CSV."""
        figures = {"day": day.name, "rows": day.rows, **_ends("reward", day.reward)}
        figures["exploration"] = day.exploration
        groups = self.holdout_rewards.get(day.name, ())
        figures |= zip(("holdout/model_reward", "holdout/baseline_reward"), groups, strict=False)
        for name, total in day.totals.items():
            figures |= _ends(f"gain/{name}", total.gain) | {f"verdict/{name}": total.verdict}
        return figures | {f"arm_share/{arm}": rows / day.rows for arm, rows in day.arms.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "headline": self.headline,
            "live": self.live,
            "totals": {name: total.to_json() for name, total in self.totals.items()},
            "days": [*map(self.metrics, self.days)],
            "segments": self.insights.get("segments", []),
            "features": self.insights.get("features", []),
            "problems": self.problems,
            "pending": self.pending,
        }


def as_date(name: str) -> datetime.date | None:
    """Without times, a day has the name of its file."""
    try:
        return datetime.date.fromisoformat(name)
    except ValueError:
        return None


def _ends(name: str, estimate: Estimate) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _rough(value: float, sign: str = "") -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:{sign},.0f}" if 10 <= abs(rounded) < 1e15 else f"{rounded:{sign}.2g}"


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _verdict(total: Total) -> str:
    if total.rows_needed:
        return f"{total.verdict}: needs about {total.rows_needed:,} more rows"
    causes = ", ".join(dict.fromkeys(one["code"] for one in total.warnings))
    return f"withheld ({causes})" if causes and total.verdict == "withheld" else total.verdict
