"""Steps several Gymnasium envs as one batched env, which can be saved and restored."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from rlfw.core.errors import MisfitError
from rlfw.core.extensions import Camera, Description, Standardization
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import Continuous, Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.statistics import Moments
from rlfw.core.types import Array, Observation, Values
from rlfw.envs.gym import statistics
from rlfw.envs.gym.actions import MASK, ActionAdapter
from rlfw.envs.gym.making import (
    AnyEnv,
    EnvFactory,
    GlobalStream,
    explain_missing_renderer,
    make_env,
    preserve_global_generators,
    register_again,
    workers_worth_having,
    wrappers,
)
from rlfw.envs.gym.observations import encoder_for
from rlfw.envs.gym.single import SingleGymEnv
from rlfw.envs.gym.statistics import WrapperStatistics
from rlfw.envs.lockstep import LocalEnvs, Lockstep, Outcome
from rlfw.envs.settings import GYMNASIUM, GymnasiumSettings, GymSettings
from rlfw.envs.workers import WorkerEnvs, count_workers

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
        rows: range | None = None,
    ) -> None:
        """A worker makes only its own `rows` of the batch."""
        self._settings, self._make, self._seed = settings, make, seed
        self._options = options = trained.options if trained else GYMNASIUM.get()
        self._frozen = trained.moments if trained else None
        self._longest_episode = trained.longest_episode if trained else 0
        self._warned = trained.warned if trained else set()
        self._evaluates = trained is not None
        self._statistics: list[WrapperStatistics] = []

        def made(row: int) -> tuple[int, AnyEnv, GlobalStream]:
            stream = GlobalStream(derive_seed(seed, "made", row))
            with stream:
                return row, make_env(settings, make, camera), stream

        own = rows or range(settings.num_envs)
        with preserve_global_generators(), explain_missing_renderer(settings.id):
            envs = [made(own[0])]
            self.first_env = first = envs[0][1]
            worth_it = workers_worth_having(first, len(own))
            workers = 0 if rows else count_workers(settings.workers, len(own), worth_it)
            # With workers, the first env is here only to be asked about its spaces and wrappers.
            envs += [] if workers else map(made, own[1:])
            self._own_limit = first.spec.max_episode_steps if first.spec else None
            self.encoder = encoder = encoder_for(first, options)
            name = settings.id if make else f"env.id={settings.id}"
            self._actions = ActionAdapter(first.action_space, name)
            singles = [self._started(*one) for one in envs]
        spec = EnvSpec(
            observation=encoder.spec,
            action=self._actions.spec,
            num_envs=len(own),
            frames=encoder.frames,
            brightest=encoder.brightest,
            masked=singles[0].action_mask is not None,
        )
        self._local = LocalEnvs(singles)
        registered = gymnasium.registry.get(first.spec.id) if first.spec else None
        in_worker = functools.partial(_in_worker, settings, seed, make, options, registered)
        super().__init__(WorkerEnvs(in_worker, spec, workers) if workers else self._local, spec)

    @property
    def recipe(self) -> GymSettings | None:
        """The settings that make this env again, unless a plugin's function made it."""
        return None if self._make else self._settings

    def _started(self, row: int, env: AnyEnv, stream: GlobalStream) -> SingleGymEnv:
        options, actions = self._options, self._actions
        stats = WrapperStatistics(env) if options.keep_statistics else None
        if stats:
            self._statistics.append(stats)
            if self._frozen is not None:
                stats.freeze(self._frozen)
        rng = generator(self._seed, "episodes", row)
        masks = options.action_masks and not isinstance(actions.spec, Continuous)
        return SingleGymEnv(
            env, self.encoder, actions, rng, stream, stats, self._is_truncated, masks=masks
        )

    def _step(self, actions: Any) -> tuple[list[Outcome], Observation]:
        with preserve_global_generators():
            outcomes, reached = super()._step(actions)
        for outcome in outcomes:
            if outcome.episode:
                self._longest_episode = max(self._longest_episode, outcome.episode.length)
            if outcome.past_bounds:
                warning = f"The env gave {outcome.past_bounds}. The agent sees it as it is."
                self._warn_once("bounds", warning)
        return outcomes, reached

    def close(self) -> None:
        self.group.close()
        if self.group is not self._local:
            self._local.close()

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
        settings = dataclasses.replace(self._settings, num_envs=1, workers=0)
        return GymEnv(settings, seed, make=self._make, camera=camera, trained=trained)

    def _moments(self) -> list[Moments]:
        if self._frozen is None and self._statistics and self._statistics[0].moments():
            return statistics.pooled(self.group.each(SingleGymEnv.moments))
        return self._frozen or []

    def action_mask_in(self, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], Mapping) and MASK in given[0]:
            return [row[MASK] for row in given]
        return given.get(MASK) if isinstance(given, Mapping) else None

    def own_action(self, action: Array) -> Any:
        return self._actions(action)

    def agents_action(self, action: Any) -> Array:
        return self._actions.inverse(action)

    def own_observation(self, values: Values) -> Any:
        return self.encoder.decode(values)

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
            self._frozen = self._saved_moments(state)

    def start_from(self, state: State) -> list[str]:
        """Goes on from the statistics of another run's normalising wrappers."""
        if self._statistics and "pooled/counts" in state and (saved := self._saved_moments(state)):
            envs = self.spec.num_envs
            share = [Moments(one.count / envs, one.mean, one.variance) for one in saved]
            with preserve_global_generators():
                self.group.each(SingleGymEnv.start_with, [share] * envs)
        return []

    def _saved_moments(self, state: State) -> list[Moments]:
        saved = statistics.from_state(section("pooled", state))
        own = self._statistics[0].moments()
        if [one.mean.shape for one in saved] != [one.mean.shape for one in own]:
            raise MisfitError(
                f"{self._settings.id} has other NormalizeObservation or NormalizeReward "
                "wrappers than the env that the policy was trained on. Use the same ones."
            )
        return saved

    def origins(self) -> tuple[list[str], list[type]]:
        env = self.first_env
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
                "observation_space": str(self.first_env.observation_space),
                "steps": steps,
                **({} if discrete else {"action_space": str(self.first_env.action_space)}),
            },
            actions=list(map(self._actions, range(self.spec.num_actions))) if discrete else None,
        )


def _in_worker(
    settings: GymSettings,
    seed: int,
    make: EnvFactory,
    options: GymnasiumSettings,
    registered: gymnasium.envs.registration.EnvSpec | None,
    rows: range,
) -> GymEnv:
    GYMNASIUM.set(options)
    if registered:  # The user's script may have registered the id, and a worker does not run that.
        register_again(settings, registered)
    return GymEnv(settings, seed, make=make, rows=rows)
