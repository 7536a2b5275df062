"""Parses the arguments of each daily command, and runs it."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlfw.cli.arguments import existing_folder, path
from rlfw.cli.daily.output import (
    figure,
    print_evaluation,
    print_findings,
    print_json,
    print_outcome,
)
from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted, listed
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import spell
from rlfw.daily import training
from rlfw.daily.chooser import Chooser, write_decisions
from rlfw.daily.config import assignments
from rlfw.daily.evaluation import evaluate_model, evaluate_uniform
from rlfw.daily.recorded_plugins import registry_for_model
from rlfw.daily.rollback import roll_back
from rlfw.daily.store import Store, Version
from rlfw.logs.arms import arms_from_labels, open_arms
from rlfw.logs.files import LogFiles
from rlfw.storage.run_folder import to_yaml
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import aligned, one_line

SETTINGS_HELP = "KEY=VALUE sets a setting; `rlfw list daily` shows them."


def init(arguments: list[str]) -> None:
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
        outcome = training.init(folder, samples[0], flags.arms, actions, overrides, composer(flags))
    if flags.json:
        columns = [finding._asdict() for finding in outcome.findings]
        print_json({"version": outcome.version, "arms": outcome.arms, "columns": columns})
    else:
        print_findings(outcome.findings)
        print(f"Made version 0 of {folder}, which chooses among {counted(outcome.arms, 'arm')}.")


def train(arguments: list[str]) -> None:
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
        outcome = training.train(
            path(flags.model), files, overrides, composer(flags), flags.version
        )
    if flags.json:
        rest = {name: found for name, found in vars(outcome).items() if name != "findings"}
        columns = [finding._asdict() for finding in outcome.findings]
        print_json(rest | {"days": [day.to_json() for day in outcome.days], "columns": columns})
    else:
        print_outcome(outcome, flags.model)


def act(arguments: list[str]) -> None:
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
        actor = Chooser.open(folder, flags.version, typed, registry_for_model(folder))
        if flags.arms:
            actor = actor.with_arms(open_arms(flags.arms, actor.config.form))
        elif flags.actions is not None:
            actor = actor.with_arms(arms_from_labels(flags.actions.split(","), "--actions"))
        escape = not flags.no_escape
        rows = write_decisions(
            actor, contexts[0], flags.out, seed=seed, scores=flags.scores, escape=escape
        )
    if flags.json:
        unseen = dict(actor.schema.encoder.unseen)
        print_json({"rows": rows, "model_version": actor.version, "unseen": unseen})
    else:
        print(f"Wrote {counted(rows, 'decision')} of version {actor.version} to {flags.out}")


def evaluate(arguments: list[str]) -> None:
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
        print_evaluation(found)


def history(arguments: list[str]) -> None:
    parser = model_parser(
        "history", "List the versions that MODEL keeps. With --version: its days and settings."
    )
    flags = parser.parse_args(arguments)
    store = Store(path(flags.model))
    chosen = store.read(flags.version) if flags.version is not None or not store.numbers() else None
    versions = [chosen] if chosen else list(store.readable())[::-1]
    damaged = [] if chosen else sorted(set(store.numbers()) - {one.number for one in versions})
    if flags.json:
        print_json({"versions": list(map(_record, versions)), "damaged": damaged})
        return
    header = ("Version", "Made (UTC)", "By", "New rows", "All rows", "Days")
    print(aligned([header, *map(_version_row, versions)], right=(0, 3, 4)))
    if damaged:
        print(f"Damaged: version {', '.join(map(str, damaged))}.")
    if chosen:
        days = [[day["day"], f"{day['rows']:,}", figure(day["reward"])] for day in chosen.days]
        print(f"\n{aligned([('Day', 'Rows', 'Reward'), *days], right=(1, 2))}\n")
        print(to_yaml(chosen.config), end="")


def _record(version: Version) -> dict[str, Any]:
    return {
        "version": version.number,
        "parent": version.parent,
        "made": version.made,
        "note": version.note,
        "rows": version.state["learner/rows"],
        "weights_sha256": version.state["learner/weights_sha256"],
        "days": version.days,
        "config": version.config,
    }


def _version_row(version: Version) -> list[str]:
    names = [day["day"] for day in version.days]
    return [
        str(version.number),
        version.made[:16].replace("T", " "),
        version.note,
        f"{sum(day['rows'] for day in version.days):,}",
        f"{version.state['learner/rows']:,}",
        f"{names[0]} to {names[-1]}" if len(names) > 2 else ", ".join(names),
    ]


def rollback(arguments: list[str]) -> None:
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
        done = roll_back(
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


def model_parser(
    command: str, description: str, *, version: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"rlfw daily {command}", description=description)
    parser.add_argument("model", metavar="MODEL", help="the model's folder")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if version:
        parser.add_argument("--version", type=int, metavar="N", help="in place of the newest")
    return parser


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-cd", "--config-dir", type=existing_folder, help="a folder with your own agent files"
    )


def composer(flags: argparse.Namespace) -> Composer:
    return Composer(
        registry_for_model(path(flags.model)), extra_folder=getattr(flags, "config_dir", None)
    )


def add_logs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rest", metavar="LOG | KEY=VALUE", nargs="*", help=f"files or folders. {SETTINGS_HELP}"
    )
    for flag, what in (("--rewards", "rewards that came later"), ("--arms", "the arms' features")):
        parser.add_argument(
            flag,
            metavar="PATH",
            nargs="+",
            action="extend",
            default=[],
            help=f"files or folders of {what}; name the logs before this",
        )
    parser.add_argument(
        "--until", metavar="TIME", help="close the reward windows that end by this time"
    )


def logs_and_overrides(flags: argparse.Namespace) -> tuple[LogFiles, list[str]]:
    (logs, first), (rewards, second), (arms, third) = map(
        split, (flags.rest, flags.rewards, flags.arms)
    )
    files = LogFiles.find(logs, rewards, arms, until=flags.until, without=[path(flags.model)])
    return files, [*first, *second, *third]


def split(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Paths and overrides. A folder may well be named date=2026-12-25."""
    overrides = [
        word for word in words if re.match(r"[+~]*[\w.]+=", word) and not path(word).exists()
    ]
    return [path(word) for word in words if word not in overrides], overrides
