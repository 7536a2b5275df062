"""Steps a batch of envs in worker processes, which write their observations to shared memory.

Each worker makes its own rows of the batch, from the seeds that those rows have in any process.
Workers are new interpreters, not forks: a fork of a process with threads can hang, and
`multiprocessing` would run the user's script again in each.
"""

import contextlib
import fcntl
import itertools
import logging
import mmap
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import NamespaceLoader
from typing import Any, Literal, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array, Observation, named_arrays
from rlfw.envs.lockstep import Lockstep, Outcome
from rlfw.envs.settings import CORES
from rlfw.machine.process import STOP_SIGNALS

_T = TypeVar("_T")
_CLOSING_SECONDS = 3
_LINUX = sys.platform == "linux"


def count_workers(requested: int | Literal["auto"], num_envs: int, worth_it: int) -> int:
    """Resolves `env.workers`. `auto` is the fewest that fill the cores, at most `worth_it`."""
    if requested != "auto":
        return min(requested, num_envs)
    most = min(CORES.get(), num_envs, worth_it)
    return -(-num_envs // -(-num_envs // most)) if most > 1 else 0


class SharedObservations:
    """For each env, the observation to act on next, and the one that its last step `reached`."""

    def __init__(self, spec: EnvSpec, descriptor: int) -> None:
        arrays = named_arrays("values", spec.observation)
        arrays |= {"mask": spec.mask_array} if spec.masked else {}
        row = np.dtype([(name, one.dtype, one.shape) for name, one in arrays.items()], align=True)
        os.ftruncate(descriptor, size := 2 * spec.num_envs * row.itemsize)
        self.current, self.reached = np.frombuffer(mmap.mmap(descriptor, size), row).reshape(2, -1)
        self._spec = spec

    def write(self, rows: Array, observation: Observation) -> None:
        for name, array in named_arrays("values", observation.values).items():
            rows[name] = array
        if self._spec.masked:
            rows["mask"] = observation.action_mask

    def read(self, rows: Array) -> Observation:
        """Returns a copy, which the next step does not change."""
        mask, keys = rows["mask"].copy() if self._spec.masked else None, self._spec.observation
        if isinstance(keys, Mapping):
            return Observation({k: rows[f"values/{k}"].copy() for k in keys}, action_mask=mask)
        return Observation(rows["values"].copy(), action_mask=mask)


class Assignment(NamedTuple):
    """A worker's first message."""

    pickled_maker: bytes
    rows: range
    spec: EnvSpec
    packages: dict[str, list[str]]


@dataclass
class Reply:
    result: Any = None
    error: Exception | None = None
    records: Sequence[logging.LogRecord] = ()


class WorkerEnvs:
    """An `EnvGroup` in `count` processes. They start at its first use, which may never come."""

    def __init__(self, make: Callable[[range], Lockstep], spec: EnvSpec, count: int) -> None:
        """`make` makes some of the rows, in the process that calls it."""
        try:
            self._pickled_maker = cloudpickle.dumps(make)
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"What makes this env cannot be sent to a worker: {error}. Use 0 workers."
            ) from error
        self._spec = spec
        edges = [spec.num_envs * number // count for number in range(count + 1)]
        self._rows = list(itertools.starmap(range, itertools.pairwise(edges)))
        self._workers: list[_Worker] = []
        self._closed = False

    def observe(self) -> Observation:
        self._start()
        return self._shared.read(self._shared.current)

    def step(self, actions: Sequence[Any]) -> tuple[list[Outcome], Observation]:
        return self._ask(None, actions), self._shared.read(self._shared.reached)

    def each(self, function: Callable[..., _T], *columns: Sequence[Any]) -> list[_T]:
        return self._ask(function, *columns)

    def _ask(self, function: Callable[..., Any] | None, *columns: Sequence[Any]) -> list[Any]:
        """Has each worker call `function` on its envs, or with None step them."""
        self._start()
        for worker in self._workers:
            worker.send((function, [one[worker.rows.start : worker.rows.stop] for one in columns]))
        return [result for results in self._results() for result in results]

    def _results(self) -> list[Any]:
        replies = [worker.receive() for worker in self._workers]
        for record in (record for reply in replies for record in reply.records):
            if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                logger.handle(record)
        for reply in replies:
            if reply.error:
                raise reply.error
        return [reply.result for reply in replies]

    def _start(self) -> None:
        if self._closed:
            raise TrainingError("The env is closed, and its workers have ended.")
        if self._workers:
            return
        try:
            # A file without a name leaves nothing behind after a kill, and /dev/shm is often small.
            with os.fdopen(os.memfd_create("rlfw")) if _LINUX else tempfile.TemporaryFile() as file:
                self._shared = SharedObservations(self._spec, file.fileno())
                self._workers += (_Worker(rows, file.fileno()) for rows in self._rows)
            packages = _packages()
            for worker in self._workers:
                worker.send(Assignment(self._pickled_maker, worker.rows, self._spec, packages))
            self._results()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed, deadline = True, time.monotonic() + _CLOSING_SECONDS
        for worker in self._workers:
            worker.connection.close()
        while self._workers:
            self._workers.pop().end(deadline - time.monotonic())


def _packages() -> dict[str, list[str]]:
    """The folders of each package that was made by hand, as that of the local plugins is."""
    members = {name: getattr(one, "__dict__", {}) for name, one in list(sys.modules.items())}
    return {
        name: one["__path__"]
        for name, one in members.items()
        if isinstance(one.get("__loader__"), NamespaceLoader) and type(one["__path__"]) is list
    }


class _Worker:
    """The run's end of one worker process, whose own end is `worker_process.py`.

    The worker leads a process group, which also holds the programs that its envs start.
    """

    def __init__(self, rows: range, memory: int) -> None:
        self.rows = rows
        self.connection, other_end = multiprocessing.Pipe()
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        descriptors = other_end.fileno(), memory, lifeline
        paths = os.pathsep.join(path for path in sys.path if isinstance(path, str))
        program = [sys.executable, "-B", "-P", "-m", "rlfw.envs.worker_process"]
        # The worker inherits this mask, and lifts it once it has handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process = subprocess.Popen(
                [*program, *map(str, descriptors[:2])],
                env=os.environ | {"PYTHONPATH": paths, "OPENCV_FOR_THREADS_NUM": "1"},
                stdin=subprocess.DEVNULL,
                stdout=2,  # What an env prints must not mix with --json.
                pass_fds=descriptors,
                start_new_session=True,
            )
            _kill_when_closed(lifeline, group=self._process.pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            other_end.close()
            os.close(lifeline)

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says how the worker ended.
            self.connection.send_bytes(pickle.dumps(message))

    def receive(self) -> Reply:
        try:
            reply: Reply = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.end(_CLOSING_SECONDS)
            cause = f"ended with status {status}"
            if status < 0:
                cause = f"was killed by {signal.Signals(-status).name}"
                cause += ", perhaps for want of memory" * (status == -signal.SIGKILL)
            raise TrainingError(f"{worker_name(self.rows)} {cause}.") from None
        return reply

    def end(self, seconds: float) -> int:
        """Gives the worker time to close its envs, kills its group, and returns its exit status."""
        if not self._lifeline.closed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            with self._lifeline, contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()


def _kill_when_closed(pipe: int, group: int) -> None:
    """Has Linux kill a process group when a pipe's other end closes, as it does at a `kill -9`.

    A thread in the worker could not do that while a step hangs in C code.
    """
    if _LINUX:
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def worker_name(rows: range) -> str:
    return f"The worker of env {rows[0]}" + f" to {rows[-1]}" * (len(rows) > 1)
