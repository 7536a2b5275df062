"""Starts TensorFlow quietly and on its fast code path, and picks the device to train on."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError
from rlfw.core.run_settings import RunSettings
from rlfw.core.specs import Device
from rlfw.machine.process import (
    add_flag,
    keep_freed_memory,
    set_tensorflow_environment,
    uncollected,
)

_GPU_READ_EVERY = 64  # Updates.

_log = logging.getLogger(__name__)


def import_tensorflow() -> Any:
    """Call this before anything else imports TensorFlow, which reads its settings only once."""
    set_tensorflow_environment()
    first = "tensorflow" not in sys.modules
    with _stderr_to_log(), uncollected() if first else contextlib.nullcontext():
        import tensorflow as tf
    return tf


def start_tensorflow(
    requested: str, run: RunSettings, *, mixable: bool = False, quiet: bool = False
) -> Device:
    """Picks the device and the precision. `auto` is bfloat16 only for a `mixable` network."""
    tf = import_tensorflow()
    keep_freed_memory()
    with _stderr_to_log():
        gpus = tf.config.list_physical_devices("GPU")
        index = choose_gpu(requested, len(gpus))
        _configure(tf, [] if index is None else [gpus[index]], run)
        visible = tf.config.list_logical_devices("CPU" if index is None else "GPU")
    if index is not None:
        _log.info("Training on GPU %d.", index)
    elif requested == "auto" and not quiet:
        _log.info("No GPU was found, so this run uses the CPU.")
    read_every = 1 if index is None else _GPU_READ_EVERY
    precision, fast = run.precision, _has_bfloat16(tf, None if index is None else gpus[index])
    if precision == "auto":
        precision = "mixed_bfloat16" if fast and mixable else "float32"
    elif precision == "mixed_bfloat16" and not fast:
        _log.warning("This device only emulates bfloat16, so run.precision=float32 is faster.")
    distinct_patches = run.distinct_patches and index is None
    return Device(visible[0].name, run.xla, precision, read_every, distinct_patches)


def _has_bfloat16(tf: Any, gpu: Any) -> bool:
    """Whether the device computes bfloat16 in hardware. Emulated, it is slower than float32."""
    if gpu is not None:
        details = tf.config.experimental.get_device_details(gpu)
        return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
    with contextlib.suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text().split()
        return "avx512_bf16" in flags and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return False


def count_gpus() -> int:
    tf = import_tensorflow()
    with _stderr_to_log():
        return len(tf.config.list_physical_devices("GPU"))


def choose_gpu(requested: str, found: int) -> int | None:
    """The index of the GPU that `device=requested` means, or None for the CPU."""
    if requested == "cpu" or (requested == "auto" and not found):
        return None
    index = int(requested.partition(":")[2] or 0)
    if not found:
        raise UsageError(
            f"device={requested}, but TensorFlow finds no GPU. "
            "`rlfw doctor` says why, and what to type. Or use device=cpu."
        )
    if index >= found:
        raise UsageError(f"device={requested}, but the GPUs here go from gpu:0 to gpu:{found - 1}.")
    return index


def _configure(tf: Any, gpus: list[Any], run: RunSettings) -> None:
    experimental = tf.config.experimental
    if gpus:
        # Runs of XLA's own kernels launch as one CUDA graph. By default XLA would also capture
        # the calls to cuDNN and cuBLAS, which rlfw is untested with.
        add_flag("XLA_FLAGS", "--xla_gpu_enable_command_buffer=FUSION")
        # From Ampere on, TensorFlow would round the factors of float32 products to 10 bits.
        experimental.enable_tensor_float_32_execution(False)
        if run.deterministic:
            experimental.enable_op_determinism()
            tf.random.set_seed(0)  # Without one, TensorFlow now refuses a plugin's random ops.
    try:
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            experimental.set_memory_growth(gpu, True)
        if run.threads:
            tf.config.threading.set_intra_op_parallelism_threads(run.threads)
            tf.config.threading.set_inter_op_parallelism_threads(run.threads)
    except RuntimeError as error:
        raise UsageError(
            "TensorFlow has already started in this process with another device or run.threads. "
            "Start this run as a command of its own."
        ) from error


def gpu_name() -> str | None:
    """The model of the GPU in use, if one is."""
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    return tf.config.experimental.get_device_details(gpus[0]).get("device_name") if gpus else None


def thread_count() -> int:
    """How many CPU threads TensorFlow uses, on which the exact weights depend."""
    import tensorflow as tf

    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    return int(chosen or os.environ.get("TF_NUM_INTRAOP_THREADS") or count_cores())


def count_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


@contextlib.contextmanager
def _stderr_to_log() -> Iterator[None]:
    """Moves what native code prints at start-up, which no log level stops, to the debug log."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as caught:
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            caught.seek(0)
            for line in caught.read().decode(errors="replace").splitlines():
                _log.debug("%s", line)
