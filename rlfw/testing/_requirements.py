"""What all the checks share: the part's config, comparisons, and what a state must be."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.schema import Config
from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.protocols import Stateful
from rlfw.core.specs import Continuous, EnvSpec
from rlfw.core.state import State


class Fault(AssertionError):  # noqa: N818
    pass


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fault(message)


@contextlib.contextmanager
def checking(group: str, name: str, overrides: Sequence[str]) -> Iterator[Config]:
    """Composes a config with the part, and names the part in any fault."""
    try:
        yield Composer(default_registry(quiet=True)).compose([*overrides, f"{group}={name}"]).config
    except (Fault, UsageError, TrainingError) as fault:
        raise AssertionError(f"{group}={name} fails its check. {fault}") from None


def require_array(what: str, array: object, shape: tuple[int, ...], dtype: str) -> None:
    """Checks an array's shape and type. `dtype` may be a family of NumPy's, such as `integer`."""
    require(isinstance(array, np.ndarray), f"{what} must be a NumPy array, not {type(array)}.")
    assert isinstance(array, np.ndarray)
    require(array.shape == shape, f"{what} must have the shape {shape}, but has {array.shape}.")
    fits = np.issubdtype(array.dtype, getattr(np, dtype))
    require(fits, f"{what} must have the dtype {dtype}, but has {array.dtype}.")


def require_actions(what: str, actions: object, spec: EnvSpec, rows: int) -> None:
    kind = "floating" if isinstance(spec.action, Continuous) else "integer"
    require_array(what, actions, (rows, *spec.action.array.shape), kind)


def require_same(first: Any, second: Any, message: str) -> None:
    where = _difference(first, second, "")
    if where is not None:
        raise Fault(f"{message} It differs in {where.lstrip('.')}." if where else message)


def _difference(first: Any, second: Any, path: str) -> str | None:
    if dataclasses.is_dataclass(first) and dataclasses.is_dataclass(second):
        first, second = vars(first), vars(second)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        if lone := sorted(first.keys() ^ second.keys()):
            return f"{path}.{lone[0]}"
        pairs = [(first[key], second[key], f"{path}.{key}") for key in first]
    elif isinstance(first, list | tuple) and isinstance(second, list | tuple):
        if len(first) != len(second):
            return path
        pairs = [(a, b, f"{path}[{n}]") for n, (a, b) in enumerate(zip(first, second, strict=True))]
    elif isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        same = first.shape == second.shape and first.tobytes() == second.tobytes()
        return None if same else path
    else:
        return None if np.all(first == second) or repr(first) == repr(second) else path
    return next((where for pair in pairs if (where := _difference(*pair)) is not None), None)


def require_seeded(one: Stateful, other: Stateful) -> None:
    """Checks that two new parts of different seeds have different generators, if they have any."""
    first, second = (
        [x for x in part.get_state().values() if isinstance(x, dict) and "bit_generator" in x]
        for part in (one, other)
    )
    require(not first or first != second, "Its generator is the same for two seeds. Use `seed`.")


class Snapshot:
    """A part's state, and a copy of it as a checkpoint would give it back."""

    def __init__(self, part: Stateful) -> None:
        self._given = part.get_state()
        require(isinstance(self._given, Mapping), "get_state must return a dictionary.")
        self._stored = {name: _stored(name, value) for name, value in self._given.items()}
        self._before = copy.deepcopy(self._given)

    def stored(self) -> State:
        return copy.deepcopy(self._stored)

    def require_unchanged(self) -> None:
        advice = "What get_state returned has changed since. Return copies of arrays and lists."
        require_same(self._before, self._given, advice)


def _stored(name: object, value: object) -> Any:
    require(isinstance(name, str), f"The state's names must be text, but one is {name!r}.")
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError) as error:
        raise Fault(
            f"The state's {name} must be a NumPy array of numbers or a JSON value: {error}."
        ) from None
