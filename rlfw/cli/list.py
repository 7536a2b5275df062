"""`rlfw list`: what is installed, with its settings."""

import argparse
import re
from collections.abc import Iterator, Sequence

from rlfw.cli.arguments import existing_folder
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.registry import CHOICES, COMPONENTS, GROUPS, Registry, key_of
from rlfw.config.schema import SECTIONS
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, spell
from rlfw.daily.config import DailyConfig

_OTHER_KINDS = (*COMPONENTS, "tracker")
_PLURAL_ENDING = re.compile("(?<=ch)es$|(?<=ss)es$|(?<!s)s$")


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
    group = _PLURAL_ENDING.sub("", overrides[0]) if len(overrides) == 1 else ""
    if group in CHOICES:
        lines = _options(composer, group)
    elif group in _OTHER_KINDS:
        lines = _components(composer.registry, group)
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
    for kind in _OTHER_KINDS:
        if any(composer.registry.of(kind)):
            yield from _components(composer.registry, kind)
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
    trackers = (choice.settings for choice in config.trackers)
    yield from _table("The run", top, *sections, *trackers, unknown=unknown)


def _options(composer: Composer, group: str) -> Iterator[str]:
    yield f"\n{group}"
    for name, option in composer.options(group).items():
        yield _row(name, option.description, option.origin)


def _components(registry: Registry, kind: str) -> Iterator[str]:
    yield f"\n{key_of(kind)}"
    if own := registry.built_in_components(kind):
        yield f"  {', '.join(own)}"
    for part in registry.of(kind):
        yield _row(part.name, part.description, str(part.plugin))
        prefix = f"{part.name}." if kind == "tracker" else "agent."
        yield from (f"    {line}" for line in _settings(part.settings, prefix))


def _row(name: str, description: str, origin: str) -> str:
    return f"  {name:15} {description}{f'  [{origin}]' if origin else ''}".rstrip()


def _table(title: str, *sections: Settings | type[Settings], unknown: str = "") -> Iterator[str]:
    yield f"\n{title}"
    for settings in sections:
        yield from _settings(settings, settings.prefix, unknown)
    if not any(settings.own_fields() for settings in sections):
        yield "  (no settings)"


def _settings(settings: Settings | type[Settings], prefix: str, unknown: str = "") -> Iterator[str]:
    values = settings.defaults() if isinstance(settings, type) else vars(settings)
    for field in settings.own_fields():
        doc, key = field.metadata.get("doc", ""), prefix + field.name
        if len(choices := settings.choices(field.name)) > 1:
            doc += f" One of {', '.join(map(str, choices))}."
        yield f"  {f'{key}={spell(None if key == unknown else values[field.name])}':34} {doc}"
