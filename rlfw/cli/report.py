"""`rlfw report`: compares runs and sweeps."""

import argparse
import os
import sys
from pathlib import Path

from rlfw.cli.arguments import path
from rlfw.storage.run_folder import to_json
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw report",
        description="Group runs by their settings, rank the settings, and say whether one has won.",
        epilog="The folders are read as data, and none of their code is run.",
    )
    flag = parser.add_argument
    flag("folders", metavar="DIR", type=path, nargs="+", help="a run, a sweep, or a folder of them")
    flag(
        "-o",
        "--output",
        metavar="FILE",
        type=path,
        action="append",
        help="write the page (.html), the numbers (.csv) or the figures (.pdf); can be repeated "
        "(default: report.html, in DIR if there is just one)",
    )
    flag(
        "--json", action="store_true", help="print one JSON document, and write only what -o names"
    )
    flags = parser.parse_intermixed_args(arguments)

    from rlfw.report.comparison import compare  # Here, so that help is quick.
    from rlfw.report.output import PAGE, check_file, document, save
    from rlfw.report.text import text

    files = flags.output or ([] if flags.json else [_default_folder(flags.folders) / PAGE])
    for file in files:
        check_file(file)
    with Journal(quiet=True):
        report = compare(flags.folders)
        try:
            print(to_json(document(report), indent=2) if flags.json else text(report), flush=True)
        finally:  # Also under `rlfw report DIR | head`.
            for file in files:
                save(report, file)
    for file in files:
        print(one_line(f"Wrote {file}"), file=sys.stderr if flags.json else sys.stdout)


def _default_folder(folders: list[Path]) -> Path:
    return folders[0] if len(folders) == 1 and os.access(folders[0], os.W_OK) else Path()
