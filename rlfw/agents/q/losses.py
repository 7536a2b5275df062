"""The losses of the Q agents. Each has the signature of a plugin's, and is called as one is.

`_tm1` is the step that was acted on, and `_t` the one that it led to.
"""

import tensorflow as tf

from rlfw.agents.graphs import fused
from rlfw.agents.q.components import (
    Errors,
    Minibatch,
    QNetwork,
    double_q_target,
    td_error,
    value_of,
)
from rlfw.agents.q.heads import CategoricalHead
from rlfw.agents.q.settings import (
    CQLSettings,
    MunchausenSettings,
    PQNSettings,
    QRDQNSettings,
    RainbowSettings,
    TDSettings,
)
from rlfw.core.specs import Device


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square within 1 and linear beyond: the error clipping of Mnih et al. 2015."""
    size = tf.abs(error)
    within = tf.minimum(size, 1.0)
    return 0.5 * tf.square(within) + (size - within)


_PENALTIES = {"huber": huber, "squared": tf.square}


def q_learning(
    settings: TDSettings, online: QNetwork, target: QNetwork, batch: Minibatch
) -> Errors:
    """Q-learning (Mnih et al. 2015), or double Q-learning (van Hasselt et al. 2016)."""
    q_t = target.q_values(batch.observation_t)
    selector_t = tf.stop_gradient(online.q_values(batch.observation_t)) if settings.double else q_t
    q_tm1 = online.q_values(batch.observation_tm1)
    goal = double_q_target(batch.reward_t, batch.discount_t, q_t, selector_t)
    error = td_error(q_tm1, batch.action_tm1, goal)
    return Errors(_PENALTIES[settings.loss](error), error)


def munchausen(
    settings: MunchausenSettings, online: QNetwork, target: QNetwork, batch: Minibatch
) -> Errors:
    """Equation 2 of Vieillard et al. 2020. If `double`, the next policy is the online network's."""
    temperature = settings.temperature
    log_policy_tm1 = tf.nn.log_softmax(target(batch.observation_tm1) / temperature)
    log_taken = temperature * value_of(log_policy_tm1, batch.action_tm1)
    q_t = target(batch.observation_t)
    selector_t = online(batch.observation_t) if settings.double else q_t
    log_policy_t = tf.nn.log_softmax(selector_t / temperature)
    soft_value_t = tf.reduce_sum(tf.exp(log_policy_t) * (q_t - temperature * log_policy_t), axis=1)
    reward_t = batch.reward_t + settings.bonus * tf.maximum(log_taken, settings.lowest_log)
    goal = reward_t + batch.discount_t * soft_value_t
    error = td_error(online(batch.observation_tm1), batch.action_tm1, goal)
    return Errors(_PENALTIES[settings.loss](error), error)


def conservative_q_learning(
    settings: CQLSettings, online: QNetwork, target: QNetwork, batch: Minibatch
) -> Errors:
    """CQL(H), equation 4 of Kumar et al. 2020: Q-learning, and a penalty on unrecorded actions."""
    errors, q_tm1 = q_learning(settings, online, target, batch), online(batch.observation_tm1)
    gap = tf.reduce_logsumexp(q_tm1, axis=1) - value_of(q_tm1, batch.action_tm1)
    loss = errors.loss + settings.conservatism * gap
    return Errors(loss, errors.td_error, metrics={"conservative_gap": gap})


def return_regression(
    settings: PQNSettings, online: QNetwork, target: QNetwork, batch: Minibatch
) -> Errors:
    """Fits the action values to rewards that are whole returns, so needs no target network."""
    error = td_error(online(batch.observation_tm1), batch.action_tm1, batch.reward_t)
    return Errors(_PENALTIES[settings.loss](error), error)


def quantile_q_learning(
    settings: QRDQNSettings, online: QNetwork, target: QNetwork, batch: Minibatch, *, device: Device
) -> Errors:
    """The loss of QR-DQN (Dabney et al. 2018)."""
    quantiles_t = _greedy_output(online, target, batch, double=settings.double)
    targets = batch.reward_t[:, None] + batch.discount_t[:, None] * quantiles_t
    quantiles_tm1 = value_of(online(batch.observation_tm1), batch.action_tm1)
    # Unfused, each step over all pairs of quantiles would go through memory.
    regression = fused(lambda x, y: quantile_regression(x, y, settings.huber_threshold), device)
    loss = regression(quantiles_tm1, targets)
    return Errors(loss, tf.reduce_mean(targets, axis=-1) - tf.reduce_mean(quantiles_tm1, axis=-1))


def categorical_q_learning(
    settings: RainbowSettings, online: QNetwork, target: QNetwork, batch: Minibatch
) -> Errors:
    """The loss of C51: the KL divergence from the projected target, which is also the priority."""
    assert isinstance(online.head, CategoricalHead)
    support = online.head.support
    logits_t = _greedy_output(online, target, batch, double=settings.double)
    returns = batch.reward_t[:, None] + batch.discount_t[:, None] * support
    goal = projected(returns, tf.nn.softmax(logits_t), support)
    logits_tm1 = value_of(online(batch.observation_tm1), batch.action_tm1)
    terms = tf.math.xlogy(goal, goal) - goal * tf.nn.log_softmax(logits_tm1)
    divergence = tf.reduce_sum(terms, axis=1)
    error = tf.reduce_sum(goal * support, axis=1) - online.head.q_values(logits_tm1)
    return Errors(divergence, error, priority=divergence)


def _greedy_output(
    online: QNetwork, target: QNetwork, batch: Minibatch, *, double: bool
) -> tf.Tensor:
    """The target network's output for the best next action, which `online` picks if `double`."""
    selector_t = tf.stop_gradient((online if double else target).q_values(batch.observation_t))
    return tf.stop_gradient(value_of(target(batch.observation_t), tf.argmax(selector_t, axis=1)))


def quantile_regression(quantiles: tf.Tensor, targets: tf.Tensor, threshold: float) -> tf.Tensor:
    """Equation 10 of Dabney et al. 2018, summed over quantiles and averaged over targets.

    Takes `[batch, quantiles]` and `[batch, targets]`. The Huber penalty is divided by `threshold`,
    so that it becomes the absolute error as that goes to 0.
    """
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]
    penalty = size = tf.abs(errors)
    if threshold:
        within = tf.minimum(size, threshold)
        penalty = tf.square(within) / (2 * threshold) + size - within
    weights = tf.where(errors < 0, 1 - levels, levels)
    return tf.reduce_sum(tf.reduce_mean(weights * penalty, axis=2), axis=1)


def projected(returns: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Shares each return's probability between the nearest atoms (Bellemare et al. 2017, eq. 7).

    `returns`, `probabilities` and the result are `[batch, atoms]`.
    """
    returns = tf.clip_by_value(returns, support[0], support[-1])
    distances = tf.abs(returns[:, None, :] - support[:, None]) / (support[1] - support[0])
    return tf.reduce_sum(tf.nn.relu(1 - distances) * probabilities[:, None, :], axis=2)
