"""The service's routes, and the checks that every request passes first."""

import hmac
import itertools
import logging
import re
import time
import traceback
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlfw import __version__
from rlfw.daily.service import protocol
from rlfw.daily.service.decisions import INVALID_RANK, DecisionService
from rlfw.daily.service.metrics import Metrics
from rlfw.daily.service.openapi import describe, documented
from rlfw.daily.service.protocol import (
    MOST_BODY_BYTES,
    MultiSlotRankRequest,
    MultiSlotRewardRequest,
    RankRequest,
    RefusalError,
    RewardRequest,
)

KEY_VARIABLE = "RLFW_API_KEY"
KEY_HEADER = "Ocp-Apim-Subscription-Key"
_VERSIONS = ("v1.0", "v1.1-preview.1", "v1.1-preview.3")
_CALLS = ("rank", "reward", "activate", "health", "metrics")
_INVALID_REWARD = "InvalidRewardRequest"
_UNSUPPORTED = {
    "configurations": (
        "The configuration calls are not supported: give settings to rlfw daily serve. "
        + protocol.APPRENTICE_MODE
    ),
    "evaluations": "Offline evaluations are not supported over HTTP. Use rlfw daily evaluate.",
    "logs": "The log calls are not supported. The logs are files in the folder of --logs.",
    "model": "The model calls are not supported. Use rlfw daily rollback or rlfw export.",
}

_log = logging.getLogger(__name__)


def make_app(service: DecisionService, key: str | None) -> ASGIApp:
    """With a `key`, every route but `/health` needs it."""
    # FastAPI's pages of documentation would load scripts from other hosts.
    app = FastAPI(title="rlfw daily serve", version=__version__, docs_url=None, redoc_url=None)

    async def rank(request: Request) -> Response:
        """Draws one of the actions, and logs the decision. A repeated eventId gets its answer."""
        body = protocol.parsed(RankRequest, await _body(request), INVALID_RANK)
        return _json(201, await service.rank(body))

    async def reward(request: Request) -> Response:
        """Logs the reward of an event's action."""
        body = protocol.parsed(RewardRequest, await _body(request), _INVALID_REWARD)
        await service.reward(_event_id(request), [(None, body.value)], _request_id(request))
        return Response(status_code=204)

    async def multislot_rank(request: Request) -> Response:
        """Draws another action for each slot, in their order, and logs the page."""
        body = protocol.parsed(MultiSlotRankRequest, await _body(request), INVALID_RANK)
        return _json(201, await service.rank_slots(body))

    async def multislot_reward(request: Request) -> Response:
        """Logs the rewards of some of an event's slots."""
        body = protocol.parsed(MultiSlotRewardRequest, await _body(request), _INVALID_REWARD)
        values = [(one.slot_id, one.value) for one in body.reward]
        await service.reward(_event_id(request), values, _request_id(request))
        return Response(status_code=204)

    async def activate(request: Request) -> Response:
        """Says that the action of an event with deferActivation was shown."""
        await service.activate(_event_id(request))
        return Response(status_code=204)

    routes = {
        "rank": rank,
        "events/{eventId:path}/reward": reward,
        "events/{eventId:path}/activate": activate,
        "multislot/rank": multislot_rank,
        "multislot/events/{eventId:path}/reward": multislot_reward,
        "multislot/events/{eventId:path}/activate": activate,
    }
    for version, (path, call) in itertools.product(_VERSIONS, routes.items()):
        described = documented(re.sub("events/.*/", "", path).replace("/", "_"))
        shown = version == _VERSIONS[0]
        app.post(f"/personalizer/{version}/{path}", include_in_schema=shown, **described)(call)

    @app.get("/health")
    async def health() -> Response:
        """Answers 503 while the log cannot be written."""
        model = service.model
        problems = [problem for problem in (service.log_problem, model.problem) if problem]
        status = "failing" if service.log_problem else "degraded" if problems else "ok"
        state = {"status": status, "model_version": model.ranker.version}
        # With a key, strangers may ask, and the problems name paths.
        return _json(
            503 if service.log_problem else 200, state | {"problems": [] if key else problems}
        )

    @app.get("/metrics")
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    app.add_exception_handler(RefusalError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_exception_handler(Exception, _refuse)
    describe(app, KEY_HEADER)
    return _Gate(app, key, service.metrics)


class _Gate:
    """Lets only the service's own clients through, and measures each request."""

    def __init__(self, app: ASGIApp, key: str | None, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, key and key.encode(), metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refusal = None if scope["path"] == "/health" else self._refusal(Headers(scope=scope))
        answer = _json(refusal.status, refusal.body()) if refusal else self._app
        try:
            await answer(scope, receive, noting_status)
        except ClientDisconnect:
            return
        except Exception as error:  # Its message may quote the request.
            place = "".join(traceback.format_tb(error.__traceback__))
            _log.warning(f"A request failed with {error!a:.500}, at\n{place}")
        call = last if (last := scope["path"].rpartition("/")[2]) in _CALLS else "other"
        self._metrics.count_request(call, status, time.perf_counter() - started)

    def _refusal(self, headers: Headers) -> RefusalError | None:
        if not self._key:
            # Without this, any page in a browser on this machine could send rewards.
            message = f"A web page may call the service only once it has a key in {KEY_VARIABLE}."
            return RefusalError(403, "Forbidden", message) if "origin" in headers else None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = (headers.get(KEY_HEADER, ""), token.strip() if scheme.lower() == "bearer" else "")
        if sum(hmac.compare_digest(one.encode("latin-1"), self._key) for one in given):
            return None
        message = f"The key is wrong or missing. Give it as {KEY_HEADER}, or as a bearer token."
        return RefusalError(401, "Unauthorized", message)


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= MOST_BODY_BYTES:
        async for part in request.stream():
            body += part
            if len(body) > MOST_BODY_BYTES:
                break
        else:
            return bytes(body)
    message = f"The body has over {MOST_BODY_BYTES:,} bytes, which is the limit."
    raise RefusalError(413, "BadRequest", message)


def _event_id(request: Request) -> str:
    event_id: str = request.path_params["eventId"]
    if not 0 < len(event_id) <= protocol.LONGEST_ID:
        message = f"An eventId has 1 to {protocol.LONGEST_ID} characters."
        raise RefusalError(400, "BadRequest", message)
    return event_id


def _request_id(request: Request) -> str | None:
    return request.headers.get("x-ms-client-request-id")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        _, root, _, call, *_ = (request.scope["path"] + "///").split("/")
        if root == "personalizer" and call in _UNSUPPORTED:
            error = RefusalError(400, "OperationNotAllowed", _UNSUPPORTED[call])
        else:
            code = "ResourceNotFound" if error.status_code == 404 else "BadRequest"
            message = f"{error.detail}. /openapi.json lists the calls."
            error = RefusalError(error.status_code, code, message)
    elif not isinstance(error, RefusalError):
        error = RefusalError(500, "InternalServerError", "The service's output has the cause.")
    return _json(error.status, error.body())


def _json(status: int, body: Mapping[str, Any]) -> Response:
    return Response(orjson.dumps(body), status, media_type="application/json")
