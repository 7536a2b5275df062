"""The Q agents, each as a head and a loss that are given to the one learner."""

from collections.abc import Callable
from typing import Any

from rlfw.agents.q import distributional, losses
from rlfw.agents.q.heads import CategoricalHead, QHead, QuantileHead
from rlfw.agents.q.learner import QLearner
from rlfw.agents.q.plugged import Pieces
from rlfw.agents.q.rollouts import Rollouts
from rlfw.agents.q.settings import (
    MunchausenSettings,
    PQNSettings,
    QRDQNSettings,
    RainbowSettings,
    TDSettings,
)
from rlfw.core.specs import Device, EnvSpec

_PENALTIES = {"huber": losses.huber, "squared": losses.squared}


def dqn(
    settings: TDSettings, env: EnvSpec, seed: int, device: Device, **own: Callable[..., Any] | None
) -> QLearner:
    """Mnih et al. 2015. `own` are a variant's pieces, by kind."""
    pieces = Pieces(settings, own)
    head = pieces.head(env) or QHead(env.num_actions, settings.dueling)
    loss = pieces.loss() or losses.TDLoss(_PENALTIES[settings.loss], settings.double, head.q_values)
    return QLearner(settings, env, seed, device, head=head, loss=loss, pieces=pieces)


def qr_dqn(settings: QRDQNSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Dabney et al. 2018."""
    head = QuantileHead(env.num_actions, settings.dueling, settings.quantiles)
    loss = distributional.QuantileLoss(settings.huber_threshold, settings.double, device)
    return QLearner(settings, env, seed, device, head=head, loss=loss)


def rainbow(settings: RainbowSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Hessel et al. 2018. Its other parts are settings and its buffer."""
    if not settings.distributional:
        return dqn(settings, env, seed, device)
    support = settings.min_return, settings.max_return
    head = CategoricalHead(env.num_actions, settings.dueling, settings.atoms, *support)
    loss = distributional.CategoricalLoss(head, settings.double)
    return QLearner(settings, env, seed, device, head=head, loss=loss)


def munchausen(settings: MunchausenSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Vieillard et al. 2020."""
    loss = losses.MunchausenLoss(
        _PENALTIES[settings.loss],
        temperature=settings.temperature,
        bonus=settings.bonus,
        lowest_log=settings.lowest_log,
        double=settings.double,
    )
    head = QHead(env.num_actions, settings.dueling)
    return QLearner(settings, env, seed, device, head=head, loss=loss)


def pqn(settings: PQNSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    """Gallici et al. 2025."""
    head = QHead(env.num_actions, settings.dueling)
    loss = losses.ReturnLoss(_PENALTIES[settings.loss])
    return QLearner(settings, env, seed, device, head=head, loss=loss, plan=Rollouts(settings, env))
