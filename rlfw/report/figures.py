"""Draws a report's figures with matplotlib."""

import contextlib
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlfw.core.objectives import EVAL_RETURN, TRAIN_RETURN, Objective
from rlfw.core.statistics import Estimate
from rlfw.core.types import Array
from rlfw.report import statistics
from rlfw.report.comparison import Report
from rlfw.report.rankings import Ranking, RankingRow
from rlfw.report.runs import Curve, Run
from rlfw.tracking.table import one_line

_POINTS = 50
_RESAMPLES = 400
# Okabe and Ito's colours, less the faint yellow and black. Markers tell the lines apart in grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "os^Dv*"
_MAX_SETTINGS = len(COLOURS)
# A figure takes a tenth of a second, so among more rankings than this a task gets only one.
_MAX_DETAILED_RANKINGS = 6
_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 5.0, 0.75, 0.2, 0.35, 0.16  # Inches.
_LABEL_WIDTH, _LABEL_LINES = 56, 3
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.02,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.markersize": 4.5,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rlfw",
    "pdf.fonttype": 42,
}
_Axis = Literal["steps", "seconds"]


@dataclass(frozen=True)
class Band:
    """The learning curves of a setting's runs, joined into one with a 95% interval."""

    curve: Curve
    """The runs' IQM at each step, and the median time at which they got there."""
    bounds: Array | None
    """The interval, `[2, points]`, or None if there are too few runs."""


def _run_curve(run: Run, objective: Objective) -> Curve:
    """A run's own curve. Single episodes are too noisy, so they are averaged in spans of steps."""
    curve = run.curve(objective.metric)
    if objective is not TRAIN_RETURN or not len(curve.steps):
        return curve
    spans = np.ceil(curve.steps / max(curve.steps[-1], 1) * _POINTS)
    _, span, counts = np.unique(spans, return_inverse=True, return_counts=True)
    return Curve(*(np.bincount(span, column) / counts for column in curve))


def band(row: RankingRow, objective: Objective) -> Band | None:
    """Joins the scored runs' curves, at the steps that all span, so that no seed comes or goes."""
    tasks = [
        [curve for run in group.scores if len((curve := _run_curve(run, objective)).steps)]
        for group in row.groups
    ]
    if not all(tasks):
        return None
    curves = [curve for task in tasks for curve in task]
    ends = [curve.steps[-1] for curve in curves]
    # A finished run keeps its last value, as one game's runs may be shorter than another's.
    start, end = max(c.steps[0] for c in curves), min(ends) if row.provisional else max(ends)
    if start > end:
        return None
    steps = np.unique(np.concatenate([curve.steps for curve in curves]).clip(start, end))
    if len(steps) > _POINTS:
        steps = np.linspace(start, end, _POINTS)
    seconds = np.median([np.interp(steps, c.steps, c.seconds) for c in curves], axis=0)
    strata = [
        row.scaled(group.task, np.array([np.interp(steps, c.steps, c.values) for c in task]).T)
        for group, task in zip(row.groups, tasks, strict=True)
    ]
    bounds = statistics.bounds(statistics.iqm, strata, _RESAMPLES)
    return Band(Curve(steps, seconds, statistics.iqm(strata)), bounds)


@dataclass(frozen=True)
class _Series:
    """A setting in a figure, with its colour and marker."""

    row: RankingRow
    style: Mapping[str, Any]

    @property
    def label(self) -> str:
        name = one_line(self.row.name)
        if self.row.provisional:
            name += " (provisional)"
        return textwrap.fill(
            name, _LABEL_WIDTH, max_lines=_LABEL_LINES, break_on_hyphens=False, placeholder=" ..."
        )


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Applies rlfw's style in place of the user's matplotlibrc. Make and save figures inside."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # A browser has its own fonts, and in a PDF the gap shows.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def svg(figure: Figure) -> str:
    """Returns a figure as an `<svg>` element, in which matplotlib has escaped all text."""
    stream = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(stream, format="svg", metadata=metadata)
    return "<svg" + stream.getvalue().partition("<svg")[2]


def figures(report: Report, ranking: Ranking) -> Iterator[Figure]:
    """Draws a ranking's learning curves, its IQMs and its probabilities of improvement."""
    series = _series(report, ranking)
    brief = not ranking.normalized and len(report.rankings) > _MAX_DETAILED_RANKINGS
    objectives = [ranking.objective]
    if ranking.objective is EVAL_RETURN and not (brief or ranking.normalized):
        objectives.append(TRAIN_RETURN)  # Evaluations may be few and far between.
    for objective in objectives:
        bands = [band(one.row, objective) for one in series]
        yield from _curves(ranking, series, bands, objective, "steps")
        if brief:
            return
        yield from _curves(ranking, series, bands, objective, "seconds")
    if scores := [(s, s.row.estimates["iqm"]) for s in series if s.row.seeds]:
        yield _intervals(ranking, scores, f"IQM of {ranking.measure}").figure  # type: ignore[misc]
    if probabilities := [(s, s.row.improvement) for s in series if s.row.improvement]:
        axes = _intervals(ranking, probabilities, "Probability that the leader does better")
        axes.axvline(0.5, color="#777777", linewidth=0.8, linestyle="--")
        axes.set_xlim(-0.03, 1.03)
        yield axes.figure  # type: ignore[misc]


