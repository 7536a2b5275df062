"""The base of every settings dataclass: each field has a default, a help text and a range."""

import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from rlfw.core.errors import UsageError, suggestion

_LARGEST_INT = 2**63 - 1


@dataclasses.dataclass(frozen=True)
class _Range:
    low: float | None = None
    above: float | None = None
    high: float | None = None

    def problem(self, value: float) -> str | None:
        if self.low is not None and value < self.low:
            return f"must be at least {self.low}"
        if self.above is not None and value <= self.above:
            return f"must be above {self.above}"
        if value > (high := _LARGEST_INT if self.high is None else self.high):
            return f"must be at most {high}"
        return None


def setting(
    default: object,
    doc: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
) -> Any:
    """Declares a field. `low` and `high` are inclusive, and apply to each item of a tuple."""
    metadata = {"doc": doc, "range": _Range(low, above, high)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def inherited(base: type["Settings"], name: str, default: object) -> Any:
    """Declares a field of `base` again, with another default."""
    (field,) = (field for field in dataclasses.fields(base) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its fields against their annotations and ranges whenever it is made."""

    prefix: ClassVar[str] = ""
    """What stands before a field's name on the command line, such as `env.`."""
    presets: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a field that fills in others where they are None, those others."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The fields that a resume may change, because a saved state fits any value of them."""
    sections: ClassVar[Mapping[str, type["Settings"]]] = {}
    """For a part, the top-level sections that it takes, each as a field of the same name."""
    components: ClassVar[tuple[str, ...]] = ()
    """For an agent, the fields that may also name a plugin's component of that kind."""

    def __post_init__(self) -> None:
        hints = self.hints()
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            try:
                checked = _convert(value, hints[field.name], field.metadata.get("range", _Range()))
            except UsageError as problem:
                raise UsageError(f"{self.prefix}{field.name}={spell(value)} {problem}") from None
            object.__setattr__(self, field.name, checked)

    @classmethod
    @functools.cache
    def hints(cls) -> Mapping[str, Any]:
        return typing.get_type_hints(cls)

    @classmethod
    def choices(cls, name: str) -> tuple[str, ...]:
        """Returns the allowed values of a field that is a `Literal`, and none for any other."""
        hint = cls.hints()[name]
        return typing.get_args(hint) if typing.get_origin(hint) is Literal else ()

    @classmethod
    def own_fields(cls) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(cls) if field.name not in cls.sections]

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every field, as it is typed on the command line."""
        return [cls.prefix + field.name for field in cls.own_fields()]

    @classmethod
    def adjustable_keys(cls) -> list[str]:
        return [cls.prefix + name for name in cls.adjustable]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The declared defaults, before `__post_init__` fills in any that depend on others."""
        return {
            field.name: field.default_factory()
            if callable(field.default_factory)
            else field.default
            for field in cls.own_fields()
        }

    @classmethod
    def from_mapping(
        cls, values: Mapping[str, Any], *, owner: str = "rlfw", **sections: Any
    ) -> Self:
        """Makes the settings from a config section; `owner` names it if a key is unknown."""
        known = cls.defaults()
        for name in map(str, values):
            if name not in known:
                # `lr` most likely means `learning_rate`.
                initials = {"".join(word[:1] for word in key.split("_")): key for key in known}
                advice = suggestion(initials.get(name, name), known, prefix=cls.prefix)
                raise UsageError(f"{cls.prefix}{name} is not a setting of {owner}. {advice}")
        return cls(**values, **sections)


def spell(value: object) -> str:
    """A value as it is typed on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    return str(value)


def is_checked(hint: Any) -> bool:
    """Whether a field of this type has its values checked."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union, tuple):
        seconds = (...,) if origin is tuple else (types.NoneType, Literal)
        paired = (
            len(arguments) == 2 and (typing.get_origin(arguments[1]) or arguments[1]) in seconds
        )
        return paired and is_checked(arguments[0])
    return hint in (bool, int, float, str, Any) or origin in (Literal, dict)


def _convert(value: Any, hint: Any, allowed: _Range) -> Any:
    """Returns `value` as the type `hint`, or raises the end of a sentence that says why not."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union) and len(arguments) == 2:
        return _convert_either(value, arguments[0], arguments[1], allowed)
    if origin is Literal:
        if value not in arguments:
            raise UsageError(f"is not a choice. {suggestion(str(value), map(str, arguments))}")
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0], allowed) for item in items)
    if origin is dict and not isinstance(value, Mapping):
        raise UsageError("must be a mapping, such as {name: value}.")
    if hint is bool and not isinstance(value, bool):
        raise UsageError("must be true or false.")
    if hint is str:
        return _convert_text(value)
    if hint in (int, float):
        return _convert_number(value, hint, allowed)
    return value


def _convert_either(value: Any, first: Any, second: Any, allowed: _Range) -> Any:
    """Converts to a type such as `float | None` or `int | Literal["auto"]`."""
    if second is types.NoneType:
        return None if value is None else _convert(value, first, allowed)
    if typing.get_origin(second) is not Literal or value in (words := typing.get_args(second)):
        return value
    try:
        return _convert(value, first, allowed)
    except UsageError as problem:
        raise UsageError(f"{str(problem).rstrip('.')}, or {' or '.join(words)}.") from None


def _convert_text(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError("must be text. Put it in quotes: 'key=\"text\"'.")
    return value


def _convert_number(value: object, kind: type[int] | type[float], allowed: _Range) -> float:
    wanted = "a whole number" if kind is int else "a finite number"
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d_.]+(e[-+]?\d+)?", value):
        raise UsageError(f"must be {wanted}, but is text. Take away any quotes around it.")
    if isinstance(value, bool) or not isinstance(value, typing.SupportsFloat):
        raise UsageError(f"must be {wanted}.")
    number = value if isinstance(value, int) else float(value)
    if isinstance(number, float) and (not math.isfinite(number) or kind(number) != number):
        raise UsageError(f"must be {wanted}.")
    if problem := allowed.problem(number):
        raise UsageError(f"{problem}.")
    return kind(number)
