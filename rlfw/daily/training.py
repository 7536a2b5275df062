"""`init` and `train`: each makes a new version of a model, in one atomic step."""

import dataclasses
import itertools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted
from rlfw.core.protocols import Policy
from rlfw.core.state import State
from rlfw.daily import forgetting
from rlfw.daily.config import DailyConfig, HoldoutSettings, assignments
from rlfw.daily.holdout import Holdout
from rlfw.daily.model import Model
from rlfw.daily.reporting import log_to_wandb, summarize
from rlfw.daily.rollback import restored
from rlfw.daily.store import Store, Version, now
from rlfw.logs import inference
from rlfw.logs.arms import ArmList
from rlfw.logs.batches import TrainingBatch
from rlfw.logs.comparison import Comparison, ComparisonSums
from rlfw.logs.evaluator import PolicyEvaluator, lacks_propensities, offered_arms
from rlfw.logs.files import LogFiles
from rlfw.logs.inference import Finding
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.insights import explain
from rlfw.logs.policies import AgentPolicy
from rlfw.logs.schema import warn_of_unseen
from rlfw.logs.settings import MOST_ARMS
from rlfw.report.model_summary import ModelSummary

# Scoring every arm for every row of a long day would take longer than learning it.
_MOST_EVALUATED_PAIRS = 10**7
_AMPLE_ROWS = 500
"""The model is explained on the last batch with so many rows, or else on the largest."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DayReport:
    """What `train` reports of one day. The estimate is of the model before it learned the day."""

    name: str
    rows: int
    """How many rows were learned."""
    skipped: int
    excluded: bool
    reward: float | None
    """The mean logged reward."""
    estimate: Comparison | None

    def brief(self) -> dict[str, Any]:
        return {"day": self.name, "rows": self.rows, "reward": self.reward}

    def to_json(self) -> dict[str, Any]:
        estimate = self.estimate and self.estimate.to_json()
        rest = {"skipped": self.skipped, "excluded": self.excluded, "estimate": estimate}
        return self.brief() | rest


class _DayReports:
    """Evaluates the policy on each batch before it is learned, and sums the results by day."""

    def __init__(self, model: Model, holdout: HoldoutSettings, *, served: bool) -> None:
        """`holdout` is what the model had saved, and `served` says that it existed before."""
        self._schema, self._form, self._record = model.schema, model.config.form, model.record
        self._holdout, self._served = holdout, served
        self._sums: defaultdict[int, ComparisonSums] = defaultdict(
            lambda: ComparisonSums(self._form.sign, self._record)
        )
        self._rows: Counter[int] = Counter()
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def add(self, batches: Sequence[TrainingBatch], policy: Policy) -> None:
        in_order = sorted(batches, key=lambda batch: batch.day)
        for day, group in itertools.groupby(in_order, lambda batch: batch.day):
            own = list(group)
            tested = [self._record.add_rows(batch, self._holdout.policy) for batch in own]
            if self._served and self._holdout.share and not any(tested):
                _log.warning(
                    f"No row of {own[0].name} counts for the holdout. If the model made these "
                    "decisions, keep the columns that act writes, with model_version, in the log."
                )
            self._evaluate(day, own, policy)
            self._record.take_stock(self._form.sign)
            for records in itertools.chain.from_iterable(map(TrainingBatch.record_batches, own)):
                self._rows[day] += len(records)
                self._rewards[day] += float(np.sum(records["reward"].to_numpy()))

    def _evaluate(self, day: int, own: Sequence[TrainingBatch], policy: Policy) -> None:
        arm_index, of_events = self._schema.arm_index, any(batch.of_events for batch in own)
        arms = {arm for one in own for name in ("action", "available") for arm in one.counts[name]}
        if of_events and len(arms) > MOST_ARMS:
            _log.warning(f"Day {own[0].name} has over {MOST_ARMS:,} arms, too many to evaluate.")
            return
        others = arm_index.around(day)  # A few late rows show few of the arms.
        contextual = bool(arm_index.ids) or lacks_propensities(own)
        evaluator = PolicyEvaluator(
            own,
            self._schema,
            self._form,
            most_pairs=_MOST_EVALUATED_PAIRS,
            also=others,
            contextual=contextual,
        )
        live = [*arm_index.live(self._form.arms.idle_days), *arm_index.described, *others]
        agent = AgentPolicy("the model", policy, self._schema)
        if not of_events:  # There, each request brings its own arms.
            agent.offered = offered_arms(arm_index, live, evaluator.arms_by_day)
        self._sums[day].add(evaluator, agent)
        own_day = self._record.days[day]
        own_day.explored = (own_day.explored + agent.explored).tolist()

    def results(self, ingestor: Ingestor) -> list[DayReport]:
        estimates = {day: sums.result() for day, sums in self._sums.items()}
        return [
            DayReport(
                name=ingestor.seen_rows.name(day),
                rows=(rows := self._rows[day]),
                skipped=ingestor.skipped[day],
                excluded=day in ingestor.seen_rows.excluded,
                reward=self._rewards[day] / rows if rows else None,
                estimate=estimates.get(day),
            )
            for day in sorted(self._rows + ingestor.skipped)
        ]


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    version: int
    changed: bool
    """Whether the version is new."""
    arms: int
    """How many arms are live."""
    days: list[DayReport] = field(default_factory=list)
    pending: int = 0
    late_rewards: int = 0
    unchanged_files: int = 0
    unseen: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    summary: ModelSummary | None = None


def init(
    folder: Path,
    sample: Path,
    arms: Path | None,
    actions: Sequence[str],
    overrides: Sequence[str],
    composer: Composer,
) -> TrainResult:
    """Makes version 0. Without a file of `arms`, `actions` are the arms' labels."""
    config, store = DailyConfig.compose(overrides, composer), Store(folder)
    with store.changing():
        if store.numbers():
            raise UsageError(f"{folder} is a model already. Name a new folder.")
        files, ingestor = [arms] if arms else [], Ingestor(config.form)
        schema, findings = inference.from_sample(sample, files, config.form)
        arm_list = schema.read_arms(files, config.form, ingestor.times, None)
        if arm_list is None:
            arm_list = ArmList.of_labels(actions, "--actions")
            schema.arm_index.describe(arm_list, None)
        schema.arm_index.set_listed(labels := arm_list.on_day())
        model = Model.new(config, assignments(overrides), schema, ingestor)
        Holdout.of(config, schema)
        store.write(_version(0, None, "init", model, model.get_state()))
    return TrainResult(version=0, changed=True, arms=len(labels), findings=findings)


