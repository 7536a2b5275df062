"""Writes a saved policy as a SavedModel that TensorFlow alone can run, with its description."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rlfw
from rlfw.core.errors import StorageError, UsageError
from rlfw.core.extensions import Exportable
from rlfw.core.specs import EnvSpec
from rlfw.core.state import weights_sha256
from rlfw.jobs.saved_policy import SavedPolicy
from rlfw.storage.files import write_text, writing
from rlfw.storage.versions import FORMAT_VERSION

DESCRIPTION = "policy.json"


def export(saved: SavedPolicy, out: Path) -> None:
    """`out` appears only once it is whole."""
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UsageError(f"-o {out} already exists. Name a new folder.")
    config = saved.amended.config
    with saved.built(plain_cpu=True) as (env, agent), writing(out):
        if not isinstance(agent, Exportable):
            raise UsageError(f"agent={config.agent.part.name} has no network to export.")
        task, target = saved.describe(env), out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            model = Path(scratch, "model")
            description = {
                "format_version": FORMAT_VERSION,
                **_save_model(agent, env.spec, model),
                "actions": task.actions or _numbers_of_actions(env.spec),
                "preprocessing": task.preprocessing,
                "protocol": task.protocol,
                "policy": saved.kind,
                "step": saved.checkpoint.step,
                "weights_sha256": weights_sha256(agent.weights()),
                "rlfw_version": rlfw.__version__,
                "config": {group: config.to_dict()[group] for group in ("env", "agent")},
            }
            write_text(model / DESCRIPTION, json.dumps(description, indent=2) + "\n")
            if target.is_dir():  # Replacing it would strand a shell that is inside it.
                for entry in list(model.iterdir()):
                    entry.rename(target / entry.name)
            else:
                model.rename(target)


def _numbers_of_actions(env: EnvSpec) -> list[int] | None:
    return None if env.changing_arms else list(range(env.num_actions))


def _save_model(agent: Exportable, env: EnvSpec, folder: Path) -> dict[str, Any]:
    """Returns the description of its inputs and outputs."""
    import tensorflow as tf  # Only once the run's settings for it are in place.

    given = [tf.TensorSpec((None, *env.observation.shape), env.observation.dtype, "observation")]
    if env.changing_arms:
        given.append(tf.TensorSpec([None], tf.int64, "arm_ids"))
        given.append(tf.TensorSpec([None, None], tf.bool, "available"))
    if env.arm_features:
        given.append(tf.TensorSpec([None, env.arm_features], tf.float32, "arm_features"))
    module = tf.Module()
    module.__call__ = tf.function(agent.serve, input_signature=given, autograph=False)
    traced = module.__call__.get_concrete_function()
    # Those that acting reads: not the target network's, nor the optimizer's.
    module.weights = list(traced.variables)
    try:
        tf.saved_model.save(module, str(folder), signatures=traced)
    except tf.errors.OpError as error:
        raise StorageError(f"Cannot write the SavedModel: {error.message}") from error

    def described(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: {"shape": tensor.shape.as_list(), "dtype": tensor.dtype.name}
            for name, tensor in tensors.items()
        }

    return {
        "inputs": described({tensor.name: tensor for tensor in given}),
        "outputs": described(traced.structured_outputs),
    }
