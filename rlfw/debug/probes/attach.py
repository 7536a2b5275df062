"""The two ways to set a probe: a run's settings, and a line of Python."""

import logging
import os
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from rlfw.buffers.base import RecordBuffer
from rlfw.core.errors import UsageError, suggestion
from rlfw.core.observers import Observer, RunView
from rlfw.debug.probes.buffers import BufferTap
from rlfw.debug.probes.parsing import parse
from rlfw.debug.probes.probe import Request
from rlfw.debug.settings import Action, DebugSettings, Place
from rlfw.tracking.console import say

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class RunProbe(Observer):
    """Sets the probe of `debug.at` on a run's buffer, and logs its totals at the end."""

    def __init__(self, settings: DebugSettings, run: RunView, folder: Path) -> None:
        request = Request(
            places=settings.places,
            when=settings.condition,
            do=settings.do or "print",
            folder=folder,
            say=_log.info,
        )
        self._tap = BufferTap(run.buffer, run.env.spec, run.demand, request, lambda: run.steps)

    def close(self) -> None:
        _log.info(self._tap.probe.totals())


def probe(
    target: _T,
    when: str | None = None,
    *,
    at: Place | Sequence[Place] | None = None,
    do: Action = "print",
    folder: str | os.PathLike[str] = "probes",
    batched: bool | None = None,
) -> _T:
    """Checks `when` on each item that passes `target`, also inside graphs and `tf.data`.

    Call it before the functions that use `target` are traced.

    Args:
        target: A `TFUniformReplayBuffer`, a `tf.queue.FIFOQueue` or one of rlfw's buffers, which
            is changed in place and returned; or a `tf.data.Dataset`, for which a new one is.
        when: A condition over the item's fields, `step` and `size`. None always matches.
        at: add, sample, evict or clear, one or several. By default add, and for a dataset sample.
        do: print, break, dump or raise.
        folder: Where dumps go.
        batched: Whether a dataset's elements have a first axis of rows. None infers it.
    """
    import tensorflow as tf

    from rlfw.debug.probes import containers

    is_dataset = isinstance(target, tf.data.Dataset)
    if at is None:
        at = "sample" if is_dataset else "add"
    places = tuple(dict.fromkeys([at] if isinstance(at, str) else at))
    for place in places:
        _check_choice("at", place, Place)
    _check_choice("do", do, Action)
    if not isinstance(when, str | None):
        raise UsageError(f'when must be text, such as "reward > 0", not a {type(when).__name__}.')
    request = Request(
        places=places,
        when=parse("true" if when is None else when, "when"),
        do=do,
        folder=Path(folder).expanduser().absolute(),
        say=lambda line: say(line, sys.stdout),
    )
    if is_dataset:
        return typing.cast(_T, containers.probed_dataset(target, request, batched))
    if isinstance(target, RecordBuffer):
        BufferTap(target, target.env, target.demand, request)
    elif isinstance(target, tf.queue.QueueBase):
        containers.QueueTap(target, request)
    elif any(kind.__name__ == "TFUniformReplayBuffer" for kind in type(target).__mro__):
        containers.ReplayTap(target, request)
    else:
        raise UsageError(
            f"A {type(target).__name__} cannot be probed. Give a TFUniformReplayBuffer, "
            "a FIFOQueue, a tf.data.Dataset or one of rlfw's buffers."
        )
    return target


def _check_choice(name: str, value: object, choices: object) -> None:
    if value not in (known := typing.get_args(choices)):
        raise UsageError(f"{name}={value!r} is not a choice. {suggestion(str(value), known)}")
