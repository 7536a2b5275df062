"""A daily model in memory: its settings, its schema, the rows that it has seen, and its agent."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from rlfw.agents.bandit.base import BanditAgent
from rlfw.agents.bandit.settings import LinearSettings
from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError
from rlfw.core.extensions import FeatureMap
from rlfw.core.protocols import Agent, Buffer
from rlfw.core.run_settings import RunSettings
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Demand, Device, Draining, EnvSpec
from rlfw.core.state import State, prefixed, section, weights_sha256
from rlfw.core.types import Array, Observation
from rlfw.daily.config import DailyConfig
from rlfw.daily.store import Version, loaded
from rlfw.logs.arms import ArmList
from rlfw.logs.batches import UNRECORDED, RowFilter, TrainingBatch
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.schema import Schema, feature_map
from rlfw.logs.settings import MOST_ARMS, ROLES
from rlfw.logs.track_record import TrackRecord
from rlfw.logs.value_names import note_sources
from rlfw.machine.devices import import_tensorflow, start_tensorflow

# A drain makes about a dozen copies of the buffer's rows.
_BYTES_OF_ROWS = {("buffer", "capacity"): 30 * 10**6, ("agent", "memory"): 200 * 10**6}
_QUICK_REGRESSION = 2_500  # Features.

_log = logging.getLogger(__name__)


@runtime_checkable
class CountsDays(Protocol):
    """An agent that needs to know when a day ends: a full buffer can split one into batches."""

    def end_day(self) -> None:
        """Called once the day's last rows are learned."""


@runtime_checkable
class KeepsRows(Protocol):
    """An agent whose state holds some of the rows that it has learned."""

    def label_rows(self, day: int, units: Array) -> None:
        """Notes the day and the units of the rows that the agent learns next, in their order."""

    def without_rows(self, load: Callable[[str], Array], dropped: RowFilter) -> State:
        """Returns the entries to replace in a state, which `load` reads, to drop some rows."""


@runtime_checkable
class FollowsFeatures(Protocol):
    """An agent that keeps what it has learned when contexts gain, lose or rescale entries."""

    def inherit(self, state: State, features: FeatureMap) -> None:
        """Takes the state of an agent with the same settings and the old contexts."""


class Learner:
    """A model's agent and buffer, which are built only when first needed."""

    def __init__(self, config: DailyConfig, schema: Schema, arms: int, *, trains: bool) -> None:
        """`arms` is the number that the agent is sized for."""
        self._config, self._schema, self._arms, self._trains = config, schema, arms, trains
        self._rows = 0
        self._today: int | None = None
        self._agent: Agent | None = None
        self._saved: State | None = None
        """A version's state, until the agent is built from it."""
        self._demand = self._check(self._spec)

    @classmethod
    def of(cls, config: DailyConfig, schema: Schema, state: State, *, trains: bool) -> Self:
        learner = cls(config, schema, state["arms"], trains=trains)
        learner._rows, learner._today, learner._saved = state["rows"], state["today"], state
        return learner

    @property
    def _spec(self) -> EnvSpec:
        return self._schema.spec(self._arms)

    def _check(self, spec: EnvSpec) -> Demand:
        demand = self._config.agent.settings.demand(spec)
        if not isinstance(demand.schedule, Draining | None) or demand.extras:
            raise UsageError(
                f"agent={self._config.agent.part.name} cannot learn from logs. "
                "Use agent=neural_bandit, linucb or linear_ts."
            )
        return demand

    @functools.cached_property
    def _device(self) -> Device:
        settings = self._config.agent.settings
        if settings.uses_tensorflow and self._trains:
            return start_tensorflow(self._config.top.device, RunSettings(), quiet=True)
        if settings.uses_tensorflow and settings.acts_with_tensorflow:
            import_tensorflow()  # A caller's own devices stay as they are.
        return Device(trains=self._trains)

    @property
    def agent(self) -> Agent:
        if self._agent is None:
            self._agent = self._built(self._saved and loaded(section("agent", self._saved)))
            self._saved = None
        return self._agent

    def _built(self, state: State | None) -> Agent:
        device, choice = self._device, self._config.agent
        seed = derive_seed(self._config.top.seed, "agent")
        agent: Agent = choice.part.make(choice.settings, self._spec, seed, device)
        if state:
            agent.set_state(state)
        return agent

    @functools.cached_property
    def _buffer(self) -> Buffer:
        import_tensorflow()
        choice, seed = self._config.buffer, derive_seed(self._config.top.seed, "buffer")
        buffer: Buffer = choice.part.make(choice.settings, self._spec, self._demand, seed)
        return buffer

    def set_day(self, today: int) -> None:
        """Moves to the logs' current day, and tells the agent if a day has ended."""
        if self._today not in (None, today) and isinstance(self.agent, CountsDays):
            self.agent.end_day()
        self._today = today

    def adapt_features(self, batch: TrainingBatch) -> None:
        """Gives the schema the features that the batch needs, if the agent can take them."""
        schema = self._schema
        if not (other := schema.adapted_to(batch, self._config.form.columns)):
            return
        changes = f"Day {batch.name}: {schema.changes(other)}."
        try:
            self._check(other.spec(self._arms))
            if self._rows and not isinstance(self.agent, FollowsFeatures):
                raise UsageError("The agent cannot change its features once it has learned.")
        except UsageError as error:
            _log.warning(f"{changes} That needs a new model. {error}")
            return
        _log.info(changes)
        state, features = self.agent.get_state(), feature_map(schema.encoder, other.encoder)
        schema.encoder, schema.unverified = other.encoder, other.unverified
        vars(self).pop("_buffer", None)
        self._agent = self._built(None)
        if isinstance(self._agent, FollowsFeatures):
            self._agent.inherit(state, features)

    def learn(self, batch: TrainingBatch) -> None:
        """Learns a batch by filling and draining the buffer, as often as it takes."""
        form, schema = self._config.form, self._schema
        arms = schema.learn(batch, form)
        bounded = getattr(self._config.agent.settings, "loss", None) == "log"
        self._grow(min(MOST_ARMS, schema.arm_index.in_use()))
        note_sources(schema, batch)
        buffer, most, units = self._buffer, schema.step_rows(0), []
        recorded = batch.has_units or schema.unit_under(form.columns)
        for records in batch.record_batches():
            while len(records):
                part = records.slice(0, min(most, buffer.capacity - len(buffer)))
                targets = schema.targets(part, form, bounded=bounded)
                buffer.add(schema.transitions(part, arms, targets))
                units.append(
                    part["unit"].to_numpy() if recorded else np.full(len(part), UNRECORDED)
                )
                records = records.slice(len(part))
                if len(buffer) == buffer.capacity:
                    self._drain(batch.day, units)
                    units = []
        if len(buffer):
            self._drain(batch.day, units)

    def _drain(self, day: int, units: list[Array]) -> None:
        if isinstance(agent := self.agent, KeepsRows):
            agent.label_rows(day, np.concatenate(units))
        self._rows += len(self._buffer)
        self.agent.learn(self._buffer.drain(), np.array([self._rows]))

    def _grow(self, arms: int) -> None:
        """Rebuilds the agent for `arms` arms, if that is over twice what it is sized for."""
        if arms <= 2 * self._arms:
            return
        try:
            self._check(self._schema.spec(arms))
        except UsageError as error:
            _log.warning(f"The agent cannot grow to {arms:,} arms, and may forget some. {error}")
        else:
            state, self._arms = self.agent.get_state(), arms
            self._agent = self._built(state)

    def scores(self, observation: Observation) -> Array | None:
        """The predicted rewards, if the agent has any."""
        if isinstance(agent := self.agent, BanditAgent):
            return agent.scores(observation)
        return agent.policy(0)(observation).scores

    def drop_rows(self, dropped: RowFilter) -> None:
        if changes := self.without_rows(state := self.get_state(), dropped):
            self.agent.set_state(loaded(section("agent", state | changes)))

    def without_rows(self, state: State, dropped: RowFilter) -> State:
        """Returns the entries to replace in a version's state to drop some of its rows."""
        if not isinstance(agent := self.agent, KeepsRows):
            return {}
        own = section("agent", state)
        changes = agent.without_rows(lambda name: loaded({name: own[name]})[name], dropped)
        return prefixed("agent", changes)

    def get_state(self) -> State:
        if self._saved:
            return self._saved
        own: State = {"arms": self._arms, "rows": self._rows, "today": self._today}
        own["weights_sha256"] = weights_sha256(self.agent.weights())
        return own | prefixed("agent", self.agent.get_state())


@dataclass(frozen=True)
class Model:
    """A version that is loaded for training or evaluation, or a model that has none yet."""

    config: DailyConfig
    schema: Schema
    ingestor: Ingestor
    learner: Learner
    record: TrackRecord

    @classmethod
    def new(
        cls, config: DailyConfig, typed: Mapping[str, Any], schema: Schema, ingestor: Ingestor
    ) -> Self:
        """Makes a model, with less text, buffer and memory if rows are wide, unless `typed`."""
        arms = min(MOST_ARMS, len(schema.arm_index.live(config.form.arms.idle_days)))
        if not any(key.endswith(".text_features") for key in typed):
            while _is_too_wide(config, schema.spec(arms)) and schema.narrow_text():
                pass
        row_bytes = 4 * (schema.width + schema.arm_index.width)
        for (group, name), size in _BYTES_OF_ROWS.items():
            choice, most = getattr(config, group), size // row_bytes
            if f"{group}.{name}" not in typed and getattr(choice.settings, name, 0) > most:
                settings = dataclasses.replace(choice.settings, **{name: most})
                part: dict[str, Any] = {group: dataclasses.replace(choice, settings=settings)}
                config = dataclasses.replace(config, **part)
        return cls(
            config, schema, ingestor, Learner(config, schema, arms, trains=True), TrackRecord()
        )

    @classmethod
    def of(
        cls,
        version: Version,
        typed: Mapping[str, Any],
        registry: Registry,
        *,
        training_in: Path | None = None,
    ) -> Self:
        """Loads a version: to evaluate it, or to train it in the folder `training_in`."""
        config, trains = amended(version, typed, registry), training_in is not None
        schema = Schema.from_state(section("schema", version.state))
        ingestor = Ingestor(config.form, training_in)
        ingestor.set_state(section("intake", version.state))
        ingestor.holdout_share = version.config["holdout"]["share"]
        learner = Learner.of(config, schema, section("learner", version.state), trains=trains)
        record = TrackRecord.from_state(loaded(section("record", version.state)) if trains else {})
        return cls(config, schema, ingestor, learner, record)

    @property
    def first_kept_day(self) -> int | None:
        """The first day whose rows `keep.row_days` lets the model hold, or None for no limit."""
        days, today = self.config.keep.row_days, self.ingestor.today
        return None if days is None or today is None else today - days + 1

    def read_arms(self, paths: Sequence[Path]) -> ArmList | None:
        """Reads arms files, whose features hold from the day after the last that was seen."""
        since = None if self.ingestor.today is None else self.ingestor.today + 1
        return self.schema.read_arms(paths, self.config.form, self.ingestor.times, since)

    def get_state(self) -> State:
        return {
            **prefixed("schema", self.schema.get_state()),
            **prefixed("intake", self.ingestor.get_state()),
            **prefixed("learner", self.learner.get_state()),
            **prefixed("record", self.record.get_state() if self.record.days else {}),
        }


def _is_too_wide(config: DailyConfig, spec: EnvSpec) -> bool:
    """Whether the agent refuses so many features, or would be slow with them."""
    try:
        (settings := config.agent.settings).demand(spec)
    except UsageError:
        return True
    return isinstance(settings, LinearSettings) and settings.features(spec) > _QUICK_REGRESSION


def amended(version: Version, typed: Mapping[str, Any], registry: Registry) -> DailyConfig:
    """Returns a version's settings with the `typed` overrides.

    A column may be renamed. But once the model has seen rows, a role that tells rows apart can be
    neither added nor removed.
    """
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
