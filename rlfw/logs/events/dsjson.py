"""Reads DSJSON, the log of Personalizer and of Vowpal Wabbit's Decision Service."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from rlfw.core.errors import UsageError
from rlfw.logs.events import service_log
from rlfw.logs.events.event import Event, Reading
from rlfw.logs.events.features import Features, flat_features, slot_features
from rlfw.tables.files import File
from rlfw.tables.source import normalised_text

_OWN_KEYS = {"_label_cost", "_label_probability", "_outcomes"}
_ROUNDING, _RAREST = 1e-5, 1e-30
_WRONG_TYPES = (AttributeError, LookupError, TypeError, ValueError)

_log = logging.getLogger(__name__)


def is_dsjson(file: File, head: bytes) -> bool:
    for line in head.splitlines()[:100]:
        with contextlib.suppress(orjson.JSONDecodeError):
            if isinstance(record := orjson.loads(line), dict):
                has_actions = isinstance(context := record.get("c"), dict) and "_multi" in context
                if has_actions or _OWN_KEYS & record.keys():
                    return True
                if not _is_observation(record):  # A table may have such columns too.
                    return False
    named = ".dsjson" in (suffix.lower() for suffix in file.path.suffixes)
    return named or bool(service_log.SEGMENT.fullmatch(file.path.name))


def _is_observation(record: Mapping[str, Any]) -> bool:
    return "EventId" in record and ("RewardValue" in record or "ActionTaken" in record)


def read_dsjson(file: File, reading: Reading) -> Iterator[Event]:
    reading.format, join, sampled = "DSJSON", service_log.Join(file.path, reading), False
    for number, record in _records(file, reading):
        with _naming_the_line(file, number):
            join.add(record)
    rewards = join.rewards()
    for number, record in _records(file, reading):
        if _is_observation(record) and "c" not in record:
            continue
        with _naming_the_line(file, number):
            sampled |= bool(record.get("pdrop"))
            joins = service_log.RULE in record
            own = rewards.get(record["EventId"]) if joins else _own_rewards(record, reading)
            if own and "_outcomes" in record:
                events = list(_slot_events(number, record, own))
            else:
                events = [_event(number, record, reward) for reward in own or ()]
        yield from events
    if sampled:
        _log.warning(f"{file.path} was sampled (pdrop). Each event counts once all the same.")


def _records(file: File, reading: Reading) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects with their line numbers. Personalizer's checkpoints are lists."""
    for first, data in file.blocks():
        lines = data.split(b"\n")
        for number, line in enumerate(lines, first):
            try:
                record = orjson.loads(line) if line.strip() else []
            except orjson.JSONDecodeError as error:
                if number == first + len(lines) - 1:
                    reading.cut = True
                    return
                problem = f"is not JSON ({error.msg}). DSJSON has one whole event on each line."
                raise file.line_error(number, problem) from None
            if isinstance(record, dict):
                yield number, record
        if lines[-1]:  # What a writer adds from now on starts in the middle of a line.
            return


@contextlib.contextmanager
def _naming_the_line(file: File, number: int) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise file.line_error(number, f"cannot be read. {error}") from None
    except _WRONG_TYPES as error:
        problem = (
            f"is not a DSJSON event ({error!r:.100}). One has its actions in c._multi, "
            "the one that was taken first in a, and its cost in _label_cost."
        )
        raise file.line_error(number, problem) from None


def _own_rewards(record: Mapping[str, Any], reading: Reading) -> list[float]:
    """Returns each slot's reward, for an event that is joined already. [] leaves it out."""
    slots = record.get("_outcomes", [record])
    if "_slots" in record["c"] and not (record.get("_outcomes") and "_label_cost" not in record):
        raise UsageError("It is a slate with one cost, and rlfw needs a cost for each slot.")
    if record.get("_skipLearn"):
        reading.left_out["are marked _skipLearn"] += 1
        return []
    costs = [cost for slot in slots if (cost := _cost(slot)) is not None]
    if len(costs) < len(slots):
        reading.left_out["have no cost"] += 1
        return []
    return [*map(reading.reward_of, costs)]


