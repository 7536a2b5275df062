"""Saves each agent's compiled functions as StableHLO, for a machine with JAX and no TensorFlow.

`python -m benchmarks.stablehlo FOLDER` writes `NAME.mlir` and `NAME.npz` for each function: the
program, and the inputs of a real call with the outputs that TensorFlow gives on the CPU.
`play_stablehlo.py` replays them. To keep the folder small enough to send, a large variable is first
filled with repeats of its start, and only a sample of a large output is saved.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.machine.devices import import_tensorflow
from rlfw.training.assembly import assemble

_KEPT_ENTRIES = 4099  # A prime, so that a kernel's rows differ. The repeats compress to nothing.
_REPLAY = "buffer.capacity=1000 agent.learning_starts=200"
TASKS = {
    "nature_dqn": f"experiment=nature_dqn {_REPLAY}",
    **{
        agent: f"env=breakout agent={agent} {_REPLAY}"
        for agent in ("dqn", "qr_dqn", "rainbow", "munchausen")
    },
    "pqn": "env=breakout agent=pqn agent.epochs=1",
    "ppo": "env=breakout agent=ppo agent.epochs=1",
    "sac": f"env=pendulum agent=sac {_REPLAY}",
    "neural_bandit": "env=bandit agent=neural_bandit",
}


def save(name: str, overrides: str, folder: Path) -> None:
    """Trains past the first updates, and saves the last call of each of the agent's graphs."""
    tf = import_tensorflow()
    from rlfw.agents.graphs import Graph

    # Otherwise the program would let a GPU round the factors of its products to 10 bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    typed = [*overrides.split(), "device=cpu", "run.xla=true", "run.precision=float32"]
    config = Composer(default_registry()).compose(typed).config
    spy = mock.patch.object(Graph, "upload", autospec=True, side_effect=Graph.upload)
    with assemble(config) as assembly, spy as uploads:
        trainer = assembly.trainer
        for tick in trainer.run(config.run.steps):
            if trainer.updates > sum(one.updates for one in tick.learned):
                break
        calls = {call.args[0]: call.args[1:] for call in uploads.call_args_list}
        graphs: dict[str, Graph] = trainer.agent.graphs  # type: ignore[attr-defined]
        for kind, graph in graphs.items():
            if kind != "sync" and graph in calls:
                updates = trainer.updates if kind == "learn" else 0
                calls_made = sum(call.args[0] is graph for call in uploads.call_args_list)
                path = folder / f"{name}_{kind}"
                _save_call(tf, graph.concrete, calls[graph], updates // calls_made, path)


def _save_call(tf: Any, concrete: Any, arguments: Any, updates: int, path: Path) -> None:
    """The program's arguments are the call's, and then the variables that it reads."""

    def call(*tensors: Any) -> list[Any]:
        given = iter(tensors)
        nested = tf.nest.map_structure(lambda x: x if x is None else next(given), arguments)
        results: list[Any] = tf.nest.flatten(concrete(*nested))
        return results + [weight.read_value() for weight in concrete.variables if updates]

    arrays = [array for array in tf.nest.flatten(arguments) if array is not None]
    tensors = list(map(tf.constant, arrays))
    function = tf.function(call, jit_compile=True, autograph=False)
    program = function.experimental_get_compiler_ir(*tensors)(stage="stablehlo")
    for variable in concrete.variables:
        variable.assign(np.resize(np.ravel(variable.numpy())[:_KEPT_ENTRIES], variable.shape))
    variables = {id(variable.handle): variable for variable in concrete.variables}
    captured = function.get_concrete_function(*tensors).captured_inputs
    arrays += [variables.get(id(tensor), tensor).numpy() for tensor in captured]
    arrays = [array for array in arrays if array.size]  # An empty one is no argument for XLA.
    outputs = [np.ravel(output) for output in function(*tensors)]
    strides = [output.size // _KEPT_ENTRIES + 1 for output in outputs]
    path.with_suffix(".mlir").write_text(program)
    named = {f"input_{number}": array for number, array in enumerate(arrays)}
    named |= {f"output_{n}": array[:: strides[n]] for n, array in enumerate(outputs)}
    np.savez_compressed(path.with_suffix(".npz"), updates=updates, strides=strides, **named)


def replay(peer_python: str) -> Iterator[str]:
    """Saves all, and replays them with the peers' JAX."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", __name__, folder], check=True)
        player = Path(__file__).with_name("play_stablehlo.py")
        yield from subprocess.check_output([peer_python, player, folder], text=True).splitlines()


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for task in sys.argv[2:] or TASKS:
        save(task, TASKS[task], out)
