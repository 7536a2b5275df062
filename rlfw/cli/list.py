"""`rlfw list`: what is installed, with its settings."""

import argparse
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
from rlfw.daily.config import DailyConfig
from rlfw.runner.settings import TopSettings


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw list",
        description="Show the envs, buffers, agents and experiments, with their settings.",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        help="such as env=pong or agent=dqn: only that run's settings; or daily, for rlfw daily's",
    )
    parser.add_argument(
        "-cd", "--config-dir", type=existing_folder, help="a folder with more config files"
    )
    flags = parser.parse_intermixed_args(arguments)
    overrides = flags.overrides
    composer = Composer(default_registry(), extra_folder=flags.config_dir)
    if len(overrides) == 1 and (group := re.sub("(?<=ch)es$|s$", "", overrides[0])) in CHOICES:
        lines = _options(composer, group)
    elif overrides[:1] == ["daily"]:
        daily = DailyConfig.compose(overrides[1:], composer)
        title = f"rlfw daily, with agent={daily.options['agent']} buffer={daily.options['buffer']}"
        lines = _table(title, daily.top, *daily.sections.values())
    else:
        lines = _one_run(composer, overrides) if overrides else _everything(composer)
    print("\n".join(lines).strip())


def _everything(composer: Composer) -> Iterator[str]:
    for group in CHOICES:
        yield from _options(composer, group)
    yield "\nThe values below are defaults. `rlfw list env=breakout` shows those of one run, tuned."
    for part in composer.registry:
        sections = part.settings.sections.values()
        yield from _table(f"{part.group}={part.name}", part.settings, *sections)
    yield from _table("Any run", TopSettings, *SECTIONS.values())


def _one_run(composer: Composer, overrides: Sequence[str]) -> Iterator[str]:
    composed = composer.compose(overrides)
    config = composed.config
    for group in GROUPS:
        settings = getattr(config, group).settings
        more = (getattr(settings, name) for name in settings.sections)
        yield from _table(f"{group}={composed.choices[group]}", settings, *more)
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
        for field in schema.own_fields():
            doc, hint = field.metadata.get("doc", ""), hints[field.name]
            if typing.get_origin(hint) is typing.Literal:
                doc += f" One of {', '.join(typing.get_args(hint))}."
            key = schema.prefix + field.name
            yield f"  {f'{key}={spell(None if key == unknown else values[field.name])}':34} {doc}"
    if not any(settings.own_fields() for settings in sections):
        yield "  (no settings)"
