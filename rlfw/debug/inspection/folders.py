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
from rlfw.debug.inspection.findings import Holding, Inspection, Remark
from rlfw.debug.inspection.recording import MEMORY
from rlfw.debug.inspection.subject import Subject
from rlfw.storage.checkpoint import Checkpoint
from rlfw.storage.run_folder import RunFolder

_ATTEMPTS = 3
_REFILL_STEPS = 10_000
# What comes of data that matches its checksums, but is not what rlfw writes.
_MALFORMED = (
    *(KeyError, IndexError, ValueError, TypeError, AttributeError),
    *(zipfile.BadZipFile, zstandard.ZstdError),
)


def inspect_folder(path: Path) -> Inspection:
    """`path` is a run's folder, or one checkpoint's. It takes no lock: the run may be under way."""
    if Checkpoint.is_at(path):
        # Its shared arrays and its run are found through its parents, which `.` does not name.
        real = path.resolve()
        folder = path if path.parent.parent.resolve() == real.parent.parent else real
        return _read(RunFolder(folder.parent.parent), folder)
    run = RunFolder.existing(path)
    for _ in range(_ATTEMPTS):
        before = run.shelf.folders()
        try:
            return _read(run, None)
        except StorageError:
            if run.shelf.folders() == before:
                raise
    raise StorageError(
        f"{path} replaces its checkpoints faster than they can be read. Stop the run, or raise "
        "its checkpoint.every or checkpoint.keep."
    )


def inspect_model(path: Path, version: int, config: Mapping[str, Any], state: State) -> Inspection:
    """Takes a version of a daily model, with its memory's arrays loaded."""
    names = [label for label, *_ in state["schema/arms/learned"]]
    subject = Subject(config=config, action_names=names)
    memory = inspect_memory(section(f"learner/{MEMORY}", state), subject, state["learner/today"])
    if memory is None:
        raise UsageError(
            f"{path} keeps no rows: a daily model saves no buffer, and agent="
            f"{subject.setting('agent.name')} has no memory. To see what it has learned from: "
            f"rlfw daily history {shlex.quote(str(path))}"
        )
    parts = {"agent": str(subject.setting("agent.name"))}
    return Inspection(
        source=str(path), version=version, parts=parts, sequential=False, memory=memory
    )


def _read(run: RunFolder, folder: Path | None) -> Inspection:
    try:
        if folder:
            checkpoint = Checkpoint(folder)
            checkpoint.verify(buffer=True)
        elif newest := run.shelf.newest(buffer=True):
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
    subject = Subject.of(run.read_config() if is_best else checkpoint.copy_of("config"), state)
    memory = inspect_memory(section(MEMORY, state), subject)
    buffer: Holding | None = None
    remarks = []
    if not checkpoint.has_buffer:
        remarks.append(Remark("no_buffer", _why_no_buffer(run, checkpoint, subject)))
    elif has_records(saved := checkpoint.buffer()):
        buffer = SavedBuffer(saved, subject).inspect(
            checkpoint.step, checkpoint.buffer_bytes(), run.metrics_file
        )
    else:
        name, entries = subject.setting("buffer.name"), sorted({n.split("/")[0] for n in saved})
        message = (
            f"buffer={name} saves its state in a layout of its own ({', '.join(entries[:8])}). "
            "rlfw inspect reads only rlfw's buffers, and those that extend RingBuffer."
        )
        remarks.append(Remark("unknown_layout", message))
    if buffer is None and memory is None:
        raise UsageError(remarks[0].message)
    if state["updates"] == 0:
        remarks.append(Remark("no_updates", "The agent had made no update by this step."))
    summary = run.read_summary()
    return Inspection(
        source=str(checkpoint.folder),
        step=checkpoint.step,
        status=run.status(summary) if summary else None,
        parts=_parts(subject),
        sequential=subject.sequential,
        buffer=buffer,
        memory=memory,
        remarks=remarks,
    )


def _parts(subject: Subject) -> dict[str, str]:
    names = {kind: subject.setting(f"{kind}.name") for kind in ("env", "buffer", "agent")}
    names["env"] = subject.setting("env.game") or subject.setting("env.id") or names["env"]
    return {kind: str(name) for kind, name in names.items() if name}


def _why_no_checkpoint(run: RunFolder) -> str:
    if run.status(run.read_summary()) == "running":
        return (
            f"{run.path} is running, and has no checkpoint yet. Wait for one (see "
            "checkpoint.minutes), or stop it with Ctrl-C, which saves one."
        )
    return f"{run.path} has no checkpoint. rlfw resume {shlex.quote(str(run.path))} makes one."


def _why_no_buffer(run: RunFolder, checkpoint: Checkpoint, subject: Subject) -> str:
    path = shlex.quote(str(run.path))
    if checkpoint.best_return is not None:
        return (
            f"{checkpoint.folder} is a best policy, which is saved without a buffer. For the "
            f"latest buffer: rlfw inspect {path}"
        )
    mode = subject.setting("checkpoint.buffer")
    advice = "Train with checkpoint.buffer=always"
    if subject.sequential:
        finished = checkpoint.step >= (subject.setting("run.steps") or 0)
        more = f" run.steps={checkpoint.step + _REFILL_STEPS}" * finished
        advice += f", or fill a new buffer here: rlfw resume {path} checkpoint.buffer=always{more}"
    return (
        f"The checkpoint of step {checkpoint.step:,} has no buffer, because of checkpoint.buffer="
        f"{mode}{' (the default in a sweep)' * (mode == 'until_finished')}. {advice}"
        f"{'.' * (not subject.sequential)}"
    )
