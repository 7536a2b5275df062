"""`rlfw eval`: scores a run's policy, and records it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rlfw.cli.arguments import path, saved_run_parser
from rlfw.config.discovery import registry_for
from rlfw.core.errors import UsageError, counted
from rlfw.core.settings import spell
from rlfw.storage.run_folder import to_json
from rlfw.tracking.journal import Journal
from rlfw.training.saved_policy import SavedPolicy

if TYPE_CHECKING:
    from rlfw.core.statistics import Estimate
    from rlfw.training.saved_policy import Score


def main(arguments: list[str]) -> None:
    parser = saved_run_parser(
        "eval",
        "Score a run's final policy, or its latest if it has not finished.",
        overrides="such as seed=1 for other episodes, or env.protocol=nature",
    )
    flag = parser.add_argument
    flag("--episodes", type=int, metavar="N", help="episodes to play (default: as in the run)")
    flag(
        "--video", type=path, metavar="FILE", help="record the first episode to a new .mp4 or .gif"
    )
    flag("--record", type=path, metavar="FOLDER", help="write the episodes as a Minari data set")
    flag("--best", action="store_true", help="take the best-evaluated policy")
    flag("--json", action="store_true", help="print the result as one JSON document")
    flags = parser.parse_intermixed_args(arguments)
    if flags.episodes is not None and flags.episodes < 1:
        raise UsageError(f"--episodes {flags.episodes} must be at least 1.")

    from rlfw.tracking.video import check_video_file
    from rlfw.training.saved_policy import score  # Here, so that help is quick.

    if flags.video:
        check_video_file(flags.video)
    if flags.record:
        from rlfw.envs.dataset.files import check_unused

        check_unused(flags.record)
    # An env may print, and stdout is for the result.
    with Journal(quiet=True), contextlib.redirect_stdout(sys.stderr):
        saved = SavedPolicy.read(
            flags.folder, flags.overrides, registry_for(flags.folder), best=flags.best
        )
        result = score(saved, flags.episodes, flags.video, flags.record)
    if flags.json:
        written = {
            name: (file := getattr(flags, name)) and str(file) for name in ("video", "record")
        }
        print(to_json(_document(saved, result) | written, indent=2))
        return
    print("\n".join(_lines(saved, result)))
    if flags.video:
        print(f"Video             {flags.video}, a return of {result.episodes[0].score:,.1f}")
    if flags.record:
        steps = counted(sum(episode.length for episode in result.episodes), "step")
        print(f"Data set          {flags.record}, with {steps}")


def _protocol(saved: SavedPolicy, result: Score) -> str:
    agent = saved.amended.config.agent.settings
    rules = (f"{agent.prefix}{name}={spell(getattr(agent, name))}" for name in agent.evaluation)
    return "; ".join([result.task.protocol, *rules])


def _lines(saved: SavedPolicy, result: Score) -> Iterator[str]:
    played = counted(len(result.episodes), "episode")
    yield f"Policy            {saved.kind}, step {saved.checkpoint.step:,} of {saved.folder.path}"
    yield f"Protocol          {_protocol(saved, result)}"
    yield f"Mean return       {_format_estimate(result.mean_return)} over {played}"
    if (normalized := result.human_normalized) and (baselines := result.task.baselines):
        yield (
            f"Human-normalised  {_format_estimate(normalized, '%')}, where random play scores "
            f"{baselines.random:,} and a human {baselines.human:,} without sticky actions"
        )


def _format_estimate(estimate: Estimate, unit: str = "") -> str:
    value, low, high = (None if x is None else f"{x:,.2f}{unit}" for x in estimate)
    return f"{value} (95% interval {low} to {high})" if low else f"{value} (no interval)"


def _document(saved: SavedPolicy, result: Score) -> dict[str, Any]:
    normalized = result.human_normalized
    return {
        "policy": saved.kind,
        "step": saved.checkpoint.step,
        "protocol": _protocol(saved, result),
        "episodes": len(result.episodes),
        "mean_return": result.mean_return._asdict(),
        "human_normalized": normalized and normalized._asdict(),
        "returns": [episode.score for episode in result.episodes],
        "lengths": [episode.length for episode in result.episodes],
    }
