"""The store of a run's checkpoints."""

import contextlib
import logging
import re
import shutil
from pathlib import Path
from typing import Literal

from rlfw.core.state import State
from rlfw.storage.arrays import SharedArrays
from rlfw.storage.checkpoint import SHARED, Checkpoint, DamageError, Entries, write_checkpoint
from rlfw.storage.files import sync_folder, writing

Kind = Literal["step", "best"]
"""`step`: the run at some step. `best`: its best-evaluated policy."""

_log = logging.getLogger(__name__)
# The serial number comes first, because a resume from an older checkpoint lowers the step.
_NAME = re.compile(r"(?P<serial>[0-9]+)-(?P<kind>step|best)-[0-9]+(?P<damaged>\.damaged)?")


class CheckpointStore:
    """A run's `checkpoints/` folder: adds checkpoints, prunes them, and finds the newest.

    A checkpoint gets its name only when it is whole and synced, and loses it before it is deleted.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._scratch = folder / ".partial"
        self._shared = SharedArrays(folder / SHARED)

    def folders(self, kind: Kind = "step") -> list[Path]:
        """The folders of the checkpoints of one kind, newest first."""
        names = [name for name in self._names() if name["kind"] == kind and not name["damaged"]]
        return [self.folder / name[0] for name in names]

    def newest(self, kind: Kind = "step", *, buffer: bool) -> Checkpoint | None:
        """Returns the newest checkpoint that verifies, or None if there are no checkpoints.

        Warns of the damaged ones that it passes, and raises `DamageError` if all are damaged.
        """
        faults: list[str] = []
        for folder in self.folders(kind):
            try:
                checkpoint = Checkpoint(folder)
                checkpoint.verify(buffer=buffer)
            except DamageError as fault:
                faults.append(str(fault))
                continue
            for fault_text in dict.fromkeys(faults):
                _log.warning(f"{fault_text}. The checkpoint of step {checkpoint.step:,} is used.")
            return checkpoint
        if faults:
            raise DamageError(f"No checkpoint is whole: {'; '.join(dict.fromkeys(faults))}.")
        return None

    def resume_from(self, checkpoint: Checkpoint, *, buffer: bool) -> None:
        """Takes a verified checkpoint as the newest. Later ones are set aside, not deleted."""
        folders = self.folders()
        with writing(self.folder):
            for folder in folders[: folders.index(checkpoint.folder)]:
                folder.rename(folder.with_name(f"{folder.name}.damaged"))
            sync_folder(self.folder)
        if buffer:
            self._shared.trust(checkpoint.shared_files)

    def add(self, kind: Kind, step: int, state: State, buffer: Entries | None, keep: int) -> None:
        """Saves a checkpoint, then prunes its kind to the newest `keep`, and to one per step."""
        serial = max((int(name["serial"]) for name in self._names()), default=0) + 1
        folder = self.folder / f"{serial:05}-{kind}-{step}"
        with writing(folder):
            self.folder.mkdir(exist_ok=True)
            self._tidy()
            try:
                write_checkpoint(self._scratch, step, state, buffer, self._shared)
                self._scratch.rename(folder)
                sync_folder(self.folder)
                sync_folder(self.folder.parent)
            except OSError:
                self._tidy()  # On a full disk, this leaves room to say so.
                raise
            older = self.folders(kind)[1:]
            kept = [other for other in older if not other.name.endswith(f"-{step}")][: keep - 1]
            for other in set(older) - set(kept):
                other.rename(self._scratch)
                shutil.rmtree(self._scratch)
            self._tidy()

    def _tidy(self) -> None:
        """Removes what no checkpoint needs, such as the remains of a save that was killed."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        needed: set[str] = set()
        for folder in self.folders():
            with contextlib.suppress(DamageError):
                needed |= Checkpoint(folder).shared_files.keys()
        self._shared.keep_only(needed)

    def _names(self) -> list[re.Match[str]]:
        names = filter(None, (_NAME.fullmatch(path.name) for path in self.folder.glob("*")))
        return sorted(names, key=lambda name: -int(name["serial"]))
