"""An inspection as one HTML page."""

from collections.abc import Iterator

from rlfw.debug.inspection.findings import Holding, Inspection
from rlfw.report.inspection import wording
from rlfw.report.inspection.cards import cards
from rlfw.report.markup import Table, bullets, document, folded, table, tag


def page(inspection: Inspection) -> str:
    return document(f"rlfw inspect: {inspection.source}", _body(inspection), "inspection/page.css")


def _body(inspection: Inspection) -> Iterator[str]:
    yield tag("h1", "rlfw inspect")
    yield from (tag("p", line, "soft") for line in wording.heading(inspection))
    yield f'<div class="verdict {"broken" if inspection.broken else "sound"}">'
    yield f"<p>{tag('strong', wording.verdict(inspection))}</p>"
    yield from (tag("p", wording.fault(*broken)) for broken in inspection.broken)
    yield f"{bullets(wording.remarks(inspection))}</div>"
    for kind, holding in inspection.holdings.items():
        yield tag("h2", wording.TITLES[kind])
        facts = (tag("dt", name) + tag("dd", fact) for name, fact in wording.facts(kind, holding))
        yield f'<div class="overview"><dl class="facts">{"".join(facts)}</dl>'
        if (actions := wording.action_table(holding)).rows:
            yield table(actions)
        yield "</div>"
        rows = [["broken" if one.faults else "holds", one.rule] for one in holding.checks]
        yield folded("What was checked", Table(["Result", "Invariant"], rows))
        if holding.samples:
            scores = "Q-values" if inspection.sequential else "Predicted rewards"
            yield tag("p", " ".join(_guide(kind, holding, scores)), "guide soft")
            yield cards(holding, scores)


def _guide(kind: str, holding: Holding, scores: str) -> Iterator[str]:
    samples = holding.samples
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
