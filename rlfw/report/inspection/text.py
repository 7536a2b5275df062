"""An inspection as text and as JSON."""

import dataclasses
import textwrap
from collections.abc import Iterator
from typing import Any

from rlfw.core.errors import counted
from rlfw.debug.inspection.findings import BufferSummary, Check, Episodes, Inspection, Spread
from rlfw.report.markup import Table
from rlfw.tracking.table import aligned, one_line

TITLES = {"buffer": "Buffer", "memory": "Bandit's memory"}
MAX_ACTIONS = 18


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def heading(inspection: Inspection) -> list[str]:
    step, status = inspection.step, inspection.status
    when = f"version {inspection.version}" if step is None else f"step {step:,}"
    parts = ", ".join(f"{kind} {name}" for kind, name in inspection.parts.items())
    run = f"; the run {_STATUSES.get(status, f'is {status}')}" if status else ""
    return [f"{inspection.source}: {when}{run}", *filter(None, [parts])]


_STATUSES = {"finished": "has finished", "failed": "has failed", "interrupted": "was interrupted"}


def verdict(inspection: Inspection) -> str:
    total = sum(len(summary.checks) for summary in inspection.holdings.values())
    if broken := len(inspection.broken):
        return f"{broken} of {counted(total, 'invariant')} {'is' if broken == 1 else 'are'} broken."
    return f"All {total} invariants hold." if total > 1 else "Its one invariant holds."


def fault(kind: str, check: Check) -> str:
    return f"{check.rule}: {counted(check.faults, 'fault')} in the {kind}, first at {check.first}."


def notes(inspection: Inspection) -> list[str]:
    groups = [*(summary.remarks for summary in inspection.holdings.values()), inspection.remarks]
    return list(dict.fromkeys(note.message for group in groups for note in group))


def facts(kind: str, summary: BufferSummary) -> Iterator[tuple[str, str]]:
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
        yield "Age", f"{age.newest:,} to {counted(age.oldest, age.unit)}, mean {number(age.mean)}"
    if statistics.observations:
        yield "Observations", _spread(statistics.observations)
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
        return f"always {number(spread.low)}"
    mean, deviation = number(spread.mean), number(spread.deviation)
    return f"{number(spread.low)} to {number(spread.high)}, mean {mean}, deviation {deviation}"


def _size(count: int) -> str:
    unit, scale = next((u for u in (("GB", 1e9), ("MB", 1e6)) if count >= u[1]), ("kB", 1e3))
    return f"{count / scale:,.1f} {unit}"


def action_table(summary: BufferSummary) -> Table:
    """Each action's count and mean reward. Of many actions, only the most frequent get a row."""
    uses = list(summary.statistics.actions)
    if len(uses) > MAX_ACTIONS:
        uses.sort(key=lambda use: -use.count)
    rows = [
        [
            use.name,
            f"{use.count:,}",
            f"{use.count / summary.size:.1%}",
            "-" if use.mean_reward is None else number(use.mean_reward),
        ]
        for use in uses[:MAX_ACTIONS]
    ]
    if rest := uses[MAX_ACTIONS:]:
        count = sum(use.count for use in rest)
        rows.append([f"{len(rest):,} more", f"{count:,}", f"{count / summary.size:.1%}", "-"])
    return Table(["Action", "Taken", "Share", "Mean reward"], rows, {1, 2, 3})


def text(inspection: Inspection) -> str:
    """Lays out an inspection for the terminal. The verdict is last, so it stays in view."""
    blocks = ["\n".join(map(one_line, heading(inspection)))]
    for kind, summary in inspection.holdings.items():
        lines = aligned(list(facts(kind, summary)))
        if (actions := action_table(summary)).rows:
            lines += f"\n\n{aligned([actions.header, *actions.rows], right=actions.numeric)}"
        blocks.append(f"{TITLES[kind]}\n{textwrap.indent(lines, '  ')}")
    closing = [
        *(f"Note: {message}" for message in notes(inspection)),
        *(f"Broken: {fault(*broken)}" for broken in inspection.broken),
        verdict(inspection),
    ]
    return "\n\n".join([*blocks, "\n".join(map(one_line, closing))])


def document(inspection: Inspection) -> dict[str, Any]:
    """The document that `rlfw inspect --json` prints, which has all but the pictures."""
    whole = {"sound": not inspection.broken, **dataclasses.asdict(inspection)}
    for kind in inspection.holdings:
        for sample in whole[kind]["samples"]:
            del sample["pictures"]
            sample["vectors"] = {name: one.tolist() for name, one in sample["vectors"].items()}
    return whole
