"""Takes old rows out of a model, and out of every version that it keeps."""

import dataclasses
import logging

from rlfw.core.state import prefixed, section
from rlfw.daily.draft import Draft
from rlfw.daily.store import Store, Version
from rlfw.logs.intake import Intake
from rlfw.logs.spool import Spool
from rlfw.storage.checkpoint import DamageError

_log = logging.getLogger(__name__)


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
