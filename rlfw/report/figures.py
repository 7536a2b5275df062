"""Draws a report's figures with matplotlib."""

import contextlib
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlfw.core.errors import UsageError
from rlfw.core.objectives import EVAL_RETURN, Objective
from rlfw.core.statistics import Estimate
from rlfw.report.comparison import Report
from rlfw.report.curves import RETURNS, Band, band, curve_objectives, run_curve
from rlfw.report.options import Reference
from rlfw.report.rankings import Ranking, RankingRow
from rlfw.tracking.table import one_line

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
_REFERENCE: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "linestyle": "--"}
_REFERENCE_TEXT: dict[str, Any] = {
    "fontsize": 8,
    "ha": "center",
    "va": "center",
    "bbox": {"color": "white", "pad": 1},
}
_Axis = Literal["steps", "seconds"]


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


def pdf(pages: Iterable[Figure]) -> bytes:
    """Returns a PDF with a figure on each page."""
    from matplotlib.backends.backend_pdf import PdfPages  # Here, since most reports have no PDF.

    stream = io.BytesIO()
    with PdfPages(stream, metadata={"CreationDate": None}) as file:
        for figure in pages:
            file.savefig(figure)
        if not file.get_pagecount():
            raise UsageError("There is no figure for a PDF yet: no run has logged an episode.")
    return stream.getvalue()


def figures(report: Report, ranking: Ranking) -> Iterator[Figure]:
    """Draws a ranking's learning curves, its IQMs and its probabilities of improvement."""
    series = _series(report, ranking)
    brief = not ranking.normalized and len(report.rankings) > _MAX_DETAILED_RANKINGS
    # Beside human-normalised scores, a reference is in their percent, and so not for one game.
    in_its_units = ranking.normalized or not any(one.normalized for one in report.rankings)
    references = report.references if in_its_units else ()
    for objective in curve_objectives(report, ranking):
        bands = [band(one.row, objective) for one in series]
        is_score = objective is ranking.objective or {objective, ranking.objective} == {*RETURNS}
        marked = references if is_score else ()
        yield from _curves(ranking, series, bands, objective, "steps", marked)
        if brief:
            return
        if is_score:
            yield from _curves(ranking, series, bands, objective, "seconds", marked)
    if scores := [(s, s.row.estimates["iqm"]) for s in series if s.row.seeds]:
        axes = _intervals(ranking, scores, f"IQM of {ranking.measure}")
        for value, text in references:
            axes.axvline(value, **_REFERENCE)
            place = axes.get_xaxis_transform()
            axes.text(value, 0.96, one_line(text), transform=place, **_REFERENCE_TEXT)
        yield axes.figure  # type: ignore[misc]
    if probabilities := [(s, p) for s in series if (p := ranking.probability(s.row))]:
        label = "Probability that the leader does better"
        if ranking.baseline is not None:
            label = f"Probability of doing better than {one_line(ranking.baseline)}"
        axes = _intervals(ranking, probabilities, textwrap.shorten(label, 72, placeholder="..."))
        axes.axvline(0.5, **_REFERENCE)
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
    references: Sequence[Reference],
) -> Iterator[Figure]:
    """Yields one figure of learning curves, or none if there is nothing to draw."""
    lines = sum(one.label.count("\n") + 1 for one in series)
    axes = _axes(ranking, 2.3, 0.55 + _LINE * lines + 0.03 * len(series))
    for one, joined in zip(series, bands, strict=True):
        colour = one.style["color"]
        if joined and objective is EVAL_RETURN and not any(run.learned for run in one.row.runs):
            axes.axhline(joined.curve.values[-1], color=colour)  # A fixed policy has one score.
        elif joined:
            _draw_band(axes, joined, axis, one.style)
        for run in [] if ranking.normalized else one.row.runs:
            if not run.finished and len((own := run_curve(run, objective)).steps):
                x = getattr(own, axis)
                axes.plot(x, own.values, ":.", color=colour, linewidth=1, markevery=[-1])
    if not axes.lines:
        return
    for value, text in references:
        axes.axhline(value, **_REFERENCE)
        place = axes.get_yaxis_transform()
        axes.text(0.02, value, one_line(text), transform=place, fontsize=8, va="bottom")
    axes.set_xlim(left=0)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _label_time(axes, axis)
    scaled = ranking.normalized and objective in RETURNS
    label = "human-normalised IQM (%)" if scaled else one_line(objective.title)
    axes.set_ylabel(label if label == objective.metric else label[0].upper() + label[1:])
    handles = [Line2D([], [], **one.style) for one in series]
    legend = axes.figure.legend(
        handles, [" "] * len(series), loc="lower left", bbox_to_anchor=(0.11, 0)
    )
    # Set afterwards, since older matplotlibs drop a label that starts with an underscore.
    for entry, one in zip(legend.get_texts(), series, strict=True):
        entry.set_text(one.label)
    yield axes.figure  # type: ignore[misc]


def _draw_band(axes: Axes, joined: Band, axis: _Axis, style: Mapping[str, Any]) -> None:
    x = getattr(joined.curve, axis)
    axes.plot(x, joined.curve.values, markevery=max(1, len(x) // 6), **style)
    if joined.bounds is not None and len(x) > 1:
        axes.fill_between(x, *joined.bounds, color=style["color"], alpha=0.18, linewidth=0)
    elif joined.bounds is not None:
        axes.vlines(x, *joined.bounds, color=style["color"], alpha=0.4, linewidth=3)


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
