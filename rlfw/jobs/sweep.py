"""Runs every combination of a sweep's values, one job after another."""

import dataclasses
import gc
from collections.abc import Sequence
from pathlib import Path

from rlfw.config.composition import Composer
from rlfw.core.errors import UsageError
from rlfw.jobs.assembly import assemble
from rlfw.jobs.job import Result, in_folder
from rlfw.jobs.run import run_job
from rlfw.storage.claims import check_unused, claimed
from rlfw.storage.files import write_text
from rlfw.storage.run_folder import SWEEP, to_yaml
from rlfw.storage.versions import FORMAT_VERSION


def run_sweep(composer: Composer, overrides: Sequence[str]) -> list[Result]:
    """Checks every job before the first one starts. Job N's folder is `run.dir/N`."""
    lines = composer.expand(overrides)
    jobs = [composer.compose(line) for line in lines]
    shared = {
        (
            job.config.run.dir,
            job.config.device,
            job.config.run.threads,
            job.config.run.deterministic,
        )
        for job in jobs
    }
    if len(shared) > 1:
        raise UsageError(
            "A sweep's jobs share one folder and one process, so they cannot differ in run.dir, "
            "device, run.threads or run.deterministic. Start one sweep for each value."
        )
    requested = jobs[0].config.run.dir
    if requested:
        for name in ("", *map(str, range(len(jobs)))):
            check_unused(Path(requested).expanduser() / name)
    # Jobs that differ only in their seed stand or fall together.
    distinct = {repr(dataclasses.replace(job.config, seed=0)): job.config for job in jobs}
    for config in distinct.values():
        with assemble(config):
            pass

    with claimed(requested, "sweep") as claim:
        folder = claim.path
        record = {"format_version": FORMAT_VERSION, "overrides": list(overrides)}
        write_text(folder / SWEEP, to_yaml(record))
    results = []
    for number, (line, job) in enumerate(zip(lines, jobs, strict=True)):
        print(f"Job {number + 1} of {len(jobs)}: {' '.join(line)}", flush=True)
        config = in_folder(job.config, folder / str(number))
        if config.checkpoint.buffer == "auto":
            checkpoint = dataclasses.replace(config.checkpoint, buffer="until_finished")
            config = dataclasses.replace(config, checkpoint=checkpoint)
        results.append(run_job(dataclasses.replace(job, config=config)))
        gc.collect()  # The job's buffer must go before the next one asks how much memory is free.
    return results
