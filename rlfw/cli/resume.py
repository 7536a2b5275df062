"""`rlfw resume`: continues a run or a sweep."""

import os

from rlfw.cli.arguments import saved_run_parser
from rlfw.config.discovery import registry_for
from rlfw.core.errors import UsageError
from rlfw.storage.run_folder import SWEEP
from rlfw.training.resume import resume_job


def main(arguments: list[str]) -> None:
    parser = saved_run_parser(
        "resume",
        "Continue a run from its newest intact checkpoint, or a sweep's unfinished jobs.",
        overrides="such as run.steps=2e7 to extend it; for a sweep also seed=3,4 or launcher=NAME",
    )
    parser.add_argument(
        "--without-buffer",
        action="store_true",
        help="start with an empty buffer, if the saved one is damaged; the resume is not exact",
    )
    flags = parser.parse_intermixed_args(arguments)
    folder, overrides, registry = flags.folder, flags.overrides, registry_for(flags.folder)
    if not os.path.isfile(folder / SWEEP):  # noqa: PTH113 - `is_file` raises where it may not look.
        resume_job(folder, overrides, registry, without_buffer=flags.without_buffer)
    elif flags.without_buffer:
        raise UsageError(
            f"--without-buffer is for one job. Name its folder, such as {folder / '0'}."
        )
    else:
        from rlfw.sweeps.sweep import resume_sweep

        resume_sweep(folder, overrides, registry)
