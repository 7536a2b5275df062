"""What the rank, reward and activate calls do. Each returns once its line is on the disk."""

import asyncio
import dataclasses
import logging
import uuid
from collections.abc import Mapping
from typing import Any

from rlfw.core.errors import StorageError, UsageError
from rlfw.daily.service.decision_log import DecisionLog, Entry, Record
from rlfw.daily.service.metrics import Metrics
from rlfw.daily.service.newest import NewestModel
from rlfw.daily.service.protocol import LONGEST_ID, RankableAction, RankRequest, RefusalError
from rlfw.logs.events.features import flat_features
from rlfw.logs.events.service_log import RULE, RewardRule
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
        ranker, event_id = self.model.ranker, request.event_id or uuid.uuid4().hex
        offered, excluded = _offered(request)
        try:
            context = flat_features(request.context_features)
            arms = {label: flat_features(action.features) for label, action in offered.items()}
        except UsageError as error:
            raise RefusalError(400, INVALID_RANK, str(error)) from None
        ranking = ranker.rank(context, arms, event_id)
        numbers = {label: number for number, label in enumerate(offered, 1)}
        actions = [{"_tag": one.id, "j": one.features or []} for one in offered.values()]
        decision = {
            "EventId": event_id,
            "DeferredAction": bool(request.defer_activation),
            "a": [numbers[label] for label in ranking.probabilities],
            "c": {"FromUrl": request.context_features or [], "_multi": actions},
            "p": list(ranking.probabilities.values()),
            "VWState": {"m": str(ranker.version)},
            "_excluded": excluded,
            RULE: vars(self.rule),
        }
        if earlier := await self._logged(decision):
            return _answer(earlier)
        answer = _answer(decision)
        self.metrics.count_decision(answer["rewardActionId"], ranking.unseen)
        return answer

    async def reward(self, event_id: str, value: float, request_id: str | None) -> None:
        named = {"RequestId": request_id[:LONGEST_ID]} if request_id else {}
        decision = await self._logged({"EventId": event_id, "RewardValue": value, **named})
        self.metrics.count_reward(value, known=decision is not None)

    async def activate(self, event_id: str) -> None:
        await self._logged({"EventId": event_id, "ActionTaken": True})

    async def _logged(self, record: Record) -> Record | None:
        """Returns the decision that the event already had. Requests at hand share one sync."""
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
        return await asyncio.shield(done)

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


def _offered(request: RankRequest) -> tuple[dict[str, RankableAction], list[str]]:
    """Returns the actions that may be drawn by normalised label, and the ids of the others."""
    actions = {normalised_text(action.id): action for action in request.actions}
    if len(actions) < len(request.actions):
        twice = next(a.id for a in request.actions if actions[normalised_text(a.id)] is not a)
        raise RefusalError(400, INVALID_RANK, f"actions: the id {twice!r} comes twice.")
    barred = set(map(normalised_text, request.excluded_actions or ()))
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
