"""Finds the plugins that a daily model was trained with, from any working folder."""

import contextlib
from pathlib import Path

from rlfw.config.discovery import default_registry
from rlfw.config.plugins import sound
from rlfw.config.registry import Registry
from rlfw.core.errors import StorageError, UsageError
from rlfw.daily.store import Store


def registry_for_model(folder: Path, *, quiet: bool = False) -> Registry:
    """Whatever is wrong with the folder is left for its reader to say."""
    recorded = None
    with contextlib.suppress(OSError, StorageError, UsageError):
        recorded = Store(folder).read().config.get("plugins")
    return default_registry(sound(recorded), quiet=quiet)
