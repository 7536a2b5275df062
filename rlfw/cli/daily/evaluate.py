"""`rlfw daily evaluate`: estimates from logs what a policy would have earned."""

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import add_logs, composer, logs_and_overrides, model_parser
from rlfw.cli.daily.figures import interval, print_json, value
from rlfw.core.errors import counted
from rlfw.daily.evaluation import evaluate_model, evaluate_uniform
from rlfw.ope.evaluation import Evaluation
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import aligned, one_line

_VERDICTS = {
    "better": "better than the logging policy",
    "worse": "worse than the logging policy",
    "inconclusive": "inconclusive: the lift's interval holds 0",
    "withheld": "withheld: the data cannot carry one",
}


def main(arguments: list[str]) -> None:
    parser = model_parser(
        "evaluate",
        "Estimate what MODEL would have earned on the logs' rows. "
        "The MODEL uniform is the uniform policy over the logs' actions.",
    )
    add_logs(parser)
    flags = parser.parse_intermixed_args(arguments)
    with Journal(quiet=flags.json):
        files, overrides = logs_and_overrides(flags)
        if not files.logs:
            parser.error("name a log")
        if flags.model != "uniform":
            folder = path(flags.model)
            found = evaluate_model(folder, files, overrides, composer(flags), flags.version)
        elif flags.version is None:
            found = evaluate_uniform(files, overrides, composer(flags))
        else:
            parser.error("uniform has no versions. For a folder of that name, write ./uniform")
    if flags.json:
        print_json(found.to_json())
    else:
        _print(found)


def _print(found: Evaluation) -> None:
    ess = "" if found.ess is None else f", with an effective sample size of {found.ess:,.1f}"
    print(f"{counted(found.rows, 'row')}{ess}.\n")
    estimates = {
        "Logging policy": found.logged,
        "IPS": found.ips,
        "SNIPS": found.snips,
        "Direct method": found.dm,
        "Doubly robust": found.dr,
    }
    rows = [[title, value(one), interval(one)] for title, one in estimates.items()]
    rows.append(["Lift", value(found.lift, "+"), interval(found.lift, "+")])
    print(aligned([["", "Per row", "95% interval"], *rows], right=[1]))
    print(f"\nVerdict: {_VERDICTS[found.verdict]}.")
    for one in found.warnings:
        print(f"{one.code}: {one_line(one.message)}")
