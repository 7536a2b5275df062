"""Estimates from logs what a policy would have earned, and compares it with others."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.core.errors import UsageError, counted, listed
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.model import Model
from rlfw.daily.store import Store, registry_for_model
from rlfw.logs import inference
from rlfw.logs.arms import ArmList, ArmsTable
from rlfw.logs.batches import TrainingBatch
from rlfw.logs.comparison import Comparison, ComparisonSums
from rlfw.logs.evaluator import PolicyEvaluator, lacks_propensities, offered_arms
from rlfw.logs.events.table import ROLE_COLUMNS
from rlfw.logs.files import LogFiles
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.policies import AgentPolicy, ArmPolicy, ColumnPolicy, FunctionPolicy, LogPolicy
from rlfw.logs.reader import CellReader
from rlfw.logs.schema import Schema, warn_of_undescribed
from rlfw.logs.screening import DaySample
from rlfw.logs.settings import WRITTEN, LogFormat
from rlfw.ope.evaluation import Caution
from rlfw.tables.encoder import Encoder
from rlfw.tables.profile import typed_name


class ModelVersion(NamedTuple):
    folder: Path
    number: int | None = None

    def __str__(self) -> str:
        return str(self.folder) + ("" if self.number is None else f"@{self.number}")


PolicyName = str | ModelVersion | Callable[[pa.Table], Any]
"""A model, a function of a table, `uniform`, `arm:LABEL` or `column:NAME`."""


def named_policy(text: str, beside: PolicyName | None = None) -> PolicyName:
    """Reads a policy's name. A bare version is one of the model that it stands `beside`."""
    if text == "uniform" or text.startswith(("arm:", "column:")):
        return text
    folder = Path(text).expanduser()
    if not folder.exists() and (found := re.fullmatch(r"(?:(.+)@|version:)?(\d+)", text)):
        if found[1]:
            return ModelVersion(Path(found[1]).expanduser(), int(found[2]))
        if isinstance(beside, ModelVersion):
            return beside._replace(number=int(found[2]))
    if not folder.exists():
        raise UsageError(
            f"{text} does not exist. A policy is a model's folder, FOLDER@VERSION, uniform, "
            "arm:LABEL or column:NAME."
        )
    return ModelVersion(folder)


def compare(
    policy: PolicyName,
    against: PolicyName | None,
    files: LogFiles,
    overrides: Sequence[str],
    composer: Composer,
) -> Comparison:
    """The first of the two that is a model says how the logs are read."""
    names, typed = [policy] if against is None else [policy, against], assignments(overrides)
    versions = (name for name in names if isinstance(name, ModelVersion))
    models = {name: _loaded(name, typed) for name in dict.fromkeys(versions)}
    if first := next(iter(models.values()), None):
        form, schema, ingestor = first.config.form, first.schema, first.ingestor.for_evaluation()
    else:
        form = DailyConfig.compose(overrides, composer, files.logs).form
        ingestor = Ingestor(form)
        schema, _ = inference.from_logs(dataclasses.replace(files, arms=()), form, ingestor.times)
    if any(model.config.form.sign != form.sign for model in models.values()):
        raise UsageError("One model maximises its reward, and the other minimises a cost.")
    arm_lists = {name: model.read_arms(files.arms) for name, model in models.items()}
    policies = [_policy(name, models, form) for name in names]
    batches, cautions = _batches(ingestor, files, schema, [one.read for one in policies])

    trained = bool(schema.arm_index.ids) if first else form.columns.features is not None
    contextual = trained or lacks_propensities(batches)
    evaluator = PolicyEvaluator(batches, schema, form, contextual=contextual)
    for name, one in zip(names, policies, strict=True):
        if name == "uniform" and files.arms:
            tables = (ArmsTable.open(path, form) for path in files.arms)
            one.offered = {a for t in tables for a in t.read(Encoder([]), ingestor.times).labels}
        elif isinstance(name, ModelVersion):
            model, own = models[name], (ingestor, batches)
            if model is not first:  # It knows its rows by its own features.
                reread = model.ingestor.for_evaluation()
                own = reread, _batches(reread, files, model.schema)[0]
            found = list(_flaws(model, *own))
            # In a log of events, each request brings its own arms.
            if arm_lists[name] or not any(batch.of_events for batch in batches):
                one.offered = _offered(model, arm_lists[name], evaluator, found)
            prefix = f"{name}: " if against else ""
            cautions += [flaw._replace(message=prefix + flaw.message) for flaw in found]
    (sums := ComparisonSums(form.sign)).add(evaluator, *policies)
    return sums.result([*cautions, *(caution for one in policies for caution in one.cautions())])


