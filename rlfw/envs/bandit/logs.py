"""Replays a team's logs. The agent learns what was logged, and its own choices are estimated."""

import copy
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Description
from rlfw.core.objectives import DR_REWARD
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Decision, Episode, Observation, Step
from rlfw.envs.bandit.log_settings import LogsSettings
from rlfw.logs.backtest import Backtest
from rlfw.logs.judge import Case
from rlfw.ope.evaluation import evaluate
from rlfw.ope.sums import EstimatorSums, doubly_robust

_REPLAYED = "evaluation replays the last day, which training saw"

_log = logging.getLogger(__name__)


class Logs:
    """An episode is a day, and its score the doubly robust estimate of the day's total reward."""

    def __init__(self, settings: LogsSettings, seed: int) -> None:
        self._settings, self._form = settings, settings.form
        self._data = data = Backtest.read(settings.files(), self._form)
        self.spec = dataclasses.replace(data.spec, num_envs=settings.num_envs)
        self._tally, self._warned = EstimatorSums(), False
        self._start(day=0, row=0)
        for column, taken_for in data.findings:
            _log.info(f"Column {column}: {taken_for}.")
        if not data.has_propensities:
            _log.warning(
                "The logs have no propensities, so there is no dr_reward to rank agents by, and "
                "returns are the direct method's. If they have them, set columns.propensity."
            )

    def _start(self, day: int, row: int) -> None:
        self._day, self._row, self._score = day, row, 0.0
        self._cases: Iterator[Case] | None = None
        self._case: Case | None = None

    def _upcoming(self) -> Case:
        if self._day == len(self._data.days):
            raise IndexError(f"All {self._data.rows:,} rows have been played.")
        if self._cases is None:
            self._cases = self._data.days[self._day].cases(self._row)
        if self._case is None:
            self._case = next(self._cases)
        return self._case

    def observe(self) -> Observation:
        return self._upcoming().observation.head(self.spec.num_envs)

    def step(self, decision: Decision) -> Step:
        upcoming, rows = self._upcoming(), len(decision.action)
        if not 0 < rows <= len(upcoming):
            raise ValueError(f"{rows} actions came for {len(upcoming)} rows.")
        case = upcoming.take(slice(rows))
        case.arms.checked_columns(decision.action)
        terms, sign = case.terms(decision), self._form.sign
        for name in ("reward", "predicted", "expected"):  # A run ranks by reward, even for costs.
            terms[name] = sign * terms[name]
        self._tally.add(**terms, unit=case.unit)
        self._case = upcoming.take(slice(rows, None)) if rows < len(upcoming) else None
        self._row += rows
        self._score += float(np.sum(doubly_robust(**terms)))
        episodes: tuple[Episode, ...] = ()
        if ended := self._row == self._data.days[self._day].rows:
            episodes = (Episode(self._score, self._row),)
            self._start(self._day + 1, row=0)
        return Step(
            action=case.arms.ids[case.column].astype(np.int32),
            propensity=case.propensity.astype(np.float32),
            reward=case.target,
            terminated=np.ones(rows, bool),
            truncated=np.zeros(rows, bool),
            next_observation=case.observation.values,
            episodes=episodes,
            day_ended=ended,
        )

    def estimates(self) -> Mapping[str, Any]:
        evaluation = evaluate(self._tally)
        value = evaluation.dr.value if evaluation.dr else None
        return {DR_REWARD.key: value, "estimates": evaluation.to_json()}

    def spawn(self, seed: int) -> Self:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"In this env, {_REPLAYED}, so its return may flatter the policy. "
                "The run's dr_reward judges each day before it is learned."
            )
        other = copy.copy(self)
        other._tally = EstimatorSums()
        other._start(len(self._data.days) - 1, row=0)
        return other

    def describe(self) -> Description:
        schema = self._data.days[-1].schema
        return Description(
            protocol=f"logs of {self._data.rows:,} rows; an episode is a day; {_REPLAYED}",
            preprocessing={
                "steps": ["For a model that takes raw columns, export that of rlfw daily train."],
                "columns": schema.encoder.get_state()["columns"],
                "arm_columns": schema.catalogue.encoder.get_state()["columns"],
            },
            actions=list(schema.catalogue.ids),
        )

    def get_state(self) -> State:
        own: State = {"day": self._day, "row": self._row, "score": self._score}
        own["fingerprint"] = self._data.fingerprint
        return own | prefixed("tally", self._tally.get_state())

    def set_state(self, state: State) -> None:
        if state["fingerprint"] != self._data.fingerprint:
            raise UsageError(
                f"The logs in {', '.join(self._settings.path)} are not what this run was trained "
                "on. Give env.path the original files, or start a new run."
            )
        self._start(state["day"], state["row"])
        self._score = state["score"]
        self._tally.set_state(section("tally", state))

    def close(self) -> None:
        """Its scratch file goes with the last env that shares it."""
