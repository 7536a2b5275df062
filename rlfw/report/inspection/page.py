"""An inspection as one HTML page."""

import base64
import io
import math
from collections.abc import Iterator, Sequence

from PIL import Image

from rlfw.core.types import Array
from rlfw.debug.inspection.findings import BufferSummary, Inspection, Sample
from rlfw.report.inspection import text
from rlfw.report.inspection.text import MAX_ACTIONS, number
from rlfw.report.markup import Table, bullets, document, folded, table, tag


def page(inspection: Inspection) -> str:
    return document(f"rlfw inspect: {inspection.source}", _body(inspection), "inspection/page.css")


def _body(inspection: Inspection) -> Iterator[str]:
    yield tag("h1", "rlfw inspect")
    yield from (tag("p", line, "soft") for line in text.heading(inspection))
    yield f'<div class="verdict {"broken" if inspection.broken else "sound"}">'
    yield f"<p>{tag('strong', text.verdict(inspection))}</p>"
    yield from (tag("p", text.fault(*broken)) for broken in inspection.broken)
    yield f"{bullets(text.notes(inspection))}</div>"
    for kind, summary in inspection.holdings.items():
        yield tag("h2", text.TITLES[kind])
        facts = (tag("dt", name) + tag("dd", fact) for name, fact in text.facts(kind, summary))
        yield f'<div class="overview"><dl class="facts">{"".join(facts)}</dl>'
        if (actions := text.action_table(summary)).rows:
            yield table(actions)
        yield "</div>"
        rows = [["broken" if one.faults else "holds", one.rule] for one in summary.checks]
        yield folded("What was checked", Table(["Result", "Invariant"], rows))
        if summary.samples:
            scores = "Q-values" if inspection.sequential else "Predicted rewards"
            yield tag("p", " ".join(_guide(kind, summary, scores)), "guide soft")
            yield cards(summary, scores)


def _guide(kind: str, summary: BufferSummary, scores: str) -> Iterator[str]:
    samples = summary.samples
    if kind == "buffer":
        yield f"{len(samples)} of its transitions, oldest first."
    else:
        yield (
            f"{len(samples)} of its rows. A weight is the number of rows that one stands for, and "
            "an error is that of its latest prediction."
        )
    if samples[0].pictures:
        yield "In a stack, the newest frame is last."
    if not any(sample.scores for sample in samples):
        yield f"No {scores.replace('Predicted', 'predicted')} were recorded for them."
        return
    yield f"{scores} are those of the agent when it was saved, not when it acted."
    if all(len(sample.scores) <= 1 for sample in samples):
        yield "Arms come and go here, so only the one that was taken is scored."


_MAX_NUMBERS = 48
_FLAGS = ("terminated", "truncated")


def cards(summary: BufferSummary, score_title: str) -> str:
    """All bars share one scale, which includes 0."""
    scores = [s for one in summary.samples for s in one.scores.values() if math.isfinite(s)]
    scale = min([0, *scores]), max([0, *scores])
    names = {use.action: use.name for use in summary.statistics.actions}
    articles = []
    for sample in summary.samples:
        faults = [check.first for check in summary.checks if check.position == sample.position]
        parts = [
            _header(sample),
            *(tag("p", f"Broken at {fault}.", "fault") for fault in faults),
            *_observations(sample),
            _values(sample),
        ]
        if sample.scores:
            parts += [tag("h4", score_title), _bars(sample, names, *scale)]
        articles.append(f"<article>{''.join(parts)}</article>\n")
    return f'<div class="cards">{"".join(articles)}</div>'


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _header(sample: Sample) -> str:
    flags = (tag("span", flag, "badge") for flag in _FLAGS if sample.values.get(flag))
    return f"<header>{tag('h3', f'Position {sample.position:,}')}{''.join(flags)}</header>"


def _observations(sample: Sample) -> Iterator[str]:
    for name, stack in sample.pictures.items():
        yield tag("h4", _label(name))
        yield tag("p", "It cannot be read.", "soft") if stack is None else _stack(stack)
    for name, vector in sample.vectors.items():
        cells = [tag("span", number(value)) for value in vector[:_MAX_NUMBERS].tolist()]
        if (more := len(vector) - _MAX_NUMBERS) > 0:
            cells.append(tag("span", f"+{more:,} more", "soft"))
        yield f'{tag("h4", _label(name))}<div class="vector">{"".join(cells)}</div>'


def _stack(stack: Array) -> str:
    images = []
    for place, frame in enumerate(stack, 1):
        if frame.ndim == 3 and frame.shape[2] != 3:  # Channels that are no colours: side by side.
            frame = frame.transpose(0, 2, 1).reshape(len(frame), -1)
        stream = io.BytesIO()
        Image.fromarray(frame).save(stream, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
        images.append(f'<img alt="Frame {place} of {len(stack)}" src="{source}">')
    return f'<div class="stack">{"".join(images)}</div>'


def _values(sample: Sample) -> str:
    shown = {"Action": sample.action_name}
    for name, value in sample.values.items():
        if name not in _FLAGS and not (name == "propensity" and math.isnan(value)):
            shown[_label(name)] = number(value)
    pairs = (f"<div>{tag('dt', name)}{tag('dd', value)}</div>" for name, value in shown.items())
    return f'<dl class="values">{"".join(pairs)}</dl>'


def _bars(sample: Sample, names: dict[int, str], low: float, high: float) -> str:
    scores, rows = sample.scores, []
    best = max(scores.values())
    # A tie between all says nothing, nor does the only arm that was scored.
    greedy = best if min(scores.values()) < best else None
    for action in _actions_to_show(sample):
        score, taken = scores[action], action == sample.action
        ends = sorted((0, score if math.isfinite(score) else 0))
        left, right = (100 * (end - low) / (high - low or 1) for end in ends)
        marks = [*["taken"] * taken, *["greedy"] * (score == greedy)]
        bar = f'<i style="left:{left:.1f}%;width:{right - left:.1f}%"></i>'
        rows.append(
            f'<div class="{" ".join(marks)}">{tag("span", names.get(action, str(action)))}'
            f'<span class="track">{bar}</span>{tag("span", number(score), "number")}'
            f"{tag('span', ', '.join(marks), 'mark')}</div>"
        )
    left_out = len(scores) - len(rows)
    rest = tag("p", f"{left_out:,} lower ones are left out.", "soft") if left_out else ""
    return f'<div class="bars">{"".join(rows)}</div>{rest}'


def _actions_to_show(sample: Sample) -> Sequence[int]:
    scores = sample.scores
    ranked = sorted(scores, key=lambda action: (action != sample.action, -scores[action]))
    return sorted(ranked[:MAX_ACTIONS])
