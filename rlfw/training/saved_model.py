"""Writes a SavedModel and its description, into a folder that appears only once it is whole."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import rlfw
from rlfw.core.errors import StorageError
from rlfw.storage.files import write_text, writing
from rlfw.storage.migrations import RUN_FORMAT, VERSION_KEY

DESCRIPTION = "policy.json"


def described(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"shape": tensor.shape.as_list(), "dtype": tensor.dtype.name}
        for name, tensor in tensors.items()
    }


def with_versions(description: Mapping[str, Any]) -> dict[str, Any]:
    return {VERSION_KEY: RUN_FORMAT.version, "rlfw_version": rlfw.__version__, **description}


def for_any_rows(serve: Callable[..., Mapping[str, Any]]) -> Callable[..., Mapping[str, Any]]:
    """Wraps `serve` so that it takes an empty batch, on which many ops fail, by padding it."""
    import tensorflow as tf

    def padded(batch: tf.Tensor) -> tf.Tensor:
        value = True if batch.dtype == tf.bool else 0
        lacking = tf.maximum(0, 1 - tf.shape(batch)[0])
        return tf.pad(batch, [[0, lacking], *[[0, 0]] * (batch.shape.rank - 1)], "CONSTANT", value)

    def served(observation: Any, *arms: tf.Tensor, **by_row: tf.Tensor) -> Mapping[str, Any]:
        if arms:
            ids, available, *features = arms
            arms = ids, padded(available), *features
        rows = tf.shape(tf.nest.flatten(observation)[0])[0]
        observation, by_row = tf.nest.map_structure(padded, (observation, by_row))
        return {name: one[:rows] for name, one in serve(observation, *arms, **by_row).items()}

    return served


def save(
    module: Any, signatures: Mapping[str, Any], description: Mapping[str, Any], out: Path
) -> None:
    """Writes the SavedModel, with only the variables that `serving_default` reads."""
    import tensorflow as tf  # Only once the settings for it are in place.

    module.weights, target = list(signatures["serving_default"].variables), out.resolve()
    with writing(out):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            model = Path(scratch, "model")
            try:
                tf.saved_model.save(module, str(model), signatures=dict(signatures))
            except tf.errors.OpError as error:
                raise StorageError(f"Cannot write the SavedModel: {error.message}") from error
            write_text(model / DESCRIPTION, json.dumps(with_versions(description), indent=2) + "\n")
            if target.is_dir():  # Replacing it would strand a shell that is inside it.
                for entry in list(model.iterdir()):
                    entry.rename(target / entry.name)
            else:
                model.rename(target)
