"""Estimates from logs what a model, or the uniform policy, would have earned."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted, listed
from rlfw.core.types import Decision, Observation
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.model import Model
from rlfw.daily.store import Store
from rlfw.logs import inference
from rlfw.logs.arms import ArmList, ArmsTable
from rlfw.logs.batches import TrainingBatch
from rlfw.logs.evaluator import PolicyEvaluator, lacks_propensities, offered_arms
from rlfw.logs.files import LogFiles
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.schema import Schema, warn_of_undescribed
from rlfw.logs.screening import DaySample
from rlfw.ope.evaluation import Caution, Evaluation, evaluate
from rlfw.ope.sums import EstimatorSums
from rlfw.tables.encoder import Encoder
from rlfw.tables.profile import typed_name


def evaluate_uniform(files: LogFiles, overrides: Sequence[str], composer: Composer) -> Evaluation:
    form = DailyConfig.compose(overrides, composer, files.logs).form
    ingestor = Ingestor(form)
    schema, _ = inference.from_logs(dataclasses.replace(files, arms=()), form, ingestor.times)
    offered: set[str] = set()
    for path in files.arms:
        offered.update(ArmsTable.open(path, form).read(Encoder([]), ingestor.times).labels)
    batches, cautions = _batches(ingestor, files, schema)
    contextual = form.columns.features is not None or lacks_propensities(batches)
    evaluator = PolicyEvaluator(batches, schema, form, contextual=contextual)
    evaluator.accumulate(_uniform, sums := EstimatorSums(), offered or None)
    return evaluate(sums, cautions, sign=form.sign)


def evaluate_model(
    folder: Path, files: LogFiles, overrides: Sequence[str], composer: Composer, version: int | None
) -> Evaluation:
    saved = Store(folder).read(version, loading="learner/")
    model = Model.of(saved, assignments(overrides), composer.registry)
    arm_index, arm_list = model.schema.arm_index, model.read_arms(files.arms)
    ingestor = model.ingestor.for_evaluation()
    batches, cautions = _batches(ingestor, files, model.schema)
    if learned := ingestor.trained_on:
        message = (
            f"The model was trained on {learned:,} of these rows, which inflates its estimates. "
            "Evaluate on later rows, or name an earlier --version."
        )
        cautions.append(Caution("trained_on", message, withholds=True))
    form = model.config.form
    contextual = bool(arm_index.ids) or lacks_propensities(batches)
    of_events = any(batch.of_events for batch in batches)
    if contextual and form.columns.features is None and not of_events:
        cautions += _leaks(model.schema, max(batches, key=lambda batch: batch.rows))
    evaluator = PolicyEvaluator(batches, model.schema, form, contextual=contextual)
    # In a log of events, each request brings its own arms.
    offered = None if of_events and not arm_list else _offered(model, arm_list, evaluator, cautions)
    evaluator.accumulate(model.learner.agent.policy(0), sums := EstimatorSums(), offered)
    return evaluate(sums, cautions, sign=form.sign)


def _offered(
    model: Model, arm_list: ArmList | None, evaluator: PolicyEvaluator, cautions: list[Caution]
) -> set[str] | None:
    """Returns the arms that the model would offer, and adds cautions where the log's differ."""
    arm_index, form = model.schema.arm_index, model.config.form
    warn_of_undescribed(arm_index.candidates(evaluator.labels))
    live = arm_list.on_day() if arm_list else arm_index.live(form.arms.idle_days)
    if absent := sorted(set(live) - set(evaluator.labels)):
        message = (
            f"The log never has {counted(len(absent), 'live arm')} ({listed(absent)}). "
            "The estimates are of the model choosing among the log's arms."
        )
        cautions.append(Caution("unlogged_arms", message))
    offered = (
        arm_index.described if arm_list else offered_arms(arm_index, live, evaluator.arms_by_day)
    )
    if offered is not None and (others := sorted(set(evaluator.labels) - offered)):
        if len(others) == len(evaluator.labels):
            message = "The log has none of the model's arms. Give those of its days with --arms."
            cautions.append(Caution("other_arms", message, withholds=bool(arm_list)))
        else:
            message = (
                f"The model does not offer {counted(len(others), 'arm')} of the log "
                f"({listed(others)}), and is evaluated without them. To offer them, use --arms."
            )
            cautions.append(Caution("other_arms", message))
    return offered


def _leaks(schema: Schema, batch: TrainingBatch) -> Iterator[Caution]:
    sample = DaySample.of(batch)
    for column in schema.encoder.columns:
        if reason := sample.leak(column):
            message = (
                f"The feature {column.name} seems to be known only after the decision: {reason}. "
                f"Train on with columns.ignore=[{typed_name(column.name)}], or if it is known "
                "before, make the model with columns.features."
            )
            yield Caution("leak", message, withholds=True)


def _batches(
    ingestor: Ingestor, files: LogFiles, schema: Schema
) -> tuple[list[TrainingBatch], list[Caution]]:
    """Reads the logs, and returns their rows with cautions about any that were left out."""
    batches = [batch for _, ready in ingestor.ingest(files, schema) for batch in ready]
    pending = f"The reward windows of {counted(ingestor.pending_rows, 'row')} are still open"
    advice = "Once all rewards up to some time have come, say so with --until TIME."
    if not ingestor.seen_rows.dated:
        advice = "Once all their rewards have come, add rewards.window_hours=0."
    if not batches:
        raise UsageError(
            f"{pending}. {advice}" if ingestor.pending_rows else "The logs have no rows."
        )
    cautions = []
    if ingestor.pending_rows:
        cautions.append(Caution("pending", f"{pending}, so they are left out. {advice}"))
    if repeats := ingestor.skipped.total():
        cautions.append(
            Caution("repeated", f"Left out: {counted(repeats, 'row')} that came twice.")
        )
    return batches, cautions


def _uniform(observation: Observation) -> Decision:
    """The uniform policy. The estimators use only its probabilities, so it draws nothing."""
    assert observation.arms is not None
    available = observation.arms.available
    probabilities = available / np.sum(available, axis=1, keepdims=True)
    return Decision(observation.arms.ids[available.argmax(axis=1)], probabilities=probabilities)
