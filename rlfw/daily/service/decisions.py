"""What the rank, reward and activate calls do. Each returns once its line is on the disk."""

import asyncio
import dataclasses
import logging
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlfw.core.errors import StorageError, UsageError
from rlfw.daily.service.decision_log import DecisionLog, Entry, Record
from rlfw.daily.service.metrics import Metrics
from rlfw.daily.service.newest import NewestModel
from rlfw.daily.service.protocol import (
    LONGEST_ID,
    DecisionRequest,
    MultiSlotRankRequest,
    RankableAction,
    RankRequest,
    RefusalError,
    Slot,
)
from rlfw.daily.service.ranker import ModelRanker, Ranking, UniformRanker, drawn_from
from rlfw.logs.events.features import Features, flat_features, slot_features
from rlfw.logs.events.service_log import HELD_OUT, RULE, RewardRule, slot_ids
from rlfw.logs.groups import Group
from rlfw.tables.settings import MAX_LINE_BYTES
from rlfw.tables.source import normalised_text

INVALID_RANK = "InvalidRankRequest"
_TIME_BYTES = 100

_log = logging.getLogger(__name__)


class DecisionService:
    def __init__(
        self, model: NewestModel, log: DecisionLog, metrics: Metrics, rule: Mapping[str, Any]
    ) -> None:
        """`rule` has the fields of `RewardRule` that the command line gave."""
        self.model, self.metrics, self._log, self._rule = model, metrics, log, rule
        self.log_problem: str | None = None
        """Why the last write to the log failed."""
        self._waiting: list[tuple[Entry, asyncio.Future[Record | None]]] = []

    @property
    def rule(self) -> RewardRule:
        return dataclasses.replace(RewardRule().under(self.model.ranker.rewards), **self._rule)

    def close(self) -> None:
        self._log.close()

    async def rank(self, request: RankRequest) -> dict[str, Any]:
        offered, excluded = _offered(request, request.excluded_actions)
        draws = _Draws(self.model.ranker, request, offered)
        ranking = draws.rank(offered, {}, draws.event_id)
        decision = draws.record(self.rule) | {
            "a": [draws.places[label] + 1 for label in ranking.probabilities],
            "p": list(ranking.probabilities.values()),
            "_excluded": excluded,
        }
        return _answer(await self._decided(decision, [ranking], offered))

    async def rank_slots(self, request: MultiSlotRankRequest) -> dict[str, Any]:
        offered, _ = _offered(request, None)
        draws, rankings, shown = _Draws(self.model.ranker, request, offered), [], set[str]()
        decision = draws.record(self.rule)
        decision["c"]["_slots"], decision["_outcomes"] = [], []
        for slot, allowed in zip(request.slots, _allowed(request.slots, offered), strict=True):
            left = [label for label in allowed if label not in shown]
            features = _flattened(slot_features, slot.features)
            rankings.append(ranking := draws.rank(left, features, f"{draws.event_id}/{slot.id}"))
            shares = ranking.probabilities
            shown.add(next(iter(shares)))
            included = (
                {"_inc": [*map(draws.places.get, allowed)]} if len(allowed) < len(offered) else {}
            )
            decision["c"]["_slots"].append({"_id": slot.id, "j": slot.features or [], **included})
            decision["_outcomes"].append(
                {"_a": [*map(draws.places.get, shares)], "_p": [*shares.values()]}
            )
        return _slots_answer(await self._decided(decision, rankings, offered))

    async def _decided(
        self, decision: Record, rankings: list[Ranking], offered: Mapping[str, RankableAction]
    ) -> Record:
        """Logs a decision, and returns it or the one that its event already had."""
        if earlier := await self._logged(decision):
            if ("_outcomes" in earlier) != ("_outcomes" in decision):
                message = "eventId: a call of the other kind, with or without slots, had this id."
                raise RefusalError(400, INVALID_RANK, message)
            return earlier
        for ranking in rankings:
            self.metrics.count_decision(
                offered[next(iter(ranking.probabilities))].id, ranking.unseen
            )
        return decision

    async def reward(
        self, event_id: str, values: Sequence[tuple[str | None, float]], request_id: str | None
    ) -> None:
        """Takes rewards by the ids of their slots. All are in one sync, or none is logged."""
        named = {"RequestId": request_id[:LONGEST_ID]} if request_id else {}
        lines = (
            {"EventId": event_id, "RewardValue": value, **named}
            | ({"SlotId": slot} if slot else {})
            for slot, value in values
        )
        decisions = await asyncio.gather(*map(self._logged, lines))
        for (slot, value), decision in zip(values, decisions, strict=True):
            self.metrics.count_reward(value, known=bool(decision and slot in slot_ids(decision)))

    async def activate(self, event_id: str) -> None:
        await self._logged({"EventId": event_id, "ActionTaken": True})

    def _logged(self, record: Record) -> asyncio.Future[Record | None]:
        """Gives the decision that the event already had. Requests at hand share one sync."""
        entry, loop = Entry.of(record), asyncio.get_running_loop()
        if len(entry.text) + _TIME_BYTES > MAX_LINE_BYTES:
            message = (
                f"In the log, the request would have over {MAX_LINE_BYTES:,} bytes, the limit."
            )
            raise RefusalError(413, "BadRequest", message)
        if not self._waiting:
            loop.call_soon(self._commit)
        done: asyncio.Future[Record | None] = loop.create_future()
        self._waiting.append((entry, done))
        return asyncio.shield(done)

    def _commit(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            earlier = self._log.commit([entry for entry, _ in waiting])
        except Exception as error:
            problem = str(error) if isinstance(error, StorageError) else repr(error)
            if problem != self.log_problem:
                _log.warning(f"{problem} Requests get 503 until the log can be written.")
            self.log_problem, message = problem, "The log cannot be written, so nothing was done."
            for _, done in waiting:
                done.set_exception(RefusalError(503, "ServiceUnavailable", message))
        else:
            self.log_problem = None
            for (_, done), decision in zip(waiting, earlier, strict=True):
                done.set_result(decision)


class _Draws:
    """Draws for one request, with the model or, for a unit that is held out, with the baseline."""

    def __init__(
        self,
        ranker: ModelRanker | UniformRanker,
        request: DecisionRequest,
        offered: Mapping[str, RankableAction],
    ) -> None:
        self._ranker, self._request, self._offered = ranker, request, offered
        self.event_id = request.event_id or uuid.uuid4().hex
        self.places = {label: place for place, label in enumerate(offered)}
        self._context = _flattened(flat_features, request.context_features)
        self._arms = {k: _flattened(flat_features, one.features) for k, one in offered.items()}
        self._assignment = ranker.holdout and ranker.holdout.of_row(self._context)

    def rank(self, labels: Iterable[str], more: Features, key: str) -> Ranking:
        """`more` joins the context, and `key` seeds the draw."""
        arms = {label: self._arms[label] for label in labels}
        if self._assignment and self._assignment.held_out[0]:
            shares = self._assignment.baseline(list(arms), np.ones((1, len(arms)), bool))
            return drawn_from(list(arms), shares, key)
        return self._ranker.rank(self._context | more, arms, key)

    def record(self, rule: RewardRule) -> Record:
        """Returns what the log has of any decision."""
        actions = [{"_tag": one.id, "j": one.features or []} for one in self._offered.values()]
        record = {
            "EventId": self.event_id,
            "DeferredAction": bool(self._request.defer_activation),
            "c": {"FromUrl": self._request.context_features or [], "_multi": actions},
            "VWState": {"m": str(self._ranker.version)},
            RULE: vars(rule),
        }
        if self._assignment and self._assignment.groups[0] != Group.MODEL:
            record[HELD_OUT] = bool(self._assignment.held_out[0])
        return record


def _flattened(flatten: Callable[[Any], Features], nested: Any) -> Features:
    try:
        return flatten(nested)
    except UsageError as error:
        raise RefusalError(400, INVALID_RANK, str(error)) from None


def _allowed(slots: list[Slot], offered: Collection[str]) -> list[list[str]]:
    """Returns each slot's actions. Where earlier slots could use them up, one is kept for it."""
    if len({slot.id for slot in slots}) < len(slots):
        raise RefusalError(400, INVALID_RANK, "slots: an id comes twice.")
    allowed, kept = list[list[str]](), set[str]()
    for earlier, slot in reversed(list(enumerate(slots))):
        barred = kept | set(map(normalised_text, slot.excluded_actions or ()))
        if not (own := [label for label in offered if label not in barred]):
            message = f"slots: too few actions are left for {slot.id!r} and the slots after it."
            raise RefusalError(400, INVALID_RANK, message)
        if len(own) <= earlier:
            baseline = normalised_text(slot.baseline_action or "")
            kept.add(baseline if baseline in own else own[-1])
        allowed.insert(0, own)
    return allowed


def _offered(
    request: DecisionRequest, excluded: list[str] | None
) -> tuple[dict[str, RankableAction], list[str]]:
    """Returns the actions that may be drawn by normalised label, and the ids of the others."""
    actions = {normalised_text(action.id): action for action in request.actions}
    if len(actions) < len(request.actions):
        twice = next(a.id for a in request.actions if actions[normalised_text(a.id)] is not a)
        raise RefusalError(400, INVALID_RANK, f"actions: the id {twice!r} comes twice.")
    barred = set(map(normalised_text, excluded or ()))
    if not (offered := {label: one for label, one in actions.items() if label not in barred}):
        raise RefusalError(400, INVALID_RANK, "excludedActions leaves none of the actions.")
    return offered, [action.id for label, action in actions.items() if label in barred]


def _answer(decision: Record) -> dict[str, Any]:
    actions = decision["c"]["_multi"]
    ranking = [
        {"id": actions[number - 1]["_tag"], "probability": probability}
        for number, probability in zip(decision["a"], decision["p"], strict=True)
    ]
    ranking += [{"id": label, "probability": 0.0} for label in decision["_excluded"]]
    return {"ranking": ranking, "eventId": decision["EventId"], "rewardActionId": ranking[0]["id"]}


def _slots_answer(decision: Record) -> dict[str, Any]:
    actions = decision["c"]["_multi"]
    slots = [
        {"id": slot, "rewardActionId": actions[one["_a"][0]]["_tag"], "probability": one["_p"][0]}
        for slot, one in zip(slot_ids(decision), decision["_outcomes"], strict=True)
    ]
    return {"slots": slots, "eventId": decision["EventId"]}
