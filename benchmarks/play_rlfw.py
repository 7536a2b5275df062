"""rlfw's side of a race: `python -m benchmarks.play_rlfw WARM_UP OVERRIDE...`, as a whole job."""

import sys
import tempfile
from pathlib import Path

from benchmarks.turns import Player
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.tracking.tracker import Row
from rlfw.training.run import run_job


class _PlayingTracker(Player):
    def log(self, row: Row) -> None:
        """Only steps are timed."""

    def close(self) -> None:
        """It holds nothing."""


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*sys.argv[2:], "eval.episodes=0", f"run.dir='{folder}'"]
        job = Composer(default_registry(working_folder=Path(__file__).parent)).compose(overrides)
        run_job(job, {"The race": lambda: _PlayingTracker(int(sys.argv[1]), job.config.run.steps)})
