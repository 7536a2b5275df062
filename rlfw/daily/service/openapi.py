"""Completes the OpenAPI document. The routes read their own bodies, to limit their size."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from rlfw.daily.service.protocol import (
    LONGEST_ID,
    ErrorResponse,
    MultiSlotRankRequest,
    MultiSlotRankResponse,
    MultiSlotRewardRequest,
    RankRequest,
    RankResponse,
    RewardRequest,
)

_REFERENCE = "#/components/schemas/{model}"
_BODIES = {
    "rank": RankRequest,
    "reward": RewardRequest,
    "multislot_rank": MultiSlotRankRequest,
    "multislot_reward": MultiSlotRewardRequest,
}
_ANSWERS = {"rank": RankResponse, "multislot_rank": MultiSlotRankResponse}
_EVENT_ID = {
    "name": "eventId",
    "in": "path",
    "required": True,
    "schema": {"type": "string", "maxLength": LONGEST_ID},
}


def documented(call: str) -> dict[str, Any]:
    """Returns the arguments of a call's route that describe it."""
    extra: dict[str, Any] = {"security": [{"key": []}, {"bearer": []}]}
    responses: dict[int | str, Any] = {"default": {"model": ErrorResponse, "description": "Error"}}
    if body := _BODIES.get(call):
        schema = {"$ref": _REFERENCE.format(model=body.__name__)}
        extra["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": schema}},
        }
    if call in _ANSWERS:
        responses[201] = {"model": _ANSWERS[call]}
    else:
        extra["parameters"] = [_EVENT_ID]
    status = 201 if call in _ANSWERS else 204
    return {
        "operation_id": call,
        "status_code": status,
        "responses": responses,
        "openapi_extra": extra,
    }


def describe(app: FastAPI, key_header: str) -> None:
    """Adds what the routes refer to. FastAPI keeps the document that it has made."""
    models = [(body, "validation") for body in _BODIES.values()]
    _, schemas = models_json_schema(models, ref_template=_REFERENCE)  # type: ignore[arg-type]
    components = app.openapi()["components"]
    components["schemas"] |= schemas["$defs"]
    components["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": key_header},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
