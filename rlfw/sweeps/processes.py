"""Starts the processes in which jobs run.

Each job has a new process, so nothing of one reaches the next: no memory, no setting of
TensorFlow's, and no crash. All are forked from a server that has imported TensorFlow and has not
started it, which saves each job that import.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import ForkServerContext
from typing import Any, TypeVar

_T = TypeVar("_T")


def job_processes() -> ForkServerContext:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlfw.sweeps.preload"])
    return context


def call_apart(function: Callable[..., _T], *arguments: Any) -> _T:
    """Keeps TensorFlow out of the process that steers the sweep."""
    with ProcessPoolExecutor(1, job_processes()) as pool:
        return pool.submit(function, *arguments).result()
