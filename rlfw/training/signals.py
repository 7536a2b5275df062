"""Lets a run stop between two steps when it is told to."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

Poll = Callable[[], None]

# Wrappers such as `timeout` pass one signal on twice: to the process, and then to its group.
_ECHO_SECONDS = 0.05


class Interrupted(BaseException):
    """A signal ended the run, at a point where its state is whole."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


class Aborted(Interrupted):
    """A second signal ended the run in mid-step, so its state must not be saved."""


@contextlib.contextmanager
def deferred_signals() -> Iterator[Poll]:
    """Yields a function that raises `Interrupted` once SIGINT, SIGTERM or SIGHUP has come.

    A SIGINT after that raises `Aborted` at once. Schedulers repeat the others, and mean no haste.
    """
    first: tuple[int, float] | None = None

    def note(number: int, frame: object) -> None:
        nonlocal first
        if first is None:
            first = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - first[1] >= _ECHO_SECONDS:
            raise Aborted(number)

    def poll() -> None:
        if first:
            raise Interrupted(first[0])

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])):
                if signal.getsignal(number) is not None:  # One set from C could not be put back.
                    stack.callback(signal.signal, number, signal.signal(number, note))
        yield poll
