"""`rlfw daily act`: chooses an arm for each row of a file."""

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import model_parser, split
from rlfw.cli.daily.figures import print_json
from rlfw.core.errors import UsageError, counted
from rlfw.core.run_settings import TopSettings
from rlfw.daily.acting import act
from rlfw.daily.chooser import Chooser
from rlfw.daily.config import assignments
from rlfw.daily.recorded_plugins import registry_for_model
from rlfw.logs.arms_files import listing_of, open_arms
from rlfw.tracking.journal import Journal


def main(arguments: list[str]) -> None:
    parser = model_parser(
        "act", "Write the contexts again, with action, propensity and model_version."
    )
    parser.add_argument(
        "rest",
        metavar="CONTEXTS | KEY=VALUE",
        nargs="+",
        help="a file of rows. seed=N makes the draws repeatable. No setting is saved",
    )
    parser.add_argument(
        "-o", "--out", type=path, required=True, help="a .csv, .tsv, .parquet or .jsonl file"
    )
    arms = parser.add_mutually_exclusive_group()
    arms.add_argument("--arms", type=path, metavar="FILE", help="today's arms, with any features")
    arms.add_argument("--actions", metavar="A,B,C", help="or just their labels")
    parser.add_argument("--scores", action="store_true", help="add each arm's score and chance")
    parser.add_argument(
        "--no-escape", action="store_true", help="leave text that a spreadsheet would run as it is"
    )
    flags = parser.parse_intermixed_args(arguments)
    contexts, overrides = split(flags.rest)
    if len(contexts) != 1:
        parser.error("name one file of contexts")
    folder, typed = path(flags.model), assignments(overrides)
    if folder.resolve() in flags.out.resolve().parents:
        raise UsageError(f"-o {flags.out} is inside the model's folder. Write it elsewhere.")
    seed = None if (given := typed.pop("seed", None)) is None else TopSettings(seed=given).seed
    with Journal(quiet=flags.json):
        chooser = Chooser.open(folder, flags.version, typed, registry_for_model(folder))
        if flags.arms:
            chooser = chooser.among(open_arms(flags.arms, chooser.config.form))
        elif flags.actions is not None:
            chooser = chooser.among(listing_of(flags.actions.split(","), "--actions"))
        escape = not flags.no_escape
        rows = act(chooser, contexts[0], flags.out, seed=seed, scores=flags.scores, escape=escape)
    if flags.json:
        unseen = dict(chooser.schema.encoder.unseen)
        print_json({"rows": rows, "model_version": chooser.version, "unseen": unseen})
    else:
        print(f"Wrote {counted(rows, 'decision')} of version {chooser.version} to {flags.out}")
