"""Lets a run stop between two steps when it is told to."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class Interrupted(BaseException):
    """A signal ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yields a function that raises `Interrupted` once SIGINT, SIGTERM or SIGHUP has come.

    A second signal raises it at once.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise Interrupted(number)
        received.append(number)

    def poll() -> None:
        if received:
            raise Interrupted(received[0])

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield poll
