"""Arguments that several of the daily commands take."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from rlfw.cli.arguments import existing_folder, path
from rlfw.config.composition import Composer
from rlfw.daily.recorded_plugins import registry_for_model
from rlfw.logs.intake import Delivery

SETTINGS_HELP = "KEY=VALUE sets a setting; `rlfw list daily` shows them."


def model_parser(
    command: str, description: str, *, version: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"rlfw daily {command}", description=description)
    parser.add_argument("model", metavar="MODEL", help="the model's folder")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if version:
        parser.add_argument("--version", type=int, metavar="N", help="in place of the newest")
    return parser


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-cd", "--config-dir", type=existing_folder, help="a folder with your own agent files"
    )


def composer(flags: argparse.Namespace) -> Composer:
    return Composer(
        registry_for_model(path(flags.model)), extra_folder=getattr(flags, "config_dir", None)
    )


def add_logs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rest", metavar="LOG | KEY=VALUE", nargs="*", help=f"files or folders. {SETTINGS_HELP}"
    )
    for flag, what in (("--rewards", "rewards that came later"), ("--arms", "the arms' features")):
        parser.add_argument(
            flag,
            metavar="PATH",
            nargs="+",
            action="extend",
            default=[],
            help=f"files or folders of {what}; name the logs before this",
        )
    parser.add_argument(
        "--until", metavar="TIME", help="close the reward windows that end by this time"
    )


def logs_and_overrides(flags: argparse.Namespace) -> tuple[Delivery, list[str]]:
    (logs, first), (rewards, second), (arms, third) = map(
        split, (flags.rest, flags.rewards, flags.arms)
    )
    files = Delivery.find(logs, rewards, arms, until=flags.until, without=[path(flags.model)])
    return files, [*first, *second, *third]


def split(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Paths and overrides. A folder may well be named date=2026-12-25."""
    overrides = [
        word for word in words if re.match(r"[+~]*[\w.]+=", word) and not path(word).exists()
    ]
    return [path(word) for word in words if word not in overrides], overrides
