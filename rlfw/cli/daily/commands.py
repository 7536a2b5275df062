"""Parses the arguments of each daily command, and runs it."""

import argparse
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from rlfw.cli.arguments import existing_folder, path
from rlfw.cli.daily import output
from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError, counted
from rlfw.core.run_settings import TopSettings
from rlfw.daily import forgetting, training
from rlfw.daily.chooser import Chooser
from rlfw.daily.config import assignments
from rlfw.daily.decisions_file import write_decisions
from rlfw.daily.evaluation import ModelVersion, compare, named_policy
from rlfw.daily.history import changes
from rlfw.daily.rollback import roll_back
from rlfw.daily.store import Store, registry_for_model
from rlfw.logs.arms import ArmList, ArmsTable
from rlfw.logs.files import LogFiles
from rlfw.machine.installation import needs_extra
from rlfw.tracking.journal import Journal

_SETTINGS_HELP = "KEY=VALUE sets a setting; `rlfw list daily` shows them."
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def init(arguments: list[str]) -> None:
    parser = _model_parser(
        "init",
        "Make a model that chooses uniformly, so that the first day's log has propensities.",
        version=False,
    )
    parser.add_argument(
        "rest",
        metavar="CONTEXTS | KEY=VALUE",
        nargs="+",
        help=f"a sample of rows, which gives the columns' kinds and first scales. {_SETTINGS_HELP}",
    )
    arms = parser.add_mutually_exclusive_group(required=True)
    arms.add_argument("--arms", type=path, metavar="FILE", help="the arms, with any features")
    arms.add_argument("--actions", metavar="A,B,C", default="", help="the arms' labels alone")
    _add_config_dir(parser)
    flags = parser.parse_intermixed_args(arguments)
    samples, overrides = _split(flags.rest)
    if len(samples) != 1:
        parser.error("name one file of contexts")
    folder, actions = path(flags.model), flags.actions.split(",")
    with Journal(quiet=flags.json):
        result = training.init(folder, samples[0], flags.arms, actions, overrides, _composer(flags))
    if flags.json:
        columns = [finding._asdict() for finding in result.findings]
        output.print_json({"version": result.version, "arms": result.arms, "columns": columns})
    else:
        output.print_findings(result.findings)
        print(f"Made version 0 of {folder}, which chooses among {counted(result.arms, 'arm')}.")


def train(arguments: list[str]) -> None:
    parser = _model_parser(
        "train",
        "Learn the rows of the logs that MODEL has not seen. A new MODEL is made from them.",
    )
    _add_logs(parser)
    _add_config_dir(parser)
    flags = parser.parse_intermixed_args(arguments)
    if not (flags.rest or flags.rewards or flags.arms or flags.until):
        parser.error("name a log")
    with Journal(quiet=flags.json):
        files, overrides = _logs_and_overrides(flags)
        result = training.train(
            path(flags.model), files, overrides, _composer(flags), flags.version
        )
    if flags.json:
        rest = {k: found for k, found in vars(result).items() if k not in ("findings", "summary")}
        totals = result.summary.totals if result.summary else {}
        rest["totals"] = {name: total.to_json() for name, total in totals.items()}
        columns = [finding._asdict() for finding in result.findings]
        output.print_json(
            rest | {"days": [day.to_json() for day in result.days], "columns": columns}
        )
    else:
        output.print_training(result, flags.model)


def act(arguments: list[str]) -> None:
    parser = _model_parser(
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
    arms.add_argument("--actions", metavar="A,B,C", help="the arms' labels alone")
    parser.add_argument(
        "--slots", type=int, metavar="N", help="fill a page of N slots, and write a row for each"
    )
    parser.add_argument(
        "--scores", action="store_true", help="add each arm's score and probability"
    )
    parser.add_argument(
        "--no-escape", action="store_true", help="leave text that a spreadsheet would run as it is"
    )
    flags = parser.parse_intermixed_args(arguments)
    contexts, overrides = _split(flags.rest)
    if len(contexts) != 1:
        parser.error("name one file of contexts")
    folder, typed = path(flags.model), assignments(overrides)
    if folder.resolve() in flags.out.resolve().parents:
        raise UsageError(f"-o {flags.out} is inside the model's folder. Write it elsewhere.")
    seed = None if (given := typed.pop("seed", None)) is None else TopSettings(seed=given).seed
    with Journal(quiet=flags.json):
        actor = Chooser.open(folder, flags.version, typed, registry_for_model(folder))
        if flags.arms:
            actor = actor.with_arms(ArmsTable.open(flags.arms, actor.config.form))
        elif flags.actions is not None:
            actor = actor.with_arms(ArmList.of_labels(flags.actions.split(","), "--actions"))
        escape = not flags.no_escape
        rows = write_decisions(
            actor,
            contexts[0],
            flags.out,
            seed=seed,
            scores=flags.scores,
            escape=escape,
            slots=flags.slots,
        )
    if flags.json:
        unseen = dict(actor.schema.encoder.unseen)
        output.print_json({"rows": rows, "model_version": actor.version, "unseen": unseen})
    else:
        print(f"Wrote {counted(rows, 'decision')} of version {actor.version} to {flags.out}")


def serve(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw daily serve",
        description="Answer Personalizer's rank, reward and activate calls, and log them.",
        epilog="A key in RLFW_API_KEY is asked of every call but /health.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", type=path, help="the model's folder, which need not exist yet")
    add("overrides", metavar="KEY=VALUE", nargs="*", help=_SETTINGS_HELP)
    add("--logs", metavar="FOLDER", type=path, required=True, help="where to write the log")
    add("--port", metavar="N", type=int, default=8000, help="0 takes a free one (default: 8000)")
    add("--host", default="127.0.0.1", help="any but loopback needs a key (default: 127.0.0.1)")
    add("--workers", metavar="N", type=int, default=1, help="processes that answer (default: 1)")
    add("--train-every", metavar="TIME", type=_seconds, help="such as 30s, 10m, 1h or 1d")
    flags = parser.parse_intermixed_args(arguments)
    if not (0 <= flags.port < 2**16 and 1 <= flags.workers <= 256):
        parser.error("--port is from 0 to 65535, and --workers from 1 to 256")
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise needs_extra("rlfw daily serve", "serve")
    from rlfw.daily.service import server

    with Journal():
        server.serve(server.ServiceOptions(**vars(flags)))


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhd])", text)
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text} is not a time such as 30s, 10m, 1h or 1d")
    return float(found[1]) * _SECONDS[found[2]]


