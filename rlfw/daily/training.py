"""Makes a model, and teaches it the rows that it has not seen. Either changes it all at once."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError
from rlfw.core.state import State
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.days import Day, Days
from rlfw.daily.draft import Draft
from rlfw.daily.expiry import expire_versions, first_kept_day
from rlfw.daily.rollback import restored
from rlfw.daily.store import Store, Version, now
from rlfw.logs import inference
from rlfw.logs.arms_files import listing_of
from rlfw.logs.inference import Finding
from rlfw.logs.intake import Delivery, Intake
from rlfw.logs.schema import warn_of_unseen
from rlfw.logs.spool import Spool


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
