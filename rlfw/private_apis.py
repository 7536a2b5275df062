"""The uses of other libraries' private names for which there is no public way.

Each library here has a narrow version range in pyproject.toml, and tests/test_private_apis.py fails
when one changes. Imports are inside the functions, so importing this module needs no library.
"""

from collections.abc import Callable
from typing import Any


def wandb_global_settings() -> Any:
    """Loads W&B's settings from its variables and files.

    The public `wandb.setup()` would also start W&B's service, which writes a log.
    """
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def wandb_is_logged_in(host: str) -> bool:
    """Whether there are credentials for `host`. Neither prompts nor uses the network.

    The public `wandb.login()` writes W&B's settings file, and gives no answer in offline mode.
    """
    from wandb.sdk.lib import wbauth

    found = wbauth.authenticate_session(
        host=host, source="rlfw", prompt=False, update_session=False
    )
    return found is not None


def wandb_run_settings(training_pid: int) -> dict[str, Any]:
    """Returns the private arguments of `wandb.Settings` for a client in a process of its own."""
    return {
        "x_stats_pid": training_pid,
        "x_save_requirements": False,  # summary.json has the versions that matter.
        "x_transaction_log_flush_interval": 1,  # Seconds between writes of the run's file.
    }


def tracing_class_and_clock() -> tuple[type[Any], Callable[[], int]]:
    """Returns the class of a `tf.function`, and a reader of the process's time spent tracing."""
    from tensorflow.python.eager.polymorphic_function import (
        polymorphic_function,
        tracing_compilation,
    )

    clock = tracing_compilation._graph_building_time_counter.get_cell().value
    return polymorphic_function.Function, clock


def dataset_inputs(dataset: Any) -> list[Any]:
    """Returns the `tf.data` datasets that `dataset` is directly made from."""
    return list(dataset._inputs())


def replay_buffer_batch_size(buffer: Any) -> Any:
    """Returns the `batch_size` that a `TFUniformReplayBuffer` was made with."""
    return buffer._batch_size


def replay_buffer_next_evicted(buffer: Any) -> Any:
    """Returns the items that a `TFUniformReplayBuffer` will overwrite in its next `add_batch`."""
    import tensorflow as tf

    next_id = buffer._get_last_id() + 1
    rows = buffer._get_rows_for_id(next_id)
    count = tf.where(next_id >= buffer._max_length, tf.size(rows), 0)
    return buffer._data_table.read(rows[:count])