def evaluate(arguments: list[str]) -> None:
    parser = _model_parser(
        "evaluate",
        "Estimate what MODEL would have earned on the logs' rows. "
        "In its place may stand MODEL@VERSION, uniform, arm:LABEL for a single arm, or column:NAME "
        "for the arm that a column of the log names.",
    )
    _add_logs(parser)
    parser.add_argument(
        "--against",
        metavar="POLICY",
        help="compare with any such policy, or a version's number, and not with the log's own",
    )
    flags = parser.parse_intermixed_args(arguments)
    with Journal(quiet=flags.json):
        files, overrides = _logs_and_overrides(flags)
        if not files.logs:
            parser.error("name a log")
        policy = named_policy(flags.model)
        if isinstance(policy, ModelVersion) and flags.version is not None:
            policy = policy._replace(number=flags.version)
        elif flags.version is not None:
            parser.error(f"{policy} has no versions. For a folder of that name, write ./{policy}")
        against = None if flags.against is None else named_policy(flags.against, policy)
        found = compare(policy, against, files, overrides, _composer(flags))
    if flags.json:
        output.print_json(found.to_json())
    else:
        output.print_evaluation(found)


def history(arguments: list[str]) -> None:
    parser = _model_parser(
        "history",
        "List the versions, with what each changed. With --version: its days and settings.",
    )
    flags = parser.parse_args(arguments)
    store = Store(path(flags.model))
    chosen = store.read(flags.version) if flags.version is not None or not store.numbers() else None
    kept = list(store.readable())[::-1]
    versions, numbers = [chosen] if chosen else kept, [one.number for one in kept]
    damaged = [] if chosen else sorted(set(store.numbers()) - set(numbers))
    before = dict(zip(numbers[1:], kept, strict=False))
    found = {v.number: changes(before[v.number], v) if v.number in before else [] for v in versions}
    if flags.json:
        documents = [output.version_json(one) | {"changes": found[one.number]} for one in versions]
        output.print_json({"versions": documents, "damaged": damaged})
    else:
        output.print_history(versions, damaged, chosen, found)


def forget(arguments: list[str]) -> None:
    parser = _model_parser(
        "forget",
        "Remove a user's rows from every version, with the values that only those rows had.",
        version=False,
    )
    parser.add_argument(
        "--unit",
        metavar="ID",
        nargs="+",
        action="extend",
        required=True,
        help="the user, as the column of columns.unit has it",
    )
    flags = parser.parse_args(arguments)
    folder = path(flags.model)
    with Journal(quiet=True):
        done = forgetting.forget(folder, flags.unit, registry_for_model(folder))
    if flags.json:
        output.print_json(vars(done))
    else:
        output.print_forgotten(done, flags.model)


def rollback(arguments: list[str]) -> None:
    parser = _model_parser(
        "rollback",
        "Make a copy of an earlier version the newest: by default, of the previous one.",
        version=False,
    )
    parser.add_argument(
        "--version", "--to", type=int, metavar="N", help="the version to go back to"
    )
    parser.add_argument(
        "--exclude",
        metavar="DAY",
        nargs="+",
        action="extend",
        default=[],
        help="go back to before this day, as train printed it, and never learn it again",
    )
    flags = parser.parse_args(arguments)
    folder = path(flags.model)
    with Journal(quiet=True):
        done = roll_back(folder, flags.version, flags.exclude, registry_for_model(folder))
    if flags.json:
        output.print_json(vars(done))
    else:
        output.print_rollback(done, flags.model)


def _model_parser(
    command: str, description: str, *, version: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"rlfw daily {command}", description=description)
    parser.add_argument("model", metavar="MODEL", help="the model's folder")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if version:
        parser.add_argument(
            "--version", type=int, metavar="N", help="use this version, not the newest"
        )
    return parser


def _add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-cd", "--config-dir", type=existing_folder, help="a folder with your own agent files"
    )


def _composer(flags: argparse.Namespace) -> Composer:
    registry = registry_for_model(path(flags.model))
    return Composer(registry, extra_folder=getattr(flags, "config_dir", None))


def _add_logs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rest", metavar="LOG | KEY=VALUE", nargs="*", help=f"files or folders. {_SETTINGS_HELP}"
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


def _logs_and_overrides(flags: argparse.Namespace) -> tuple[LogFiles, list[str]]:
    (logs, first), (rewards, second), (arms, third) = map(
        _split, (flags.rest, flags.rewards, flags.arms)
    )
    files = LogFiles.find(logs, rewards, arms, until=flags.until, without=[path(flags.model)])
    return files, [*first, *second, *third]


def _split(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Splits arguments into paths and overrides. A folder may well be named date=2026-12-25."""
    overrides = [
        word for word in words if re.match(r"[+~]*[\w.]+=", word) and not path(word).exists()
    ]
    return [path(word) for word in words if word not in overrides], overrides
