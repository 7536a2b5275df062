"""LinUCB (Li et al. 2010) and linear Thompson sampling (Agrawal and Goyal 2013)."""

from abc import abstractmethod
from collections.abc import Mapping
from types import ModuleType

import numpy as np

from rlfw.agents.bandit.base import BanditAgent, Question, Rows
from rlfw.agents.bandit.exploration import Menu, Spread
from rlfw.agents.bandit.regression import ByArm, Shared
from rlfw.agents.bandit.settings import LinearSettings, LinearTSSettings
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Learned

_CHUNK_ROWS = 4096


class _LinearBandit(BanditAgent):
    """Regresses on `[context, 1]` by arm, or else on its products with `[arm features, 1]`."""

    def __init__(
        self, settings: LinearSettings, env: EnvSpec, seed: int, device: Device, width: int = 0
    ) -> None:
        self._size = settings.features(env)
        super().__init__(settings, env, seed, max(width, self._size))
        self._settings = settings
        kind = Shared if env.arm_features else ByArm
        self._regression = kind(self._size, self._slots.capacity, settings.ridge)

    @abstractmethod
    def _explore(self, menu: Menu, mean: Array, spread: Spread) -> Array: ...

    def _answer(self, question: Question) -> tuple[Array, Array]:
        xp = question.menu.xp
        features, arms = _factors(question.contexts, question.arm_features, xp)
        if self._env.arm_features:
            features = features[:, None] * arms
        mean, spread = self._regression.predict(features, question.slots, xp)
        return mean, self._explore(question.menu, mean, spread)

    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        self._regression.fade(self._settings.discount**days)
        self._regression.forget(reused)
        for start in range(0, len(rows.action), _CHUNK_ROWS):
            context, action, arm, reward = rows.take(slice(start, start + _CHUNK_ROWS))
            features, slot = np.multiply(*_factors(context, arm)), self._slots.find(action)
            self._regression.add(features, slot, reward, np.ones(len(action)))
        self._regression.solve()
        return Learned(updates=1)

    def weights(self) -> Mapping[str, Array]:
        return self._regression.get_state()

    def _model_state(self) -> State:
        return prefixed("regression", self._regression.get_state())

    def _set_model_state(self, state: State) -> None:
        self._regression.set_state(section("regression", state))


class LinUCB(_LinearBandit):
    def _explore(self, menu: Menu, mean: Array, spread: Spread) -> Array:
        return menu.upper_bound(mean, spread, self._settings.alpha)


class LinearTS(_LinearBandit):
    def __init__(self, settings: LinearTSSettings, env: EnvSpec, seed: int, device: Device) -> None:
        super().__init__(settings, env, seed, device, width=settings.samples)
        self._samples = settings.samples

    def _explore(self, menu: Menu, mean: Array, spread: Spread) -> Array:
        alpha = self._settings.alpha
        return menu.thompson(mean, spread, alpha, self._samples, self._posterior_seed)


def _factors(contexts: Array, arms: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """A row of the one times a row of the other is `[context, 1]` times `[arm, 1]`, flattened."""
    contexts, arms = (
        xp.pad(xp.asarray(rows, np.float64), [(0, 0), (0, 1)], "constant", constant_values=1)
        for rows in (contexts, arms)
    )
    left, right = np.divmod(np.arange(contexts.shape[1] * arms.shape[1]), arms.shape[1])
    return xp.take(contexts, left, axis=1), xp.take(arms, right, axis=1)
