"""The program of an env worker: it makes some rows of a batch, and does what the run asks."""

import contextlib
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from rlfw.core.errors import TrainingError, UsageError
from rlfw.envs.lockstep import Lockstep
from rlfw.envs.workers import Assignment, Reply, SharedObservations, worker_name
from rlfw.machine.process import STOP_SIGNALS


class _Server:
    def __init__(self, assignment: Assignment, memory: int) -> None:
        self._assignment = assignment
        self._shared = SharedObservations(assignment.spec, memory)
        self._rows = slice(assignment.rows.start, assignment.rows.stop)
        self._env: Lockstep | None = None
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("rlfw").addHandler(logging.handlers.QueueHandler(self._records))
        logging.getLogger("rlfw").setLevel(logging.DEBUG)

    def serve(self, connection: Connection) -> None:
        try:
            connection.send(self._reply(self._make))
            while True:
                connection.send_bytes(pickle.dumps(self._reply(self._do, *connection.recv())))
        finally:
            if self._env:
                self._env.close()

    def _make(self) -> None:
        for name, folders in self._assignment.packages.items():
            sys.modules.setdefault(name, types.ModuleType(name)).__path__ = folders
        self._env = pickle.loads(self._assignment.pickled_maker)(self._assignment.rows)
        own, first = self._env.spec, self._assignment.spec
        if (own.observation, own.action) != (first.observation, first.action):
            raise UsageError("The envs of a batch must all have the same spaces.")

    def _do(self, function: Callable[..., Any] | None, columns: Sequence[Any]) -> list[Any]:
        assert self._env
        if function:
            return self._env.group.each(function, *columns)
        outcomes, reached = self._env.group.step(*columns)
        self._shared.write(self._shared.reached[self._rows], reached)
        return outcomes

    def _reply(self, work: Callable[..., Any], *arguments: Any) -> Reply:
        reply = Reply()
        try:
            reply.result = work(*arguments)
            assert self._env
            self._shared.write(self._shared.current[self._rows], self._env.observe())
        except UsageError as error:
            reply.error = UsageError(str(error))
        except Exception as error:  # As text, since not every exception survives pickling.
            name, lines = worker_name(self._assignment.rows), traceback.format_exc().rstrip()
            reply.error = TrainingError(f"{name} raised {type(error).__name__}: {error}\n{lines}")
        reply.records = [self._records.get() for _ in range(self._records.qsize())]
        return reply


def main() -> None:
    channel, memory = map(int, sys.argv[1:])
    os.set_inheritable(channel, False)
    connection = Connection(channel)
    # Otherwise a worker that wakes takes the run's core, before the next one has its actions.
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has it, and not every sandbox.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the envs' programs.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def in_an_envs_fork() -> None:
        connection.close()  # Left open, it would hide this process's death from the run.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=in_an_envs_fork)
    with contextlib.suppress(EOFError, ConnectionError), connection:
        _Server(connection.recv(), memory).serve(connection)


if __name__ == "__main__":
    main()
