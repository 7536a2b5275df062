"""`rlfw daily rollback`: goes back to an earlier version."""

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import model_parser
from rlfw.cli.daily.figures import print_json
from rlfw.core.errors import listed
from rlfw.core.settings import spell
from rlfw.daily.recorded_plugins import registry_for_model
from rlfw.daily.rollback import rollback
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line


def main(arguments: list[str]) -> None:
    parser = model_parser(
        "rollback",
        "Make a copy of an earlier version the newest: by default, of the one before.",
        version=False,
    )
    parser.add_argument("--version", "--to", type=int, metavar="N", help="the one to go back to")
    parser.add_argument(
        "--exclude",
        metavar="DAY",
        nargs="+",
        action="extend",
        default=[],
        help="go back to before this day, as train printed it, and never learn it again",
    )
    flags = parser.parse_args(arguments)
    with Journal(quiet=True):
        done = rollback(
            path(flags.model), flags.version, flags.exclude, registry_for_model(path(flags.model))
        )
    if flags.json:
        print_json(vars(done))
        return
    print(f"{flags.model} is now at version {done.version}, a copy of version {done.copy_of}.")
    for key, value in done.settings.items():
        print(one_line(f"It has {key}={spell(value)} again."))
    if done.excluded:
        print(one_line(f"Excluded for good: {listed(done.excluded, 12)}."))
    if done.unlearned:
        print(one_line(f"Unlearned: {listed(done.unlearned, 12)}."), end=" ")
        print("The next train learns them again, if it is given their logs.")
