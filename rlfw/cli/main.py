"""Picks a command, and turns errors into exit statuses."""

import contextlib
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from rlfw import __version__
from rlfw.core.errors import ProbeError, StorageError, TrainingError, UsageError, suggestion
from rlfw.training.signals import Interrupted

_COMMANDS = {
    "run": "Train an agent; with -m, sweep.",
    "resume": "Continue a run or a sweep that was stopped, or extend one that finished.",
    "report": "Compare runs and sweeps, and say which setting won.",
    "eval": "Score a run's policy, film it, or record its episodes.",
    "export": "Write a policy as a SavedModel or an ONNX file.",
    "inspect": "Show what is in a run's buffer, and check it.",
    "daily": "Train a bandit on each day's logs, act with it, and estimate its value.",
    "list": "Show the envs, buffers, agents and experiments, with their settings.",
    "new-plugin": "Write a working plugin package, with an env, a buffer and an agent.",
    "doctor": "Check this machine: versions, ROMs, memory, W&B and devices.",
}

_HELP_FLAGS = ("--help", "--hydra-help", "--shell-completion")

_HELP = """\
usage: rlfw COMMAND [ARGUMENTS]

Reinforcement-learning experiments, composed from an env, a buffer and an agent.

commands:
{commands}

examples:
  rlfw run env=breakout buffer=uniform
  rlfw run experiment=daily_bandit
  rlfw resume RUN_FOLDER run.steps=2e7
  rlfw daily train MODEL logs/ columns.time=timestamp
  rlfw list agent=dqn

`rlfw COMMAND --help` says more.\
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 if done, 2 for a mistake, 128 + an interrupting signal, else 1."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the locale.
    try:
        with _import_path(words):
            _dispatch(words)
        sys.stdout.flush()
    except ProbeError as match:
        print(match, file=sys.stderr)
        return 1
    except (UsageError, TrainingError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as interruption:
        return interruption.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # As in `rlfw list | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


@contextlib.contextmanager
def _import_path(arguments: Sequence[str]) -> Iterator[None]:
    """Puts the working folder on `sys.path`, for env.id=module:Id-v0, or for help takes it off."""
    flags = [word for word in arguments if word.startswith("--") and len(word) > 2]
    # argparse takes the start of a flag for the whole.
    if {"-h", "-sc"}.isdisjoint(arguments) and not any(
        whole.startswith(flag) for flag in flags for whole in _HELP_FLAGS
    ):
        if "" not in sys.path:
            sys.path.append("")
        yield
        return
    before = list(sys.path)
    sys.path[:] = [place for place in before if os.path.realpath(place) != os.path.realpath(".")]
    try:
        yield
    finally:
        sys.path[:] = before


def _dispatch(arguments: list[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help", "help"):
        rows = (f"  {name:12}{purpose}" for name, purpose in _COMMANDS.items())
        print(_HELP.format(commands="\n".join(rows)))
    elif command == "--version":
        print(f"rlfw {__version__}")
    elif command in _COMMANDS:
        importlib.import_module(f"rlfw.cli.{command.replace('-', '_')}").main(arguments[1:])
    elif command in ("-sc", "--shell-completion"):
        # Hydra's completion script calls `rlfw -sc query=SHELL`, without `run`.
        _dispatch(["run", *arguments])
    elif "=" in command or command.startswith("-"):
        raise UsageError(f"A command comes first. Did you mean rlfw run {' '.join(arguments)}?")
    else:
        raise UsageError(f"{command} is not a command. {suggestion(command, _COMMANDS)}")
