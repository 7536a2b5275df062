"""Configuration-driven reinforcement-learning experiments on TensorFlow.

The public Python API is `__all__`. The subpackages are internal, and may change in any release.
"""

from rlfw.core.errors import UsageError

__all__ = ["UsageError", "__version__"]
__version__ = "0.1.0"
