"""Scores a saved policy, and films it."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from rlfw.core.errors import UsageError
from rlfw.core.estimate import Estimate, mean_with_interval
from rlfw.core.extensions import Description, Filmable
from rlfw.core.run_settings import EvalSettings
from rlfw.core.seeding import derive_seed
from rlfw.core.types import Episode
from rlfw.tracking.video import recording
from rlfw.training.evaluation import evaluate, evaluation_seed
from rlfw.training.saved_policy import SavedPolicy


@dataclass(frozen=True)
class Score:
    episodes: list[Episode]
    task: Description

    @property
    def mean_return(self) -> Estimate:
        return mean_with_interval([episode.score for episode in self.episodes])

    @property
    def human_normalized(self) -> Estimate | None:
        if not (baselines := self.task.baselines):
            return None
        return mean_with_interval([baselines.normalize(one.score) for one in self.episodes])


def score(saved: SavedPolicy, episodes: int | None = None, video: Path | None = None) -> Score:
    """The final policy meets the episodes of the run's own last evaluation. The first is filmed."""
    config = saved.amended.config
    count = episodes or config.eval.episodes or EvalSettings().episodes
    seed = evaluation_seed(config.seed, saved.checkpoint.step)
    if saved.kind == "best":
        # The episodes that picked it would flatter it.
        seed = derive_seed(seed, "again")
    with saved.built() as (env, agent), contextlib.ExitStack() as stack:
        filmed = None
        if video:
            if not isinstance(env, Filmable):
                raise UsageError(f"--video: env={config.env.part.name} has no pictures to record.")
            filmed = functools.partial(env.spawn_filmed, stack.enter_context(recording(video)))
        played = evaluate(agent.policy(seed), env, count, seed, spawn_first=filmed)
        return Score(played, saved.describe(env))
