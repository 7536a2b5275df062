"""A shop in a closed loop: 8 offers, 4 segments, 4,000 rows a day and 2% clicks."""

from collections.abc import Iterator

import numpy as np

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.core.run_settings import RunSettings
from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.types import Arms, Array, Batch, Observation
from rlfw.daily.config import DailyConfig
from rlfw.machine.devices import start_tensorflow

_OFFERS, _SEGMENTS, _ROWS, _DAYS, _SEEDS = 8, 4, 4000, 20, 8
_SPEC = EnvSpec(
    observation=ArraySpec((_SEGMENTS + 1,)),
    num_actions=_OFFERS,
    num_envs=_ROWS,
    sequential=False,
    changing_arms=True,
)
_CASES = {
    "swap": [f"agent.discount={discount}" for discount in ("null", 1, 0.7, 0.4)],
    "revenue": ["agent.outliers=share", "agent.outliers=keep"],
}


def play(case: str, setting: str, seed: int) -> Array:
    """Each day's regret for the agent of `rlfw daily`, where the uniform policy has 100."""
    choice = DailyConfig.compose([setting], Composer(default_registry())).agent
    device = start_tensorflow("cpu", RunSettings(), quiet=True)
    agent = choice.part.make(choice.settings, _SPEC, seed, device)
    rng, regrets = np.random.default_rng(seed), []
    rates = np.exp(rng.normal(0, 0.35, _OFFERS) + rng.normal(0, 0.35, (_SEGMENTS, _OFFERS)))
    rates *= 0.02 / rates.mean()
    arms = Arms(ids=np.arange(_OFFERS), available=np.ones((_ROWS, _OFFERS), bool))
    for day in range(_DAYS):
        if case == "swap" and day == _DAYS // 2:
            best, worst = rates.mean(0).argmax(), rates.mean(0).argmin()
            rates[:, [best, worst]] = rates[:, [worst, best]]
        segment = rng.integers(_SEGMENTS, size=_ROWS)
        contexts = np.column_stack([np.eye(_SEGMENTS)[segment], rng.normal(size=_ROWS)])
        contexts, own = contexts.astype(np.float32), rates[segment]
        action = agent.act(Observation(contexts, arms), 0).action
        rate = own[np.arange(_ROWS), action]
        regrets.append(100 * np.sum(own.max(1) - rate) / np.sum(own.max(1) - own.mean(1)))
        reward = (rng.random(_ROWS) < rate).astype(np.float32)
        if case == "revenue":
            reward *= rng.lognormal(3.5, 0.6, _ROWS) * np.where(rng.random(_ROWS) < 0.005, 200, 1)
        ended = np.ones(_ROWS, bool)
        rows = Batch(
            observation=contexts,
            action=action,
            reward=reward,
            discount=np.zeros(_ROWS, np.float32),
            next_observation=contexts,
            terminated=ended,
            truncated=~ended,
            propensity=np.full(_ROWS, np.nan, np.float32),
        )
        agent.learn(rows, np.array([day * _ROWS]))
        agent.end_day()
    return np.array(regrets)


def regrets() -> Iterator[str]:
    for case, settings in _CASES.items():
        for setting in settings:
            days = np.mean([play(case, setting, seed) for seed in range(_SEEDS)], axis=0)
            figures = f"day 10 {days[9]:.0f}, day 15 {days[14]:.0f}, all days {days.mean():.1f}"
            yield f"{case}, {setting}: {figures}"
