"""The uses of other libraries' private names for which there is no public way.

Each library here has a narrow version range in pyproject.toml, and tests/test_private_apis.py fails
when one changes. Imports are inside the functions, so importing this module needs no library.
"""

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
