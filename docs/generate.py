"""A MkDocs hook that fills in the pages which come from the code, at `<!-- generate: NAME -->`."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rlfw.cli.main import main
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.registry import CHOICES
from rlfw.config.schema import SECTIONS
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, spell
from rlfw.daily.config import DAILY_SECTIONS

_ROOT = Path(__file__).parents[1]
_ROOT_PAGES = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"<!-- generate: (\S+) -->", lambda found: _generated(found[1]), markdown)
    for file, page in _ROOT_PAGES.items():
        markdown = re.sub(rf"\]\((\.\./)?{file}", f"]({page}", markdown)
    return markdown.replace("](docs/", "](")


def _generated(name: str) -> str:
    writers: dict[str, Callable[[], Iterator[str]]] = {"commands": _commands, "settings": _settings}
    return (_ROOT / name).read_text() if name in _ROOT_PAGES else "\n".join(writers[name]())


def _commands(*words: str) -> Iterator[str]:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    if words:
        yield f"{'#' * (1 + len(words))} rlfw {' '.join(words)}\n\n```text\n{out.getvalue()}```\n"
    if table := re.search(r"^commands:\n((?:  .*\n)+)", out.getvalue(), re.MULTILINE):
        for row in table[1].splitlines():
            yield from _commands(*words, row.split()[0])


def _settings() -> Iterator[str]:
    composer = Composer(default_registry())
    yield "## Groups\n\n| Choice | Is |\n|---|---|"
    for group in CHOICES:
        for name, option in composer.options(group).items():
            yield f"| `{group}={name}` | {_cell(option.description)} |"
    yield "\n## Any run\n"
    yield from _table(TopSettings, *SECTIONS.values())
    for group in ("env", "buffer", "agent"):
        yield f"\n## {group.capitalize()}s"
        for part in composer.registry.of(group):
            yield f"\n### {group}={part.name}\n"
            yield from _table(part.settings)
    yield "\n## Daily models\n\n`env=logs` also takes `columns.*`, `rewards.*` and `arms.*`.\n"
    yield from _table(*DAILY_SECTIONS.values())


def _table(*schemas: type[Settings]) -> Iterator[str]:
    if not any(schema.own_fields() for schema in schemas):
        yield "It has no settings."
        return
    yield "| Key and default | Meaning | Can change |\n|---|---|---|"
    for schema in schemas:
        for field in schema.own_fields():
            meaning = _cell(field.metadata["doc"])
            if len(choices := schema.choices(field.name)) > 1:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            typed = f"{schema.prefix}{field.name}={spell(schema.defaults()[field.name])}"
            yield f"| `{typed}` | {meaning} | {'Yes' * (field.name in schema.adjustable)} |"


def _cell(text: str) -> str:
    return re.sub(r"([|*_\[\]])", r"\\\1", text)
