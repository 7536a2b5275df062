"""Configuration-driven reinforcement-learning experiments on TensorFlow.

The public Python API is the `__all__` of this module, of `rlfw.plugin` and of `rlfw.testing`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlfw.core.errors import ProbeError, StorageError, TrainingError, UsageError

if TYPE_CHECKING:
    from rlfw._api import Result, load_policy, resume, run
    from rlfw.daily.evaluation import evaluate
    from rlfw.daily.serving import Choice, DailyModel, load_model
    from rlfw.debug.probes.attach import probe
    from rlfw.training.callbacks import Progress
    from rlfw.training.loaded_policy import Policy

__all__ = [
    "Choice",
    "DailyModel",
    "Policy",
    "ProbeError",
    "Progress",
    "Result",
    "StorageError",
    "TrainingError",
    "UsageError",
    "__version__",
    "evaluate",
    "load_model",
    "load_policy",
    "probe",
    "resume",
    "run",
]
__version__ = "0.1.0"

_HOMES = {
    **dict.fromkeys(("Choice", "DailyModel", "load_model"), "rlfw.daily.serving"),
    **dict.fromkeys(("Result", "load_policy", "resume", "run"), "rlfw._api"),
    "Policy": "rlfw.training.loaded_policy",
    "Progress": "rlfw.training.callbacks",
    "evaluate": "rlfw.daily.evaluation",
    "probe": "rlfw.debug.probes.attach",
}


def __getattr__(name: str) -> Any:
    """The rest is imported on first use, which keeps the command line quick to start."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'rlfw' has no attribute '{name}'")
