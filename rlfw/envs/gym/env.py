"""Steps several Gymnasium envs as one batched env, which can be saved and restored."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Camera, Description, Standardization
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import Continuous, Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.statistics import Moments
from rlfw.core.types import Array, Decision, Step
from rlfw.envs.gym import statistics
from rlfw.envs.gym.actions import MASK, ActionAdapter
from rlfw.envs.gym.making import (
    EnvFactory,
    GlobalStream,
    explain_missing_renderer,
    make_env,
    preserve_global_generators,
    wrappers,
)
from rlfw.envs.gym.observations import encoder_for
from rlfw.envs.gym.single import SingleGymEnv
from rlfw.envs.gym.statistics import WrapperStatistics
from rlfw.envs.lockstep import Lockstep
from rlfw.envs.settings import GYMNASIUM, GymnasiumSettings, GymSettings

_log = logging.getLogger(__name__)

_LONGEST_EVALUATION = 120_000
"""In steps. Without a limit, evaluating a policy that walks into a wall would never end.

It leaves room for ALE's 108,000 frames, and for a year in steps of five minutes.
"""


@dataclass(frozen=True)
class _FromTraining:
    """What an env for evaluation takes over from the envs of training."""

    options: GymnasiumSettings
    moments: list[Moments]
    longest_episode: int
    warned: set[str]


class GymEnv(Lockstep):
    """A batch of Gymnasium envs. Pictures become frames, and all else float vectors."""

    def __init__(
        self,
        settings: GymSettings,
        seed: int,
        *,
        make: EnvFactory = None,
        camera: Camera | None = None,
        trained: _FromTraining | None = None,
    ) -> None:
        self._settings, self._make = settings, make
        self._options = options = trained.options if trained else GYMNASIUM.get()
        self._frozen = trained.moments if trained else None
        self._longest_episode = trained.longest_episode if trained else 0
        self._warned = trained.warned if trained else set()
        self._evaluates = trained is not None
        self._statistics: list[WrapperStatistics] = []

        streams = [GlobalStream(derive_seed(seed, "made", row)) for row in range(settings.num_envs)]
        envs, singles = [], []
        with preserve_global_generators(), explain_missing_renderer(settings.id):
            for stream in streams:
                with stream:
                    envs.append(make_env(settings, make, camera))
            self._first_env = first = envs[0]
            self._own_limit = first.spec.max_episode_steps if first.spec else None
            self.encoder = encoder = encoder_for(first, options)
            name = settings.id if make else f"env.id={settings.id}"
            self._actions = actions = ActionAdapter(first.action_space, name)
            masks = options.action_masks and not isinstance(actions.spec, Continuous)
            for row, (env, stream) in enumerate(zip(envs, streams, strict=True)):
                stats = WrapperStatistics(env) if options.keep_statistics else None
                if stats:
                    self._statistics.append(stats)
                    if trained:
                        stats.freeze(trained.moments)
                rng = generator(seed, "episodes", row)
                singles.append(
                    SingleGymEnv(
                        env, encoder, actions, rng, stream, stats, self._is_truncated, masks=masks
                    )
                )
        spec = EnvSpec(
            observation=encoder.spec,
            action=actions.spec,
            num_envs=settings.num_envs,
            frames=encoder.frames,
            brightest=encoder.brightest,
            masked=singles[0].action_mask is not None,
        )
        super().__init__(singles, spec)

    def step(self, decision: Decision) -> Step:
        with preserve_global_generators():
            step = super().step(decision)
        for episode in step.episodes:
            self._longest_episode = max(self._longest_episode, episode.length)
        if (check := self.encoder.check) and check.past_bounds:
            warning = f"The env gave {check.past_bounds}. The agent sees it as it is."
            self._warn_once("bounds", warning)
        return step

    def _is_truncated(self, steps: int) -> bool:
        """Says whether rlfw cuts an episode off. By default, only evaluation does."""
        if self._own_limit:
            return False
        if self._options.fallback_steps:
            return steps >= self._options.fallback_steps
        if cut := self._evaluates and steps >= self._evaluation_limit:
            self._warn_once(
                "limit",
                f"An evaluation episode had not ended after {steps:,} steps, and was cut there. "
                "env.max_episode_steps sets another limit.",
            )
        return cut

    @property
    def _evaluation_limit(self) -> int:
        return max(_LONGEST_EVALUATION, self._longest_episode + 1)

    def _warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            _log.warning(warning)

    def spawn_filmed(self, camera: Camera, seed: int) -> "GymEnv":
        return self.spawn(seed, camera)

    def spawn(self, seed: int, camera: Camera | None = None) -> "GymEnv":
        trained = _FromTraining(self._options, self._moments(), self._longest_episode, self._warned)
        settings = dataclasses.replace(self._settings, num_envs=1)
        return GymEnv(settings, seed, make=self._make, camera=camera, trained=trained)

    def _moments(self) -> list[Moments]:
        return statistics.pooled(self._statistics) if self._frozen is None else self._frozen

    def action_mask_in(self, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], Mapping) and MASK in given[0]:
            return [row[MASK] for row in given]
        return given.get(MASK) if isinstance(given, Mapping) else None

    def own_action(self, action: Array) -> Any:
        return self._actions(action)

    def standardization(self) -> Standardization | None:
        return self._statistics[0].standardization(self._moments()) if self._statistics else None

    def get_state(self) -> State:
        pooled = prefixed("pooled", statistics.as_state(self._moments()))
        return super().get_state() | pooled | {"longest_episode": self._longest_episode}

    def set_state(self, state: State) -> None:
        self._longest_episode = state.get("longest_episode", 0)
        with preserve_global_generators():
            super().set_state(state)

    def set_evaluation_state(self, state: State) -> None:
        self._longest_episode = state.get("longest_episode", 0)
        if self._statistics:
            saved = statistics.from_state(section("pooled", state))
            if [one.mean.shape for one in saved] != [one.mean.shape for one in self._moments()]:
                raise UsageError(
                    f"{self._settings.id} has other NormalizeObservation or NormalizeReward "
                    "wrappers than the env that the policy was trained on. Use the same ones."
                )
            self._frozen = saved

    def origins(self) -> tuple[list[str], list[type]]:
        env = self._first_env
        entry = env.spec and env.spec.entry_point
        maker = entry.partition(":")[0] if isinstance(entry, str) else entry and entry.__module__
        classes = [base for one in (*wrappers(env), env.unwrapped) for base in type(one).__mro__]
        return [name for name in (self._settings.module, maker) if name], classes

    def describe(self) -> Description:
        settings = self._settings
        limit = self._own_limit or self._options.fallback_steps or self._evaluation_limit
        arguments = "".join(f", {name}={value}" for name, value in settings.kwargs.items())
        steps = [self.encoder.recipe]
        if any(one.normalizes_observations for one in self._statistics):
            steps.insert(0, "Leave out NormalizeObservation. The model has its statistics.")
        discrete = isinstance(self.spec.action, Discrete)
        return Description(
            protocol=f"{settings.id}{arguments}, at most {limit:,} steps",
            preprocessing={
                "observation_space": str(self._first_env.observation_space),
                "steps": steps,
                **({} if discrete else {"action_space": str(self._first_env.action_space)}),
            },
            actions=list(map(self._actions, range(self.spec.num_actions))) if discrete else None,
        )
