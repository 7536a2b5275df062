"""Finds the plugins that a stored run or sweep used, from any working folder."""

import contextlib
from pathlib import Path

from rlfw.config.discovery import default_registry, local_home
from rlfw.config.plugins import Record
from rlfw.config.registry import Registry
from rlfw.core.errors import StorageError, UsageError
from rlfw.storage.manifest import Manifest
from rlfw.storage.run_folder import SWEEP, RunFolder

_KEYS = {"name", "origin", "local", "sha256", "parts"}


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


def sound(stored: object) -> list[Record]:
    """Passes over what an edit has damaged."""
    records = stored if isinstance(stored, list) else []
    return [one for one in records if isinstance(one, dict) and one.keys() >= _KEYS]
