"""Flattens nested features into named cells, alike for a request and for its line in a log."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlfw.core.errors import UsageError, escaped
from rlfw.logs.settings import WRITTEN
from rlfw.tables.table import tidy_name

Features = dict[str, str | float]

MOST_DEPTH = 32
MOST_VALUES = 20_000
"""The most features of one context or one action."""
LONGEST_NAME = 500
_LONGEST_TEXT = 200
_EXACT_INTEGERS = 2**53
_RENAMED = {name: f"{name}_" for name in (*WRITTEN, "reward")}
"""In a table of contexts, `rlfw daily act` takes these names for its own columns."""


class ListNames(NamedTuple):
    """The features that a model has learned from tables as columns of lists."""

    context: Sequence[str]
    arms: Sequence[str]


NO_LISTS = ListNames((), ())


def gathered(features: Features, names: Sequence[str]) -> Features:
    """Puts the items of the lists `names`, which flattening has spread, back into one cell each."""
    for name in names:
        is_item = re.compile(rf"{re.escape(name)}(=|\.\d+$)").match
        if keys := list(filter(is_item, features)):
            items = [k[len(name) + 1 :] if k[len(name)] == "=" else features[k] for k in keys]
            rest = {key: features[key] for key in features.keys() - keys}
            features = rest | {name: json.dumps(items, ensure_ascii=False)}
    return features


def flat_features(nested: Any) -> Features:
    """Names each value by its path in lower case, as `user.age`. A key `_...` is no feature.

    The objects of a list are merged, its numbers are `name.0`, `name.1` and so on, and each of its
    texts is a feature `name=text` with the value 1.
    """
    features: Features = {}
    _flatten(features, "", nested, 0)
    return features


def slot_features(nested: Any) -> Features:
    """Names a slot's features, which join those of the context."""
    return flat_features({"slot": nested})


def _flatten(features: Features, name: str, value: Any, depth: int) -> None:
    if not isinstance(value, dict | list):
        if name and value is not None:
            add_feature(features, name, value)
    elif depth == MOST_DEPTH:
        raise UsageError(f"The features are nested over {MOST_DEPTH} deep, which is the limit.")
    elif isinstance(value, dict):
        for key, inner in zip(map(str, value), value.values(), strict=True):
            _flatten({} if key[:1] == "_" else features, joined(name, key), inner, depth + 1)
    else:
        for index, item in enumerate(value):
            if isinstance(item, str):
                add_feature(features, joined(name, item[:_LONGEST_TEXT], "="), 1)
            else:
                inner = name if isinstance(item, dict) else joined(name, str(index))
                _flatten(features, inner, item, depth + 1)


def add_feature(features: Features, name: str, value: str | float) -> None:
    """Numbers of one name add up, and further texts count as the items of a list."""
    name = _RENAMED.get(name, name)
    if isinstance(value, str):
        value = value[:_LONGEST_TEXT]
    elif isinstance(value, int) and abs(value) > _EXACT_INTEGERS:
        value = str(value)
    if (earlier := features.get(name)) is None:
        features[name] = value
    elif isinstance(earlier, str) or isinstance(value, str):
        features |= {joined(name, str(text), "="): 1 for text in (earlier, value)}
    elif isinstance(value, bool):
        features[name] = earlier or value
    else:
        features[name] = earlier + value
    if len(features) > MOST_VALUES:
        raise UsageError(f"There are over {MOST_VALUES:,} features, which is the limit.")


@functools.lru_cache(maxsize=2**14)
def joined(name: str, key: str, sign: str = ".") -> str:
    """Extends a feature's name. The result is spelled as a table spells its columns."""
    if len(name) + len(key) >= LONGEST_NAME:
        raise UsageError(f"A feature's name has over {LONGEST_NAME} characters, the limit.")
    path = f"{name}{sign}{key}" if name else key.lstrip("_")
    return tidy_name(escaped(tidy_name(path)).casefold()).casefold().lstrip("_ ")
