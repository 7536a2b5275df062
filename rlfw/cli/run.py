"""`rlfw run`: trains, sweeps, shows the config, or answers the shell's tab completion."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from typing import Any

import hydra

from rlfw.cli.arguments import existing_folder
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.files import CONF, config_store, search_path_overrides
from rlfw.config.overrides import quote_condition
from rlfw.config.registry import CHOICES, COMPONENTS, key_of
from rlfw.config.schema import SECTIONS
from rlfw.core.errors import UsageError
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, spell
from rlfw.storage.run_folder import to_yaml

_INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
_EXAMPLES = """\
examples:
  rlfw run env=breakout buffer=uniform
  rlfw run env=cartpole agent.learning_rate=5e-4 run.steps=20000
  rlfw run -m env=cartpole buffer=uniform,fifo seed=0,1,2
  rlfw run experiment=dqn_ablation launcher=parallel

`rlfw list` shows every setting."""


def _parser() -> argparse.ArgumentParser:
    """Returns a parser for Hydra's own flags, under Hydra's own names."""
    parser = argparse.ArgumentParser(
        "rlfw run",
        usage="rlfw run [FLAGS] [GROUP=OPTION ...] [KEY=VALUE ...]",
        description="Train an agent. env=X alone picks a fitting agent, buffer and tunings.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    parser.add_argument("overrides", nargs="*", help="such as env=pong or run.steps=1e6")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("-r", "--run", action="store_true", help="run one job (the default)")
    mode("-m", "--multirun", action="store_true", help="sweep over values given as key=a,b")
    mode("-c", "--cfg", choices=["job", "hydra", "all"], help="show the config, and do not train")
    mode("-i", "--info", nargs="?", const="all", metavar="TOPIC", help="show how Hydra composes it")
    mode("-sc", "--shell-completion", action="store_true", help="with install=bash: tab completion")
    flag = parser.add_argument
    flag("-p", "--package", help="with --cfg: show only this section or key")
    flag("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    flag("-cd", "--config-dir", type=existing_folder, help="a folder with more config files")
    flag(
        "-cp",
        "--config-path",
        type=existing_folder,
        default=CONF,
        help="a folder in place of conf/",
    )
    flag("-cn", "--config-name", default="config", help="the primary config file in that folder")
    flag("--hydra-help", action="store_true", help="show Hydra's help")
    flag(
        "--version",
        action="version",
        version=f"Hydra {hydra.__version__}",
        help="show Hydra's version",
    )
    flag("-h", "--help", action="store_true", help="show this help")
    return parser


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags = parser.parse_intermixed_args(arguments)
    if flags.info not in (None, *_INFO_TOPICS):
        # As in `--info env=pong`, where the topic was left out.
        flags.info, flags.overrides = "all", [flags.info, *flags.overrides]
    if (flags.package or flags.resolve) and not flags.cfg:
        raise UsageError("--package and --resolve go with --cfg job.")
    help_only = flags.help or flags.hydra_help or flags.shell_completion
    registry = default_registry(quiet=help_only, names_only=help_only)
    composer = Composer(registry, flags.config_path, flags.config_name, flags.config_dir)

    if flags.help:
        parser.epilog = "\n".join([*_group_lines(composer), "", _EXAMPLES])
        parser.print_help()
    elif flags.shell_completion and any(one.startswith("query=") for one in flags.overrides):
        print("\n".join(_completions(composer, _typed_words())))
    elif flags.cfg == "job":
        _show(composer.compose(flags.overrides).config.to_dict(), flags.package)
    elif flags.cfg or flags.info or flags.shell_completion or flags.hydra_help:
        _run_hydra(composer, flags)
    elif flags.multirun or (draft := composer.draft(flags.overrides)).outline.is_sweep:
        from rlfw.sweeps.sweep import run_sweep  # Here, so that help and mistakes are quick.

        run_sweep(composer, flags.overrides)
    else:
        composed = composer.finish(draft)
        from rlfw.training.run import run_job

        run_job(composed)


def _group_lines(composer: Composer) -> Iterator[str]:
    yield "groups:"
    for group in CHOICES:
        yield f"  {group + ':':12}{', '.join(composer.options(group))}"
    if components := list(composer.registry.of(*COMPONENTS, "tracker")):
        yield "\nfrom plugins:"
        yield from (f"  {key_of(component.group)}={component.name}" for component in components)


def _show(values: Any, package: str | None) -> None:
    for key in package.split(".") if package and package != "_global_" else ():
        if not isinstance(values, dict) or key not in values:
            raise UsageError(f"--package {package} is not in the config. --cfg job shows what is.")
        values = values[key]
    print(to_yaml(values).removesuffix("...\n"), end="")


def _run_hydra(composer: Composer, flags: argparse.Namespace) -> None:
    """Hands Hydra the flags that show its own workings, and start no job."""
    if not (flags.shell_completion or flags.hydra_help):
        composer.compose(flags.overrides)
    arguments = ["rlfw", *map(quote_condition, flags.overrides)]
    if not flags.shell_completion:
        arguments += search_path_overrides(composer.searched)
    for name in ("cfg", "info", "package", "resolve", "shell_completion", "hydra_help"):
        if value := getattr(flags, name):
            flag = f"--{name.replace('_', '-')}"
            arguments += [flag] if value is True else [flag, value]
    original, sys.argv = sys.argv, arguments
    try:
        with config_store(composer.registry, composer.folders):
            hydra.main(str(composer.path), composer.name, version_base="1.3")(lambda config: None)()
    finally:
        sys.argv = original


def _typed_words() -> list[str]:
    """Splits the line that is being completed. The last word is at the cursor, and may be empty."""
    line = os.environ.get("COMP_LINE", "")
    line = line[: int(os.environ.get("COMP_POINT") or len(line))]
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    return [*words, ""] if not words or line.endswith(" ") else words


def _completions(composer: Composer, words: list[str]) -> list[str]:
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
        found = [start + value for value in _value_completions(composer, key, settings)]
    else:
        keys = [*CHOICES, *(key for one in settings for key in one.dotted_keys())]
        found = [f"{k.partition('.')[0]}." if "." in k[len(word) :] else f"{k}=" for k in keys]
    return sorted({one for one in found if one.startswith(word)})


def _value_completions(composer: Composer, key: str, settings: list[Settings]) -> Iterator[str]:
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
