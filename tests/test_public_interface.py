"""The names that a release's user docs show keep working. All other names may change freely.

`public_interface.txt` lists them. At a release, python -m tests.test_public_interface rewrites it
from the docs.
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
ROOT = Path(__file__).parents[1]
MODULES = rlfw, rlfw.plugin, rlfw.testing
PYTHON_PAGES = {"api", "plugins", "serving", "probes"}
DEVELOPERS_PAGES = {"architecture", "benchmarks"}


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


def code_in(pages):
    """Their code blocks, and what stands between backticks."""
    text = "\n".join(page.read_text() for page in pages)
    return "\n".join(re.findall(r"^```.*?^```|`[^`\n]+`", text, re.MULTILINE | re.DOTALL))


def shown(lines, code):
    """Those of `lines` of which every word is in `code`."""
    words = set(re.findall(word := r"-*\w[\w-]*", code))
    return {line for line in lines if set(re.findall(word, line)) <= words}


def documented_interface():
    """The package that `new-plugin` writes counts as docs, since users start from it."""
    pages = [page for page in ROOT.glob("docs/*.md") if page.stem not in DEVELOPERS_PAGES]
    template = (file.read_text() for file in ROOT.glob("rlfw/cli/new_plugin/**/*.py.in"))
    python = code_in(page for page in pages if page.stem in PYTHON_PAGES) + "".join(template)
    typed = code_in([ROOT / "README.md", *pages])
    return shown(python_names(), python) | shown([*commands(), *keys()], typed)


def test_every_name_command_and_key_that_a_releases_docs_show_is_still_there():
    gone = set(PINNED.read_text().splitlines()) - {*python_names(), *commands(), *keys()}
    assert sorted(gone) == [], (
        "Keep these, or unpin them and give the upgrade step in CHANGELOG.md."
    )


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    sections = dict(re.findall(r"^## `(\S+)`\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    for module in MODULES:
        first_cells = "".join(re.findall(r"^\| (.*?) \|", sections[module.__name__], re.MULTILINE))
        assert set(re.findall(r"`(\w+)[`(]", first_cells)) == set(module.__all__)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(documented_interface())))
