"""Estimates from logs what a model, or the uniform policy, would have earned."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted, listed
from rlfw.core.types import Decision, Observation
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.model import Draft
from rlfw.daily.store import Store
from rlfw.logs import inference
from rlfw.logs.arms import open_arms, read_listing
from rlfw.logs.batches import Lesson, Spool
from rlfw.logs.evaluator import Judge, has_propensities, own_arms
from rlfw.logs.files import Delivery
from rlfw.logs.ingestion import Intake
from rlfw.logs.schema import Schema, warn_of_undescribed
from rlfw.logs.screening import DaySample
from rlfw.ope.evaluation import Caution, Evaluation, evaluate
from rlfw.ope.sums import EstimatorSums
from rlfw.tables.encoder import Encoder
from rlfw.tables.profile import typed_name


def evaluate_uniform(files: Delivery, overrides: Sequence[str], composer: Composer) -> Evaluation:
    form = DailyConfig.compose(overrides, composer).form
    intake = Intake(form)
    schema = inference.from_logs(files.logs, (), form, intake.times).schema
    listings = (
        read_listing(open_arms(path, form), form, Encoder([]), intake.times) for path in files.arms
    )
    offered = {label for listing in listings for label in listing.labels} or None
    lessons, cautions = _lessons(intake, files, schema)
    contextual = form.columns.features is not None or not has_propensities(lessons)
    Judge(lessons, schema, form, contextual=contextual).tally(
        _uniform, tally := EstimatorSums(), offered
    )
    return evaluate(tally, cautions, sign=form.sign)


def evaluate_model(
    folder: Path, files: Delivery, overrides: Sequence[str], composer: Composer, version: int | None
) -> Evaluation:
    saved = Store(folder).read(version, loading="learner/")
    draft = Draft.of(saved, assignments(overrides), composer.registry, trains=False)
    catalogue, listing = draft.schema.catalogue, draft.read_arms(files.arms)
    lessons, cautions = _lessons(intake := draft.intake.afresh(), files, draft.schema)
    if learned := intake.trained_on:
        message = (
            f"The model was trained on {learned:,} of these rows, which flatters it. "
            "Evaluate on later rows, or name an earlier --version."
        )
        cautions.append(Caution("trained_on", message, withholds=True))
    form = draft.config.form
    contextual = bool(catalogue.ids) or not has_propensities(lessons)
    if contextual and form.columns.features is None:
        cautions += _leaks(draft.schema, max(lessons, key=lambda lesson: lesson.rows))
    judge = Judge(lessons, draft.schema, form, contextual=contextual)
    warn_of_undescribed(catalogue.shortlist(judge.labels))
    live = listing.on_day() if listing else catalogue.live(form.arms.idle_days)
    if absent := sorted(set(live) - set(judge.labels)):
        message = (
            f"The log never has {counted(len(absent), 'live arm')} ({listed(absent)}). "
            "The estimates are of the model choosing among the log's arms."
        )
        cautions.append(Caution("unlogged_arms", message))
    offered = catalogue.described if listing else own_arms(catalogue, live, judge.arms_by_day)
    if offered is not None and (others := sorted(set(judge.labels) - offered)):
        if len(others) == len(judge.labels):
            message = "The log has none of the model's arms. Give those of its days with --arms."
            cautions.append(Caution("other_arms", message, withholds=bool(listing)))
        else:
            message = (
                f"The model does not offer {counted(len(others), 'arm')} of the log "
                f"({listed(others)}), and is judged without them. --arms can give it them."
            )
            cautions.append(Caution("other_arms", message))
    judge.tally(draft.learner.agent.policy(0), tally := EstimatorSums(), offered)
    return evaluate(tally, cautions, sign=form.sign)


def _leaks(schema: Schema, lesson: Lesson) -> Iterator[Caution]:
    sample = DaySample.of(lesson)
    for column in schema.encoder.columns:
        if reason := sample.leak(column):
            message = (
                f"The feature {column.name} seems to be known only after the decision: {reason}. "
                f"Train on with columns.ignore=[{typed_name(column.name)}], or if it is known "
                "before, make the model with columns.features."
            )
            yield Caution("leak", message, withholds=True)


def _lessons(intake: Intake, files: Delivery, schema: Schema) -> tuple[list[Lesson], list[Caution]]:
    lessons = [one for due in intake.take(files, schema, Spool()) for one in due.lessons]
    pending = f"The reward windows of {counted(intake.waiting.rows, 'row')} are still open"
    advice = "Once all rewards up to some time have come, say so with --until TIME."
    if not intake.register.dated:
        advice = "Once all their rewards have come, add rewards.window_hours=0."
    if not lessons:
        raise UsageError(
            f"{pending}. {advice}" if intake.waiting.rows else "The logs have no rows."
        )
    cautions = []
    if intake.waiting.rows:
        cautions.append(Caution("pending", f"{pending}, so they are left out. {advice}"))
    if repeats := intake.skipped.total():
        cautions.append(
            Caution("repeated", f"Left out: {counted(repeats, 'row')} that came twice.")
        )
    return lessons, cautions


def _uniform(observation: Observation) -> Decision:
    """Its probabilities are all that is used."""
    assert observation.arms is not None
    available = observation.arms.available
    probabilities = available / np.sum(available, axis=1, keepdims=True)
    return Decision(observation.arms.ids[available.argmax(axis=1)], probabilities=probabilities)
