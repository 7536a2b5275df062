"""The names that a release's user docs show keep working. All other names may change freely.

`public_interface.txt` lists them. At a release, python -m tests.test_public_interface rewrites it.
"""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import rlfw
import rlfw.plugin
import rlfw.testing
from rlfw.cli.main import main
from rlfw.config.registry import CHOICES
from rlfw.config.schema import SECTIONS
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings
from rlfw.daily.config import DAILY_SECTIONS
from tests.runs import COMPOSER

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = rlfw, rlfw.plugin, rlfw.testing


def with_parameters(name, function):
    yield name
    names = inspect.signature(function).parameters
    yield from (f"{name}({one})" for one in names if one != "self" and not one.startswith("_"))


def members(name, thing):
    if inspect.isfunction(thing):
        yield from with_parameters(name, thing)
        return
    yield name
    if not inspect.isclass(thing) or issubclass(thing, Settings | Exception):
        return
    fields = (
        [one.name for one in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    )
    yield from (f"{name}.{field}" for field in (*fields, *getattr(thing, "_fields", ())))
    for key, member in inspect.getmembers(thing):
        if not key.startswith("_") and inspect.isfunction(member) and not fields:
            yield from with_parameters(f"{name}.{key}", member)
        elif not key.startswith("_") and isinstance(member, property):
            yield f"{name}.{key}"


def commands(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    name = " ".join(["rlfw", *words])
    yield name
    for line in re.findall(r"^  (-.*?)(?:  |$)", out.getvalue(), re.MULTILINE):
        yield from (f"{name} {flag}" for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", line))
    if table := re.search(r"^commands:\n((?:  .*\n)+)", out.getvalue(), re.MULTILINE):
        for row in table[1].splitlines():
            yield from commands(*words, row.split()[0])


def keys():
    yield from (f"{group}={name}" for group in CHOICES for name in COMPOSER.options(group))
    owners = [("", one) for one in (TopSettings, *SECTIONS.values(), *DAILY_SECTIONS.values())]
    owners += [(f"{part} ", part.settings) for part in COMPOSER.registry]
    for owner, schema in owners:
        for field in schema.own_fields():
            key = f"{owner}{schema.prefix}{field.name}"
            yield from (key, *(f"{key}={choice}" for choice in schema.choices(field.name)))


def python_names():
    named = ((f"{m.__name__}.{name}", getattr(m, name)) for m in MODULES for name in m.__all__)
    return {line for one in named for line in members(*one)}


def interface():
    """All that the manual's generated reference shows."""
    return {*python_names(), *commands(), *keys()}


def test_every_name_command_and_key_that_a_releases_docs_show_is_still_there():
    gone = set(PINNED.read_text().splitlines()) - interface()
    assert sorted(gone) == [], (
        "Keep these, or unpin them and give the upgrade step in CHANGELOG.md."
    )


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(interface())))
