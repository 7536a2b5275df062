"""Says what a version of a model changed, against the one that served before it."""

from collections.abc import Iterator
from typing import Any

from rlfw.core.errors import counted, listed
from rlfw.core.settings import spell
from rlfw.core.state import section
from rlfw.daily.config import DAILY_SECTIONS, PARTS
from rlfw.daily.store import Version
from rlfw.logs.schema import Schema
from rlfw.logs.track_record import BASELINES, days_of
from rlfw.logs.value_names import value_names
from rlfw.storage.checkpoint import DamageError

_CLEAR_FAVOURITE = 0.6


def changed_settings(before: Version, after: Version) -> dict[str, Any]:
    return {
        f"{name}.{key}": value
        for name in (*PARTS, *DAILY_SECTIONS)
        for key, value in after.config[name].items()
        if value != before.config[name].get(key, value)
    }


def changes(before: Version, after: Version) -> list[str]:
    found = [f"{key}={spell(value)}" for key, value in changed_settings(before, after).items()]
    try:
        found += _schema_changes(before, after)
    except DamageError:
        found.append("a file is damaged")
    return [*found, *_policy_changes(before, after)]


def _schema_changes(*versions: Version) -> Iterator[str]:
    old, new = (Schema.from_state(section("schema", one.state)) for one in versions)
    idle_days = versions[1].config["arms"]["idle_days"]
    was, now = (set(schema.arm_index.live(idle_days)) for schema in (old, new))
    for what, arms in (("new arms", now - was), ("retired arms", was - now)):
        if arms:
            yield f"{what}: {listed(new.arm_index.written(sorted(arms)))}"
    if features := old.changes(new):
        yield features
    if gained := [name.column for name in value_names(new) - value_names(old) if name.column]:
        yield f"{counted(len(gained), 'new value')} in {listed(sorted(set(gained)))}"


def _policy_changes(*versions: Version) -> Iterator[str]:
    old, new = _best_arms(versions[0], 0), _best_arms(versions[1], _CLEAR_FAVOURITE)
    moved = [
        f"{who} from {old[who]} to {arm}" for who, arm in new.items() if old.get(who, arm) != arm
    ]
    if moved:
        yield f"best arm for {listed(moved, 3)}"
    was, now = map(_verdicts, versions)
    for name, verdict in now.items():
        if verdict != was.get(name) and {verdict, was.get(name)} & {"better", "worse"}:
            yield f"against {BASELINES[name]}: now {verdict}"


def _best_arms(version: Version, least: float) -> dict[str, str]:
    """Maps each segment to its best arm, if that is the best for the share `least` of it."""
    if not (insights := version.state.get("record/insights")):
        return {}
    segments = {f"{one['feature']}={one['value']}": one for one in insights["segments"]}
    segments = {"most rows": insights["everyone"]} | segments
    return {who: one["arm"] for who, one in segments.items() if one["favoured"] >= least}


def _verdicts(version: Version) -> dict[str, str]:
    days = days_of(section("record", version.state))
    return {name: one.verdict for name, one in days[max(days)].totals.items()} if days else {}
