"""Takes old rows out of a model, and out of every version that it keeps."""

import dataclasses

from rlfw.core.state import prefixed, section
from rlfw.daily.draft import Draft
from rlfw.daily.store import Store
from rlfw.offline.logs.waiting import without_rows_before


def first_kept_day(draft: Draft) -> int | None:
    """None if no row is too old."""
    days, today = draft.config.keep.row_days, draft.intake.today
    return None if days is None or today is None else today - days + 1


def expire_versions(store: Store, draft: Draft) -> None:
    """Their policies stay as they are."""
    if (first_day := first_kept_day(draft)) is None:
        return
    for version in store.readable():
        state = version.state
        changes = prefixed("learner", draft.learner.expired(section("learner", state), first_day))
        waiting = section("intake/waiting", state)
        if (kept := without_rows_before(waiting, first_day)) != waiting or changes:
            rest = {key: state[key] for key in state if not key.startswith("intake/waiting/")}
            state = rest | prefixed("intake/waiting", kept) | changes
            store.write(dataclasses.replace(version, state=state))
