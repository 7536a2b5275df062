"""Finds the user's own modules that some code imports, without importing any."""

import ast
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

_NEVER_OWN = {"rlfw", "gymnasium", "ale_py", "__main__", *sys.stdlib_module_names}
_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def own_sources(modules: Iterable[str]) -> dict[str, bytes]:
    """Returns the source of `modules` and of what they import, by relative path.

    An installed package counts only if one of `modules` is in it.
    """
    waiting = list(modules)
    packages = {name.partition(".")[0] for name in waiting}
    sources: dict[str, bytes] = {}
    seen: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name in seen or (package := name.partition(".")[0]) in _NEVER_OWN:
            continue
        seen.add(name)
        if "." in name:
            waiting.append(name.rpartition(".")[0])
        spec = _spec(name)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        if package in packages or not any(map(Path(spec.origin).is_relative_to, _LIBRARIES)):
            is_package = spec.submodule_search_locations is not None
            path = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            sources[path] = _source(spec)
            waiting += _imported(sources[path], name if is_package else name.rpartition(".")[0])
    return sources


def _spec(name: str) -> ModuleSpec | None:
    if module := sys.modules.get(name):
        return getattr(module, "__spec__", None)
    parent, _, child = name.rpartition(".")
    if not parent:
        return importlib.util.find_spec(name)
    above = _spec(parent)
    folders: Sequence[str] = list(above.submodule_search_locations or ()) if above else []
    return importlib.machinery.PathFinder.find_spec(child, folders)


def _source(spec: ModuleSpec) -> bytes:
    """Reads a module's source once, as Python does: a later edit is not what this process runs."""
    kept = vars(spec)
    if "_rlfw_source" not in kept:
        file = Path(str(spec.origin))
        kept["_rlfw_source"] = file.read_bytes() if file.is_file() else b""
    source: bytes = kept["_rlfw_source"]
    return source


def _imported(source: bytes, package: str) -> Iterator[str]:
    """Yields all that `source` imports, also in functions. A `from` name may be a module itself."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            if base := ".".join(filter(None, (above, node.module))):
                yield from (f"{base}.{alias.name}" for alias in node.names)
