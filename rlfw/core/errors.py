"""The errors that rlfw raises on purpose, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e]")


class UsageError(ValueError):
    """The user's mistake: shown without a traceback, with exit status 2."""


class MisfitError(UsageError):
    """Choices that are each sound, but do not go together. A sweep skips such a job."""


class ForeignKeysError(MisfitError):
    """Settings of another part than the chosen one. A sweep runs such a job without them."""

    def __init__(self, message: str, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.keys = set(keys)


class TrainingError(RuntimeError):
    """Training cannot go on, for a reason that the message gives in full."""

    resume_with = ""
    """The overrides that a resume needs to get past it."""


class ItemError(TrainingError, ValueError):
    """A buffer refuses an item of the wrong shape or type."""


class ProbeError(TrainingError):
    """A probe that was told to raise has matched."""

    resume_with = "'debug.at=[]'"


class StorageError(RuntimeError):
    """A file cannot be written or read back, for a reason that the message gives in full."""


class NotRestoredError(RuntimeError):
    """Raised by an env's `set_state` that had to start new episodes in place of the saved ones."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 6) -> str:
    items = list(names)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return escaped(", ".join(items[:most])) + more


def escaped(text: str) -> str:
    """Spells out the characters that would start a line or steer a terminal, as `\\n`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def suggestion(name: str, known: Iterable[str], *, prefix: str = "", otherwise: str = "") -> str:
    """A sentence that offers the nearest known name, else `otherwise`, else all the names."""
    options = {option.lower(): option for option in sorted(known)}
    if matches := difflib.get_close_matches(name.lower(), options, n=1):
        return f"Did you mean {prefix}{options[matches[0]]}?"
    return otherwise or f"Choose from: {', '.join(options.values()) or 'nothing'}."
