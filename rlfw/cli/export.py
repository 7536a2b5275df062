"""`rlfw export`: writes a run's policy, or a daily model, in a form that needs no rlfw."""

import argparse

from rlfw.cli.arguments import path, saved_run_parser
from rlfw.config.discovery import registry_for
from rlfw.core.errors import UsageError
from rlfw.daily import export as daily
from rlfw.daily.chooser import Chooser
from rlfw.daily.config import assignments
from rlfw.daily.store import Store, registry_for_model
from rlfw.tracking.journal import Journal
from rlfw.training.export import export
from rlfw.training.onnx_model import is_onnx
from rlfw.training.saved_model import DESCRIPTION
from rlfw.training.saved_policy import SavedPolicy


def main(arguments: list[str]) -> None:
    parser = saved_run_parser(
        "export",
        "Write a run's final policy, or the daily model in DIR, as a SavedModel, "
        "which loads with TensorFlow alone. A run's policy can also go to an ONNX file.",
        overrides="such as agent.eval_epsilon=0",
    )
    parser.add_argument(
        "-o", "--out", type=path, required=True, help="a new folder, or a new FILE.onnx"
    )
    parser.add_argument("--best", action="store_true", help="take a run's best-evaluated policy")
    parser.add_argument("--version", type=int, metavar="N", help="take version N of a daily model")
    flags = parser.parse_intermixed_args(arguments)
    with Journal(quiet=True):
        what = _daily_model(flags) if Store(flags.folder).numbers() else _run(flags)
    print(f"Wrote {what} to {flags.out}")
    place = f"its metadata, as {DESCRIPTION}" if is_onnx(flags.out) else flags.out / DESCRIPTION
    print(f"Its inputs, outputs and preprocessing are in {place}")


def _run(flags: argparse.Namespace) -> str:
    if flags.version is not None:
        raise UsageError(f"--version is for a daily model, and {flags.folder} holds none.")
    saved = SavedPolicy.read(
        flags.folder, flags.overrides, registry_for(flags.folder), best=flags.best
    )
    export(saved, flags.out)
    return f"the {saved.kind} policy, of step {saved.checkpoint.step:,},"


def _daily_model(flags: argparse.Namespace) -> str:
    if flags.best:
        raise UsageError("--best is for a run. For a daily model, use --version N.")
    if is_onnx(flags.out):
        raise UsageError("A daily model reads text, and exports only as a SavedModel: -o FOLDER.")
    typed = assignments(flags.overrides)
    chooser = Chooser.open(flags.folder, flags.version, typed, registry_for_model(flags.folder))
    daily.export(chooser, flags.out)
    return f"version {chooser.version}"
