"""Ranks a request's actions with one version of a model, or uniformly before there is one."""

import datetime
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rlfw.agents.drawing import draw
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.types import Arms, Array, Observation
from rlfw.daily.chooser import Chooser
from rlfw.daily.holdout import Holdout
from rlfw.logs.arms import ARM_PREFIX
from rlfw.logs.events.features import Features, gathered
from rlfw.logs.settings import RewardSettings
from rlfw.tables.rows import compact_leniently


class Ranking(NamedTuple):
    probabilities: dict[str, float]
    """By label: first the arm that was drawn, and then the others from the likeliest."""
    unseen: list[tuple[str, str]]
    """The kind and name of each feature or value that the model has no use for yet."""


def drawn_from(labels: list[str], probabilities: Array, event_id: str) -> Ranking:
    drawn = labels[draw(probabilities, generator(0, event_id)).action[0]]
    return Ranking({drawn: 0.0} | dict(zip(labels, probabilities[0].tolist(), strict=True)), [])


class UniformRanker:
    holdout: Holdout | None = None
    version, rewards = 0, RewardSettings()
    made: datetime.datetime | None = None

    def rank(self, context: Features, arms: Mapping[str, Features], event_id: str) -> Ranking:
        """`arms` are by normalised label. The draw depends on nothing but the arguments."""
        return drawn_from(list(arms), np.full((1, len(arms)), 1 / len(arms)), event_id)


class ModelRanker:
    def __init__(self, chooser: Chooser) -> None:
        self.version, self.made = chooser.version, datetime.datetime.fromisoformat(chooser.made)
        self.rewards, form = chooser.config.form.rewards, chooser.config.form
        self._agent, self._schema = chooser.learner.agent, chooser.schema
        self._seed, self._arm_index = chooser.config.top.seed, chooser.schema.arm_index
        self._lists, self.holdout = chooser.schema.lists, chooser.holdout
        self._stored_features = functools.lru_cache(maxsize=2**14)(self._stored)

        encoder, left_out = self._schema.encoder, self._schema.left_out
        ignored = map(str.casefold, (*form.columns.ignore, form.columns.unit or ""))
        self._known = {*encoder.codes, *left_out, *ignored}
        self._known_of_arms = {*self._arm_index.encoder.codes, *map(str.casefold, form.arms.ignore)}
        self._known_of_arms |= {name.removeprefix(ARM_PREFIX) for name in left_out}
        self._buckets = np.array(
            [one.bucket if one.kind == "category" else np.nan for one in encoder.columns]
        )

    def rank(self, context: Features, arms: Mapping[str, Features], event_id: str) -> Ranking:
        labels, ids = self._arm_index.ordered(arms)
        if any(lists := self._lists):
            context = gathered(context, lists.context)
            arms = {label: gathered(features, lists.arms) for label, features in arms.items()}
        compact = compact_leniently(self._schema.encoder, [context])
        features = self._features(labels, arms)
        offered = Arms(ids=ids, available=np.ones((1, len(ids)), bool), features=features)
        policy = self._agent.policy(derive_seed(self._seed, event_id))
        decision = policy(Observation(self._schema.expand(compact), offered))
        drawn = ids == decision.action[0]
        shares = 1.0 * decision.shares(ids)[0]
        scores = shares if decision.scores is None else decision.scores[0]
        order = np.lexsort((scores, shares, drawn))[::-1]
        ranked = zip(order.tolist(), np.minimum(shares[order], 1).tolist(), strict=True)
        unseen = list(self._unseen(context, compact[0, : len(self._buckets)], arms))
        return Ranking({labels[place]: share for place, share in ranked}, unseen)

    def _features(self, labels: list[str], arms: Mapping[str, Features]) -> Array | None:
        """An action that comes without features has those that the model last saw for it."""
        arm_index = self._arm_index
        if not arm_index.width:
            return None
        features = arm_index.expand(arm_index.compact([arms[label] for label in labels]))
        for row, label in enumerate(labels):
            if not arms[label]:
                features[row] = self._stored_features(label)
        return features

    def _stored(self, label: str) -> Array | None:
        return self._arm_index.candidates([label]).features

    def _unseen(
        self, context: Features, compact: Array, arms: Mapping[str, Features]
    ) -> Iterator[tuple[str, str]]:
        yield from (("context", name) for name in context.keys() - self._known)
        of_arms = set[str]().union(*arms.values())
        yield from (("action", name) for name in of_arms - self._known_of_arms)
        columns = self._schema.encoder.columns
        for place in np.flatnonzero((compact == self._buckets) | np.isnan(compact)).tolist():
            if context.get(columns[place].name, "") != "":
                yield "value", columns[place].name
