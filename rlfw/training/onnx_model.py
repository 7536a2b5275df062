"""Writes a policy as one ONNX file, which runs without TensorFlow."""

import contextlib
import importlib.util
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError, listed
from rlfw.machine.installation import needs_extra
from rlfw.storage.files import atomic_write, writing
from rlfw.training.saved_model import DESCRIPTION, with_versions

_OPSET = 18
_ADVICE = "Export it as a SavedModel, with -o FOLDER."
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def is_onnx(out: Path) -> bool:
    return out.suffix.lower() == ".onnx"


def check_onnx_file(out: Path) -> None:
    if not importlib.util.find_spec("tf2onnx"):
        raise needs_extra("An export to ONNX", "onnx")
    with writing(out):
        if out.exists():
            raise UsageError(f"-o {out} already exists. Name a new file.")


def save_onnx(
    function: Any, inputs: Sequence[Any], description: Mapping[str, Any], out: Path
) -> None:
    """Converts a `tf.function`. The description goes in the file's metadata."""
    import onnx  # Only once the run's settings for TensorFlow are in place.
    import tf2onnx

    with _silenced("tf2onnx", "tensorflow"):
        model, _ = tf2onnx.convert.from_function(function, list(inputs), opset=_OPSET)
    if foreign := sorted({node.op_type for node in _nodes(model.graph) if not _is_standard(node)}):
        raise UsageError(
            f"This policy uses TensorFlow's {listed(foreign)}, which ONNX lacks. {_ADVICE}"
        )
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"This policy has no valid form in ONNX: {cause}. {_ADVICE}") from error
    for value in (*model.graph.input, *model.graph.output):
        if value.name in description["inputs"] and value.name.startswith("arm_"):
            continue
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.helper.set_model_props(model, {DESCRIPTION: json.dumps(with_versions(description))})
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(out) as stream:
            stream.write(model.SerializeToString())


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _is_standard(node: Any) -> bool:
    """tf2onnx copies an op that it cannot convert, and only logs that."""
    import onnx

    return node.domain in _STANDARD_DOMAINS and bool(onnx.defs.has(node.op_type, node.domain))


@contextlib.contextmanager
def _silenced(*names: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
