"""Sums up a model's version for its report, and sends the same figures to W&B."""

import contextlib
import dataclasses
import logging
import os
import secrets
from collections.abc import Collection
from pathlib import Path

from rlfw.core.state import section
from rlfw.daily.config import DailyConfig
from rlfw.daily.store import WANDB_FOLDER, Version, loaded
from rlfw.logs.screening import HARMLESS
from rlfw.logs.track_record import TrackRecord
from rlfw.report.model_summary import ModelSummary
from rlfw.storage.files import write_text
from rlfw.tracking import wandb

_log = logging.getLogger(__name__)


def summarize(folder: Path, version: Version) -> ModelSummary:
    state, columns = version.state, version.config["columns"]
    record = TrackRecord.from_state(loaded(section("record", state)))
    days, is_cost = [record.days[day] for day in sorted(record.days)], columns["goal"] == "minimize"
    outcome, left_out = columns["reward"], state["schema/left_out"].items()
    return ModelSummary(
        name=folder.resolve().name,
        version=version.number,
        outcome="cost" if is_cost and outcome == "reward" else outcome,
        sign=-1 if is_cost else 1,
        days=days,
        live=record.live,
        holdout_policy=record.holdout_policy,
        holdout_rewards={day.name: own for day in days if (own := record.holdout.of_day(day.name))},
        insights=record.insights,
        noted_problems=record.problems,
        left_out={name: why for name, why in left_out if why not in HARMLESS},
        pending=sum(rows for _, rows, _ in state["intake/waiting/held"]),
    )


def log_to_wandb(
    folder: Path, summary: ModelSummary, config: DailyConfig, days: Collection[str]
) -> None:
    """Adds some days to the model's one run. Training has succeeded whatever happens here."""
    settings = config.wandb
    settings = dataclasses.replace(
        settings,
        project=settings.project or os.environ.get("WANDB_PROJECT") or "rlfw",
        name=settings.name or os.environ.get("WANDB_NAME") or summary.name,
    )
    figures = {key: one for key, one in summary.to_json().items() if key not in ("days", "totals")}
    outcome = {"summary": figures | {"status": "finished"}}
    try:
        with wandb.client_process(settings) as client:
            if client:
                run_id, values = _run_id(folder), config.to_dict()
                run = wandb.Wandb(client, settings, folder, run_id, values, lambda: outcome)
                with contextlib.closing(run):
                    for step, day in enumerate(summary.days, 1):
                        if day.name in days or day is summary.days[-1]:
                            run.log({"step": step, **summary.metrics(day)})
    except (OSError, RuntimeError) as error:
        _log.warning(f"W&B did not get this version's figures. {error}")


def _run_id(folder: Path) -> str:
    if not (file := folder / WANDB_FOLDER / "run-id").exists():
        file.parent.mkdir(exist_ok=True)
        write_text(file, secrets.token_hex(8))
    return file.read_text().strip()
