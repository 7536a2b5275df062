"""`rlfw inspect`: shows what a checkpoint's buffer holds, and checks it."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rlfw.cli.arguments import path
from rlfw.core.errors import StorageError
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
        epilog="The folder is read as data, and none of its code is run.",
    )
    flag = parser.add_argument
    flag("folder", metavar="DIR", type=path, help="a run, one checkpoint of it, or a daily model")
    flag("-o", "--output", metavar="FILE", type=path, help="write a page (.html) of sampled rows")
    flag("--json", action="store_true", help="print one JSON document")
    flags = parser.parse_args(arguments)

    from rlfw.report.inspection import document, page, text  # Here, so that help is quick.
    from rlfw.report.rendering import check_output, write_output

    if flags.output:
        check_output(flags.output, [".html"], ".html. For the numbers, use --json.")
    with Journal(quiet=True):
        inspection = _inspect(flags.folder)
    try:
        shown = to_json(document(inspection), indent=2) if flags.json else text(inspection)
        print(shown, flush=True)
    finally:  # Also under `rlfw inspect DIR -o FILE | head`.
        if flags.output:
            write_output(flags.output, page(inspection))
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
