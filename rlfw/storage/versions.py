"""The version of what rlfw stores. docs/formats.md describes it."""

from pathlib import Path

from rlfw.core.errors import UsageError

FORMAT_VERSION = 1


def check_version(version: object, folder: Path) -> None:
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise UsageError(
            f"{folder} has format version {version}, and this rlfw reads up to version "
            f"{FORMAT_VERSION}. Upgrade rlfw to open a folder that a newer one wrote."
        )
