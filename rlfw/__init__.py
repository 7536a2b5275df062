"""Configuration-driven reinforcement-learning experiments on TensorFlow.

The public Python API is `__all__`. The subpackages are internal, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlfw.core.errors import StorageError, UsageError

if TYPE_CHECKING:
    from rlfw.daily.serving import Choice, DailyModel, load_model

__all__ = ["Choice", "DailyModel", "StorageError", "UsageError", "__version__", "load_model"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The rest is imported on first use, which keeps the command line quick to start."""
    if name in __all__:
        return getattr(importlib.import_module("rlfw.daily.serving"), name)
    raise AttributeError(f"module 'rlfw' has no attribute '{name}'")
