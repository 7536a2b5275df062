"""What a run's summary carries from one process to the next."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from rlfw.config.saved import Change
from rlfw.core.settings import spell
from rlfw.machine.memory import peak_rss_bytes
from rlfw.training.dashboards import new_wandb_id

_log = logging.getLogger(__name__)


@dataclass
class History:
    resumed_from: list[int] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    """Each setting that a resume changed, as `step`, `key`, `old` and `new`."""
    exact: bool = True
    """Whether every resume went on exactly."""
    buffer_lost_at: list[int] = field(default_factory=list)
    """The steps from which it went on without the transitions that it samples from."""
    edits: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """For each plugin or key whose content a resume found changed: `step` and the `old` hash."""
    started_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    peak_rss_bytes: int = 0
    wandb_id: str = field(default_factory=new_wandb_id)

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: summary[name] for name in names if name in summary})

    def note_resume(self, step: int, changes: Sequence[Change]) -> None:
        """Changes made after `step` are undone with those steps, or are among `changes`."""
        self.resumed_from.append(step)
        self.changes = [change for change in self.changes if change["step"] <= step]
        for change in changes:
            _log.info(f"{change.key} changes from {spell(change.old)} to {spell(change.new)}.")
            if (record := {"step": step, **change._asdict()}) not in self.changes:
                self.changes.append(record)

    def note_edit(self, name: str, step: int, old: str, reason: str) -> None:
        self.edits.setdefault(name, []).append({"step": step, "old": old})
        self.note_inexact(reason)

    def note_inexact(self, reason: str) -> None:
        self.exact = False
        _log.warning(f"This resume is not exact. {reason}")

    def summary(self) -> dict[str, Any]:
        peak = max(self.peak_rss_bytes, peak_rss_bytes())
        return dataclasses.asdict(self) | {"peak_rss_bytes": peak}
