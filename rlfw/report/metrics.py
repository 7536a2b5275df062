"""Reads the course of one metric from a `metrics.jsonl` that may still be growing."""

import itertools
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlfw.core.errors import counted
from rlfw.core.types import Array

# Far beyond any score, and small enough that sums of scores stay finite.
_LARGEST = 1e100
_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError)

_log = logging.getLogger(__name__)


class Curve(NamedTuple):
    """Three arrays of `[points]`."""

    steps: Array
    seconds: Array
    values: Array


def number(value: Any) -> float | None:
    """None for all that is not a finite number."""
    return float(value) if type(value) in (int, float) and abs(value) < _LARGEST else None


def read_curve(file: Path, metric: str) -> Curve:
    """Leaves out null values, and a last line that is half written."""
    try:
        content = file.read_bytes()
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            _log.warning(f"Cannot read {file}: {error.strerror}.")
        content = b""
    name = json.dumps(metric).encode()
    # Most lines are of other metrics, and are never looked at one by one.
    lines = [
        before.rpartition(b"\n")[2] + name + after.partition(b"\n")[0]
        for before, after in itertools.pairwise(content.split(name))
    ]
    try:
        # One parse of all lines is much quicker than one of each.
        points = _points(json.loads(b"[%b]" % b",".join(lines)), metric)
    except _DAMAGE:
        points = _salvage(lines, metric, file, growing=not content.endswith(b"\n"))
    points = points[(np.abs(points) < _LARGEST).all(axis=1)]
    return Curve(*points[np.argsort(points[:, 0], kind="stable")].T)


def _points(rows: list[Any], metric: str) -> Array:
    table = [(row["step"], row["seconds"], row[metric]) for row in rows]
    return np.array(table, float).reshape(len(rows), 3)


def _salvage(lines: list[bytes], metric: str, file: Path, *, growing: bool) -> Array:
    points, damaged = [np.empty((0, 3))], 0
    for place, line in enumerate(lines, 1):
        try:
            points.append(_points([json.loads(line)], metric))
        except _DAMAGE:
            damaged += not (growing and place == len(lines))
    if damaged:
        _log.warning(f"{file} has {counted(damaged, 'damaged line')} of {metric}, now left out.")
    return np.concatenate(points)
