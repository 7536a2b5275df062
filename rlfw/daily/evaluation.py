"""Estimates from logs what a model, or the uniform policy, would have earned."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted, listed
from rlfw.core.protocols import Policy
from rlfw.core.types import Decision, Observation
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.draft import Draft
from rlfw.daily.store import Store
from rlfw.offline.estimation.evaluation import Caution, Evaluation, evaluate
from rlfw.offline.estimation.tally import Tally
from rlfw.offline.logs import inference
from rlfw.offline.logs.intake import Delivery, Intake
from rlfw.offline.logs.judge import Judge
from rlfw.offline.logs.lessons import Lesson
from rlfw.offline.logs.schema import Schema, warn_of_undescribed
from rlfw.offline.logs.spool import Spool


def evaluate_uniform(files: Delivery, overrides: Sequence[str], composer: Composer) -> Evaluation:
    form = DailyConfig.compose(overrides, composer).form
    intake = Intake(form)
    schema = inference.from_logs(files.logs, (), form, intake.times).schema
    lessons, cautions = _lessons(intake, files, schema)
    return _evaluation(Judge(lessons, schema), _uniform, cautions)


def evaluate_model(
    folder: Path, files: Delivery, overrides: Sequence[str], composer: Composer, version: int | None
) -> Evaluation:
    saved = Store(folder).read(version, loading="learner/")
    draft = Draft.of(saved, assignments(overrides), composer.registry, trains=False)
    catalogue, listing = draft.schema.catalogue, draft.read_arms(files.arms)
    lessons, cautions = _lessons(intake := draft.intake.afresh(), files, draft.schema)
    if learned := draft.intake.count_learned(intake, lessons):
        message = (
            f"The model was trained on {learned:,} of these rows, which flatters it. "
            "Evaluate on later rows, or name an earlier --version."
        )
        cautions.append(Caution("trained_on", message, withholds=True))
    judge = Judge(lessons, draft.schema)
    warn_of_undescribed(catalogue.shortlist(judge.labels))
    live = listing.on_day() if listing else catalogue.live(draft.config.form.arms.idle_days)
    if absent := sorted(set(live) - set(judge.labels)):
        message = (
            f"The log never has {counted(len(absent), 'live arm')} ({listed(absent)}). "
            "The estimates are of the model choosing among the log's arms."
        )
        cautions.append(Caution("unlogged_arms", message))
    return _evaluation(judge, draft.learner.agent.policy(0), cautions)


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


def _evaluation(judge: Judge, policy: Policy, cautions: Sequence[Caution]) -> Evaluation:
    judge.tally(policy, tally := Tally())
    return evaluate(tally, cautions)


def _uniform(observation: Observation) -> Decision:
    """Its probabilities are all that is used."""
    assert observation.arms is not None
    available = observation.arms.available
    probabilities = available / np.sum(available, axis=1, keepdims=True)
    return Decision(observation.arms.ids[available.argmax(axis=1)], probabilities=probabilities)
