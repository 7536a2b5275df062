"""What a probe can do with a match: print it, dump it, stop in a debugger, or raise."""

import bdb
import builtins
import contextlib
import itertools
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from tqdm import tqdm

from rlfw.core.errors import ProbeError, counted
from rlfw.core.types import Array
from rlfw.debug.probes.condition import Rows
from rlfw.storage.files import atomic_write, writing

Say = Callable[[str], None]

_FIRST_LINES = 20
_SECONDS_PER_LINE = 5.0
_MAX_ELEMENTS = 8  # Elements of a field that are printed whole.
_MAX_FILES, _MAX_BYTES = 100, 10**9


@dataclass(frozen=True, kw_only=True)
class Match:
    """The rows for which a probe's condition held."""

    place: str
    condition: str
    rows: Rows
    """Copies of the matching rows."""
    count: int
    step: int
    """The step of the first matching row."""
    size: int | None
    buffer: object

    def __str__(self) -> str:
        return f"probe matched at {self.place}, step {self.step}: {self.condition}"


def raise_error(match: Match) -> None:
    raise ProbeError(str(match))


class Printer:
    """Prints a line for each match, and after the first 20 at most one every 5 seconds."""

    def __init__(self, say: Say, clock: Callable[[], float] = time.monotonic) -> None:
        self._say, self._clock = say, clock
        self._lines = self._suppressed = 0
        self._last = clock()

    def __call__(self, match: Match) -> None:
        if self._lines >= _FIRST_LINES and self._clock() - self._last < _SECONDS_PER_LINE:
            self._suppressed += match.count
            return
        more = self._suppressed + match.count - 1
        self._say(
            f"probe at {match.place}, step {match.step}: {_first_row(match)}"
            + (f" (and {more:,} more)" if more else "")
        )
        self._lines, self._suppressed, self._last = self._lines + 1, 0, self._clock()


def _first_row(match: Match) -> str:
    """Formats the first matching row, small fields first, so that a narrow terminal shows them."""
    fields = sorted(match.rows.items(), key=lambda field: field[1].ndim)
    return " ".join(f"{name}={_brief(column[0, ...])}" for name, column in fields)


def _brief(value: Array) -> str:
    if value.size > _MAX_ELEMENTS:
        span = f"({value.min():.4g}..{value.max():.4g})" if value.dtype.kind in "fiu" else ""
        return f"{value.dtype}[{','.join(map(str, value.shape))}]{span}"
    numbers = value.dtype.kind == "f"
    text = ",".join(f"{one:.4g}" if numbers else f"{one!r:.40}" for one in value.ravel().tolist())
    return f"[{text}]" if value.ndim else text


class Dumper:
    """Writes each match to an `.npz` file, up to a limit on files and bytes."""

    def __init__(self, say: Say, folder: Path) -> None:
        self._say, self._folder = say, folder
        self._files = self._bytes = 0

    def __call__(self, match: Match) -> None:
        if self._is_full():
            return
        stem = f"{match.place}_{match.step}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        # NumPy would pickle TensorFlow's strings.
        arrays = {k: v.astype(bytes) if v.dtype.hasobject else v for k, v in match.rows.items()}
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            files = (self._folder / f"{name}.npz" for name in names)
            file = next(file for file in files if not file.exists())
            # Not `np.savez`, which cannot take a field that is named `file`.
            with atomic_write(file) as stream, ZipFile(stream, "w", ZIP_DEFLATED) as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, array, allow_pickle=False)
            self._files, self._bytes = self._files + 1, self._bytes + file.stat().st_size
        self._say(f"{match}. Wrote {counted(match.count, 'row')} to {file}")
        if self._is_full():
            limit = f"{_MAX_FILES} files or {_MAX_BYTES / 1e9:g} GB"
            self._say(f"The probe has reached its limit of {limit}, and dumps no more.")

    def _is_full(self) -> bool:
        return self._files >= _MAX_FILES or self._bytes >= _MAX_BYTES


class Debugger:
    """Stops in the debugger at each match, or dumps the match if there is no terminal."""

    def __init__(self, say: Say, folder: Path) -> None:
        self._say, self._dumper = say, Dumper(say, folder)
        self._stops, self._has_dumped = True, False

    def __call__(self, match: Match) -> None:
        if not self._stops or os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        if _can_prompt():
            self._stop(match)
            return
        if not self._has_dumped:
            self._say("There is no terminal for a debugger, so the probe dumps its matches.")
            self._has_dumped = True
        self._dumper(match)

    def _switch_off(self) -> None:
        self._stops = False

    def _stop(self, match: Match) -> None:
        self._say(
            f"{match}\nIn scope, for {counted(match.count, 'row')}: {', '.join(match.rows)}; "
            "and rows, step, size, buffer, np.\nc goes on, off() and then c stops no more, q quits."
        )
        scope = {"np": np, "off": self._switch_off, "buffer": match.buffer, "rows": match.rows}
        scope |= {"step": match.step, "size": match.size, **match.rows}
        scope |= {"__name__": __name__, "__builtins__": builtins}
        try:
            with _default_sigint_handler(), tqdm.external_write_mode(nolock=True):
                types.FunctionType(_probe_matched.__code__, scope)()
        except bdb.BdbQuit:
            # As Ctrl-C would, which lets a run save itself, and reaches the main thread from any.
            self._switch_off()
            signal.raise_signal(signal.SIGINT)


def _probe_matched() -> None:
    breakpoint()
    return  # The matching rows are in scope.


def _can_prompt() -> bool:
    if sys.breakpointhook is not sys.__breakpointhook__:  # An editor's debugger needs no terminal.
        return True
    try:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return False
    except (AttributeError, ValueError):  # A stream that is missing, or closed.
        return False
    # The system would suspend a background job that reads its terminal.
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return True


@contextlib.contextmanager
def _default_sigint_handler() -> Iterator[None]:
    """Lets Ctrl-C cancel a line at the prompt, and undoes the handler of pdb's `continue`."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
