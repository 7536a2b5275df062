"""Arguments that several commands take."""

import argparse
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def existing_folder(text: str) -> Path:
    if not path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path(text).resolve()


def saved_run_parser(command: str, description: str, *, overrides: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"rlfw {command}",
        description=description,
        epilog="A run's config can name code to import, so use only folders that you trust.",
    )
    parser.add_argument("folder", metavar="DIR", type=path, help="the run's folder")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help=overrides)
    return parser
