"""The losses of PPO and SAC, as pure functions that return a number for each row.

`_tm1` is the step that was acted on, and `_t` the one that it led to.
"""

import tensorflow as tf


def clipped_surrogate(log_ratio: tf.Tensor, advantage: tf.Tensor, clip: float) -> tf.Tensor:
    """PPO's policy loss: the negative of equation 7 of Schulman et al. 2017.

    `log_ratio` compares the action's probability now with that when it was drawn.
    """
    ratio = tf.exp(log_ratio)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def approximate_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """An estimate of the KL divergence from the policy that acted, unbiased and never below 0."""
    return tf.math.expm1(log_ratio) - log_ratio


def standardized(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Gives the rows of weight 1 a mean of 0 and a deviation of 1, whatever their unit."""
    share = weight / tf.reduce_sum(weight)
    centred = values - tf.reduce_sum(share * values)
    return tf.math.divide_no_nan(centred, tf.sqrt(tf.reduce_sum(share * tf.square(centred))))


def soft_td_errors(
    q_tm1: tf.Tensor,
    reward_t: tf.Tensor,
    discount_t: tf.Tensor,
    q_t: tf.Tensor,
    log_prob_t: tf.Tensor,
    temperature: tf.Tensor,
) -> tf.Tensor:
    """The errors of SAC's critics (Haarnoja et al. 2018, eq. 5), with the lower of two targets.

    `q_tm1`, `q_t` and the result are `[critics, batch]`. No gradient reaches the target.
    """
    value_t = tf.reduce_min(q_t, axis=0) - temperature * log_prob_t
    return tf.stop_gradient(reward_t + discount_t * value_t) - q_tm1


def soft_policy_loss(q: tf.Tensor, log_prob: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """Equation 7 there, for actions that the policy has just drawn. `q` is `[critics, batch]`."""
    return tf.stop_gradient(temperature) * log_prob - tf.reduce_min(q, axis=0)


def temperature_loss(
    log_temperature: tf.Tensor, log_prob: tf.Tensor, target_entropy: float
) -> tf.Tensor:
    """Equation 18 there, on the logarithm. The temperature rises while entropy is too low."""
    return -log_temperature * tf.stop_gradient(log_prob + target_entropy)
