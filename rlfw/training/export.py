"""Writes a saved policy as a SavedModel or an ONNX file, which run without rlfw."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Exportable, Preprocessing, Standardization
from rlfw.core.specs import ArraySpec, Continuous, Discrete, EnvSpec
from rlfw.core.state import weights_sha256
from rlfw.core.types import named_arrays
from rlfw.storage.files import check_empty
from rlfw.training.onnx_model import check_onnx_file, is_onnx, save_onnx
from rlfw.training.saved_model import described, for_any_rows, save
from rlfw.training.saved_policy import SavedPolicy


def export(saved: SavedPolicy, out: Path) -> None:
    as_onnx = is_onnx(out)
    (check_onnx_file if as_onnx else check_empty)(out)
    config = saved.amended.config
    with saved.built(plain_cpu=True) as (env, agent):
        if not isinstance(agent, Exportable):
            raise UsageError(
                f"agent={config.agent.part.name} has no network to export."
                + " A plugin's agent needs a method serve for that."
                * bool(config.agent.part.plugin)
            )
        if env.spec.masked and "action_mask" not in inspect.signature(agent.serve).parameters:
            raise UsageError(
                f"This env masks actions, and the serve method of agent={config.agent.part.name} "
                "takes no action_mask. Add that argument, or set gymnasium.action_masks=false."
            )
        standardization = env.standardization() if isinstance(env, Preprocessing) else None
        task = saved.describe(env)
        module, given = _module(agent, env.spec, standardization, as_onnx=as_onnx)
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
        if as_onnx:
            save_onnx(module.__call__, given, description, out)
        else:
            save(module, {"serving_default": traced}, description, out)


def _numbers_of_actions(env: EnvSpec) -> list[int] | None:
    fixed = isinstance(env.action, Discrete) and not env.changing_arms
    return list(range(env.num_actions)) if fixed else None


def _for_onnx(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """An output cannot have an input's name there, and a bandit's draw is left to the caller."""
    renamed = {"next_memory" if name == "memory" else name: one for name, one in outputs.items()}
    if "propensity" in renamed:
        del renamed["propensity"]
        renamed["action"] = renamed.pop("greedy_action")
    return renamed


def _module(
    agent: Exportable, env: EnvSpec, standardization: Standardization | None, *, as_onnx: bool
) -> tuple[Any, list[Any]]:
    """Wraps the agent's policy in a module. Returns that, and the specs of its inputs."""
    import tensorflow as tf  # Only once the run's settings for it are in place.

    arrays = named_arrays("observation", env.observation)
    by_row = {"action_mask": env.mask_array} if env.masked else {}
    if units := getattr(agent, "memory_units", 0):
        by_row["memory"] = ArraySpec((units,))
    given = [
        tf.TensorSpec((None, *spec.shape), spec.dtype, name.replace("/", "_"))
        for name, spec in (arrays | by_row).items()
    ]
    if env.changing_arms:
        given.append(tf.TensorSpec([None], tf.int64, "arm_ids"))
        given.append(tf.TensorSpec([None, None], tf.bool, "available"))
    if env.arm_features:
        given.append(tf.TensorSpec([None, env.arm_features], tf.float32, "arm_features"))

    def checked(name: str, tensor: tf.Tensor) -> tf.Tensor:
        checks = tensor.dtype.is_floating and not as_onnx  # It has no assertions.
        return tf.debugging.check_numerics(tensor, name) if checks else tensor

    def serve(*tensors: tf.Tensor) -> Any:
        rest = iter(tensors)
        named = {name.partition("/")[2]: checked(name, next(rest)) for name in arrays}
        observation, others = named.get("", named), {name: next(rest) for name in by_row}
        if env.masked and not (as_onnx or isinstance(env.action, Continuous)):
            entries = tf.split(others["action_mask"], env.action.counts, axis=1)
            allows = tf.reduce_all([tf.reduce_any(one, axis=1) for one in entries])
            tf.debugging.Assert(allows, ["action_mask allows no action."])
        if standardization:
            mean, deviation, low, high = standardization
            observation = tf.clip_by_value((observation - mean) / deviation, low, high)
        if as_onnx:
            return _for_onnx(agent.serve(observation, *rest, **others))
        return for_any_rows(agent.serve)(observation, *rest, **others)

    # A caller may name the arguments, and TensorFlow takes their names from the function.
    names = (inspect.Parameter(one.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for one in given)
    serve.__signature__ = inspect.Signature(list(names))  # type: ignore[attr-defined]
    module = tf.Module()
    module.__call__ = tf.function(serve, input_signature=given, autograph=False)
    return module, given
