"""The result of a check, and its output as text or JSON."""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rlfw.tracking.table import one_line

_COLUMNS = 100
_INDENT = 18


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    command: str | None = None
    """The command that fixes or investigates the problem."""
    severity: Literal["note", "warn", "fail"] = "note"
    """A note needs no action, a warning costs a feature, and a failure stops training."""


@dataclass(frozen=True)
class Check:
    name: str
    summary: str
    problems: Sequence[Problem] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        severities = {problem.severity for problem in self.problems}
        return next((worst for worst in ("fail", "warn", "note") if worst in severities), "ok")


def failures(checks: Sequence[Check]) -> list[str]:
    return [check.name for check in checks if check.status == "fail"]


def to_document(checks: Sequence[Check]) -> dict[str, Any]:
    return {
        "ok": not failures(checks),
        "checks": {
            check.name: {
                "status": check.status,
                "summary": check.summary,
                "problems": [dataclasses.asdict(problem) for problem in check.problems],
                "facts": check.facts,
            }
            for check in checks
        },
    }


def text(checks: Sequence[Check]) -> str:
    return "\n".join(line for check in checks for line in _lines(check))


def _lines(check: Check) -> Iterator[str]:
    margin = " " * _INDENT
    yield from _wrapped(check.summary, f"{check.status:6}{check.name}".ljust(_INDENT))
    for problem in check.problems:
        yield from _wrapped(problem.message, f"{margin}- ")
        if problem.command:
            yield f"{margin}  $ {one_line(problem.command)}"  # Whole, so that it can be pasted.


def _wrapped(words: str, lead: str) -> list[str]:
    return textwrap.wrap(
        one_line(words),
        _COLUMNS,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
