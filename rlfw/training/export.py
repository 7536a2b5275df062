"""Writes a saved policy as a SavedModel that TensorFlow alone can run, with its description."""

from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Exportable, Preprocessing, Standardization
from rlfw.core.specs import EnvSpec
from rlfw.core.state import weights_sha256
from rlfw.training.saved_model import check_unused, described, for_any_rows, save
from rlfw.training.saved_policy import SavedPolicy


def export(saved: SavedPolicy, out: Path) -> None:
    check_unused(out)
    config = saved.amended.config
    with saved.built(plain_cpu=True) as (env, agent):
        if not isinstance(agent, Exportable):
            raise UsageError(
                f"agent={config.agent.part.name} has no network to export."
                + " A plugin's agent needs a method serve for that."
                * bool(config.agent.part.plugin)
            )
        standardization = env.standardization() if isinstance(env, Preprocessing) else None
        task, (module, given) = saved.describe(env), _module(agent, env.spec, standardization)
        traced = module.__call__.get_concrete_function()
        description = {
            "inputs": described({tensor.name: tensor for tensor in given}),
            "outputs": described(traced.structured_outputs),
            "actions": task.actions or _numbers_of_actions(env.spec),
            "preprocessing": task.preprocessing,
            "protocol": task.protocol,
            "policy": saved.kind,
            "step": saved.checkpoint.step,
            "weights_sha256": weights_sha256(agent.weights()),
            "config": {group: config.to_dict()[group] for group in ("env", "agent")},
        }
        save(module, {"serving_default": traced}, description, out)


def _numbers_of_actions(env: EnvSpec) -> list[int] | None:
    return None if env.changing_arms else list(range(env.num_actions))


def _module(
    agent: Exportable, env: EnvSpec, standardization: Standardization | None
) -> tuple[Any, list[Any]]:
    """Wraps the agent's policy in a module. Returns that, and the specs of its inputs."""
    import tensorflow as tf  # Only once the run's settings for it are in place.

    given = [
        tf.TensorSpec(
            (None, *env.observation_array.shape), env.observation_array.dtype, "observation"
        )
    ]
    if env.changing_arms:
        given.append(tf.TensorSpec([None], tf.int64, "arm_ids"))
        given.append(tf.TensorSpec([None, None], tf.bool, "available"))
    if env.arm_features:
        given.append(tf.TensorSpec([None, env.arm_features], tf.float32, "arm_features"))

    def serve(observation: tf.Tensor, *arms: tf.Tensor) -> Any:
        if observation.dtype.is_floating:
            observation = tf.debugging.check_numerics(observation, "observation")
        if standardization:
            mean, deviation, low, high = standardization
            observation = tf.clip_by_value((observation - mean) / deviation, low, high)
        return for_any_rows(agent.serve)(observation, *arms)

    module = tf.Module()
    module.__call__ = tf.function(serve, input_signature=given, autograph=False)
    return module, given
