"""`rlfw daily history`: lists a model's versions."""

from typing import Any

from rlfw.cli.arguments import path
from rlfw.cli.daily.arguments import model_parser
from rlfw.cli.daily.figures import figure, print_json
from rlfw.daily.store import Store, Version
from rlfw.storage.run_folder import to_yaml
from rlfw.tracking.table import aligned


def main(arguments: list[str]) -> None:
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
    print(aligned([header, *map(_row, versions)], right=(0, 3, 4)))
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


def _row(version: Version) -> list[str]:
    names = [day["day"] for day in version.days]
    return [
        str(version.number),
        version.made[:16].replace("T", " "),
        version.note,
        f"{sum(day['rows'] for day in version.days):,}",
        f"{version.state['learner/rows']:,}",
        f"{names[0]} to {names[-1]}" if len(names) > 2 else ", ".join(names),
    ]
