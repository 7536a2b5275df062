"""The Q agents, each as a head and a loss that are given to the one learner."""

import functools
from collections.abc import Callable
from typing import Any

from rlfw.agents.normalizers import ReturnRange, reward_scale
from rlfw.agents.q import losses
from rlfw.agents.q.heads import CategoricalHead, QHead, QuantileHead
from rlfw.agents.q.learner import QLearner
from rlfw.agents.q.plugged import Components
from rlfw.agents.q.rollouts import RolloutEpochs
from rlfw.agents.q.settings import (
    CQLSettings,
    MunchausenSettings,
    PQNSettings,
    QRDQNSettings,
    RainbowSettings,
    TDSettings,
)
from rlfw.core.specs import Device, EnvSpec

_LONGEST_RETURN = 1000
"""The steps of rewards that a support from the data has room for, if the discount allows more."""


def dqn(
    settings: TDSettings, env: EnvSpec, seed: int, device: Device, **own: Callable[..., Any] | None
) -> QLearner:
    """Deep Q-learning (Mnih et al. 2015). `own` are a variant's components, by kind."""
    components = Components(settings, own)
    head = components.head(env) or QHead(env.num_actions, settings.dueling)
    loss, values = losses.q_learning, reward_scale(settings, env, device)
    return QLearner(
        settings, env, seed, device, head=head, loss=loss, values=values, components=components
    )


def qr_dqn(settings: QRDQNSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Quantile regression DQN (Dabney et al. 2018)."""
    head = QuantileHead(env.num_actions, settings.dueling, settings.quantiles)
    loss = functools.partial(losses.quantile_q_learning, device=device)
    values = reward_scale(settings, env, device)
    return QLearner(settings, env, seed, device, head=head, loss=loss, values=values)


def rainbow(settings: RainbowSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Rainbow (Hessel et al. 2018), whose other parts are its settings and its buffer."""
    if not settings.distributional:
        return dqn(settings, env, seed, device)
    low, high, values = settings.min_return, settings.max_return, None
    if low is None or high is None:
        horizon = 1 / max(1 - settings.discount**settings.n_step, settings.n_step / _LONGEST_RETURN)
        low, high, values = -1.0, 1.0, ReturnRange(low, high, horizon, device)
    head = CategoricalHead(env.num_actions, settings.dueling, settings.atoms, low, high)
    loss = losses.categorical_q_learning
    return QLearner(settings, env, seed, device, head=head, loss=loss, values=values)


def munchausen(settings: MunchausenSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Munchausen DQN (Vieillard et al. 2020)."""
    head, values = QHead(env.num_actions, settings.dueling), reward_scale(settings, env, device)
    return QLearner(settings, env, seed, device, head=head, loss=losses.munchausen, values=values)


def cql(settings: CQLSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Conservative Q-learning (Kumar et al. 2020)."""
    head, loss = QHead(env.num_actions, settings.dueling), losses.conservative_q_learning
    values = reward_scale(settings, env, device)
    return QLearner(settings, env, seed, device, head=head, loss=loss, values=values)


def pqn(settings: PQNSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Parallelised Q-network (Gallici et al. 2025)."""
    head, loss = QHead(env.num_actions, settings.dueling), losses.return_regression
    values, epochs = reward_scale(settings, env, device), RolloutEpochs(settings, env)
    return QLearner(settings, env, seed, device, head=head, loss=loss, values=values, epochs=epochs)
