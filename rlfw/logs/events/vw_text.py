"""Reads Vowpal Wabbit's text formats for contextual bandits: `cb` and `cb_adf`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rlfw.core.errors import UsageError
from rlfw.logs.events.event import Event, Reading
from rlfw.logs.events.features import Features, add_feature, joined
from rlfw.tables.files import File

_OTHER_KINDS = {"ccb": "conditional contextual bandits (ccb)", "slates": "slates", "ca": "cats"}
_START = re.compile(rb"\s*(shared\b|ccb |slates |ca |\||'|\d+[\s|]|[\w.-]+:[-+.\d])")
# A time of day, as in a table whose separator is a bar, has no probability as its last part.
_SURE_LINE = re.compile(
    rb"^\s*(shared\s*\||(ccb|slates) shared|"
    rb"(\S+ +)*[\w.-]+:[-+.\deE]+:(0?\.\d+|[01]\.?0*(?<!00)|1\.0+|[\d.]+[eE]-\d+)( [^|\n]*)?\|)",
    re.M,
)
_SAMPLE_LINES = 2_000
_UNLABELLED = "have no cost"


def is_vw_text(file: File, head: bytes) -> bool:
    named = ".vw" in (suffix.lower() for suffix in file.path.suffixes)
    return named or bool(_START.match(head) and _SURE_LINE.search(head))


class _Label(NamedTuple):
    action: str
    cost: float | None = None
    probability: float | None = None


class _Line(NamedTuple):
    number: int
    shared: bool
    labels: list[_Label]
    features: Features

    @property
    def taken(self) -> list[_Label]:
        return [label for label in self.labels if label.cost is not None]


def read_vw_text(file: File, reading: Reading) -> Iterator[Event]:
    groups = list(_groups(itertools.islice(_lines(file), _SAMPLE_LINES)))
    costs = [sum(len(line.taken) for line in group) for group in groups if len(group) > 1]
    adf = 2 * sum(count < 2 for count in costs) > len(costs) or any(one[0].shared for one in groups)
    reading.format = f"Vowpal Wabbit's {'cb_adf' if adf else 'cb'} text"
    for group in _groups(_lines(file)) if adf else ([line] for line in _lines(file) if line):
        if event := _event(file, group, reading, adf=adf):
            yield event
        else:
            reading.left_out[_UNLABELLED] += 1


def _event(file: File, group: list[_Line], reading: Reading, *, adf: bool) -> Event | None:
    lines = group[adf and group[0].shared :]
    if misplaced := [line for line in lines if line.shared]:
        raise file.line_error(misplaced[0].number, "is shared, and needs a blank line before it.")
    taken = [(place, label) for place, line in enumerate(lines) for label in line.taken]
    if not taken:
        return None
    place, (action, cost, probability) = taken[-1]
    number, reward = lines[place].number, reading.reward_of(cost or 0.0)
    if len(taken) > 1:
        problem = "gives its event a second cost. A bandit's log has only that of the action taken."
        raise file.line_error(number, problem)
    if adf:
        arms = {str(place): line.features for place, line in enumerate(lines)}
        context = group[0].features if group[0].shared else {}
        return Event(number, str(place), reward, probability, context, arms)
    (line,) = lines
    allowed: dict[str, Features] = {label.action: {} for label in line.labels}
    listed = allowed if len(allowed) > 1 else None
    return Event(number, action, reward, probability, line.features, listed)


def _groups(lines: Iterable[_Line | None]) -> Iterator[list[_Line]]:
    """Yields the runs of lines between blank ones."""
    for filled, run in itertools.groupby(lines, bool):
        if filled:
            yield list(filter(None, run))


def _lines(file: File) -> Iterator[_Line | None]:
    """Yields None for a blank line."""
    for first, data in file.blocks():
        for number, text in enumerate(data.decode().removesuffix("\n").split("\n"), first):
            try:
                yield _line(number, text) if text.strip() else None
            except UsageError as error:
                raise file.line_error(number, f"cannot be read. {error}") from None


def _line(number: int, text: str) -> _Line:
    head, bar, rest = text.partition("|")
    words = head.split()
    if words and words[0] in _OTHER_KINDS:
        raise UsageError(f"rlfw reads cb and cb_adf, and not {_OTHER_KINDS[words[0]]}.")
    # The last word is a tag if it starts with an apostrophe, or touches the bar and is no label.
    touches, with_colon = bar and not head[-1:].isspace(), [word for word in words if ":" in word]
    is_label = words == ["shared"] or with_colon == words[-1:]
    if words and (words[-1][0] == "'" or (touches and not is_label)):
        words.pop()
    shared = words[:1] == ["shared"]
    features: Features = {}
    for namespace in rest.split("|"):
        _add_namespace(features, namespace)
    return _Line(number, shared, [] if shared else [*map(_label, words)], features)


def _label(word: str) -> _Label:
    action, *parts = word.split(":")
    numbers = [_number(part) for part in parts]
    if not action or len(parts) > 2 or None in numbers:
        raise UsageError(f"A label is action:cost:probability, and not {word[:60]!r}.")
    return _Label((action.lstrip("0") or "0") if action.isdecimal() else action, *numbers)


def _add_namespace(features: Features, text: str) -> None:
    """Adds `name:2.5` as a number, `name=text` or `name:text` as a category, and `name` as 1."""
    words, namespace, scale = text.split(), "", 1.0
    if words and not text[0].isspace():
        name, _, factor = words.pop(0).partition(":")
        namespace, scale = joined("", name), _number(factor or "1") or 0.0
    unnamed = itertools.count()
    for word in words:
        name, colon, value = word.partition(":")
        number = _number(value) if colon else 1.0
        if not colon and "=" in name[1:-1]:
            (name, _, value), number = name.partition("="), None
        if name := joined(namespace, name or str(next(unnamed))):
            add_feature(features, name, value if number is None else scale * number)


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
