"""What to type to add a package or an extra to this environment."""

import importlib.util
import shlex
import shutil
import sys
from pathlib import Path

from rlfw.core.errors import UsageError

# TF-Agents pins a pygame that it never uses, and that has no wheel for Python 3.12 or later.
_AFTERWARDS = {"tf-agents": ("--no-deps", "tf-agents==0.18.0")}


def pip(action: str, *arguments: str) -> str:
    found = shutil.which("python")
    active = found and Path(found).parent == Path(sys.executable).parent
    python = "python" if active else sys.executable
    if importlib.util.find_spec("pip"):
        return shlex.join([python, "-m", "pip", action, *arguments])
    return shlex.join(["uv", "pip", action, "--python", sys.executable, *arguments])


def install_line(extra: str) -> str:
    more = f" && {pip('install', *_AFTERWARDS[extra])}" if extra in _AFTERWARDS else ""
    return pip("install", f"rlfw[{extra}]") + more


def needs_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs the extra {extra}. To add it:\n{install_line(extra)}")
