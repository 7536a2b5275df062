"""What a release offered must keep working, so `public_interface.txt` may only gain lines.

To rewrite it: python -m tests.test_public_interface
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
from rlfw.core.settings import Settings
from rlfw.daily.config import DAILY_SECTIONS
from rlfw.runner.settings import TopSettings
from tests.runs import COMPOSER

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = rlfw, rlfw.plugin, rlfw.testing


def parameters(function):
    """Their names and kinds, and whether each may be left out."""
    plain = [
        one.replace(annotation=one.empty, default=one.default if one.default is one.empty else ...)
        for one in inspect.signature(function).parameters.values()
        if not one.name.startswith("_")
    ]
    return str(inspect.Signature(plain)).replace("Ellipsis", "...")


def members(name, thing):
    if inspect.isfunction(thing):
        yield name + parameters(thing)
        return
    yield name
    if not inspect.isclass(thing) or issubclass(thing, Settings | Exception):
        return
    fields = (
        [one.name for one in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    )
    yield from (f"{name}.{field}" for field in (*fields, *getattr(thing, "_fields", ())))
    if not fields:
        for key, member in inspect.getmembers(thing):
            if not key.startswith("_") and inspect.isfunction(member):
                yield f"{name}.{key}{parameters(member)}"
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
            yield from [f"{key}={choice}" for choice in schema.choices(field.name)] or [key]


def interface():
    named = ((f"{m.__name__}.{name}", getattr(m, name)) for m in MODULES for name in m.__all__)
    return {*(line for one in named for line in members(*one)), *commands(), *keys()}


def test_the_names_commands_and_keys_are_those_that_are_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), interface()
    assert sorted(pinned - now) == [], "These were offered, and must keep working."
    assert sorted(now - pinned) == [], "These are new. Pin them if they are meant to last."


def test_the_api_page_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    sections = dict(re.findall(r"^## `(\S+)`\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    for module in MODULES:
        first_cells = "".join(re.findall(r"^\| (.*?) \|", sections[module.__name__], re.MULTILINE))
        assert set(re.findall(r"`(\w+)[`(]", first_cells)) == set(module.__all__)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(interface())))
