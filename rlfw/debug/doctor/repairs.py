"""The commands that mend a package in the Python that is running."""

import importlib.metadata
import importlib.util
import re

from rlfw.core.extras import pip
from rlfw.debug.doctor.child import Failure

# Each dependency, with the module that shows whether it works.
MODULES = {
    "numpy": "numpy",
    "ale-py": "ale_py",
    "gin-config": "gin",
    "gymnasium": "gymnasium",
    "hydra-core": "hydra",
    "hydra-joblib-launcher": "hydra_plugins.hydra_joblib_launcher",
    "jinja2": "jinja2",
    "keras": "keras",
    "matplotlib": "matplotlib",
    "ncompress": "ncompress",
    "opencv-python-headless": "cv2",
    "pillow": "PIL.Image",
    "psutil": "psutil",
    "pyarrow": "pyarrow",
    "pyyaml": "yaml",
    "scipy": "scipy.linalg",
    "tensorboard": "tensorboard",
    "tensorflow": "tensorflow",
    "tf-agents": "tf_agents",
    "tf-keras": "tf_keras",
    "threadpoolctl": "threadpoolctl",
    "tqdm": "tqdm",
    "tzdata": "tzdata",
    "wandb": "wandb",
    "xxhash": "xxhash",
    "zstandard": "zstandard",
}


def version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def requirement(package: str) -> str:
    """The package with the versions that rlfw asks for, such as `keras<4,>=3.16`."""
    declared = importlib.metadata.requires("rlfw") if version("rlfw") else None
    plain = (line.partition(";")[0].strip() for line in declared or ())
    return next((line for line in plain if re.split("[<>=!~ ]", line)[0] == package), package)


def reinstall(package: str) -> str:
    if installed := version(package):
        return pip("install", "--force-reinstall", "--no-deps", f"{package}=={installed}")
    return pip("install", requirement(package))


def repair(package: str, failure: Failure) -> str:
    """What to type when using `package` has failed, perhaps for the lack of another."""
    if failure.kind == "timeout":
        return "rlfw doctor --timeout 600"
    if not failure.missing:
        return reinstall(package)
    top = failure.missing.partition(".")[0]
    for owner, module in MODULES.items():
        if module.partition(".")[0] == top:
            return reinstall(owner)
    return pip("install", requirement(package))  # This brings what it depends on.
