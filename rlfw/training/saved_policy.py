"""Loads and scores a run's final or best policy, without its buffer or a change to its folder."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from rlfw.config.plugins import changes, sound
from rlfw.config.registry import Registry, records
from rlfw.config.saved import Amended, amend_for_playing
from rlfw.core.errors import NotRestoredError, UsageError
from rlfw.core.extensions import Camera, Described, Description, Preprocessing
from rlfw.core.protocols import Agent, Env
from rlfw.core.run_settings import EvalSettings
from rlfw.core.seeding import derive_seed
from rlfw.core.state import State, section
from rlfw.core.statistics import Estimate, mean_with_interval
from rlfw.core.types import Episode
from rlfw.storage.checkpoint import Checkpoint
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.video import recording
from rlfw.training.assembly import assemble_player, fitting
from rlfw.training.evaluation import evaluate, evaluation_seed
from rlfw.training.sources import sources_of

_log = logging.getLogger(__name__)


@runtime_checkable
class Filmable(Protocol):
    """An env that can be watched."""

    def spawn_filmed(self, camera: Camera, seed: int) -> Env:
        """Plays as `spawn(seed)` does, and shows `camera` each picture."""


@dataclass(frozen=True)
class SavedPolicy:
    folder: RunFolder
    amended: Amended
    checkpoint: Checkpoint
    state: State
    kind: str
    """`best`, `final`, or `latest` if the run has not finished."""

    @classmethod
    def read(cls, path: Path, overrides: Sequence[str], registry: Registry, *, best: bool) -> Self:
        """Reads a run's policy, without TensorFlow and without a lock: the run may be under way."""
        folder = RunFolder.existing(path)
        # A policy need not play where it was trained.
        amended = amend_for_playing(folder.config_file, ["device=auto", *overrides], registry)
        checkpoint = folder.checkpoint_store.newest("best" if best else "step", buffer=False)
        if checkpoint is None:
            raise UsageError(
                f"{path} has no best policy, since it was never evaluated. Leave out --best."
                if best
                else f"{path} has no checkpoint yet. Wait for one, or use rlfw resume."
            )
        summary = folder.read_summary()
        for change in changes(
            sound(summary.get("plugins")), records(amended.config.parts)
        ).values():
            _log.warning(change)
        final = (summary.get("status"), summary.get("steps")) == ("finished", checkpoint.step)
        kind = "best" if best else "final" if final else "latest"
        return cls(folder, amended, checkpoint, checkpoint.state(), kind)

    @contextlib.contextmanager
    def built(self, *, plain_cpu: bool = False) -> Iterator[tuple[Env, Agent]]:
        """Builds the env and the agent. With `plain_cpu`, graphs are dense float32, without XLA."""
        config = self.amended.config
        if plain_cpu:
            run = dataclasses.replace(
                config.run, xla=False, distinct_patches=False, precision="float32"
            )
            config = dataclasses.replace(config, device="cpu", run=run)
        with assemble_player(config, self.folder.gin_file) as (env, agent):
            overridden = [change.key for change in self.amended.changes]
            before = self.folder.read_summary().get("sources")
            for change in sources_of(config, env).changed_since(before, overridden).values():
                _log.warning(change)
            with fitting(self.checkpoint):
                agent.set_state(section("agent", self.state))
                # An env passes its state on to those that it spawns, as a drifting bandit does.
                changed = any(key.startswith("env.") for key in overridden)
                if isinstance(env, Preprocessing):
                    env.set_evaluation_state(section("env", self.state))
                elif not (changed and env.spec.sequential):
                    with contextlib.suppress(NotRestoredError):
                        env.set_state(section("env", self.state))
            yield env, agent

    def describe(self, env: Env) -> Description:
        if isinstance(env, Described):
            return env.describe()
        return Description(protocol=f"env={self.amended.config.env.part.name}")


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


def score(
    saved: SavedPolicy,
    episodes: int | None = None,
    video: Path | None = None,
    record: Path | None = None,
) -> Score:
    """Evaluates a policy, the final one on the episodes of the run's own last evaluation.

    With `video`, the first episode is filmed. With `record`, all are written as a data set.
    """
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
        recorder = None
        if record:
            from rlfw.envs.dataset import recording as data_set  # It imports every kind of env.

            name = f"rlfw {config.agent.part.name}, step {saved.checkpoint.step}"
            recorder = stack.enter_context(data_set.recording(env, record, name))
        policy = agent.policy(seed)
        played = evaluate(policy, env, count, seed, spawn_first=filmed, record=recorder)
        return Score(played, saved.describe(env))
