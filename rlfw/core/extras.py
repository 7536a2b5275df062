"""What to type when an optional dependency is not there."""

import shlex
import sys

from rlfw.core.errors import UsageError

# TF-Agents pins a pygame that it never uses, and that has no wheel for Python 3.12 or later.
_AFTERWARDS = {"tf-agents": "--no-deps tf-agents==0.18.0"}


def install_line(extra: str) -> str:
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    more = f" && {pip} {_AFTERWARDS[extra]}" if extra in _AFTERWARDS else ""
    return f"{pip} 'rlfw[{extra}]'{more}"


def needs_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs the extra {extra}. To add it:\n{install_line(extra)}")
