"""Runs a probe in a child process, which may raise, crash or hang at no cost to its parent.

A probe is a generator of dicts of facts. The facts that it yielded before it failed are kept.
"""

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

Facts = Iterator[dict[str, Any]]

# With the parent's search path, the child imports what a run would.
_START = (
    "import json, sys; sys.path[:], *call = json.loads(sys.argv[1]); "
    f"from {__name__} import serve; serve(*call)"
)
_SECONDS_TO_DIE = 2.0
_MAX_DETAIL_LENGTH = 300


@dataclass(frozen=True)
class Failure:
    kind: Literal["error", "crash", "timeout"]
    detail: str
    missing: str | None = None
    """The module that was not found, if that was the error."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        root = error
        # TensorFlow and NumPy wrap the error that matters in a page of advice.
        while isinstance(root, ImportError) and (inner := root.__cause__ or root.__context__):
            if not isinstance(inner, ImportError | OSError) or root.name:
                break
            root = inner
        words = " ".join(str(root).split())[:_MAX_DETAIL_LENGTH].rstrip(".")
        missing = root.name if isinstance(root, ModuleNotFoundError) else None
        return cls("error", f"{type(root).__name__}: {words}", missing)


@dataclass(frozen=True)
class ProbeResult:
    facts: Mapping[str, Any]
    failure: Failure | None = None
    log: str = ""
    """All that the child printed."""


def run_probe(
    probe: Callable[..., Facts],
    *arguments: object,
    seconds: float,
    environment: Mapping[str, str | None] | None = None,
) -> ProbeResult:
    """Runs a probe for at most `seconds`. `environment` sets variables; None removes one."""
    call = json.dumps([list(map(str, sys.path)), probe.__module__, probe.__name__, arguments])
    merged = {**os.environ, **(environment or {})}
    # Files, since a pipe stays open for as long as any process that the child started.
    with contextlib.ExitStack() as stack:
        try:
            out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, call],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={name: value for name, value in merged.items() if value is not None},
            )
        except OSError as error:
            return ProbeResult({}, Failure.of(error))
        status = _wait(process, seconds)
        lines, log = _read(out).split("\n")[:-1], _read(err)
    facts = {name: fact for line in lines for name, fact in json.loads(line).items()}
    if "ending" in facts:
        ending = facts.pop("ending")
        return ProbeResult(facts, ending and Failure(**ending), log)
    if status is None:
        return ProbeResult(facts, Failure("timeout", f"no answer in {seconds:g} s"), log)
    return ProbeResult(facts, Failure("crash", _describe_exit(status)), log)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # One stuck in a driver cannot die.
            process.wait(_SECONDS_TO_DIE)


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process ended with status {status}"
    return f"its process died of signal {-status} ({signal.strsignal(-status)})"


def serve(module: str, name: str, arguments: list[object]) -> None:
    """Runs a probe in the child. Facts get the real stdout, and libraries' output gets stderr."""
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash leaves no core file.
    ending = None
    try:
        for facts in getattr(importlib.import_module(module), name)(*arguments):
            print(json.dumps(facts), file=channel, flush=True)
    except Exception as error:
        ending = vars(Failure.of(error))
    print(json.dumps({"ending": ending}), file=channel, flush=True)
    sys.stdout.flush()
    os._exit(0)  # Libraries' exit handlers can be slow, or hang.
