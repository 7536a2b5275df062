"""Lets the two files that use TF-Agents import it."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def importing_tf_agents() -> Iterator[None]:
    """Sets the switch to Keras 2 that TF-Agents' import needs, and hides its notice about gym."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except ImportError:
        del os.environ["TF_USE_LEGACY_KERAS"]
        raise
