"""Names the code and data of runs by their content, so that an edit parts old runs from new."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlfw.config.plugins import choosing_key, sound

_FILES = ("gin.files", "env.path", "env.rewards_path", "env.arms_path")
_DIGITS = 6


@dataclass(frozen=True)
class Named:
    """What one run says of the content behind its config's keys."""

    values: Mapping[str, str]
    summary: Mapping[str, Any]
    started: bool


def labels(runs: Sequence[Named]) -> list[dict[str, str]]:
    """For each run, oldest first, new values for some keys.

    A name that has had several contents gets its hash, as in `mine#3fa2c1`. Files with one content
    share the first of their names.
    """
    found = [dict(run.values) for run in runs]
    for hashes in (
        [_plugins(run.summary) for run in runs],
        [_sources(run.summary) for run in runs],
    ):
        known: defaultdict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
        for values, own in zip(found, hashes, strict=True):
            for key, content in own.items():
                contents = known[key, values.get(key)]
                contents.pop(content, None)  # So that the newest comes last.
                contents[content] = None
        shared: dict[tuple[str, str], str] = {}
        for run, values, own in zip(runs, found, hashes, strict=True):
            for key, name in values.items():
                if not (contents := known.get((key, name), {})):
                    continue
                # A run that has no record is taken to match, where that leaves no doubt.
                guess = list(contents)[-1] if len(contents) == 1 or not run.started else ""
                if not (content := own.get(key, guess)):
                    continue
                label = f"{name}#{content[:_DIGITS]}" if len(contents) > 1 else name
                values[key] = shared.setdefault((key, content), label) if key in _FILES else label
    return [
        {key: label for key, label in values.items() if label != run.values[key]}
        for run, values in zip(runs, found, strict=True)
    ]


def _plugins(summary: Mapping[str, Any]) -> dict[str, str]:
    return {
        choosing_key(kind): _after_edits(str(record["sha256"]), record["name"], summary)
        for record in sound(summary.get("plugins"))
        for part in record["parts"]
        if (kind := part.partition("=")[0]) != "tracker"
    }


def _sources(summary: Mapping[str, Any]) -> dict[str, str]:
    sources = summary.get("sources")
    pairs = sources.items() if isinstance(sources, dict) else ()
    return {key: _after_edits(str(content), key, summary) for key, content in pairs}


def _after_edits(content: str, name: str, summary: Mapping[str, Any]) -> str:
    """A run that was resumed after an edit is a seed of neither version."""
    edits = summary.get("edits")
    earlier = edits.get(name) if isinstance(edits, dict) else None
    return hashlib.sha256(f"{earlier} {content}".encode()).hexdigest() if earlier else content
