"""Refuses a settings class that would not do what it seems to say."""

import dataclasses
import inspect

from rlfw.core.settings import Settings, is_checked


def check_declaration(settings: type[Settings], base: type[Settings], whose: str) -> None:
    if not (isinstance(settings, type) and issubclass(settings, base)):
        raise TypeError(f"{whose} must be a class that extends {base.__name__}.")
    if "__dataclass_fields__" not in vars(settings) and inspect.get_annotations(settings):
        raise TypeError(f"{whose} need the line @dataclass(frozen=True, kw_only=True).")
    defaults, hints = settings.defaults(), settings.hints()
    for schema in settings.mro():
        untyped = vars(schema).keys() - inspect.get_annotations(schema).keys()
        for key in sorted(untyped & defaults.keys()):
            raise TypeError(f"{whose} need a type for {key}, or its value is not the default.")
    for key, default in defaults.items():
        if problem := _problem(key, default, hints[key], base):
            raise TypeError(f"{whose} {problem}")


def _problem(key: str, default: object, hint: object, base: type[Settings]) -> str | None:
    if key == "name" or (hasattr(base, key) and key not in base.defaults()):
        otherwise = ", or leave out its type to set the class attribute" * (key != "name")
        return f"cannot have a field called {key}. Rename it{otherwise}."
    if default is dataclasses.MISSING:
        return f"need a default for {key}."
    if not _is_plain(default):
        return f"have a default for {key} that YAML cannot hold."
    if not is_checked(hint):
        return (
            f"have the type {hint} for {key}. Use bool, int, float, str, a Literal, "
            "tuple[X, ...], dict[str, X] or X | None."
        )
    return None


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | tuple | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
