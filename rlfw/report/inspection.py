"""Presents what `rlfw inspect` found: as text, as JSON, or as an HTML page."""

import base64
import dataclasses
import io
import math
import textwrap
from collections.abc import Iterator
from typing import Any

from PIL import Image

from rlfw.core.errors import counted
from rlfw.core.types import Array
from rlfw.debug.inspection.findings import BufferSummary, Episodes, Inspection, Sample, Spread
from rlfw.report.rendering import Table, render_page
from rlfw.tracking.table import aligned, one_line

_TITLES = {"buffer": "Buffer", "memory": "Bandit's memory"}
_STATUSES = {"finished": "has finished", "failed": "has failed", "interrupted": "was interrupted"}
_FLAGS = ("terminated", "truncated")
_MAX_ACTIONS = 18


def text(inspection: Inspection) -> str:
    """Lays out an inspection for the terminal. The verdict is last, so it stays in view."""
    blocks = ["\n".join(map(one_line, _heading(inspection)))]
    for kind, summary in inspection.summaries.items():
        lines = aligned(list(_facts(kind, summary)))
        if summary.statistics.actions:
            lines += f"\n\n{_action_table(summary).as_text()}"
        blocks.append(f"{_TITLES[kind]}\n{textwrap.indent(lines, '  ')}")
    closing = [
        *(f"Note: {message}" for message in _notes(inspection)),
        *(f"Broken: {fault}" for fault in _faults(inspection)),
        _verdict(inspection),
    ]
    return "\n\n".join([*blocks, "\n".join(map(one_line, closing))])


def document(inspection: Inspection) -> dict[str, Any]:
    """The document that `rlfw inspect --json` prints, which has all but the pictures."""
    whole = {"sound": not inspection.broken, **dataclasses.asdict(inspection)}
    for kind in inspection.summaries:
        for sample in whole[kind]["samples"]:
            del sample["pictures"]
            sample["vectors"] = {name: one.tolist() for name, one in sample["vectors"].items()}
    return whole


