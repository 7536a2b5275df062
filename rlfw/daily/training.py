"""`init` and `train`: each makes a new version of a model, in one atomic step."""

import dataclasses
import itertools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError
from rlfw.core.protocols import Policy
from rlfw.core.state import State, prefixed, section
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.model import Draft
from rlfw.daily.rollback import restored
from rlfw.daily.store import Store, Version, now
from rlfw.logs import inference
from rlfw.logs.arms import listing_of
from rlfw.logs.batches import Lesson, Spool
from rlfw.logs.evaluator import Judge, has_propensities, own_arms
from rlfw.logs.files import Delivery
from rlfw.logs.inference import Finding
from rlfw.logs.ingestion import Intake
from rlfw.logs.schema import Schema, warn_of_unseen
from rlfw.logs.settings import LogFormat
from rlfw.ope.evaluation import Evaluation, evaluate
from rlfw.ope.sums import EstimatorSums
from rlfw.storage.checkpoint import DamageError

# Scoring every arm for every row of a long day would take longer than learning it.
_JUDGED_PAIRS = 10**7

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Day:
    name: str
    rows: int
    """Those that were learned."""
    skipped: int
    excluded: bool
    reward: float | None
    """The mean."""
    estimate: Evaluation | None

    def brief(self) -> dict[str, Any]:
        return {"day": self.name, "rows": self.rows, "reward": self.reward}

    def to_json(self) -> dict[str, Any]:
        estimate = self.estimate and self.estimate.to_json()
        rest = {"skipped": self.skipped, "excluded": self.excluded, "estimate": estimate}
        return self.brief() | rest


class Days:
    def __init__(self, schema: Schema, form: LogFormat) -> None:
        self._schema, self._form = schema, form
        self._tallies: defaultdict[int, EstimatorSums] = defaultdict(EstimatorSums)
        self._rows: Counter[int] = Counter()
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def judge(self, lessons: Sequence[Lesson], policy: Policy) -> None:
        catalogue = self._schema.catalogue
        in_order = sorted(lessons, key=lambda lesson: lesson.day)
        for day, group in itertools.groupby(in_order, lambda lesson: lesson.day):
            own = list(group)
            others = catalogue.around(day)  # A few late rows show few of the arms.
            contextual = bool(catalogue.ids) or not has_propensities(own)
            judge = Judge(
                own,
                self._schema,
                self._form,
                most_pairs=_JUDGED_PAIRS,
                also=others,
                contextual=contextual,
            )
            live = [*catalogue.live(self._form.arms.idle_days), *catalogue.described, *others]
            judge.tally(policy, self._tallies[day], own_arms(catalogue, live, judge.arms_by_day))
            for batch in itertools.chain.from_iterable(map(Lesson.batches, own)):
                self._rows[day] += len(batch)
                self._rewards[day] += float(np.sum(batch["reward"].to_numpy()))

    def results(self, intake: Intake) -> list[Day]:
        return [
            Day(
                name=intake.register.name(day),
                rows=(rows := self._rows[day]),
                skipped=intake.skipped[day],
                excluded=day in intake.register.excluded,
                reward=self._rewards[day] / rows if rows else None,
                estimate=evaluate(self._tallies[day], sign=self._form.sign) if rows else None,
            )
            for day in sorted(self._rows + intake.skipped)
        ]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    version: int
    changed: bool
    """Whether the version is new."""
    arms: int
    """Those that are live."""
    days: list[Day] = field(default_factory=list)
    pending: int = 0
    late_rewards: int = 0
    unchanged_files: int = 0
    unseen: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def init(
    folder: Path,
    sample: Path,
    arms: Path | None,
    actions: Sequence[str],
    overrides: Sequence[str],
    composer: Composer,
) -> Outcome:
    """Without a file of `arms`, `actions` are their labels."""
    config, store = DailyConfig.compose(overrides, composer), Store(folder)
    with store.changing():
        if store.numbers():
            raise UsageError(f"{folder} is a model already. Name a new folder.")
        files, intake = [arms] if arms else [], Intake(config.form)
        inferred = inference.from_sample(sample, files, config.form)
        listing = inferred.schema.read_arms(files, config.form, intake.times, None)
        if listing is None:
            inferred.schema.catalogue.describe(listing := listing_of(actions, "--actions"), None)
        inferred.schema.catalogue.relist(labels := listing.on_day())
        draft = Draft.new(config, assignments(overrides), inferred.schema, intake)
        store.write(_version(0, None, "init", draft, draft.get_state()))
    return Outcome(version=0, changed=True, arms=len(labels), findings=inferred.findings)


