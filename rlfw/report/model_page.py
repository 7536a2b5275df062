"""A daily model's report, as an HTML page, a PDF of its figures, or a CSV table of its days."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rlfw.core.errors import UsageError
from rlfw.core.statistics import Estimate
from rlfw.report.figures import COLOURS, pdf, styled, svg
from rlfw.report.model_summary import ModelSummary, as_date
from rlfw.report.output import as_csv
from rlfw.report.rendering import check_output, render_page, write_output
from rlfw.tracking.table import one_line

_GREY = "#b8bfc9"
_MARKED_DAYS = 40


def save(summary: ModelSummary, file: Path) -> None:
    """Writes the format that the suffix names."""
    check_output(file, (".html", ".pdf", ".csv"), ".html, .csv or .pdf for a daily model.")
    if (suffix := file.suffix.lower()) != ".html" and not summary.days:
        raise UsageError(f"There is nothing for {file} yet: the model has figures of no day.")
    with styled():
        write_output(file, {".html": _html, ".pdf": _pdf, ".csv": _csv}[suffix](summary))


def _html(summary: ModelSummary) -> bytes:
    figures = {name: svg(figure) for name, figure in _figures(summary).items()}
    return render_page("model.html.jinja", model=summary, figures=figures)


def _pdf(summary: ModelSummary) -> bytes:
    return pdf(_figures(summary).values())


def _csv(summary: ModelSummary) -> bytes:
    days = [*map(summary.metrics, summary.days)]
    names = dict.fromkeys(name for day in days for name in day)
    return as_csv([names | day for day in days])


def _figures(summary: ModelSummary) -> dict[str, Figure]:
    if not summary.days:
        return {}
    drawn = {"reward": _reward(summary), "arms": _arms(summary)}
    drawn |= {"exploration": _exploration(summary)}
    if summary.main_baseline:
        drawn["gain"] = _gain(summary, summary.main_baseline)
    return {name: axes.figure for name, axes in drawn.items()}  # type: ignore[misc]


def _axes(summary: ModelSummary, title: str) -> Axes:
    axes = Figure((5, 2.9), layout="constrained").add_subplot()
    axes.set_title(_short(title, 64))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    names = [
        f"{date:%b} {date.day}" if (date := as_date(day.name)) else _short(day.name, 14)
        for day in summary.days
    ]
    ticks = range(len(names) - 1, -1, -((len(names) + 4) // 5))
    axes.set_xticks(ticks, [names[tick] for tick in ticks])
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _short(text: str, width: int) -> str:
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _line(axes: Axes, points: Sequence[Estimate | None], colour: str, label: str = "") -> None:
    value, low, high = np.array([point or [None] * 3 for point in points], float).T
    axes.plot(value, marker="o" if len(value) <= _MARKED_DAYS else "", color=colour, label=label)
    axes.fill_between(range(len(value)), low, high, color=colour, alpha=0.18, linewidth=0)
    if np.sum(~np.isnan(low)) == 1:
        axes.vlines(range(len(value)), low, high, color=colour, alpha=0.3, linewidth=5)


def _reward(summary: ModelSummary) -> Axes:
    axes = _axes(summary, f"Average {summary.outcome} per decision, by day")
    _line(axes, [day.reward for day in summary.days], COLOURS[0], "All decisions")
    if "holdout" in summary.totals:
        held = (summary.holdout_rewards.get(day.name, [None])[-1] for day in summary.days)
        _line(
            axes,
            [None if one is None else Estimate(one) for one in held],
            COLOURS[1],
            "Control group",
        )
        axes.legend()
    return axes


def _gain(summary: ModelSummary, baseline: str) -> Axes:
    name = summary.baseline(baseline).partition(" (")[0]
    axes = _axes(summary, f"Total {summary.outcome} so far, against {name}")
    totals = [day.totals.get(baseline) for day in summary.days]
    gains = [t and (Estimate(t.gain.value) if t.verdict == "withheld" else t.gain) for t in totals]
    _line(axes, gains, COLOURS[2])  # type: ignore[arg-type]
    axes.axhline(0, color="#777777", linewidth=0.8)
    return axes


def _arms(summary: ModelSummary) -> Axes:
    axes = _axes(summary, "Each arm's share of the decisions")
    rows = sum((Counter(day.arms) for day in summary.days), Counter[str]())
    arms = [arm for arm, _ in rows.most_common(len(COLOURS))]
    shares = np.array([[day.arms.get(arm, 0) / day.rows for day in summary.days] for arm in arms])
    if (rest := 1 - shares.sum(axis=0)).max() > 1e-9:
        arms, shares = [*arms, "All others"], np.vstack([shares, rest])
    edges, steps = np.arange(shares.shape[1] + 1) - 0.5, np.hstack([shares, shares[:, -1:]])
    areas = axes.stackplot(edges, steps, colors=[*COLOURS, _GREY], step="post", alpha=0.85)
    legend = axes.legend(areas[::-1], [" "] * len(arms), loc="upper left", bbox_to_anchor=(1, 1))
    for entry, arm in zip(legend.get_texts(), arms[::-1], strict=True):
        entry.set_text(_short(arm, 18))
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _exploration(summary: ModelSummary) -> Axes:
    axes = _axes(summary, "How often the model tries another arm than its favourite")
    shares = (day.exploration for day in summary.days)
    _line(axes, [None if share is None else Estimate(share) for share in shares], COLOURS[3])
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes
