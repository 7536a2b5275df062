"""Replays a team's logs. The agent learns what was logged, and its own choices are estimated."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Description
from rlfw.core.objectives import DR_REWARD
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Decision, Episode, Observation, Step
from rlfw.envs.bandit.log_settings import LogsSettings
from rlfw.logs import hashing, inference
from rlfw.logs.batches import TrainingBatch
from rlfw.logs.evaluator import LoggedRows, PolicyEvaluator, lacks_propensities
from rlfw.logs.events.table import implied_columns
from rlfw.logs.files import LogFiles
from rlfw.logs.inference import Finding
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.schema import Schema, warn_of_unseen
from rlfw.logs.settings import LogFormat
from rlfw.ope.evaluation import evaluate
from rlfw.ope.sums import EstimatorSums, doubly_robust

_LOGGED = ("action", "reward", "propensity")
_REPLAYED = "evaluation replays the last day, which training saw"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BacktestDay:
    batches: list[TrainingBatch]
    schema: Schema
    """The schema once it has slots for the day's own categories and arms."""
    form: LogFormat

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    def logged_rows(self, first_row: int) -> Iterator[LoggedRows]:
        evaluator = PolicyEvaluator(self.batches, self.schema, self.form, with_holdout=True)
        for logged in evaluator.logged_rows():
            if first_row < len(logged):
                yield logged.take(slice(max(0, first_row), None))
            first_row -= len(logged)


@dataclass(frozen=True)
class Backtest:
    """All the days of some logs, in the order in which `rlfw daily train` would learn them."""

    days: list[BacktestDay]
    spec: EnvSpec
    findings: list[Finding]

    @property
    def rows(self) -> int:
        return sum(day.rows for day in self.days)

    @classmethod
    def read(cls, files: LogFiles, form: LogFormat) -> Self:
        implied = implied_columns(files.logs, form.columns).items()
        names: dict[str, Any] = {k: getattr(form.columns, k) or name for k, name in implied}
        form = dataclasses.replace(form, columns=dataclasses.replace(form.columns, **names))
        ingestor = Ingestor(form)
        schema, findings = inference.from_logs(files, form, ingestor.times)
        days, warned = [], False
        arms = len(schema.arm_index.live(form.arms.idle_days))
        ready = ingestor.ingest(files, schema)
        schema.read_arms(files.arms, form, ingestor.times, None)
        for _, group in itertools.groupby(ready, lambda entry: entry[0]):
            batches = [batch for _, of_day in group for batch in of_day]
            for batch in batches:
                if not warned and (other := schema.adapted_to(batch, form.columns)):
                    warned = True
                    _log.warning(
                        f"From day {batch.name}, rlfw daily train would have other features "
                        f"({schema.changes(other)}). A run keeps those of the first day."
                    )
                schema.learn(batch, form)
            arms = max(arms, schema.arm_index.in_use())
            # The arms' ids only grow, so the days can share them.
            arm_index, positions = copy.copy(schema.arm_index), copy.copy(schema.positions)
            frozen = dataclasses.replace(schema, arm_index=arm_index, positions=positions)
            days.append(BacktestDay(batches, frozen, form))
        if not days:
            raise UsageError("No reward window closes within these logs. Give more days.")
        warn_of_unseen(schema.unseen)
        rows = sum(day.rows for day in days)
        spec = dataclasses.replace(schema.spec(arms), length=rows)
        return cls(days, spec, findings)


def _fingerprint(days: list[BacktestDay]) -> str:
    """Hashes the rows' values, so that logs which are saved in another format keep their hash."""
    digest = xxhash.xxh128(repr([day.rows for day in days]).encode())
    for records in (one for day in days for batch in day.batches for one in batch.record_batches()):
        columns = [*map(records.column, _LOGGED), *days[0].schema.identity_features(records)]
        digest.update(hashing.combined(map(hashing.of_column, columns)).astype("<u8").tobytes())
    return digest.hexdigest()


class Logs:
    """The env that replays logs. An episode is a day, scored by its doubly robust total reward."""

    def __init__(self, settings: LogsSettings, seed: int) -> None:
        self._settings, self._form = settings, settings.form
        self._data = data = Backtest.read(settings.files(), self._form)
        self._fingerprint = _fingerprint(data.days)
        self.spec = dataclasses.replace(data.spec, num_envs=settings.num_envs)
        self._sums, self._warned = EstimatorSums(), False
        self._start(day=0, row=0)
        for column, taken_for in data.findings:
            _log.info(f"Column {column}: {taken_for}.")
        if all(lacks_propensities(day.batches) for day in data.days):
            _log.warning(
                "The logs have no propensities, so there is no dr_reward to rank agents by, and "
                "returns are the direct method's. If they have them, set columns.propensity."
            )

    def _start(self, day: int, row: int) -> None:
        self._day, self._row, self._score = day, row, 0.0
        self._remaining: Iterator[LoggedRows] | None = None
        self._current: LoggedRows | None = None

    def _upcoming(self) -> LoggedRows:
        if self._day == len(self._data.days):
            raise IndexError(f"All {self._data.rows:,} rows have been played.")
        if self._remaining is None:
            self._remaining = self._data.days[self._day].logged_rows(self._row)
        if self._current is None:
            self._current = next(self._remaining)
        return self._current

    def observe(self) -> Observation:
        return self._upcoming().observation.head(self.spec.num_envs)

    def step(self, decision: Decision) -> Step:
        upcoming, rows = self._upcoming(), len(decision.action)
        if not 0 < rows <= len(upcoming):
            raise ValueError(f"{rows} actions came for {len(upcoming)} rows.")
        logged = upcoming.take(slice(rows))
        logged.arms.checked_columns(decision.action)
        terms, sign = logged.terms(decision), self._form.sign
        for name in ("reward", "predicted", "expected"):  # A run ranks by reward, even for costs.
            terms[name] = sign * terms[name]
        self._sums.add(**terms, unit=logged.unit)
        self._current = upcoming.take(slice(rows, None)) if rows < len(upcoming) else None
        self._row += rows
        self._score += float(np.sum(doubly_robust(**terms)))
        episodes: tuple[Episode, ...] = ()
        if ended := self._row == self._data.days[self._day].rows:
            episodes = (Episode(self._score, self._row),)
            self._start(self._day + 1, row=0)
        return Step(
            action=logged.arms.ids[logged.column].astype(np.int32),
            propensity=logged.propensity.astype(np.float32),
            reward=logged.target,
            terminated=np.ones(rows, bool),
            truncated=np.zeros(rows, bool),
            next_observation=logged.observation.values,
            episodes=episodes,
            day_ended=ended,
        )

    def estimates(self) -> Mapping[str, Any]:
        evaluation = evaluate(self._sums)
        value = evaluation.dr.value if evaluation.dr else None
        return {DR_REWARD.key: value, "estimates": evaluation.to_json()}

    def spawn(self, seed: int) -> Self:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"In this env, {_REPLAYED}, so its return may flatter the policy. "
                "The run's dr_reward evaluates each day before it is learned."
            )
        other = copy.copy(self)
        other._sums = EstimatorSums()
        other._start(len(self._data.days) - 1, row=0)
        return other

    def describe(self) -> Description:
        schema = self._data.days[-1].schema
        return Description(
            protocol=f"logs of {self._data.rows:,} rows; an episode is a day; {_REPLAYED}",
            preprocessing={
                "steps": ["For a model that takes raw columns, export that of rlfw daily train."],
                "columns": schema.encoder.get_state()["columns"],
                "arm_columns": schema.arm_index.encoder.get_state()["columns"],
            },
            actions=list(schema.arm_index.ids),
        )

    def get_state(self) -> State:
        own: State = {"day": self._day, "row": self._row, "score": self._score}
        own["fingerprint"] = self._fingerprint
        return own | prefixed("tally", self._sums.get_state())

    def set_state(self, state: State) -> None:
        if state["fingerprint"] != self._fingerprint:
            raise UsageError(
                f"The logs in {', '.join(self._settings.path)} are not what this run was trained "
                "on. Give env.path the original files, or start a new run."
            )
        self._start(state["day"], state["row"])
        self._score = state["score"]
        self._sums.set_state(section("tally", state))

    def close(self) -> None:
        """Does nothing: the scratch file is deleted with the last env that shares it."""
