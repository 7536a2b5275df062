"""`rlfw list`: what is installed, with its settings."""

import argparse
import dataclasses
import re
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlfw.cli.arguments import existing_folder
from rlfw.config.builtin import default_registry
from rlfw.config.composition import EXPERIMENTS, Composer
from rlfw.config.files import read_text
from rlfw.config.overrides import CHOICES
from rlfw.config.registry import GROUPS
from rlfw.config.schema import SECTIONS
from rlfw.core.settings import Settings, spell
from rlfw.runner.settings import TopSettings


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw list",
        description="Show the envs, buffers, agents and experiments, with their settings.",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        help="such as env=pong or agent=dqn: show only the settings of that run, with its values",
    )
    parser.add_argument(
        "-cd", "--config-dir", type=existing_folder, help="a folder with more config files"
    )
    flags = parser.parse_intermixed_args(arguments)
    overrides = flags.overrides
    composer = Composer(default_registry(), extra_folder=flags.config_dir)
    if len(overrides) == 1 and (group := re.sub("(?<=ch)es$|s$", "", overrides[0])) in CHOICES:
        lines = _options(composer, group)
    else:
        lines = _one_run(composer, overrides) if overrides else _everything(composer)
    print("\n".join(lines).strip())


def _everything(composer: Composer) -> Iterator[str]:
    for group in CHOICES:
        yield from _options(composer, group)
    yield "\nThe values below are defaults. `rlfw list env=breakout` shows those of one run, tuned."
    for part in composer.registry:
        yield from _table(f"{part.group}={part.name}", part.settings)
    yield from _table("Any run", TopSettings, *SECTIONS.values())


def _one_run(composer: Composer, overrides: Sequence[str]) -> Iterator[str]:
    composed = composer.compose(overrides)
    config = composed.config
    for group in GROUPS:
        yield from _table(f"{group}={composed.choices[group]}", getattr(config, group).settings)
    top = TopSettings(seed=config.seed, device=config.device)
    unknown = "run.steps" if config.steps_unknown else ""
    sections = (getattr(config, name) for name in SECTIONS)
    yield from _table("The run", top, *sections, unknown=unknown)


def _options(composer: Composer, group: str) -> Iterator[str]:
    folders = [EXPERIMENTS if group == "experiment" else composer.path / group]
    if composer.extra_folder:
        folders.insert(0, composer.extra_folder / group)
    yield f"\n{group}"
    for option in composer.options(group):
        files = [where / f"{option}.yaml" for where in folders]
        yield f"  {option:16}{next((_first_comment(f) for f in files if f.is_file()), '')}"


def _first_comment(file: Path) -> str:
    lines = read_text(file).splitlines()
    return next(
        (line[2:] for line in lines if line.startswith("# ") and "@package" not in line), ""
    )


def _table(title: str, *sections: Settings | type[Settings], unknown: str = "") -> Iterator[str]:
    yield f"\n{title}"
    for settings in sections:
        schema = settings if isinstance(settings, type) else type(settings)
        values = schema.defaults() if settings is schema else vars(settings)
        hints = typing.get_type_hints(schema)
        for field in dataclasses.fields(schema):
            doc, hint = field.metadata.get("doc", ""), hints[field.name]
            if typing.get_origin(hint) is typing.Literal:
                doc += f" One of {', '.join(typing.get_args(hint))}."
            key = schema.prefix + field.name
            yield f"  {f'{key}={spell(None if key == unknown else values[field.name])}':34} {doc}"
    if not any(dataclasses.fields(settings) for settings in sections):
        yield "  (no settings)"
