"""Finds the plugins that a stored run or sweep used, from any working folder."""

import contextlib
from pathlib import Path

from rlfw.config.discovery import default_registry, local_home
from rlfw.config.plugins import sound
from rlfw.config.registry import Registry
from rlfw.core.errors import StorageError, UsageError
from rlfw.storage.manifest import Manifest
from rlfw.storage.run_folder import SWEEP, RunFolder


def registry_for(path: Path) -> Registry:
    """Whatever is wrong with the folder is left for its reader to say."""
    recorded, home = [], None
    with contextlib.suppress(OSError, StorageError, UsageError):
        if (path / SWEEP).is_file():
            manifest = Manifest.read(path)
            recorded, home = sound(manifest.plugins), manifest.working_folder
        else:
            recorded = sound(RunFolder(path).read_summary().get("plugins"))
    return default_registry(recorded, local_home(recorded, home))
