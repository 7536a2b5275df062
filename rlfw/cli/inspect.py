"""`rlfw inspect`: shows what a checkpoint's buffer holds, and checks it."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rlfw.cli.arguments import path
from rlfw.core.errors import StorageError, UsageError
from rlfw.storage.files import write_text, writing
from rlfw.storage.run_folder import to_json
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line

if TYPE_CHECKING:
    from rlfw.debug.inspection.findings import Inspection


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw inspect",
        description="Show what is in a checkpoint's buffer and a bandit's memory, and check their "
        "invariants. The exit status is 1 if one is broken.",
        epilog="It reads the folder as data, and runs none of its code.",
    )
    flag = parser.add_argument
    flag("folder", metavar="DIR", type=path, help="a run, one checkpoint of it, or a daily model")
    flag("-o", "--output", metavar="FILE", type=path, help="write a page (.html) of sampled rows")
    flag("--json", action="store_true", help="print one JSON document")
    flags = parser.parse_args(arguments)

    from rlfw.report.inspection.text import document, text  # Here, so that help is quick.

    if flags.output:
        _check_file(flags.output)
    with Journal(quiet=True):
        inspection = _inspect(flags.folder)
    try:
        shown = to_json(document(inspection), indent=2) if flags.json else text(inspection)
        print(shown, flush=True)
    finally:  # Also under `rlfw inspect DIR -o FILE | head`.
        if flags.output:
            _write_page(inspection, flags.output)
    if flags.output:
        print(one_line(f"Wrote {flags.output}"), file=sys.stderr if flags.json else sys.stdout)
    if broken := inspection.broken:
        codes = ", ".join(f"{check.code} in the {kind}" for kind, check in broken)
        raise StorageError(one_line(f"{inspection.source} fails these checks: {codes}."))


def _inspect(folder: Path) -> Inspection:
    from rlfw.daily.store import MARKER, Store
    from rlfw.debug.inspection.folders import inspect_folder, inspect_model
    from rlfw.debug.inspection.recording import MEMORY

    if not os.path.isfile(folder / MARKER):  # noqa: PTH113 (Path.is_file can raise)
        return inspect_folder(folder)
    version = Store(folder).read(loading=f"learner/{MEMORY}/")
    return inspect_model(folder, version.number, version.config, version.state)


def _check_file(file: Path) -> None:
    # No file of a run has this suffix, so none can be overwritten.
    if file.suffix.lower() != ".html":
        raise UsageError(f"-o {file} must end in .html. For the numbers, use --json.")
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise UsageError(f"-o {file} is a folder. Name a file.")


def _write_page(inspection: Inspection, file: Path) -> None:
    from rlfw.report.inspection.page import page

    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, page(inspection))
