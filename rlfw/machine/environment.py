"""The variables that TensorFlow reads once, as it is imported."""

import os
import platform


def set_tensorflow_environment() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine().lower() in ("x86_64", "amd64"):
        # Off by default on many processors, and a third faster on convolutions.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
