"""`rlfw daily train`: learns the rows that a model has not seen."""

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import (
    add_config_dir,
    add_logs,
    composer,
    logs_and_overrides,
    model_parser,
)
from rlfw.cli.daily.figures import figure, interval, print_findings, print_json, value
from rlfw.core.errors import counted
from rlfw.daily.days import Day
from rlfw.daily.training import Outcome, train
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import aligned

_HEADER = ("Day", "Rows", "Skipped", "Reward", "Estimate", "95% interval", "Verdict")


def main(arguments: list[str]) -> None:
    parser = model_parser(
        "train",
        "Learn the rows of the logs that MODEL has not seen. A new MODEL is made from them.",
    )
    add_logs(parser)
    add_config_dir(parser)
    flags = parser.parse_intermixed_args(arguments)
    if not (flags.rest or flags.rewards or flags.arms or flags.until):
        parser.error("name a log")
    with Journal(quiet=flags.json):
        files, overrides = logs_and_overrides(flags)
        outcome = train(path(flags.model), files, overrides, composer(flags), flags.version)
    if flags.json:
        rest = {name: found for name, found in vars(outcome).items() if name != "findings"}
        columns = [finding._asdict() for finding in outcome.findings]
        print_json(rest | {"days": [day.to_json() for day in outcome.days], "columns": columns})
    else:
        _print(outcome, flags.model)


def _print(outcome: Outcome, model: str) -> None:
    print_findings(outcome.findings)
    if outcome.days:
        print(aligned([_HEADER, *map(_row, outcome.days)], right=range(1, 5)))
    if estimates := [day.estimate for day in outcome.days if day.estimate]:
        rest = "" if all(one.dr for one in estimates) else " Without propensities it is direct."
        print(f"An estimate is the doubly robust reward of the model before that day.{rest}")
        for one in estimates[-1].warnings:
            print(f"{one.code}: {one.message}")
    if outcome.unchanged_files:
        print(f"Not read again, as unchanged: {counted(outcome.unchanged_files, 'file')}.")
    if outcome.pending:
        print(f"Waiting for rewards: {counted(outcome.pending, 'row')}.")
    if outcome.changed:
        rows = counted(sum(day.rows for day in outcome.days), "row")
        arms = counted(outcome.arms, "live arm")
        print(f"Learned {rows}. {model} is now at version {outcome.version}, with {arms}.")
    else:
        print(f"Nothing is new. {model} stays at version {outcome.version}.")


def _row(day: Day) -> list[str]:
    found, verdict = day.estimate, "excluded" if day.excluded else "-"
    if found:
        causes = ", ".join(one.code for one in found.warnings if one.withholds)
        verdict = found.verdict + (f" ({causes})" if causes else "")
    estimate = found.dr or found.dm if found else None
    counts = [f"{day.rows:,}", f"{day.skipped:,}"]
    return [day.name, *counts, figure(day.reward), value(estimate), interval(estimate), verdict]
