"""The version of what rlfw stores. docs/formats.md describes it."""

from pathlib import Path

from rlfw.core.errors import UsageError

FORMAT_VERSION = 1
"""Of runs, sweeps and exports."""
MODEL_FORMAT_VERSION = 1
"""Of daily models. It moves apart, as they are served by hosts that upgrade late."""


def check_version(version: object, folder: Path, newest: int = FORMAT_VERSION) -> None:
    if type(version) is not int or not 1 <= version <= newest:
        raise UsageError(
            f"{folder} has format version {version}, and this rlfw reads up to version "
            f"{newest}. Upgrade rlfw to open a folder that a newer one wrote."
        )
