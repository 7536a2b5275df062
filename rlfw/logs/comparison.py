"""Compares a policy with the log's own, with baselines, and with any other, on the same rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.evaluator import PolicyEvaluator, Step
from rlfw.logs.policies import BestArmPolicy, LogPolicy
from rlfw.logs.track_record import TrackRecord
from rlfw.ope.evaluation import Caution, Evaluation, evaluate, evaluate_pair
from rlfw.ope.sums import EstimatorSums, PairedSums


@dataclass(frozen=True)
class Comparison:
    evaluation: Evaluation
    """Its lift and verdict are against the policy `against`, or else the logging policy."""
    against: str | None
    baselines: dict[str, Evaluation]
    """The same against `uniform` and `best_arm`."""
    best_arms: list[str]

    def to_json(self) -> dict[str, Any]:
        keys = ("against_dr", "lift", "verdict", "rows_needed", "warnings")
        documents = {name: one.to_json() for name, one in self.baselines.items()}
        baselines = {name: {key: one[key] for key in keys} for name, one in documents.items()}
        baselines["best_arm"]["arms"] = self.best_arms
        return self.evaluation.to_json() | {"against": self.against, "baselines": baselines}


class ComparisonSums:
    """Takes the rows of one evaluator or more."""

    def __init__(self, sign: int, record: TrackRecord | None = None) -> None:
        """A `record` gets the rows too, and its earlier ones help to choose the best arm."""
        self._sign, self._own, self._record = sign, EstimatorSums(), record
        self._pairs: defaultdict[str, PairedSums] = defaultdict(PairedSums)
        self._against: str | None = None
        self._best_arms: set[str] = set()

    def add(
        self, evaluator: PolicyEvaluator, policy: LogPolicy, against: LogPolicy | None = None
    ) -> None:
        earlier = self._record.arm_sums if self._record else {}
        best = BestArmPolicy(evaluator.steps(predicting=False), self._sign, earlier)
        others = {"uniform": LogPolicy(), "best_arm": best} | ({"": against} if against else {})
        self._against = against.name if against else None
        self._best_arms.update(best.arms)
        for step in evaluator.steps():
            logged = {name: step.records[name].to_numpy() for name in ("reward", "unit")}
            logged["propensity"] = step.propensity
            logged["predicted"] = step.predicted[np.arange(len(step.column)), step.column]
            chance, expected = own = _terms(policy, step)
            self._own.add(**logged, chance=chance, expected=expected)
            terms = {name: _terms(other, step) for name, other in others.items()}
            for name in others:
                self._pairs[name].add(logged, own, terms[name])
            if self._record:
                self._record.add_terms(step, logged, own, terms)
        if self._record:
            self._record.arm_sums = best.sums

    def result(self, cautions: Sequence[Caution] = ()) -> Comparison:
        own = evaluate(self._own, cautions, self._sign)
        names = {"uniform": LogPolicy.name, "best_arm": BestArmPolicy.name}
        baselines = {
            key: evaluate_pair(own, self._pairs[key], name, cautions, self._sign)
            for key, name in names.items()
        }
        if against := self._against:
            own = evaluate_pair(own, self._pairs[""], against, cautions, self._sign)
        return Comparison(own, against, baselines, sorted(self._best_arms))


def _terms(policy: LogPolicy, step: Step) -> Array:
    """Returns the policy's probability of each logged action, and its mean predicted reward."""
    if step.has_pages:
        return _page_terms(policy, step)
    return _terms_of(policy.probabilities(step), step)


def _terms_of(probabilities: Array, step: Step) -> Array:
    chance = probabilities[np.arange(len(step.column)), step.column]
    return np.array([chance, np.vecdot(probabilities, step.predicted)])


def _page_terms(policy: LogPolicy, step: Step) -> Array:
    """The policy fills the slots above by itself, whatever the log has there.

    All policies draw with the same random numbers, so that equal ones have equal terms.
    """
    terms, above = np.zeros((2, len(step.level))), np.zeros_like(step.available)
    points = hashing.combined([step.records["page"].to_numpy(), step.level]) / 2**64
    drawn = np.zeros(len(step.level), int)
    for level in range(step.level.max() + 1):
        slot = step.take(rows := np.flatnonzero(step.level == level))
        if level:
            above[rows] = above[rows - 1]
            above[rows, drawn[rows - 1]] = True
        probabilities = policy.probabilities(slot.without(above[rows]))
        terms[:, rows], cumulative = _terms_of(probabilities, slot), probabilities.cumsum(axis=1)
        drawn[rows] = np.argmax(cumulative >= points[rows, None] * cumulative[:, -1:], axis=1)
    return terms
