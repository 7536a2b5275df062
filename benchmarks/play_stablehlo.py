"""Replays what `stablehlo.py` saved, on JAX's first device: `python play_stablehlo.py FOLDER`.

It needs only JAX and NumPy. The rates are those of the compiled functions alone, with their inputs
already on the device, and not those of a run.
"""

import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

_SECONDS = 2.0


def replay(program: Path) -> str:
    device, saved = jax.devices()[0], np.load(program.with_suffix(".npz"))

    def arrays(kind: str) -> list[Any]:
        return [saved[f"{kind}_{n}"] for n in range(sum(key.startswith(kind) for key in saved))]

    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    executable = device.client.compile_and_load(program.read_text(), [device], options)
    inputs = jax.device_put(arrays("input"), device)

    def call() -> list[Any]:
        # The program overwrites the variables that it updates, so each call needs copies.
        copies = jax.block_until_ready([array.copy() for array in inputs])
        started = time.perf_counter()
        outputs: list[Any] = jax.block_until_ready(executable.execute(copies))
        times.append(time.perf_counter() - started)
        return outputs

    times: list[float] = []
    # XLA adds the updated variables once more.
    outputs = zip(call(), saved["strides"], arrays("output"), strict=False)
    error = max(_relative_error(np.ravel(found)[::n], expected) for found, n, expected in outputs)
    times.clear()
    while sum(times) < _SECONDS:
        call()
    count, unit = (saved["updates"], "updates") if saved["updates"] else (1, "calls")
    return f"{program.stem}: error {error:.1e}, {count * len(times) / sum(times):,.1f} {unit}/s"


def _relative_error(found: Any, expected: Any) -> float:
    """The norm of the difference, over that of `expected`. A NaN counts as infinite."""
    found, expected = found.astype(float), expected.astype(float)
    error = np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1)
    return float(np.nan_to_num(error, nan=np.inf))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # The optimizers count in int64.
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for file in sorted(Path(sys.argv[1]).glob("*.mlir")):
        print(replay(file), flush=True)
