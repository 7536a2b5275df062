"""An env that replays recorded episodes, so that any replay buffer and agent can learn them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.protocols import Env
from rlfw.core.seeding import generator
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Decision, Observation, Step, map_arrays
from rlfw.envs.dataset.episodes import RecordedEpisode, RecordedEpisodes
from rlfw.envs.dataset.files import Dataset
from rlfw.envs.dataset.task import missing_task, refuse_normalizing, task_of
from rlfw.envs.settings import DatasetSettings


class DatasetEnv:
    """Each row plays one episode after another, whatever the agent chooses.

    The episodes come in a new random order in each pass, and passes follow without end. So a
    buffer that is smaller than the data holds a random part of it, which keeps changing.
    """

    def __init__(self, settings: DatasetSettings, seed: int) -> None:
        if not settings.path:
            raise UsageError("env=dataset needs env.path=FOLDER, as rlfw eval --record writes it.")
        datasets = [*map(Dataset.open, settings.path)]
        self._episodes = episodes = RecordedEpisodes(datasets)
        self.task = task_of(datasets[0], settings, seed)
        """The live env in which the policy is evaluated, and later played."""
        self.why_no_evaluation = None if self.task else missing_task(datasets[0])
        encoder = episodes.encoder
        self.spec = EnvSpec(
            observation=encoder.spec,
            action=episodes.actions.spec,
            num_envs=settings.num_envs,
            frames=encoder.frames,
            brightest=encoder.brightest,
            masked=episodes.masked or bool(self.task and self.task.spec.masked),
            recorded=True,
        )
        if self.task:
            _check_task(self.task, self.spec, datasets[0])
        self._order = functools.lru_cache(1)(
            lambda number: generator(seed, "order", number).permutation(len(episodes))
        )
        self._begun = 0
        self._numbers, self._places = np.zeros((2, settings.num_envs), np.int64)
        self._playing = [*map(self._begin, range(settings.num_envs))]

    def _begin(self, row: int) -> RecordedEpisode:
        passes, place = divmod(self._begun, len(self._episodes))
        self._begun += 1
        self._numbers[row], self._places[row] = self._order(passes)[place], 0
        return self._episodes.read(int(self._numbers[row]))

    def _column(self, of_episode: Callable[[RecordedEpisode], Any]) -> Any:
        """Gathers each row's present entry from its episode's array, or named arrays."""

        def gathered(*arrays: Array) -> Array:
            return np.array([one[place] for one, place in zip(arrays, self._places, strict=True)])

        return map_arrays(gathered, *map(of_episode, self._playing))

    def observe(self) -> Observation:
        mask = None
        if self._episodes.masked:
            mask = self._column(lambda episode: episode.masks)
        elif self.spec.masked:  # The data has none, and the live env's apply in evaluation.
            mask = np.ones((self.spec.num_envs, *self.spec.mask_array.shape), bool)
        return Observation(self._column(lambda episode: episode.observations), action_mask=mask)

    def step(self, decision: Decision) -> Step:
        action = self._column(lambda episode: episode.actions)
        reward = self._column(lambda episode: episode.rewards)
        terminated = self._column(lambda episode: episode.terminations)
        self._places += 1
        reached = self.observe()
        ended = self._places == [len(episode.rewards) for episode in self._playing]
        for row in np.flatnonzero(ended).tolist():
            self._playing[row] = self._begin(row)
        return Step(
            action=action,
            propensity=np.full(len(action), np.nan, np.float32),
            reward=reward,
            terminated=terminated,
            truncated=ended & ~terminated,
            next_observation=reached.values,
            next_action_mask=reached.action_mask,
        )

    def spawn(self, seed: int) -> Env:
        if not self.task:
            raise UsageError(str(self.why_no_evaluation))
        return self.task.spawn(seed)

    def estimates(self) -> dict[str, Any]:
        episodes = self._episodes
        return {
            "dataset": {
                "episodes": len(episodes),
                "steps": episodes.steps,
                "mean_return": episodes.mean_return,
            }
        }

    def get_state(self) -> State:
        own = {"begun": self._begun, "numbers": self._numbers.copy(), "places": self._places.copy()}
        return (self.task.get_state() if self.task else {}) | own

    def set_state(self, state: State) -> None:
        numbers, places = state["numbers"].copy(), state["places"].copy()
        playing = [self._episodes.read(n) for n in numbers.tolist() if n < len(self._episodes)]
        lengths = [len(episode.rewards) for episode in playing]
        if len(lengths) < len(places) or (places >= lengths).any():
            raise UsageError("The data in env.path has changed since the run was saved.")
        self._begun, self._numbers, self._places = state["begun"], numbers, places
        self._playing = playing

    def close(self) -> None:
        if self.task:
            self.task.close()


def _check_task(task: Env, recorded: EnvSpec, dataset: Dataset) -> None:
    refuse_normalizing(task)
    for name in ("observation", "action"):
        if (live := getattr(task.spec, name)) != (own := getattr(recorded, name)):
            raise UsageError(
                f"An {name} is {own!r} in {dataset.path}, and {live!r} in the env to evaluate in. "
                "Name an env that fits the data, with env.id."
            )