def _loaded(name: ModelVersion, typed: Mapping[str, Any]) -> Model:
    saved = Store(name.folder).read(name.number, loading="learner/")
    return Model.of(saved, typed, registry_for_model(name.folder))


def _policy(name: PolicyName, models: Mapping[ModelVersion, Model], form: LogFormat) -> LogPolicy:
    if isinstance(name, ModelVersion):
        return AgentPolicy(str(name), models[name].learner.agent.policy(0), models[name].schema)
    if not isinstance(name, str):
        roles = (getattr(form.columns, role) for role in ("action", "reward", "propensity"))
        return FunctionPolicy(name, [*filter(None, roles), *WRITTEN, "reward", *ROLE_COLUMNS])
    kind, _, rest = name.partition(":")
    if kind == "uniform":
        return LogPolicy()
    return ArmPolicy(rest) if kind == "arm" else ColumnPolicy(rest)


def _flaws(model: Model, ingestor: Ingestor, batches: Sequence[TrainingBatch]) -> Iterator[Caution]:
    """Finds what would flatter a model on these rows."""
    if learned := ingestor.trained_on:
        message = (
            f"The model was trained on {learned:,} of these rows, which inflates its estimates. "
            "Evaluate on later rows, or name an earlier --version."
        )
        yield Caution("trained_on", message, withholds=True)
    contextual = bool(model.schema.arm_index.ids) or lacks_propensities(batches)
    of_events = any(batch.of_events for batch in batches)
    if contextual and model.config.form.columns.features is None and not of_events:
        yield from _leaks(model.schema, max(batches, key=lambda batch: batch.rows))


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
    ingestor: Ingestor, files: LogFiles, schema: Schema, also: Sequence[CellReader] = ()
) -> tuple[list[TrainingBatch], list[Caution]]:
    """Reads the logs, and returns their rows with cautions about any that were left out."""
    batches = [batch for _, ready in ingestor.ingest(files, schema, also) for batch in ready]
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


_Path = str | os.PathLike[str]
_Policy = _Path | Callable[[pa.Table], Any]


def evaluate(
    policy: _Policy,
    logs: _Path | Sequence[_Path],
    overrides: Sequence[str] = (),
    *,
    against: _Policy | None = None,
    rewards: _Path | Sequence[_Path] = (),
    arms: _Path | Sequence[_Path] = (),
    until: str | None = None,
) -> dict[str, Any]:
    """Returns what `rlfw daily evaluate --json` prints. A policy may also be a function.

    That takes an Arrow table of contexts, and maps each arm's label to its probability in each row.
    """

    def paths(given: _Path | Sequence[_Path]) -> list[Path]:
        return [
            Path(one).expanduser()
            for one in ([given] if isinstance(given, str | os.PathLike) else given)
        ]

    def named(given: _Policy, beside: PolicyName | None = None) -> PolicyName:
        if isinstance(given, os.PathLike):
            return ModelVersion(Path(given).expanduser())
        return named_policy(given, beside) if isinstance(given, str) else given

    first = named(policy)
    second = None if against is None else named(against, first)
    folders = [one.folder for one in (first, second) if isinstance(one, ModelVersion)]
    files = LogFiles.find(*map(paths, (logs, rewards, arms)), until=until, without=folders)
    composer = Composer(default_registry(quiet=True))
    return compare(first, second, files, overrides, composer).to_json()
