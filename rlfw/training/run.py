"""Starts a new run from a composed config."""

import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack

from rlfw.config.composition import Composed
from rlfw.config.idle import DOUBLE
from rlfw.config.registry import records
from rlfw.storage.files import write_text
from rlfw.storage.new_folder import reserve_folder
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.journal import Journal
from rlfw.tracking.tracker import TrackerMakers
from rlfw.tracking.wandb import client_process
from rlfw.training.assembly import assemble
from rlfw.training.callbacks import Callback
from rlfw.training.dashboards import with_wandb_home
from rlfw.training.job import Job, Result, in_folder
from rlfw.training.parent import Parent
from rlfw.training.provenance import History, provenance
from rlfw.training.signals import deferred_signals

_log = logging.getLogger(__name__)


def run_job(
    composed: Composed,
    extra_trackers: TrackerMakers | None = None,
    *,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains a new run. It saves the config before the slow start-up, so a kill there resumes."""
    config, choices = with_wandb_home(composed.config), composed.choices
    label = re.sub(r"[^\w-]", "-", f"{choices['env']}_{choices['agent']}")
    with Journal(quiet=quiet) as journal, deferred_signals() as poll, ExitStack() as stack:
        parent = Parent.of(config)
        reserved = stack.enter_context(reserve_folder(config.run.dir, label))
        folder = RunFolder(reserved.path)
        with reserved.removed_on_failure():
            folder.write_config(in_folder(config, folder.path).to_dict())
            folder.write_summary(
                {"status": "running", "steps": 0, "plugins": records(config.parts)}
            )
            parts = " ".join(f"{group}={name}" for group, name in choices.items())
            _log.info(f"{parts} seed={config.seed}")
            client = stack.enter_context(client_process(config.wandb))
            assembly = stack.enter_context(assemble(config, typed=composed.typed, asked=[DOUBLE]))
            for ignored in assembly.unread.values():
                _log.warning(f"By default, {ignored}")
            config = assembly.config
            history = History(parent=parent.pass_on(assembly.trainer) if parent else None)
            folder.write_config(in_folder(config, folder.path).to_dict())
            write_text(folder.gin_file, assembly.operative_gin)
            journal.keep_in(folder.log_file)
        assembly.sources.copy_to(folder.source_folder)
        _log.info(f"Training for {config.run.steps:,} steps in {folder.path}")
        origin = provenance(config, assembly)
        job = Job(config, folder, assembly.trainer, origin, client, history, callbacks=callbacks)
        return job.run(poll, extra_trackers, quiet=quiet)
