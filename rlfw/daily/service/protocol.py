"""The bodies of Personalizer's rank and reward calls, with their limits and errors."""

import functools
from typing import Annotated, Any, TypeVar

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from rlfw.core.errors import escaped
from rlfw.logs.settings import LARGEST_REWARD, MOST_SLOTS
from rlfw.tables.source import normalised_text

MOST_BODY_BYTES = 1_000_000
MOST_ACTIONS = 500
LONGEST_ID = 256

APPRENTICE_MODE = (
    "Apprentice mode and logging-only mode are not supported: the service always ranks with its "
    "model. To learn from an existing system first, train the model on that system's logs."
)


class RefusalError(Exception):
    """A request that gets an error body."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}


def _plain(text: str) -> str:
    if escaped(text) != text or (text and not normalised_text(text)):
        raise ValueError("an id must not be blank, or have control characters")
    return text


_Id = Annotated[str, Field(max_length=LONGEST_ID), AfterValidator(_plain)]
_Features = Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None
_Ids = Annotated[list[str], Field(fail_fast=True)] | None


class _Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, body: Any) -> Any:
        """Personalizer takes its keys in any case, and ignores others."""
        if not isinstance(body, dict):
            return body
        keys = _keys(cls)
        return {keys.get(key.lower(), key): value for key, value in body.items()}


@functools.cache
def _keys(body: type[_Body]) -> dict[str, str]:
    return {to_camel(name).lower(): to_camel(name) for name in body.model_fields}


class RankableAction(_Body):
    id: _Id = Field(min_length=1)
    features: _Features = None


class DecisionRequest(_Body):
    actions: list[RankableAction] = Field(min_length=1, max_length=MOST_ACTIONS)
    context_features: _Features = None
    event_id: _Id | None = Field(None, description="Made up if absent. It seeds the draw.")
    defer_activation: bool | None = Field(None, description="Learn only after an activate call.")


class RankRequest(DecisionRequest):
    excluded_actions: _Ids = None


class Slot(_Body):
    id: _Id = Field(min_length=1)
    features: _Features = None
    excluded_actions: _Ids = None
    baseline_action: str | None = Field(None, description="Kept free if few actions fit the slot.")


class MultiSlotRankRequest(DecisionRequest):
    slots: list[Slot] = Field(min_length=1, max_length=MOST_SLOTS)


class FilledSlot(_Body):
    id: str
    reward_action_id: str
    probability: float = Field(description="Of that action, given those of the earlier slots.")


class MultiSlotRankResponse(_Body):
    slots: list[FilledSlot]
    event_id: str


class RankedAction(_Body):
    id: str
    probability: float


class RankResponse(_Body):
    ranking: list[RankedAction] = Field(description="The action to show comes first.")
    event_id: str
    reward_action_id: str


class RewardRequest(_Body):
    value: float = Field(ge=-LARGEST_REWARD, le=LARGEST_REWARD, allow_inf_nan=False)


class SlotReward(RewardRequest):
    slot_id: _Id = Field(min_length=1)


class MultiSlotRewardRequest(_Body):
    reward: list[SlotReward] = Field(min_length=1, max_length=MOST_SLOTS)


class PersonalizerError(_Body):
    code: str
    message: str


class ErrorResponse(_Body):
    error: PersonalizerError


_B = TypeVar("_B", bound=_Body)


def parsed(kind: type[_B], data: bytes, code: str) -> _B:
    """Parses and checks a request's body, or raises a refusal with this `code`."""
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise RefusalError(400, code, f"The body is not JSON: {error}.") from None
    keys = {key.lower() for key in body} if isinstance(body, dict) else set()
    if "learningmode" in keys:
        raise RefusalError(400, "OperationNotAllowed", APPRENTICE_MODE)
    if "slots" in keys and kind is RankRequest:
        raise RefusalError(400, code, "A request with slots goes to /multislot/rank.")
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "The body"
        raise RefusalError(400, code, f"{place}: {first['msg']}.") from None
