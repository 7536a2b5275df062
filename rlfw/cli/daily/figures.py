"""How the daily commands print numbers and results."""

import json
import math
from collections.abc import Sequence
from typing import Any

from rlfw.core.estimate import Estimate
from rlfw.logs.inference import Finding
from rlfw.tracking.table import aligned


def figure(value: float | None, sign: str = "") -> str:
    """Four significant digits, or more rather than an exponent for a large value."""
    if value is None:
        return "-"
    if not value or not 1e-7 < abs(value) < 1e15:
        return f"{value:{sign}.4g}"
    return f"{value:{sign},.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def value(estimate: Estimate | None, sign: str = "") -> str:
    return figure(estimate.value if estimate else None, sign)


def interval(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None or estimate.low is None:
        return "-"
    return f"[{figure(estimate.low, sign)}, {figure(estimate.high, sign)}]"


def print_findings(findings: Sequence[Finding]) -> None:
    if findings:
        print(aligned([("Column", "Taken for"), *findings]), end="\n\n")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
