"""How a launcher's worker process takes signals: joblib's, or a Slurm job's under submitit."""

import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
from typing import Any

# Slurm sends SIGTERM to a job that it preempts, and may then send submitit's signal.
_SECONDS_FOR_SECOND_SIGNAL = 3.0


class Worker:
    """Notes signals in place of acting on them, so that the job can save itself first."""

    def __init__(self) -> None:
        self.signals: set[int] = set()
        self._requeue: tuple[int, Any] | None = None
        # joblib runs a sweep of one job at a time in a thread of the sweep's own process.
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)
        if "submitit.core.submission" in sys.modules and "SUBMITIT_EXECUTOR" in os.environ:
            name = sys.modules["submitit"].JobEnvironment.USR_SIG
            number = signal.Signals[f"SIG{name}"]
            self._requeue = number, signal.signal(number, self._note)
        elif multiprocessing.parent_process() or multiprocessing.get_start_method(True) == "loky":
            # A job's process would not know joblib's own way of starting processes.
            multiprocessing.set_start_method("forkserver", force=True)
            threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()

    @staticmethod
    @functools.cache
    def of_this_process() -> "Worker":
        return Worker()

    def hand_back(self) -> None:
        """Under submitit, requeues a job that was stopped, or exits so that Slurm can."""
        if not self._requeue:
            return
        number, requeue = self._requeue
        deadline = time.monotonic() + _SECONDS_FOR_SECOND_SIGNAL
        while number not in self.signals and time.monotonic() < deadline:
            time.sleep(0.1)
        if number in self.signals:
            requeue(number, None)
        if signal.SIGTERM in self.signals:
            sys.exit(128 + signal.SIGTERM)  # To return would tell the sweep that the job is over.

    def _note(self, number: int, frame: object) -> None:
        self.signals.add(number)


def _exit_with(parent: int) -> None:
    """joblib's workers would go on with the jobs that they have been handed."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
