"""Goes on with a run from its newest sound checkpoint."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlfw.config.plugins import changes, sound
from rlfw.config.registry import Registry
from rlfw.config.saved import Amended, Change, amend_for_resume
from rlfw.core.errors import StorageError, UsageError
from rlfw.core.objectives import has_reached
from rlfw.core.run_settings import RunSettings
from rlfw.core.specs import Sampling
from rlfw.core.state import State, section
from rlfw.storage.checkpoint import Checkpoint, DamageError
from rlfw.storage.files import write_text, writing
from rlfw.storage.lock import locked
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.journal import Journal
from rlfw.tracking.wandb import client_process
from rlfw.training.assembly import assemble, fitting, with_precision
from rlfw.training.callbacks import Callback
from rlfw.training.job import Job, Result, in_folder
from rlfw.training.parent import Parent
from rlfw.training.provenance import History, differences, provenance
from rlfw.training.signals import deferred_signals
from rlfw.training.sources import GIN, Sources
from rlfw.training.trainer import Trainer

_PRECISION = "run.precision"

_log = logging.getLogger(__name__)


def resume_job(
    path: Path,
    overrides: Sequence[str],
    registry: Registry,
    *,
    without_buffer: bool = False,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Resumes a run, and changes nothing in its folder until the run is restored."""
    folder = RunFolder.existing(path)
    with Journal(quiet=quiet) as journal, deferred_signals() as poll, ExitStack() as stack:
        with writing(path):
            stack.enter_context(locked(path))
        before = folder.read_summary()
        checkpoint = _newest(folder, before, buffer=not without_buffer)
        step = checkpoint.step if checkpoint else 0
        checkpointed = checkpoint.copy_of("config") if checkpoint else {}
        amended = amend_for_resume(folder.config_file, overrides, registry, checkpointed)
        config = amended.config
        _check_steps(amended, step)
        if advice := _how_to_extend(before, config.run, step):
            _log.info(f"{path} finished at step {step:,}. To go on, {advice}.")
            if keys := ", ".join(change.key for change in amended.changes):
                _log.warning(f"No step is left to take, so {keys} stayed as before.")
            return Result(path, before)

        if checkpoint and not before:
            _log.warning(f"The summary of {path} is lost. The checkpoint's copy is used.")
            before = checkpoint.copy_of("summary")
        _warn_of_lost_trackers(before, registry)
        client = stack.enter_context(client_process(config.wandb))
        changed = [change.key for change in amended.changes]
        precision = before.get("hardware", {}).get("precision")
        if precision and config.run.precision == "auto" and _PRECISION not in changed:
            config = with_precision(config, precision)  # Only its summary has the choice.
        assembly = stack.enter_context(assemble(config, folder.gin_file, typed=changed))
        config = assembly.config
        origin, history = provenance(config, assembly), History.of(before)
        restored: State = {}
        if checkpoint:
            restored, losses = _restore(assembly.trainer, checkpoint, buffer=not without_buffer)
            if step < config.run.steps:  # Otherwise it takes no step that could differ.
                history.note_inexact(*losses, *differences(before, origin))
                sampled = isinstance(assembly.trainer.demand.schedule, Sampling)
                if sampled and (without_buffer or not checkpoint.has_buffer):
                    history.buffer_lost_at.append(step)
            folder.checkpoint_store.resume_from(checkpoint, buffer=not without_buffer)
        elif parent := Parent.of(config):
            history.parent = parent.pass_on(assembly.trainer)

        if step < config.run.steps:
            _note_edits(before, origin, assembly.sources, history, folder, step)
        history.note_resume(step, _resolved(amended.changes, precision, config.run.precision))
        folder.write_config(in_folder(config, path).to_dict())
        write_text(folder.gin_file, assembly.operative_gin)
        journal.keep_in(folder.log_file)
        start = f"step {step:,}" if checkpoint else "the start, since it has no checkpoint,"
        _log.info(f"Resuming {path} from {start} to step {max(step, config.run.steps):,}.")
        job = Job(config, folder, assembly.trainer, origin, client, history, restored, callbacks)
        return job.run(poll, quiet=quiet)