def _series(report: Report, ranking: Ranking) -> list[_Series]:
    """Styles the best few settings. Each keeps its colour in all rankings, if colours suffice."""
    shown = ranking.rows[:_MAX_SETTINGS]
    names = dict.fromkeys(s.name for r in report.rankings for s in r.rows[:_MAX_SETTINGS])
    order = list(names) if len(names) <= _MAX_SETTINGS else [row.name for row in shown]
    styles = {name: {"color": COLOURS[n], "marker": _MARKERS[n]} for n, name in enumerate(order)}
    return [_Series(row, styles[row.name]) for row in shown]


def _axes(ranking: Ranking, height: float, below: float, left: float = _LEFT) -> Axes:
    """Makes a titled figure. Its layout is fixed, as matplotlib's own would double the time."""
    total = _TOP + height + below
    figure = Figure((_WIDTH, total))
    axes = figure.add_axes(
        (left / _WIDTH, below / total, 1 - (left + _RIGHT) / _WIDTH, height / total)
    )
    count = len(ranking.rows)
    best = f", the best {_MAX_SETTINGS} of {count:,} settings" if count > _MAX_SETTINGS else ""
    axes.set_title(
        textwrap.shorten(one_line(ranking.title), 50 - len(best), placeholder="...") + best
    )
    return axes


def _curves(
    ranking: Ranking,
    series: Sequence[_Series],
    bands: Sequence[Band | None],
    objective: Objective,
    axis: _Axis,
) -> Iterator[Figure]:
    """Yields one figure of learning curves, or none if there is nothing to draw."""
    lines = sum(one.label.count("\n") + 1 for one in series)
    axes = _axes(ranking, 2.3, 0.55 + _LINE * lines + 0.03 * len(series))
    for one, joined in zip(series, bands, strict=True):
        colour = one.style["color"]
        if joined:
            x = getattr(joined.curve, axis)
            axes.plot(x, joined.curve.values, markevery=max(1, len(x) // 6), **one.style)
            if joined.bounds is not None and len(x) > 1:
                axes.fill_between(x, *joined.bounds, color=colour, alpha=0.18, linewidth=0)
            elif joined.bounds is not None:
                axes.vlines(x, *joined.bounds, color=colour, alpha=0.4, linewidth=3)
        for run in [] if ranking.normalized else one.row.runs:
            if not run.finished and len((own := _run_curve(run, objective)).steps):
                x = getattr(own, axis)
                axes.plot(x, own.values, ":.", color=colour, linewidth=1, markevery=[-1])
    if not axes.lines:
        return
    axes.set_xlim(left=0)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _label_time(axes, axis)
    label = "human-normalised IQM (%)" if ranking.normalized else objective.title
    axes.set_ylabel(label[0].upper() + label[1:])
    handles = [Line2D([], [], **one.style) for one in series]
    legend = axes.figure.legend(
        handles, [" "] * len(series), loc="lower left", bbox_to_anchor=(0.11, 0)
    )
    # Set afterwards, since older matplotlibs drop a label that starts with an underscore.
    for entry, one in zip(legend.get_texts(), series, strict=True):
        entry.set_text(one.label)
    yield axes.figure  # type: ignore[misc]


def _label_time(axes: Axes, axis: _Axis) -> None:
    if axis == "steps":
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("Agent steps")
        return
    end = axes.get_xlim()[1]
    unit, size = ("Hours", 3600) if end > 7200 else ("Minutes", 60) if end > 300 else ("Seconds", 1)
    ticks = [tick for tick in MaxNLocator(5).tick_values(0, end / size) if tick * size <= end]
    axes.set_xticks([tick * size for tick in ticks], [f"{tick:g}" for tick in ticks])
    axes.set_xlabel(f"{unit} of training and evaluation (median run)")


def _intervals(ranking: Ranking, rows: Sequence[tuple[_Series, Estimate]], label: str) -> Axes:
    """Draws each setting's estimate and interval, below its name, which may be long."""
    heights = [0.26 + _LINE * (one.label.count("\n") + 1) for one, _ in rows]
    axes = _axes(ranking, sum(heights) + 0.1, 0.55, left=0.3)
    for (one, (value, low, high)), bottom in zip(rows, itertools.accumulate(heights), strict=True):
        y = bottom - 0.1
        axes.axhline(y, color=one.style["color"], linewidth=0.5, alpha=0.35)
        if low is not None and high is not None:
            axes.hlines(y, low, high, color=one.style["color"], linewidth=7, alpha=0.35)
        axes.plot(value, y, markersize=7, **one.style)
        place = axes.get_yaxis_transform()
        axes.text(0.005, y - 0.09, one.label, transform=place, fontsize=8, va="bottom")
    axes.set(ylim=(sum(heights) + 0.1, 0), yticks=[], xlabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.spines["left"].set_visible(False)
    return axes
