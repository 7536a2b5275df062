"""Configuration-driven reinforcement-learning experiments on TensorFlow.

The public Python API is `__all__`. The subpackages are internal, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlfw.core.errors import ProbeError, StorageError, UsageError

if TYPE_CHECKING:
    from rlfw.daily.serving import Choice, DailyModel, load_model
    from rlfw.debug.probes.attach import probe

__all__ = [
    "Choice",
    "DailyModel",
    "ProbeError",
    "StorageError",
    "UsageError",
    "__version__",
    "load_model",
    "probe",
]
__version__ = "0.1.0"

_HOMES = {
    **dict.fromkeys(("Choice", "DailyModel", "load_model"), "rlfw.daily.serving"),
    "probe": "rlfw.debug.probes.attach",
}


def __getattr__(name: str) -> Any:
    """The rest is imported on first use, which keeps the command line quick to start."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'rlfw' has no attribute '{name}'")
