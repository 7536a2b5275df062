"""Reserves a folder for a new run or sweep, in which nothing would be overwritten."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from rlfw.core.errors import UsageError
from rlfw.storage.lock import LOCK_FILE, locked
from rlfw.storage.run_folder import CONFIG, OWN_NAMES, SWEEP


def check_unused(path: Path) -> None:
    """Refuses a `run.dir` that is a file, or holds any file of a run or a sweep."""
    with _as_run_dir(path):
        if path.exists() and not path.is_dir():
            raise UsageError(f"run.dir={path} is a file. Name a new folder.")
        for name in OWN_NAMES:
            if (path / name).exists():
                resume = f", or go on with: rlfw resume {path}" if name in (CONFIG, SWEEP) else "."
                raise UsageError(
                    f"run.dir={path} already holds a run ({name}). Name a new folder{resume}"
                )


@contextlib.contextmanager
def reserve_folder(requested: str | None, label: str) -> Iterator["ReservedFolder"]:
    """Locks the folder `run.dir`, or a new one under `runs/`, named for the time and `label`."""
    path = Path(requested or f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}").expanduser()
    with contextlib.ExitStack() as stack:
        with _as_run_dir(path):
            if requested:
                check_unused(path)
            existing = {folder for folder in (path, *path.parents) if folder.exists()}
            if requested:
                path.mkdir(parents=True, exist_ok=True)
            else:
                path = _make_new(path)
            stack.enter_context(locked(path))
        check_unused(path)  # Another process may have come and gone.
        yield ReservedFolder(
            path, [folder for folder in (path, *path.parents) if folder not in existing]
        )


class ReservedFolder:
    """The locked folder of a new run or sweep. `made` are the folders that were made for it."""

    def __init__(self, path: Path, made: list[Path]) -> None:
        self.path = path
        self._made = made

    @contextlib.contextmanager
    def removed_on_failure(self) -> Iterator[None]:
        """Removes the run's files, and the folders made for it, if the setup inside fails."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                for name in (*OWN_NAMES, LOCK_FILE):
                    (self.path / name).unlink(missing_ok=True)
                for folder in self._made:
                    folder.rmdir()
            raise


def _make_new(first_choice: Path) -> Path:
    first_choice.parent.mkdir(exist_ok=True)
    path, numbers = first_choice, itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            return path
        path = first_choice.with_name(f"{first_choice.name}_{next(numbers)}")


@contextlib.contextmanager
def _as_run_dir(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"run.dir={path} cannot be written: {error.strerror}. Name another folder."
        ) from error
