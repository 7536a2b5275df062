"""Checks the service's settings, opens its socket, and keeps its workers running."""

import contextlib
import dataclasses
import gc
import ipaddress
import logging
import multiprocessing
import multiprocessing.connection
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import uvicorn
from tqdm import tqdm

from rlfw.agents.bandit.blas import one_blas_thread
from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError
from rlfw.daily.config import DailyConfig, assignments
from rlfw.daily.service.app import KEY_VARIABLE, make_app
from rlfw.daily.service.decision_log import DecisionLog
from rlfw.daily.service.decisions import DecisionService
from rlfw.daily.service.metrics import SHARED_FOLDER, Metrics
from rlfw.daily.service.newest import NewestModel
from rlfw.daily.service.trainer import training_every
from rlfw.daily.store import Store, registry_for_model
from rlfw.logs.events.service_log import RewardRule
from rlfw.logs.events.table import IMPLIED_COLUMNS
from rlfw.logs.settings import RewardSettings
from rlfw.tracking.journal import Journal

_RULE_KEYS = {f"rewards.{name}": name for name in vars(RewardRule())}
_SWITCH_SECONDS = 0.0005
"""How long the thread that loads a version may keep requests from the interpreter."""
_RESTART_SECONDS, _SHUTDOWN_SECONDS, _KEEP_ALIVE_SECONDS = 1, 5, 75

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    model: Path
    logs: Path
    overrides: Sequence[str] = ()
    host: str = "127.0.0.1"
    port: int
    workers: int = 1
    train_every: float | None = None
    """In seconds."""

    @property
    def model_overrides(self) -> list[str]:
        """Those that are not the reward's rule, which is logged with each decision."""
        return [one for one in self.overrides if _RULE_KEYS.keys().isdisjoint(assignments([one]))]

    @property
    def rule(self) -> dict[str, Any]:
        typed = assignments(self.overrides)
        given = {name: typed[key] for key, name in _RULE_KEYS.items() if key in typed}
        checked = RewardSettings.from_mapping(given, owner="rlfw daily serve")
        if "window_hours" in given and not checked.window_hours:
            raise UsageError("rewards.window_hours must be above 0, or no reward comes in time.")
        return {name: getattr(checked, name) for name in given}


def open_service(options: ServiceOptions) -> DecisionService:
    rule, model = options.rule, NewestModel(options.model, assignments(options.model_overrides))
    return DecisionService(model, DecisionLog(options.logs), Metrics(model), rule)


def serve(options: ServiceOptions) -> None:
    """Serves until a signal comes."""
    _check_model(options)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listener(options.host, options.port))
        service = open_service(options)
        _announce(options, service, listener)
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        if options.train_every:
            paths = options.model, options.logs
            stack.enter_context(
                training_every(options.train_every, *paths, options.model_overrides)
            )
        if options.workers == 1:
            _run(service, listener)
        else:
            service.close()
            del service
            _supervise(options, listener)


def _check_model(options: ServiceOptions) -> None:
    """Refuses now what would otherwise fail at the first training."""
    store = Store(options.model)
    if options.logs.resolve().is_relative_to(options.model.resolve()):
        raise UsageError(f"--logs {options.logs} is inside the model's folder. Name another.")
    store.check_usable()
    if not store.numbers():
        implied = [f"columns.{role}={name}" for role, name in IMPLIED_COLUMNS.items()]
        composer = Composer(registry_for_model(options.model))
        DailyConfig.compose([*implied, *options.model_overrides], composer)


def _listener(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback and not _key():
            raise UsageError(
                f"--host {host} can be reached from other machines, so the service needs a key. "
                f"Put a long random one in the environment variable {KEY_VARIABLE}."
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}.") from error


def _key() -> str | None:
    return os.environ.get(KEY_VARIABLE, "").strip() or None


def _announce(options: ServiceOptions, service: DecisionService, listener: socket.socket) -> None:
    ranker, rule = service.model.ranker, service.rule
    for name, value in dataclasses.asdict(rule.under(ranker.rewards)).items():
        if value != getattr(rule, name):
            raise UsageError(
                f"The model has rewards.{name}={value}, which its training would apply. "
                "Leave that setting out here, or change it with rlfw daily train."
            )
    if ranker.rewards.window_hours == 0:
        _log.warning(
            "The model has rewards.window_hours=0, so training waits for no reward. "
            "To have it wait, give rlfw daily train rewards.window_hours=null once."
        )
    host, port = listener.getsockname()[:2]
    policy = f"version {ranker.version} of {options.model}" if ranker.made else "the uniform policy"
    _log.info(f"Serving {policy} at http://{f'[{host}]' if ':' in host else host}:{port}")
    _log.info(
        f"Logging to {options.logs}. A decision waits {60 * rule.window_hours:.4g} minutes for its "
        f"reward, and then gets {rule.default:g}."
    )


def _run(service: DecisionService, listener: socket.socket) -> None:
    config = uvicorn.Config(
        make_app(service, _key()),
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    stopped = threading.Event()
    threading.Thread(target=service.model.follow, args=[stopped], daemon=True).start()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # A collection that walks all imported objects would stall requests.
    try:
        with one_blas_thread():
            uvicorn.Server(config).run([listener])
    finally:
        stopped.set()
        service.close()


def _supervise(options: ServiceOptions, listener: socket.socket) -> None:
    """Starts the workers, and another for each that ends."""

    def started() -> BaseProcess:
        worker = multiprocessing.get_context("spawn").Process(
            target=_work, args=(options, listener)
        )
        worker.start()
        return worker

    # The metrics are in mapped files, and to write one on a full disk would kill a worker.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="rlfw-metrics-", dir=memory) as shared:
        os.environ[SHARED_FOLDER] = shared
        workers = [started() for _ in range(options.workers)]
        try:
            while multiprocessing.connection.wait([worker.sentinel for worker in workers]):
                time.sleep(_RESTART_SECONDS)
                for place, worker in enumerate(workers):
                    if worker.exitcode is not None:
                        _log.warning(
                            f"A worker ended with status {worker.exitcode}. Restarting it."
                        )
                        workers[place] = started()
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _work(options: ServiceOptions, listener: socket.socket) -> None:
    def end_with_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
        os._exit(1)

    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a stopped worker would leak.
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    with Journal(), contextlib.suppress(KeyboardInterrupt):
        _run(open_service(options), listener)
