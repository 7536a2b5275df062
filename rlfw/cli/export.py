"""`rlfw export`: writes a run's policy as a SavedModel."""

from rlfw.cli.arguments import path, saved_run_parser
from rlfw.config.builtin import default_registry
from rlfw.jobs.export import DESCRIPTION, export
from rlfw.jobs.saved_policy import SavedPolicy
from rlfw.tracking.journal import Journal


def main(arguments: list[str]) -> None:
    parser = saved_run_parser(
        "export",
        "Write a run's final policy as a SavedModel, which loads with TensorFlow alone.",
        overrides="such as agent.eval_epsilon=0",
    )
    parser.add_argument("-o", "--out", type=path, required=True, help="a new folder to write")
    parser.add_argument("--best", action="store_true", help="take the best-evaluated policy")
    flags = parser.parse_intermixed_args(arguments)
    with Journal(quiet=True):
        saved = SavedPolicy.read(flags.folder, flags.overrides, default_registry(), best=flags.best)
        export(saved, flags.out)
    print(f"Wrote the {saved.kind} policy, of step {saved.checkpoint.step:,}, to {flags.out}")
    print(f"Its inputs, outputs and preprocessing are in {flags.out / DESCRIPTION}")
