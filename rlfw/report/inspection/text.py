"""An inspection for the terminal, and for scripts."""

import dataclasses
import textwrap
from typing import Any

from rlfw.debug.inspection.findings import Inspection
from rlfw.report.inspection import wording
from rlfw.tracking.table import aligned, one_line


def text(inspection: Inspection) -> str:
    """The verdict comes last, where it stays on the screen."""
    blocks = ["\n".join(map(one_line, wording.heading(inspection)))]
    for kind, holding in inspection.holdings.items():
        lines = aligned(list(wording.facts(kind, holding)))
        if (actions := wording.action_table(holding)).rows:
            lines += f"\n\n{aligned([actions.header, *actions.rows], right=actions.numeric)}"
        blocks.append(f"{wording.TITLES[kind]}\n{textwrap.indent(lines, '  ')}")
    closing = [
        *(f"Note: {message}" for message in wording.remarks(inspection)),
        *(f"Broken: {wording.fault(*broken)}" for broken in inspection.broken),
        wording.verdict(inspection),
    ]
    return "\n\n".join([*blocks, "\n".join(map(one_line, closing))])


def document(inspection: Inspection) -> dict[str, Any]:
    """All but the pictures."""
    whole = {"sound": not inspection.broken, **dataclasses.asdict(inspection)}
    for kind in inspection.holdings:
        for sample in whole[kind]["samples"]:
            del sample["pictures"]
            sample["vectors"] = {name: one.tolist() for name, one in sample["vectors"].items()}
    return whole
