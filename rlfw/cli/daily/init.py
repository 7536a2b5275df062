"""`rlfw daily init`: makes a model for day zero."""

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import SETTINGS_HELP, add_config_dir, composer, model_parser, split
from rlfw.cli.daily.figures import print_findings, print_json
from rlfw.core.errors import counted
from rlfw.daily.training import init
from rlfw.tracking.journal import Journal


def main(arguments: list[str]) -> None:
    parser = model_parser(
        "init",
        "Make a model that chooses uniformly, so that the first day's log has propensities.",
        version=False,
    )
    parser.add_argument(
        "rest",
        metavar="CONTEXTS | KEY=VALUE",
        nargs="+",
        help=f"a sample of rows, which gives the columns' kinds and first scales. {SETTINGS_HELP}",
    )
    arms = parser.add_mutually_exclusive_group(required=True)
    arms.add_argument("--arms", type=path, metavar="FILE", help="the arms, with any features")
    arms.add_argument("--actions", metavar="A,B,C", default="", help="or just their labels")
    add_config_dir(parser)
    flags = parser.parse_intermixed_args(arguments)
    samples, overrides = split(flags.rest)
    if len(samples) != 1:
        parser.error("name one file of contexts")
    folder, actions = path(flags.model), flags.actions.split(",")
    with Journal(quiet=flags.json):
        outcome = init(folder, samples[0], flags.arms, actions, overrides, composer(flags))
    if flags.json:
        columns = [finding._asdict() for finding in outcome.findings]
        print_json({"version": outcome.version, "arms": outcome.arms, "columns": columns})
    else:
        print_findings(outcome.findings)
        print(f"Made version 0 of {folder}, which chooses among {counted(outcome.arms, 'arm')}.")
