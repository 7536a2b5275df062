"""A model in memory, on its way to becoming a version."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError
from rlfw.core.state import State, prefixed, section
from rlfw.daily.config import DailyConfig
from rlfw.daily.learner import Learner
from rlfw.daily.store import Version
from rlfw.logs.arms_files import Listing
from rlfw.logs.intake import Intake
from rlfw.logs.schema import Schema
from rlfw.logs.settings import ROLES

# A drain makes about a dozen copies of the buffer's rows.
_BYTES_OF_ROWS = {("buffer", "capacity"): 30 * 10**6, ("agent", "memory"): 200 * 10**6}


@dataclass(frozen=True)
class Draft:
    config: DailyConfig
    schema: Schema
    intake: Intake
    learner: Learner

    @classmethod
    def new(
        cls, config: DailyConfig, typed: Mapping[str, Any], schema: Schema, intake: Intake
    ) -> Self:
        """Unless they were `typed`, the counts of rows to hold are lowered for wide rows."""
        row_bytes = 4 * (schema.width + len(schema.catalogue.encoder.features))
        for (group, name), size in _BYTES_OF_ROWS.items():
            choice, most = getattr(config, group), size // row_bytes
            if f"{group}.{name}" not in typed and getattr(choice.settings, name, 0) > most:
                settings = dataclasses.replace(choice.settings, **{name: most})
                part: dict[str, Any] = {group: dataclasses.replace(choice, settings=settings)}
                config = dataclasses.replace(config, **part)
        arms = len(schema.catalogue.live(config.form.arms.idle_days))
        return cls(config, schema, intake, Learner(config, schema, arms, trains=True))

    @classmethod
    def of(
        cls, version: Version, typed: Mapping[str, Any], registry: Registry, *, trains: bool
    ) -> Self:
        config = amended(version, typed, registry)
        schema, intake = Schema.from_state(section("schema", version.state)), Intake(config.form)
        intake.set_state(section("intake", version.state))
        learner = Learner.of(config, schema, section("learner", version.state), trains=trains)
        return cls(config, schema, intake, learner)

    def read_arms(self, paths: Sequence[Path]) -> Listing | None:
        since = None if self.intake.today is None else self.intake.today + 1
        return self.schema.read_arms(paths, self.config.form, self.intake.times, since)

    def get_state(self) -> State:
        return {
            **prefixed("schema", self.schema.get_state()),
            **prefixed("intake", self.intake.get_state()),
            **prefixed("learner", self.learner.get_state()),
        }


def amended(version: Version, typed: Mapping[str, Any], registry: Registry) -> DailyConfig:
    """A column may be renamed. But once rows were taken in, what tells them apart must stay."""
    saved, fixed = DailyConfig.from_dict(version.config, registry), []
    features = {column["name"] for column in version.state["schema/columns"]}
    for role in ROLES:
        was, key = getattr(saved.form.columns, role), f"columns.{role}"
        if str(name := typed.get(key, was)).casefold() in features and name != was:
            raise UsageError(f"{key}={name} names a feature of this model. Make a new one with it.")
        identifies = role in ("time", "id", "position") or saved.form.columns.id is None
        appears = (name is None) != (was is None) and role != "available"
        if identifies and appears and version.state["intake/clock"] is not None:
            fixed.append(key)
    if typed.get("rewards.window_hours", 0) is None and version.state["intake/waiting/held"]:
        raise UsageError("Rows still wait for rewards. First close their windows, with --until.")
    return saved.amended(typed, registry, fixed)
