"""`rlfw resume`: goes on with a run."""

from rlfw.cli.arguments import saved_run_parser
from rlfw.config.builtin import default_registry
from rlfw.jobs.resume import resume_job


def main(arguments: list[str]) -> None:
    parser = saved_run_parser(
        "resume",
        "Go on with a run from its newest whole checkpoint, with its saved config.",
        overrides="such as run.steps=2e7, which extends it",
    )
    parser.add_argument(
        "--without-buffer",
        action="store_true",
        help="start with an empty buffer, if the saved one is damaged; the resume is not exact",
    )
    flags = parser.parse_intermixed_args(arguments)
    resume_job(
        flags.folder, flags.overrides, default_registry(), without_buffer=flags.without_buffer
    )
