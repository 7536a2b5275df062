"""Finds the checkpoint that a path means, and inspects what it holds."""

import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from rlfw.core.errors import StorageError, UsageError
from rlfw.core.state import State, section
from rlfw.debug.inspection.buffer import SavedBuffer, has_records, inspect_memory
from rlfw.debug.inspection.findings import BufferSummary, Inspection, Note, RunInfo
from rlfw.debug.inspection.recording import MEMORY
from rlfw.storage.checkpoint import Checkpoint
from rlfw.storage.run_folder import RunFolder

_ATTEMPTS = 3
_REFILL_STEPS = 10_000
# The errors raised by data that matches its checksums, but is not what rlfw writes.
_MALFORMED = (
    *(KeyError, IndexError, ValueError, TypeError, AttributeError),
    *(zipfile.BadZipFile, zstandard.ZstdError),
)


def inspect_folder(path: Path) -> Inspection:
    """Inspects a checkpoint, or a run's newest. Takes no lock, so the run may be under way."""
    if Checkpoint.is_at(path):
        # Its shared arrays and its run are found through its parents, which `.` does not name.
        real = path.resolve()
        folder = path if path.parent.parent.resolve() == real.parent.parent else real
        return _read(RunFolder(folder.parent.parent), folder)
    run = RunFolder.existing(path)
    for _ in range(_ATTEMPTS):
        before = run.checkpoint_store.folders()
        try:
            return _read(run, None)
        except StorageError:
            if run.checkpoint_store.folders() == before:
                raise
    raise StorageError(
        f"{path} replaces its checkpoints faster than they can be read. Stop the run, or raise "
        "its checkpoint.every or checkpoint.keep."
    )


def inspect_model(path: Path, version: int, config: Mapping[str, Any], state: State) -> Inspection:
    """Inspects a version of a daily model, whose memory's arrays are loaded."""
    names = [label for label, *_ in state["schema/arms/learned"]]
    info = RunInfo(config=config, action_names=names)
    memory = inspect_memory(section(f"learner/{MEMORY}", state), info, state["learner/today"])
    if memory is None:
        raise UsageError(
            f"{path} keeps no rows: a daily model saves no buffer, and agent="
            f"{info.setting('agent.name')} has no memory. To see what it has learned from: "
            f"rlfw daily history {shlex.quote(str(path))}"
        )
    parts = {"agent": str(info.setting("agent.name"))}
    return Inspection(
        source=str(path), version=version, parts=parts, sequential=False, memory=memory
    )


def _read(run: RunFolder, folder: Path | None) -> Inspection:
    try:
        if folder:
            checkpoint = Checkpoint(folder)
            checkpoint.verify(buffer=True)
        elif newest := run.checkpoint_store.newest(buffer=True):
            checkpoint = newest
        else:
            raise UsageError(_why_no_checkpoint(run))
        with np.errstate(all="ignore"):  # Values that are not finite are a finding.
            return _inspect(run, checkpoint)
    except UsageError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except _MALFORMED as error:
        raise StorageError(
            f"The checkpoint in {folder or run.path} is not as rlfw writes one: {error!r}."
        ) from error


def _inspect(run: RunFolder, checkpoint: Checkpoint) -> Inspection:
    state = checkpoint.state()
    is_best = checkpoint.best_return is not None
    info = RunInfo.of(run.read_config() if is_best else checkpoint.copy_of("config"), state)
    memory = inspect_memory(section(MEMORY, state), info)
    buffer: BufferSummary | None = None
    notes = []
    if not checkpoint.has_buffer:
        notes.append(Note("no_buffer", _why_no_buffer(run, checkpoint, info)))
    elif has_records(saved := checkpoint.buffer()):
        buffer = SavedBuffer(saved, info).inspect(
            checkpoint.step, checkpoint.buffer_bytes(), run.metrics_file
        )
    else:
        name, entries = info.setting("buffer.name"), sorted({n.split("/")[0] for n in saved})
        message = (
            f"buffer={name} saves its state in a layout of its own ({', '.join(entries[:8])}). "
            "rlfw inspect reads only rlfw's buffers, and those that extend RingBuffer."
        )
        notes.append(Note("unknown_layout", message))
    if buffer is None and memory is None:
        raise UsageError(notes[0].message)
    if state["updates"] == 0:
        notes.append(Note("no_updates", "The agent had made no update by this step."))
    summary = run.read_summary()
    return Inspection(
        source=str(checkpoint.folder),
        step=checkpoint.step,
        status=run.status(summary) if summary else None,
        parts=_parts(info),
        sequential=info.sequential,
        buffer=buffer,
        memory=memory,
        remarks=notes,
    )


def _parts(info: RunInfo) -> dict[str, str]:
    names = {kind: info.setting(f"{kind}.name") for kind in ("env", "buffer", "agent")}
    names["env"] = info.setting("env.game") or info.setting("env.id") or names["env"]
    return {kind: str(name) for kind, name in names.items() if name}


def _why_no_checkpoint(run: RunFolder) -> str:
    if run.status(run.read_summary()) == "running":
        return (
            f"{run.path} is running, and has no checkpoint yet. Wait for one (see "
            "checkpoint.minutes), or stop it with Ctrl-C, which saves one."
        )
    return f"{run.path} has no checkpoint. rlfw resume {shlex.quote(str(run.path))} makes one."


def _why_no_buffer(run: RunFolder, checkpoint: Checkpoint, info: RunInfo) -> str:
    path = shlex.quote(str(run.path))
    if checkpoint.best_return is not None:
        return (
            f"{checkpoint.folder} is a best policy, which is saved without a buffer. For the "
            f"latest buffer: rlfw inspect {path}"
        )
    mode = info.setting("checkpoint.buffer")
    default = " (the default in a sweep)" if mode == "until_finished" else ""
    message = (
        f"The checkpoint of step {checkpoint.step:,} has no buffer, because of checkpoint.buffer="
        f"{mode}{default}. Train with checkpoint.buffer=always"
    )
    if not info.sequential:
        return f"{message}."
    command = f"rlfw resume {path} checkpoint.buffer=always"
    if checkpoint.step >= (info.setting("run.steps") or 0):
        command += f" run.steps={checkpoint.step + _REFILL_STEPS}"
    return f"{message}, or fill a new buffer here: {command}"
