"""`rlfw report`: compares runs and sweeps."""

import argparse
import os
import sys
from pathlib import Path

from rlfw.cli.arguments import path
from rlfw.core.errors import UsageError
from rlfw.storage.run_folder import to_json
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw report",
        description="Group runs by their settings, rank the settings, and say whether one has won. "
        "For a daily model: say what it has earned and learned.",
        epilog="The folders are read as data, and none of their code is run.",
    )
    flag = parser.add_argument
    flag(
        "folders",
        metavar="DIR",
        type=path,
        nargs="+",
        help="a run, a sweep, a folder of them, or a daily model",
    )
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

    from rlfw.daily.store import Store  # Here, so that help is quick.
    from rlfw.report.output import PAGE, check_file

    files = flags.output or ([] if flags.json else [_default_folder(flags.folders) / PAGE])
    for file in files:
        check_file(file)
    models = [folder for folder in flags.folders if Store(folder).numbers()]
    if models and len(flags.folders) > 1:
        raise UsageError(
            f"{models[0]} is a daily model, which has a report of its own: name it alone. "
            "To compare models, use rlfw daily evaluate --against."
        )
    with Journal(quiet=True):
        if models:
            _report_model(models[0], files, as_json=flags.json)
        else:
            _report_runs(flags.folders, files, as_json=flags.json)
    for file in files:
        print(one_line(f"Wrote {file}"), file=sys.stderr if flags.json else sys.stdout)


def _report_runs(folders: list[Path], files: list[Path], *, as_json: bool) -> None:
    from rlfw.report.comparison import compare
    from rlfw.report.output import document, save
    from rlfw.report.text import text

    report = compare(folders)
    try:
        print(to_json(document(report), indent=2) if as_json else text(report), flush=True)
    finally:  # Also under `rlfw report DIR | head`.
        for file in files:
            save(report, file)


def _report_model(folder: Path, files: list[Path], *, as_json: bool) -> None:
    from rlfw.cli.daily.output import print_json, print_summary
    from rlfw.daily.reporting import summarize
    from rlfw.daily.store import Store
    from rlfw.report.model_page import save

    summary = summarize(folder, Store(folder).read(loading="record/"))
    for file in files:
        save(summary, file)
    if as_json:
        print_json(summary.to_json())
    else:
        print_summary(summary)


def _default_folder(folders: list[Path]) -> Path:
    return folders[0] if len(folders) == 1 and os.access(folders[0], os.W_OK) else Path()
