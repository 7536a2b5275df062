"""Answers the shell's tab completion, whose script is Hydra's."""

import contextlib
import os
import shlex
from collections.abc import Iterator

from rlfw.config.composition import Composer
from rlfw.config.registry import CHOICES, COMPONENTS
from rlfw.config.schema import SECTIONS
from rlfw.core.errors import UsageError
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, spell


def typed_words() -> list[str]:
    """The last is the one at the cursor, which may be empty."""
    line = os.environ.get("COMP_LINE", "")
    line = line[: int(os.environ.get("COMP_POINT") or len(line))]
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    return [*words, ""] if not words or line.endswith(" ") else words


def completions(composer: Composer, words: list[str]) -> list[str]:
    *before, word = words
    overrides = [one for one in before if "=" in one and "," not in one and one[0] != "-"]
    settings: list[Settings] = []
    for attempt in (overrides, []):
        with contextlib.suppress(UsageError):
            config = composer.compose(attempt).config
            settings = [TopSettings(), *(getattr(config, name) for name in SECTIONS)]
            for choice in config.choices:
                own = choice.settings
                settings += [own, *(getattr(own, name) for name in own.sections)]
            break
    key, equals, values = word.partition("=")
    if equals:
        # In a sweep, the value after the last comma.
        start = key + equals + values[: values.rfind(",") + 1]
        found = [start + value for value in _values(composer, key, settings)]
    else:
        keys = [*CHOICES, *(key for one in settings for key in one.dotted_keys())]
        found = [f"{k.partition('.')[0]}." if "." in k[len(word) :] else f"{k}=" for k in keys]
    return sorted({one for one in found if one.startswith(word)})


def _values(composer: Composer, key: str, settings: list[Settings]) -> Iterator[str]:
    registry = composer.registry
    if key in CHOICES:
        yield from composer.options(key)
    elif key == "run.trackers":
        yield from (part.name for part in registry.of("tracker"))
    for one in settings:
        if key in one.dotted_keys() and key != "run.trackers":
            name = key.removeprefix(one.prefix)
            switch = ("true", "false") if one.hints()[name] is bool else ()
            yield from one.choices(name) or switch or [spell(getattr(one, name))]
            if name in one.components and name in COMPONENTS:
                yield from (part.name for part in registry.of(name))