def _cost(slot: Mapping[str, Any]) -> float | None:
    if (cost := slot.get("_label_cost")) is not None:
        return float(cost)
    values = [one["v"] for one in slot.get("o") or () if one.get("v") is not None]
    return -float(values[0]) if values else None


def _slot_events(line: int, record: Mapping[str, Any], rewards: list[float]) -> Iterator[Event]:
    """Splits an event of a conditional contextual bandit, whose actions count from 0."""
    context, outcomes = record["c"], record["_outcomes"]
    slots, every = context.get("_slots") or [{}] * len(outcomes), range(len(context["_multi"]))
    passed, is_known = np.ones(len(every)), True
    for depth, (slot, outcome, reward) in enumerate(zip(slots, outcomes, rewards, strict=True), 1):
        arms, shares = np.ravel(outcome["_a"]), np.ravel(outcome["_p"]).clip(max=1)
        taken, propensity = arms[0].item(), shares[0].item()
        label = {"_labelIndex": taken, "_label_probability": propensity}
        label["a"] = [number + 1 for number in slot.get("_inc") or every]
        event = _event(line, {**record, **label}, reward)
        yield event._replace(
            context=event.context | slot_features(_unwrapped(dict(slot), "j")),
            id=event.id and f"{event.id}:{depth}",
            page=event.id or f"line {line}",
            position=str(slot["_id"] if service_log.RULE in record else depth),
            depth=depth,
            slot_propensity=max(_RAREST, float(passed[taken] * propensity)) if is_known else None,
        )
        passed[arms] *= 1 - shares
        is_known = is_known and shares.sum() > 1 - 100 * _ROUNDING


def _event(line: int, record: Mapping[str, Any], reward: float) -> Event:
    context, actions = dict(record["c"]), record["c"]["_multi"]
    offered = [int(number) - 1 for number in record.get("a") or range(1, len(actions) + 1)]
    if (taken := record.get("_labelIndex")) is None:
        taken = int(record.get("_label_Action") or record["a"][0]) - 1
    if (taken := int(taken)) not in offered or min(offered) < 0 or max(offered) >= len(actions):
        raise UsageError("Its a, _labelIndex and c._multi do not name the same actions.")
    if (propensity := record.get("_label_probability")) is None and record.get("p"):
        propensity = record["p"][offered.index(taken)]
    if propensity is not None and 1 < (propensity := float(propensity)) < 1 + _ROUNDING:
        propensity = 1.0
    labels = _labels(actions)
    arms = {normalised_text(labels[n]): _action_features(actions[n]) for n in sorted(offered)}
    del context["_multi"]
    features = flat_features(_unwrapped(context, "FromUrl"))
    event = Event(line, labels[taken], reward, propensity, features, arms, *_id_and_time(record))
    return event._replace(group=service_log.group_of(record).value)


def _id_and_time(record: Mapping[str, Any]) -> tuple[str | None, str | None]:
    event_id, time = (record.get(key) and str(record[key]) for key in ("EventId", "Timestamp"))
    if event_id and normalised_text(event_id) != event_id:  # A table takes 7.0 for 7.
        event_id = ascii(event_id)
    return event_id or None, time or None


def _labels(actions: list[dict[str, Any]]) -> list[str]:
    """Returns the actions' ids, or unless each has one of its own, their positions from 0."""
    labels = [str(action.get("_tag") or _identity(action).get("id") or "") for action in actions]
    named = len({*map(normalised_text, labels)} - {""}) == len(actions)
    return labels if named else [*map(str, range(len(actions)))]


def _identity(action: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the object in which Personalizer puts an action's id."""
    return own if isinstance(own := action.get("i"), dict) and "id" in own else {}


def _action_features(action: Mapping[str, Any]) -> Features:
    rest = {key: value for key, value in action.items() if key != "i" or not _identity(action)}
    return flat_features(_unwrapped(rest, "j"))


def _unwrapped(features: dict[str, Any], key: str) -> list[Any]:
    """Takes a request's features out of Personalizer's `key`, so that they keep their names."""
    inner = features.pop(key) if isinstance(features.get(key), list) else []
    return [*inner, features]
