"""Checks that rlfw's dependencies are installed, in the right versions, and can be imported."""

import importlib
from collections.abc import Iterator

from rlfw.core.extras import pip
from rlfw.debug.doctor.child import Facts, Failure, ask
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.repairs import MODULES, repair, requirement, version
from rlfw.machine.installation import installed_versions

_CHECKED_ELSEWHERE = ("ale-py", "keras", "tensorflow", "tf-agents", "tf-keras", "wandb")
_ONLY_FOR = {"matplotlib": "Reports need it."}


def check_packages(seconds: float) -> Check:
    names = [name for name in MODULES if name not in _CHECKED_ELSEWHERE]
    problems: list[Problem] = []
    seen: set[str] = set()
    for name, failure in _import_failures(names, seconds):
        # Many packages fail alike when one that they share is broken, and that one comes first.
        if failure.kind != "error" or failure.detail not in seen:
            problems.append(_broken(name, failure))
        seen.add(failure.detail)
    for name in ask(_probe_versions, seconds=seconds).facts:
        message = f"{name} is {version(name)}, and rlfw needs {requirement(name)}."
        problems.append(
            Problem("wrong_version", message, pip("install", requirement(name)), "warn")
        )
    main = installed_versions()
    summary = ", ".join(f"{name} {number}" for name, number in main.items())
    return Check("versions", summary, problems, main | {name: version(name) for name in MODULES})


def _import_failures(names: list[str], seconds: float) -> Iterator[tuple[str, Failure]]:
    """After a crash, a new child goes on with the packages that are left."""
    while names:
        answer = ask(_probe_imports, names, seconds=seconds)
        yield from ((name, Failure(**found)) for name, found in answer.facts.items() if found)
        names = names[len(answer.facts) :]
        if names and answer.failure:
            yield names.pop(0), answer.failure
            if answer.failure.kind == "timeout":
                return


def _broken(name: str, failure: Failure) -> Problem:
    absent = failure.missing and not version(name)
    message = f"{name} is not installed." if absent else f"{name} does not load: {failure.detail}."
    return Problem(
        "missing_package" if absent else "broken_package",
        f"{message} {_ONLY_FOR.get(name, '')}".strip(),
        repair(name, failure),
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
    """Gives the packages whose versions are not those that rlfw asks for."""
    from packaging.requirements import Requirement

    for name in MODULES:
        installed = version(name)
        wanted = Requirement(requirement(name)).specifier
        if installed and not wanted.contains(installed, prereleases=True):
            yield {name: installed}
