"""Prepares the fork server that jobs are started from. Only that server imports this module."""

import contextlib
import importlib
import signal

from rlfw.machine.process import STOP_SIGNALS

# The server must live to report how its jobs ended, and a job listens only once it can save itself.
for _number in STOP_SIGNALS:
    signal.signal(_number, signal.SIG_IGN)

# A job that needs what fails here meets the fault again, and reports it.
with contextlib.suppress(Exception):
    importlib.import_module("rlfw.machine.devices").import_tensorflow()
    for _module in ("sweeps.job_process", "tracking.tensorboard", "agents.networks"):
        importlib.import_module(f"rlfw.{_module}")
    importlib.import_module("rlfw.buffers.uniform")