def _how_to_extend(summary: dict[str, Any], run: RunSettings, step: int) -> str | None:
    """Returns None if the run has steps left to take, as one that a callback stopped has."""
    if summary.get("status") != "finished":
        return None
    if step >= run.steps:
        return "raise run.steps"
    return "raise run.stop_at, or set it to null" if has_reached(summary, run.stop_at) else None


def _resolved(typed: Sequence[Change], before: str | None, now: str) -> list[Change]:
    """Returns the changes, with that of the precision between values that `auto` has chosen."""
    precision = [] if before in (None, now) else [Change(_PRECISION, before, now)]
    return [change for change in typed if change.key != _PRECISION] + precision


def _note_edits(
    before: dict[str, Any],
    origin: dict[str, Any],
    sources: Sources,
    history: History,
    folder: RunFolder,
    step: int,
) -> None:
    """Records and copies the code that was edited. `origin` keeps the run's first gin files."""
    plugins = sound(before.get("plugins"))
    edited = changes(plugins, origin["plugins"]) | sources.changed_since(before.get("sources"))
    hashes = {record["name"]: record["sha256"] for record in plugins} | before.get("sources", {})
    if folder.gin_file.is_file():
        if reason := edited.pop(GIN, None):
            _log.warning(reason)
        origin["sources"].pop(GIN, None)
        origin["sources"] |= {GIN: hashes[GIN]} if GIN in hashes else {}
    for name, reason in edited.items():
        if step:
            history.note_edit(name, step, hashes[name], reason)
        else:
            _log.warning(reason)
    if "sources" not in before:
        sources.copy_to(folder.source_folder)
    elif edited:
        sources.copy_to(folder.source_folder / f"from-step-{step}")


def _warn_of_lost_trackers(summary: dict[str, Any], registry: Registry) -> None:
    for record in sound(summary.get("plugins")):
        for kind, _, name in (part.partition("=") for part in record["parts"]):
            if kind == "tracker" and not registry.find(kind, name):
                _log.warning(
                    f"The run goes on without a tracker. {registry.missing(kind, name, ())}"
                )


def _check_steps(amended: Amended, reached: int) -> None:
    steps = amended.config.run.steps
    if steps < reached and any(change.key == "run.steps" for change in amended.changes):
        raise UsageError(f"run.steps={steps} is below step {reached:,}, which the run has reached.")


def _newest(folder: RunFolder, summary: dict[str, Any], *, buffer: bool) -> Checkpoint | None:
    path = shlex.quote(str(folder.path))
    advice = f"To train it afresh: rlfw run --config-path {path} run.dir=NEW_FOLDER"
    try:
        checkpoint = folder.checkpoint_store.newest(buffer=buffer)
    except DamageError as error:
        with suppress(DamageError):
            if buffer and (rest := folder.checkpoint_store.newest(buffer=False)):
                advice = (
                    f"All but the buffer is whole at step {rest.step:,}, so `rlfw eval` and "
                    "`rlfw export` work. The transitions in the buffer are lost; the weights, the "
                    "optimizer and the envs are not. To go on with an empty buffer, and so not "
                    f"exactly: rlfw resume {path} --without-buffer"
                )
        raise StorageError(f"{error}\n{advice}") from error
    if checkpoint is None and (step := summary.get("checkpoint_step")):
        # Starting over would erase the metrics of a run that has only mislaid its checkpoints.
        raise StorageError(
            f"The checkpoint of step {step:,} is missing from {folder.checkpoint_store.folder}.\n"
            + advice
        )
    return checkpoint


def _restore(trainer: Trainer, checkpoint: Checkpoint, *, buffer: bool) -> tuple[State, list[str]]:
    """Restores the trainer. Returns the observers' state, and what could not be restored."""
    state = checkpoint.state()
    with fitting(checkpoint):
        if trainer.env.spec.length:
            # Changed data can change the agent's shapes too, and only the env knows the cause.
            trainer.env.set_state(section("env", state))
        losses = trainer.restore(
            state, checkpoint.buffer() if buffer and checkpoint.has_buffer else None
        )
    return {name: state[name] for name in state if not name.startswith(("env/", "agent/"))}, losses