def train(
    folder: Path,
    files: Delivery,
    overrides: Sequence[str],
    composer: Composer,
    version: int | None = None,
) -> Outcome:
    """Goes on from `version`, or from the current one."""
    store, typed = Store(folder), assignments(overrides)
    with store.changing():
        if store.numbers() or version is not None:
            base = store.read(version)
            if version is not None:
                base = restored(base, store.read(), composer.registry)
            return _teach(store, Draft.of(base, typed, composer.registry, trains=True), base, files)
        config = DailyConfig.compose(overrides, composer)
        intake = Intake(config.form)
        inferred = inference.from_logs(files.logs, files.arms, config.form, intake.times)
        outcome = _teach(store, Draft.new(config, typed, inferred.schema, intake), None, files)
        return dataclasses.replace(outcome, findings=inferred.findings)


def _teach(store: Store, draft: Draft, base: Version | None, files: Delivery) -> Outcome:
    config, intake, catalogue = draft.config, draft.intake, draft.schema.catalogue
    listing = draft.read_arms(files.arms)
    rounds = intake.take(files, draft.schema, Spool(store.folder))
    # Only now, since it builds the agent, and a bad file should be named before that wait.
    untaught = dataclasses.replace(draft, intake=Intake(config.form))
    start = base or _version(0, None, "init", draft, untaught.get_state())
    days = Days(draft.schema, config.form)

    for due in rounds:
        draft.learner.begin(due.today)
        draft.learner.follow(max(due.lessons, key=lambda lesson: lesson.rows))
        days.judge(due.lessons, draft.learner.agent.policy(0))
        for lesson in due.lessons:
            draft.learner.learn(lesson)
        if (first_day := first_kept_day(draft)) is not None:
            draft.learner.expire(first_day)
    if listing:
        catalogue.relist(listing.on_day())
    if intake.today is not None:
        catalogue.forget_old_features(intake.today)
    warn_of_unseen(unseen := dict(draft.schema.unseen))

    results, newest = days.results(intake), max(store.numbers(), default=0)
    made = _version(newest + 1, start.number, "train", draft, store.stored(draft.get_state()))
    changed = not base or base.number != newest or _essence(store, made) != _essence(store, base)
    if not base:
        store.write(start)
    if changed:
        store.write(dataclasses.replace(made, days=[day.brief() for day in results if day.rows]))
    expire_versions(store, draft)
    store.prune(config.keep.version_days)
    return Outcome(
        version=newest + changed,
        changed=changed,
        arms=len(catalogue.live(config.form.arms.idle_days)),
        days=results,
        pending=intake.waiting.rows,
        late_rewards=intake.waiting.too_late,
        unchanged_files=intake.unchanged_files,
        unseen=unseen,
    )


def _version(number: int, parent: int | None, note: str, draft: Draft, state: State) -> Version:
    config = json.loads(json.dumps(draft.config.to_dict()))
    return Version(
        number=number, parent=parent, made=now(), note=note, config=config, state=state, days=[]
    )


def _essence(store: Store, version: Version) -> object:
    """A file that was saved again, with the same rows, makes no new version."""
    return version.config, store.stored(version.state) | {"intake/stamps": None}


def first_kept_day(draft: Draft) -> int | None:
    """None if no row is too old."""
    days, today = draft.config.keep.row_days, draft.intake.today
    return None if days is None or today is None else today - days + 1


def expire_versions(store: Store, draft: Draft) -> None:
    """Their policies stay as they are."""
    if (first_day := first_kept_day(draft)) is None:
        return
    for version in store.readable():
        try:
            _expire(store, version, draft, first_day)
        except DamageError as error:
            _log.warning(f"Version {version.number} may keep expired rows until it goes. {error}")


def _expire(store: Store, version: Version, draft: Draft, first_day: int) -> None:
    learner, intake = section("learner", version.state), Intake(draft.config.form)
    intake.set_state(section("intake", version.state))
    changes = draft.learner.expired(learner, first_day)
    if intake.expire(first_day, Spool(store.folder)) or changes:
        state = prefixed("schema", section("schema", version.state))
        state |= prefixed("intake", intake.get_state()) | prefixed("learner", learner | changes)
        store.write(dataclasses.replace(version, state=state))
