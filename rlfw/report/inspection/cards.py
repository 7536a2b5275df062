"""Sampled rows as HTML: what the network sees, what came of it, and how it scores each action."""

import base64
import io
import math
from collections.abc import Iterator, Sequence

from PIL import Image

from rlfw.core.types import Array
from rlfw.debug.inspection.findings import Holding, Sample
from rlfw.report.inspection.wording import MOST_ACTIONS, number
from rlfw.report.markup import tag

_MOST_NUMBERS = 48
_FLAGS = ("terminated", "truncated")


def cards(holding: Holding, score_title: str) -> str:
    """All bars share one scale, which includes 0."""
    scores = [s for one in holding.samples for s in one.scores.values() if math.isfinite(s)]
    scale = min([0, *scores]), max([0, *scores])
    names = {use.action: use.name for use in holding.statistics.actions}
    articles = []
    for sample in holding.samples:
        faults = [check.first for check in holding.checks if check.position == sample.position]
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
        cells = [tag("span", number(value)) for value in vector[:_MOST_NUMBERS].tolist()]
        if (more := len(vector) - _MOST_NUMBERS) > 0:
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
    return sorted(ranked[:MOST_ACTIONS])