def train(
    folder: Path,
    files: LogFiles,
    overrides: Sequence[str],
    composer: Composer,
    version: int | None = None,
) -> TrainResult:
    """Learns the new rows, starting from `version`, the newest version, or a new model."""
    store, typed = Store(folder), assignments(overrides)
    with store.changing():
        if store.numbers() or version is not None:
            base = store.read(version)
            if version is not None:
                base = restored(base, store.read(), composer.registry)
            model = Model.of(base, typed, composer.registry, training_in=folder)
            return _train(store, model, base, files)
        config = DailyConfig.compose(overrides, composer, files.logs)
        ingestor = Ingestor(config.form, folder)
        try:
            schema, findings = inference.from_logs(files, config.form, ingestor.times)
        except inference.AllPendingError as waiting:
            return TrainResult(version=0, changed=False, arms=0, pending=waiting.rows)
        result = _train(store, Model.new(config, typed, schema, ingestor), None, files)
        return dataclasses.replace(result, findings=findings)


def _train(store: Store, model: Model, base: Version | None, files: LogFiles) -> TrainResult:
    config, ingestor, arm_index = model.config, model.ingestor, model.schema.arm_index
    arm_list = model.read_arms(files.arms)
    ready = ingestor.ingest(files, model.schema)
    unit = model.schema.unit or (ingestor.unit if config.form.columns.unit == "auto" else None)
    Holdout.of(config, dataclasses.replace(model.schema, unit=unit))
    # This builds the agent, which is slow, so it comes after the files have been checked.
    untrained = dataclasses.replace(model, ingestor=Ingestor(config.form))
    start = base or _version(0, None, "init", model, untrained.get_state())
    holdout = HoldoutSettings(**start.config["holdout"])
    days, sample = _DayReports(model, holdout, served=base is not None), None

    for today, batches in ready:
        model.learner.set_day(today)
        model.learner.adapt_features(main := max(batches, key=lambda batch: batch.rows))
        sample = main if not sample or main.rows >= min(sample.rows, _AMPLE_ROWS) else sample
        days.add(batches, model.learner.agent.policy(0))
        for batch in batches:
            model.learner.learn(batch)
        forgetting.expire(model)
    if arm_list:
        arm_index.set_listed(arm_list.on_day())
    if ingestor.today is not None:
        arm_index.forget_old_features(ingestor.today)
    warn_of_unseen(unseen := dict(model.schema.unseen))

    results, newest = days.results(ingestor), max(store.numbers(), default=0)
    if sample or config.holdout.share:
        model.schema.unit = unit
    if sample:
        insights = explain(sample, model.schema, model.learner.scores, config.form.sign)
        model.record.insights = insights or model.record.insights
        model.record.problems = list(_problems(results, model))
    forgetting.expire(model)
    made = _version(newest + 1, start.number, "train", model, store.stored(model.get_state()))
    changed = not base or base.number != newest or not _is_same(store, made, base)
    if not base:
        store.write(start)
    if changed:
        store.write(dataclasses.replace(made, days=[day.brief() for day in results if day.rows]))
    forgetting.expire_versions(store, model)
    store.prune(config.keep.version_days)
    summary = summarize(store.folder, store.read())
    if sample:
        log_to_wandb(store.folder, summary, config, [day.name for day in results if day.rows])
    return TrainResult(
        version=made.number if changed else newest,
        changed=changed,
        arms=len(arm_index.live(config.form.arms.idle_days)),
        days=results,
        pending=ingestor.pending_rows,
        late_rewards=ingestor.pending.too_late,
        unchanged_files=ingestor.unchanged_files,
        unseen=unseen,
        summary=summary,
    )


def _problems(days: Sequence[DayReport], model: Model) -> Iterator[str]:
    """Says what was amiss in this call's rows, without quoting any cell."""
    if late := model.ingestor.pending.too_late:
        yield f"Left out: {counted(late, 'reward')} that came too late. See rewards.window_hours."
    for name, cells in model.schema.unseen.items():
        yield f"Column {name} had {counted(cells, 'cell')} with a value that the model cannot use."
    cautions = {
        caution.code: f"{day.name}: {caution.message}"
        for day in days
        for caution in (day.estimate.evaluation.warnings if day.estimate else ())
        if caution.growth is None and caution.code != "low_ess"
    }
    yield from cautions.values()


def _version(number: int, parent: int | None, note: str, model: Model, state: State) -> Version:
    config = json.loads(json.dumps(model.config.to_dict()))
    return Version(
        number=number, parent=parent, made=now(), note=note, config=config, state=state, days=[]
    )


def _is_same(store: Store, stored: Version, base: Version) -> bool:
    """Whether a new version equals `base`. A log that was only saved again makes no difference."""
    ignored = {"intake/stamps": None}
    same_state = stored.state | ignored == store.stored(base.state) | ignored
    return same_state and stored.config == base.config
