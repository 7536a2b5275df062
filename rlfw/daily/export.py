"""Writes a version of a daily model as a SavedModel, with its description."""

import logging
from pathlib import Path

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Exportable
from rlfw.core.state import weights_sha256
from rlfw.daily.chooser import Chooser
from rlfw.machine.devices import import_tensorflow
from rlfw.storage.files import check_empty
from rlfw.training.saved_model import described, for_any_rows, save

_log = logging.getLogger(__name__)


def export(actor: Chooser, out: Path) -> None:
    check_empty(out)
    import_tensorflow()
    from rlfw.daily.graph import Graph  # Only once TensorFlow's settings are in place.

    if not isinstance(agent := actor.learner.agent, Exportable):
        raise UsageError(f"agent={actor.config.agent.part.name} has no network to export.")
    if actor.holdout:
        _log.warning("The export has no holdout: the model decides for every unit.")
    graph = Graph(actor.schema, for_any_rows(agent.serve), actor.version, actor.config.form.sign)
    inputs = described(graph.specs)
    for name, column in (graph.contexts.inputs | graph.arms.inputs).items():
        owner = "row" if name in graph.contexts.inputs else "arm"
        inputs[name] |= {"column": column.name, "kind": column.kind, "of": owner}
    description = {
        "inputs": inputs,
        "outputs": described(graph.signatures["serving_default"].structured_outputs),
        "actions": actor.schema.arm_index.written(actor.live),
        "model_version": actor.version,
        "weights_sha256": weights_sha256(agent.weights()),
        "config": {"agent": actor.config.to_dict()["agent"]},
    }
    save(graph.module, graph.signatures, description, out)
