"""Prepares the fork server that jobs are started from. Only that server imports this module."""

import contextlib
import importlib
import signal

# A terminal and a scheduler signal every process. The server must outlive that to report how its
# jobs ended, and a job listens only once it can save itself.
for _number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(_number, signal.SIG_IGN)

# A job that needs what fails here meets the fault again, and reports it.
with contextlib.suppress(Exception):
    importlib.import_module("rlfw.machine.devices").import_tensorflow()
    for _module in ("sweeps.job_process", "tracking.tensorboard", "agents.networks"):
        importlib.import_module(f"rlfw.{_module}")
    importlib.import_module("rlfw.buffers.uniform")
