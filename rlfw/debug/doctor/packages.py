"""Checks that rlfw's dependencies import and have the right versions, and says how to fix one."""

import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator

from rlfw.debug.doctor.child import Facts, Failure, run_probe
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.machine.installation import installed_versions, pip

# Each dependency, with the module that shows whether it works.
MODULES = {
    "numpy": "numpy",
    "ale-py": "ale_py",
    "cloudpickle": "cloudpickle",
    "gin-config": "gin",
    "gymnasium": "gymnasium",
    "hydra-core": "hydra",
    "hydra-joblib-launcher": "hydra_plugins.hydra_joblib_launcher",
    "jinja2": "jinja2",
    "keras": "keras",
    "matplotlib": "matplotlib",
    "ncompress": "ncompress",
    "opencv-python-headless": "cv2",
    "orjson": "orjson",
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

_CHECKED_ELSEWHERE = ("ale-py", "keras", "tensorflow", "tf-agents", "tf-keras", "wandb")
_ONLY_FOR = {"matplotlib": "Reports need it."}


def version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def requirement(package: str) -> str:
    """Returns the package with the versions that rlfw asks for, such as `keras<4,>=3.16`."""
    declared = importlib.metadata.requires("rlfw") if version("rlfw") else None
    plain = (line.partition(";")[0].strip() for line in declared or ())
    return next((line for line in plain if re.split("[<>=!~ ]", line)[0] == package), package)


def reinstall_command(package: str) -> str:
    if installed := version(package):
        return pip("install", "--force-reinstall", "--no-deps", f"{package}=={installed}")
    return pip("install", requirement(package))


def repair_command(package: str, failure: Failure) -> str:
    """Returns the command that fixes a failure of `package`, which may be for lack of another."""
    if failure.kind == "timeout":
        return "rlfw doctor --timeout 600"
    if not failure.missing:
        return reinstall_command(package)
    top = failure.missing.partition(".")[0]
    for owner, module in MODULES.items():
        if module.partition(".")[0] == top:
            return reinstall_command(owner)
    return pip("install", requirement(package))  # This brings what it depends on.


def check_packages(seconds: float) -> Check:
    names = [name for name in MODULES if name not in _CHECKED_ELSEWHERE]
    problems: list[Problem] = []
    seen: set[str] = set()
    for name, failure in _import_failures(names, seconds):
        # Many packages fail alike when one that they share is broken, and that one comes first.
        if failure.kind != "error" or failure.detail not in seen:
            problems.append(_broken(name, failure))
        seen.add(failure.detail)
    for name in run_probe(_probe_versions, seconds=seconds).facts:
        message = f"{name} is {version(name)}, and rlfw needs {requirement(name)}."
        problems.append(
            Problem("wrong_version", message, pip("install", requirement(name)), "warn")
        )
    main = installed_versions()
    summary = ", ".join(f"{name} {number}" for name, number in main.items())
    return Check("versions", summary, problems, main | {name: version(name) for name in MODULES})


def _import_failures(names: list[str], seconds: float) -> Iterator[tuple[str, Failure]]:
    """Yields the packages that fail to import. After a crash, a new child tries the rest."""
    while names:
        result = run_probe(_probe_imports, names, seconds=seconds)
        yield from ((name, Failure(**found)) for name, found in result.facts.items() if found)
        names = names[len(result.facts) :]
        if names and result.failure:
            yield names.pop(0), result.failure
            if result.failure.kind == "timeout":
                return


def _broken(name: str, failure: Failure) -> Problem:
    absent = failure.missing and not version(name)
    message = f"{name} is not installed." if absent else f"{name} does not load: {failure.detail}."
    return Problem(
        "missing_package" if absent else "broken_package",
        f"{message} {_ONLY_FOR.get(name, '')}".strip(),
        repair_command(name, failure),
        "warn" if name in _ONLY_FOR else "fail",
    )


def _probe_imports(names: list[str]) -> Facts:
    for name in names:
        try:
            importlib.import_module(MODULES[name])
        except Exception as error:
            yield {name: vars(Failure.of(error))}
        else:
            yield {name: None}


def _probe_versions() -> Facts:
    """Yields the packages whose versions are not those that rlfw asks for."""
    from packaging.requirements import Requirement

    for name in MODULES:
        installed = version(name)
        wanted = Requirement(requirement(name)).specifier
        if installed and not wanted.contains(installed, prereleases=True):
            yield {name: installed}
