"""Steps several Gymnasium envs together, and spawns the ones that evaluation plays."""

import dataclasses
import logging
from dataclasses import dataclass

from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Camera, Description, Standardization
from rlfw.core.moments import Moments
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Decision, Step
from rlfw.envs.gym import statistics
from rlfw.envs.gym.encoding import encoder_for
from rlfw.envs.gym.game import GymGame
from rlfw.envs.gym.making import Filmed, Maker, drawing_needed, make_env, wrappers
from rlfw.envs.gym.randomness import GlobalStream, global_generators_kept
from rlfw.envs.lockstep import Lockstep
from rlfw.envs.settings import GYMNASIUM, GymnasiumSettings, GymSettings

_log = logging.getLogger(__name__)

_LONGEST_EVALUATION = 120_000
"""Steps. Without a limit, evaluating a policy that walks into a wall would never end.

It leaves room for ALE's 108,000 frames, and for a year in steps of five minutes.
"""


@dataclass(frozen=True)
class _Trained:
    """What an env for evaluation takes over from those of training."""

    rules: GymnasiumSettings
    moments: list[Moments]
    longest_episode: int
    notices: set[str]


class GymEnv(Lockstep):
    """Pictures become frames; all else a vector, with discrete values one-hot."""

    def __init__(
        self,
        settings: GymSettings,
        seed: int,
        *,
        make: Maker = None,
        camera: Camera | None = None,
        trained: _Trained | None = None,
    ) -> None:
        self._settings, self._make = settings, make
        self._rules = rules = trained.rules if trained else GYMNASIUM.get()
        self._frozen = trained.moments if trained else None
        self._longest_episode = trained.longest_episode if trained else 0
        self._notices = trained.notices if trained else set()
        self._evaluates = trained is not None
        self._statistics: list[statistics.WrapperStatistics] = []

        streams = [GlobalStream(derive_seed(seed, "made", row)) for row in range(settings.num_envs)]
        envs, games = [], []
        with global_generators_kept(), drawing_needed(settings.id):
            for stream in streams:
                with stream:
                    envs.append(
                        Filmed(settings, camera, make) if camera else make_env(settings, make)
                    )
            self._first_env = first = envs[0]
            self._own_limit = first.spec.max_episode_steps if first.spec else None
            self.encoder = encoder = encoder_for(first, rules)
            for row, (env, stream) in enumerate(zip(envs, streams, strict=True)):
                kept = statistics.WrapperStatistics(env) if rules.keep_statistics else None
                if kept:
                    self._statistics.append(kept)
                    if trained:
                        kept.freeze(trained.moments)
                rng = generator(seed, "episodes", row)
                games.append(GymGame(env, encoder, rng, stream, kept, self._is_cut))

        assert isinstance(first.action_space, spaces.Discrete)
        self._first_action = int(first.action_space.start)
        self.spec = EnvSpec(
            observation=encoder.spec,
            num_actions=int(first.action_space.n),
            num_envs=settings.num_envs,
            frames=encoder.frames,
            brightest=encoder.brightest,
        )
        super().__init__(games, self.spec.num_actions)

    def step(self, decision: Decision) -> Step:
        with global_generators_kept():
            step = super().step(decision)
        for episode in step.episodes:
            self._longest_episode = max(self._longest_episode, episode.length)
        if (check := self.encoder.check) and check.past_bounds:
            self._notify("bounds", f"The env gave {check.past_bounds}. The agent sees it as it is.")
        return step

    def _is_cut(self, steps: int) -> bool:
        """Training leaves an episode's end to the env."""
        if self._own_limit:
            return False
        if self._rules.fallback_steps:
            return steps >= self._rules.fallback_steps
        if cut := self._evaluates and steps >= self._evaluation_limit:
            self._notify(
                "limit",
                f"An evaluation episode had not ended after {steps:,} steps, and was cut there. "
                "env.max_episode_steps sets another limit.",
            )
        return cut

    @property
    def _evaluation_limit(self) -> int:
        return max(_LONGEST_EVALUATION, self._longest_episode + 1)

    def _notify(self, subject: str, warning: str) -> None:
        if subject not in self._notices:
            self._notices.add(subject)
            _log.warning(warning)

    def spawn(self, seed: int) -> "GymEnv":
        return self._spawned(seed, None)

    def spawn_filmed(self, camera: Camera, seed: int) -> "GymEnv":
        return self._spawned(seed, camera)

    def _spawned(self, seed: int, camera: Camera | None) -> "GymEnv":
        trained = _Trained(self._rules, self._moments(), self._longest_episode, self._notices)
        settings = dataclasses.replace(self._settings, num_envs=1)
        return GymEnv(settings, seed, make=self._make, camera=camera, trained=trained)

    def _moments(self) -> list[Moments]:
        return statistics.pooled(self._statistics) if self._frozen is None else self._frozen

    def standardization(self) -> Standardization | None:
        return self._statistics[0].standardization(self._moments()) if self._statistics else None

    def get_state(self) -> State:
        pooled = prefixed("pooled", statistics.as_state(self._moments()))
        return super().get_state() | pooled | {"longest_episode": self._longest_episode}

    def set_state(self, state: State) -> None:
        self._longest_episode = state.get("longest_episode", 0)
        with global_generators_kept():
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
        limit = self._own_limit or self._rules.fallback_steps or self._evaluation_limit
        arguments = "".join(f", {name}={value}" for name, value in settings.kwargs.items())
        steps = [self.encoder.recipe]
        if any(one.normalizes_observations for one in self._statistics):
            steps.insert(0, "Leave out NormalizeObservation. The model has its statistics.")
        return Description(
            protocol=f"{settings.id}{arguments}, at most {limit:,} steps",
            preprocessing={
                "observation_space": str(self._first_env.observation_space),
                "steps": steps,
            },
            actions=[self._first_action + n for n in range(self.spec.num_actions)],
        )
