"""Finds the plugins that a daily model was trained with, from any working folder."""

import contextlib
from pathlib import Path

from rlfw.config.discovery import default_registry
from rlfw.config.plugins import sound
from rlfw.config.registry import Registry
from rlfw.core.errors import StorageError, UsageError
from rlfw.daily.store import Store


def registry_for_model(folder: Path, *, quiet: bool = False) -> Registry:
    """Returns a registry with the plugins that a model was trained with, from any working folder.

    An unreadable model gives the default registry, and whoever reads it next reports the error.
    """
    recorded = None
    with contextlib.suppress(OSError, StorageError, UsageError):
        recorded = Store(folder).read().config.get("plugins")
    return default_registry(sound(recorded), quiet=quiet)
