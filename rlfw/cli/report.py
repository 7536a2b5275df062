"""`rlfw report`: compares runs and sweeps."""

import argparse
import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any

from rlfw.cli.arguments import path
from rlfw.core.errors import UsageError
from rlfw.core.objectives import objective_named
from rlfw.storage.run_folder import to_json
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line

_FOR_RUNS = ("label", "baseline", "reference", "metric", "rank_by", "minimize", "curves")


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
        help="write the page (.html), the numbers (.csv), the tables (.tex) or the figures (.pdf); "
        "can be repeated (default: report.html, in DIR if there is just one)",
    )
    flag(
        "--json", action="store_true", help="print one JSON document, and write only what -o names"
    )
    _add_options_for_runs(parser)
    flags = parser.parse_intermixed_args(arguments)

    from rlfw.report.output import PAGE, check_file  # Here, so that help is quick.

    files = flags.output or ([] if flags.json else [_default_folder(flags.folders) / PAGE])
    for file in files:
        check_file(file)
    models = list(filter(_is_daily_model, flags.folders))
    if models and len(flags.folders) > 1:
        raise UsageError(
            f"{models[0]} is a daily model, which has a report of its own: name it alone. "
            "To compare models, use rlfw daily evaluate --against."
        )
    if models and (given := [name for name in _FOR_RUNS if getattr(flags, name)]):
        raise UsageError(f"--{given[0].replace('_', '-')} is for runs, not for a daily model.")
    with Journal(quiet=True):
        if models:
            _report_model(models[0], files, as_json=flags.json)
        else:
            _report_runs(flags, files)
    for file in filter(None, [*files, flags.curves]):
        print(one_line(f"Wrote {file}"), file=sys.stderr if flags.json else sys.stdout)


def _is_daily_model(folder: Path) -> bool:
    if not os.access(folder / "versions", os.F_OK):
        return False
    from rlfw.daily.store import Store  # It imports much that a report of runs can do without.

    return bool(Store(folder).numbers())


def _add_options_for_runs(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group(
        "for runs",
        "A SETTING is a name that the report shows, some of its words, or the folder of its runs.",
    ).add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    flag(
        "--label", nargs=2, metavar=("SETTING", "LABEL"), help="rename a setting, or a task", **many
    )
    flag("--baseline", metavar="SETTING", help="give the probability of improvement over it")
    flag("--reference", metavar="[LABEL=]SCORE", help="mark a score with a line", **many)
    flag("--metric", metavar="NAME", help="also draw this metric's curves", **many)
    flag("--rank-by", metavar="NAME", help="rank by this metric's last value")
    flag("--minimize", action="store_true", help="with --rank-by: lower is better")
    flag("--curves", metavar="FILE.csv", type=path, help="write the points of all curves")


def _reference(text: str) -> tuple[float, str]:
    label, _, number = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(number)):
            return value, label
    raise UsageError(f"--reference {text} needs a number, as in 475 or Solved=475.")


def _report_runs(flags: argparse.Namespace, files: list[Path]) -> None:
    from rlfw.report.comparison import compare
    from rlfw.report.options import Reference, ReportOptions
    from rlfw.report.output import document, save, save_curves
    from rlfw.report.text import text

    if flags.minimize and not flags.rank_by:
        raise UsageError("--minimize needs --rank-by NAME.")
    if flags.curves and (flags.curves.suffix.lower() != ".csv" or flags.curves in files):
        raise UsageError(f"--curves {flags.curves} must be a .csv file of its own.")
    options = ReportOptions(
        labels=flags.label,
        baseline=flags.baseline,
        references=[Reference(*_reference(text)) for text in flags.reference],
        metrics=flags.metric,
        objective=flags.rank_by and objective_named(flags.rank_by, maximize=not flags.minimize),
    )
    report = compare(flags.folders, options)
    try:
        print(to_json(document(report), indent=2) if flags.json else text(report), flush=True)
    finally:  # Also under `rlfw report DIR | head`.
        for file in files:
            save(report, file)
        if flags.curves:
            save_curves(report, flags.curves)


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
