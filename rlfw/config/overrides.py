"""Reads the overrides of a command line, and lets them win over what the files set."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from rlfw.config.registry import CHOICES, Registry
from rlfw.core.errors import UsageError

MAX_JOBS = 10_000


def parse(
    overrides: Sequence[str], options: Callable[[str], Iterable[str]] = lambda group: ()
) -> list[Override]:
    """Parses overrides. `options` lists a config group's options, for `env=glob(*)`."""
    loader = SimpleNamespace(get_group_options=lambda group, **_: list(options(group)))
    parser = OverridesParser.create(cast(ConfigLoader, loader))
    parsed: list[Override] = []
    for line in overrides:
        try:
            parsed += parser.parse_overrides([quote_condition(line)])
        except HydraException as error:
            raise UsageError(
                f"Cannot read the override {line}. Write key=value, and quote a value that has "
                "characters other than letters, digits and /:-+.$%*@?| in both ways: "
                "'key=\"a (b)\"'."
            ) from error
    return parsed


def quote_condition(line: str) -> str:
    """Restores the quotes of debug.when="reward > 0", which the shell removes and Hydra needs."""
    key, _, value = line.partition("=")
    bare = key.lstrip("+") == "debug.when" and value != "null" and not value.startswith(("'", '"'))
    return f"{key}={quoted(value)}" if bare else line


def force_add(override: Override) -> str:
    """Rewrites an override so that Hydra accepts any key, for `resolve` to refuse with advice."""
    key, line = override.key_or_group, override.input_line or ""
    if override.is_sweep_override():
        raise UsageError(f"{line} gives several values. Add -m to sweep, or write a list as [a,b].")
    if key in CHOICES and (override.is_delete() or not isinstance(override.value(), str)):
        raise UsageError(f"{line} names no {key}. `rlfw list {key}` shows the choices.")
    if key in CHOICES:
        # Hydra users know `+experiment=`.
        return line.lstrip("+")
    if (
        override.is_hydra_override()
        or override.is_delete()
        or (override.is_add() and "." not in key)
    ):
        return line
    if key == "run.dir" and isinstance(override.value(), int | float):
        # Hydra would read 2026_12_25 as the number 20261225.
        return f"++{key}='{line.partition('=')[2]}'"
    return f"++{line.lstrip('+')}"


def alternatives(override: Override) -> list[str]:
    """Expands a sweep override into one override for each value."""
    if not override.is_sweep_override():
        return [override.input_line or ""]
    if not override.is_discrete_sweep():
        raise UsageError(
            f"{override.input_line} is a continuous range. List its values as key=a,b,c, "
            "or add search=optuna."
        )
    values = itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1)
    lines = [f"{override.get_key_element()}={value}" for value in values]
    if not 0 < len(lines) <= MAX_JOBS:
        raise UsageError(f"{override.input_line} must give from 1 to {MAX_JOBS:,} values.")
    return lines


def extremes(override: Override) -> list[str]:
    """Returns an override for every value of a list, or for the two ends of a range."""
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        return [f"{override.get_key_element()}={end}" for end in (sweep.start, sweep.end)]
    if isinstance(sweep, RangeSweep):
        return [f"{override.get_key_element()}={end}" for end in (sweep.start, sweep.stop)]
    return alternatives(override)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def drop_superseded(values: dict[str, Any], typed: Collection[str], registry: Registry) -> None:
    """Removes what a file set for a choice that the keys `typed` have since replaced.

    `experiment=nature_dqn agent=random` leaves DQN's keys behind, and `env.protocol=nature` on a
    saved config leaves the values that the old protocol filled in.
    """
    for part in registry:
        section = values.get(part.group)
        if not isinstance(section, dict) or section.get("name") != part.name:
            continue
        stale = {
            name
            for preset, names in part.settings.presets.items()
            if f"{part.group}.{preset}" in typed
            for name in names
        }
        if part.group in typed:
            peers = [other.settings for other in registry if other.group == part.group]
            components = (
                registry.find(kind, section.get(kind)) for kind in part.settings.components
            )
            own = {name for one in (part, *components) if one for name in one.settings.defaults()}
            stale |= {name for peer in peers for name in peer.defaults()} - own
        for name in stale:
            if f"{part.group}.{name}" not in typed:
                section.pop(name, None)
