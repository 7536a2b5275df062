"""What to type when an optional dependency is not there."""

import shlex
import sys

from rlfw.core.errors import UsageError

# TF-Agents pins a pygame that it never uses, and that has no wheel for Python 3.12 or later.
_AFTERWARDS = {"tf-agents": "--no-deps tf-agents==0.18.0"}


def needs_extra(what: str, extra: str) -> UsageError:
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    more = f" && {pip} {_AFTERWARDS[extra]}" if extra in _AFTERWARDS else ""
    return UsageError(f"{what} needs the extra {extra}. To add it:\n{pip} 'rlfw[{extra}]'{more}")