def page(inspection: Inspection) -> bytes:
    """An HTML page with what `text` says, and a card for each sampled row."""
    return render_page(
        "inspection.html.jinja",
        inspection=inspection,
        heading=_heading(inspection),
        verdict=_verdict(inspection),
        faults=_faults(inspection),
        notes=_notes(inspection),
        titles=_TITLES,
        flags=_FLAGS,
        # Functions that the template calls for each buffer or row.
        facts=_facts,
        action_table=_action_table,
        check_table=_check_table,
        scalars=_scalars,
        bars=_bars,
        number=_number,
        png_uri=_png_uri,
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def _heading(inspection: Inspection) -> list[str]:
    step, status = inspection.step, inspection.status
    when = f"version {inspection.version}" if step is None else f"step {step:,}"
    parts = ", ".join(f"{kind} {name}" for kind, name in inspection.parts.items())
    run = f"; the run {_STATUSES.get(status, f'is {status}')}" if status else ""
    return [f"{inspection.source}: {when}{run}", *filter(None, [parts])]


def _verdict(inspection: Inspection) -> str:
    total = sum(len(summary.checks) for summary in inspection.summaries.values())
    if broken := len(inspection.broken):
        return f"{broken} of {counted(total, 'invariant')} {'is' if broken == 1 else 'are'} broken."
    return f"All {total} invariants hold." if total > 1 else "Its one invariant holds."


def _faults(inspection: Inspection) -> list[str]:
    return [
        f"{check.rule}: {counted(check.faults, 'fault')} in the {kind}, first at {check.first}."
        for kind, check in inspection.broken
    ]


def _notes(inspection: Inspection) -> list[str]:
    groups = [*(summary.remarks for summary in inspection.summaries.values()), inspection.remarks]
    return list(dict.fromkeys(note.message for group in groups for note in group))


def _facts(kind: str, summary: BufferSummary) -> Iterator[tuple[str, str]]:
    size, statistics, counts = summary.size, summary.statistics, summary.counts
    fill = counted(size, "transition" if kind == "buffer" else "row")
    if summary.capacity:
        fill += f" of {summary.capacity:,} ({size / summary.capacity:.1%})"
    words = {
        "added": "{:,} added",
        "dropped": "{:,} pushed out",
        "waiting": "{:,} in open n-step windows",
        "stands_for": "weighted to stand for {:,}",
    }
    more = ", ".join(text.format(counts[key]) for key, text in words.items() if counts.get(key))
    yield "Fill", f"{fill}; {more}" if more else fill
    if not size:
        return
    yield "Memory", _memory(summary)
    if age := summary.age:
        yield "Age", f"{age.newest:,} to {counted(age.oldest, age.unit)}, mean {_number(age.mean)}"
    if statistics.observations:
        yield "Observations", _spread(statistics.observations)
    if statistics.action_entries:
        yield "Actions", _spread(statistics.action_entries)
    if statistics.rewards:
        positive, negative = statistics.positive_rewards / size, statistics.negative_rewards / size
        shares = f"{100 * positive:.3g}% positive, {100 * negative:.3g}% negative"
        steps = summary.episodes.n_step if summary.episodes else 1
        summed = f"; each is a discounted sum over {steps} steps" if steps > 1 else ""
        yield "Rewards", f"{_spread(statistics.rewards)}; {shares}{summed}"
    if summary.episodes:
        yield from _episodes(summary.episodes)


def _memory(summary: BufferSummary) -> str:
    sizes = summary.bytes
    text = f"{_size(sizes['records'])} of records"
    if "frames" in sizes:
        text += f" and {_size(sizes['frames'])} of {counted(summary.counts['frames'], 'frame')}"
    return f"{text}; {_size(sizes['disk'])} on disk" if "disk" in sizes else text


def _episodes(episodes: Episodes) -> Iterator[tuple[str, str]]:
    ends = f"{counted(episodes.terminated, 'transition')} terminated, {episodes.truncated:,}"
    each = f"; up to {episodes.n_step} lead to each end" if episodes.n_step > 1 else ""
    yield "Episode ends", f"{ends} truncated{each}"
    if episodes.returns and episodes.lengths:
        logged = counted(episodes.logged, "episode")
        yield "Returns", f"{_spread(episodes.returns)}; raw, of the {logged} logged in these steps"
        yield "Lengths", _spread(episodes.lengths)


def _spread(spread: Spread) -> str:
    if spread.low == spread.high:
        return f"always {_number(spread.low)}"
    mean, deviation = _number(spread.mean), _number(spread.deviation)
    return f"{_number(spread.low)} to {_number(spread.high)}, mean {mean}, deviation {deviation}"


def _size(count: int) -> str:
    unit, scale = next((u for u in (("GB", 1e9), ("MB", 1e6)) if count >= u[1]), ("kB", 1e3))
    return f"{count / scale:,.1f} {unit}"


def _action_table(summary: BufferSummary) -> Table:
    """Each action's count and mean reward. Of many actions, only the most frequent get a row."""
    uses = list(summary.statistics.actions)
    if len(uses) > _MAX_ACTIONS:
        uses.sort(key=lambda use: -use.count)
    rows = [
        [
            use.name,
            f"{use.count:,}",
            f"{use.count / summary.size:.1%}",
            "-" if use.mean_reward is None else _number(use.mean_reward),
        ]
        for use in uses[:_MAX_ACTIONS]
    ]
    if rest := uses[_MAX_ACTIONS:]:
        count = sum(use.count for use in rest)
        rows.append([f"{len(rest):,} more", f"{count:,}", f"{count / summary.size:.1%}", "-"])
    return Table(["Action", "Taken", "Share", "Mean reward"], rows, {1, 2, 3})


def _check_table(summary: BufferSummary) -> Table:
    rows = [["broken" if check.faults else "holds", check.rule] for check in summary.checks]
    return Table(["Result", "Invariant"], rows)


def _scalars(sample: Sample) -> Iterator[tuple[str, float]]:
    """A row's single numbers, without its flags or an unknown propensity."""
    for name, value in sample.values.items():
        if name not in _FLAGS and not (name == "propensity" and math.isnan(value)):
            yield name, value


@dataclasses.dataclass(frozen=True)
class _Bar:
    """One action's score in a card. `left` and `width` are percentages of the scale."""

    name: str
    score: float
    left: float
    width: float
    marks: list[str]


def _bars(sample: Sample, summary: BufferSummary) -> list[_Bar]:
    """Bars for the action taken and the best others. All cards share one scale, which has 0."""
    finite = [s for one in summary.samples for s in one.scores.values() if math.isfinite(s)]
    low, high = min([0, *finite]), max([0, *finite])
    names = {use.action: use.name for use in summary.statistics.actions}
    scores = sample.scores
    best = max(scores.values())
    # A tie between all says nothing, nor does the only arm that was scored.
    greedy = best if min(scores.values()) < best else None
    ranked = sorted(scores, key=lambda action: (action != sample.action, -scores[action]))
    bars = []
    for action in sorted(ranked[:_MAX_ACTIONS]):
        score = scores[action]
        ends = sorted((0, score if math.isfinite(score) else 0))
        left, right = (100 * (end - low) / (high - low or 1) for end in ends)
        marks = ["taken"] if action == sample.action else []
        if score == greedy:
            marks.append("greedy")
        bars.append(_Bar(names.get(action, str(action)), score, left, right - left, marks))
    return bars


def _png_uri(frame: Array) -> str:
    if frame.ndim == 3 and frame.shape[2] != 3:  # Channels that are not colours go side by side.
        frame = frame.transpose(0, 2, 1).reshape(len(frame), -1)
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, "PNG")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
