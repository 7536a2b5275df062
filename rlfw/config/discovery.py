"""Finds the installed plugins and those of the working folder. A broken one is left out whole."""

import ast
import contextlib
import dataclasses
import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from rlfw.config import builtin
from rlfw.config.files import SHIPPED, Folder, read_text, yaml_folders
from rlfw.config.plugins import Plugin, Record, cause, python_files, sound, source_hash
from rlfw.config.registry import GROUPS, KINDS, Registry
from rlfw.config.schema import TAKEN_SECTIONS
from rlfw.core.errors import StorageError, UsageError
from rlfw.core.settings import Settings
from rlfw.machine.process import set_tensorflow_environment
from rlfw.storage.manifest import Manifest
from rlfw.storage.run_folder import SWEEP, RunFolder

ENTRY_POINTS = "rlfw.plugins"
LOCAL = "rlfw_plugins"


def default_registry(
    recorded: Sequence[Record] = (),
    working_folder: Path | None = None,
    *,
    quiet: bool = False,
    names_only: bool = False,
) -> Registry:
    """Returns a registry of the built-in parts and of every plugin that can be loaded.

    `recorded` are a stored run's plugins. Unless `quiet`, it warns of each plugin that it leaves
    out. With `names_only`, no code of the working folder runs, and that folder's parts cannot be
    made.
    """
    folder = working_folder or local_home(recorded)
    registry = Registry(recorded)
    builtin.register(registry)
    # A plugin may print, and stdout may be for a result.
    with contextlib.redirect_stdout(sys.stderr):
        points = importlib.metadata.entry_points(group=ENTRY_POINTS)
        for point in sorted(points, key=lambda point: point.name):
            origin = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
            _add_plugin(
                registry, Plugin(point.name, origin), functools.partial(_import_installed, point)
            )
        if folder:
            _add_local(registry, folder, names_only=names_only)
    if not quiet:
        for problem in registry.problems:
            print(f"warning: {problem}", file=sys.stderr)
    return registry


def local_home(recorded: Sequence[Record], otherwise: Path | None = None) -> Path | None:
    """Returns the working folder, or the one that still has the local plugins of `recorded`."""
    files = [Path(record["origin"]) for record in recorded if record["local"]]
    with contextlib.suppress(OSError):  # The working folder may be gone.
        here = Path.cwd()
        if files and all((here / LOCAL / file.name).exists() for file in files):
            return here
        if files and files[0].exists():
            return files[0].parents[1]
        return otherwise if otherwise and otherwise.is_dir() else here
    return None


_Loaded = tuple[object, dict[str, bytes], list[Folder]]
"""A loaded plugin: its module or its `register`, its Python files and its YAML folders."""


def _add_plugin(registry: Registry, plugin: Plugin, load: Callable[[], _Loaded]) -> None:
    """Loads and registers a plugin, or adds why it cannot to `registry.problems`."""
    set_tensorflow_environment()  # In case it imports TensorFlow, which reads that only once.
    try:
        if other := next((one for one in registry.plugins if one.name == plugin.name), None):
            raise ValueError(f"Its name is in use by the {other}.")
        loaded, files, folders = load()
        package = f"{LOCAL}/" if plugin.local else ""
        placed = {package + name: content for name, content in files.items()}
        plugin = dataclasses.replace(plugin, sha256=source_hash(files), files=placed)
        folders = [Folder(one.path, one.group, str(plugin)) for one in folders]
        register = getattr(loaded, "register", None) if isinstance(loaded, ModuleType) else loaded
        if not (callable(register) or folders):
            advice = " If plugins share it, start its name with _." if plugin.local else ""
            raise TypeError(f"It has no function register(registry).{advice}")
        with registry.adding(plugin):
            if callable(register):
                register(registry)
            _check_names(registry, plugin, folders)
        registry.folders += folders
    except (Exception, SystemExit) as error:
        registry.problems.append(f"The {plugin} is left out. {cause(error)}")


def _check_names(registry: Registry, plugin: Plugin, folders: Sequence[Folder]) -> None:
    taken = {name: one.origin for one in (*SHIPPED, *registry.folders) for name in one.configs()}
    own = [name for folder in folders for name in folder.configs()]
    for part in registry.of(*GROUPS):
        if part.plugin is plugin:
            own.append(f"{part.group}/{part.name}")
        elif part.plugin:
            taken[f"{part.group}/{part.name}"] = str(part.plugin)
    for name in own:
        if name in taken:
            owner = f"the {taken[name]}" if taken[name] else "rlfw"
            raise ValueError(f"The name {'='.join(name.rsplit('/', 1))} is in use by {owner}.")
    for part in registry.of("tracker"):
        if part.name in TAKEN_SECTIONS:
            raise ValueError(f"The name tracker={part.name} is in use by rlfw.")


def _import_installed(point: importlib.metadata.EntryPoint) -> _Loaded:
    loaded, names = point.load(), point.module.split(".")
    parents = (sys.modules[".".join(names[: n + 1])] for n in range(len(names)))
    # A namespace package has no file, and holds others' code too.
    files = [Path(file) for one in parents if (file := getattr(one, "__file__", None))]
    packages = [file.parent for file in files if file.stem == "__init__"]
    return loaded, _read_once(*(packages or files)[:1]), yaml_folders(*packages[-1:])


@functools.cache
def _read_once(*roots: Path) -> dict[str, bytes]:
    """Reads a package's files once, as Python does: a later edit is not what this process runs."""
    return python_files(roots)


def _add_local(registry: Registry, folder: Path, *, names_only: bool) -> None:
    try:
        sources = sorted(filter(_is_source, (folder / LOCAL).glob("[!.]*")))
        own = [one for one in yaml_folders(folder) if one not in SHIPPED]
        registry.problems += (line for one in own for line in _ignored_files(one))
        sources_hash = source_hash(python_files(sources))
    except OSError as error:
        registry.problems.append(f"The plugins of {folder} are left out. {cause(error)}")
        return
    if sources and not names_only and str(folder) not in sys.path:
        sys.path.append(str(folder))  # For the modules that plugins import from there.
    for path in sources:
        if not path.name.startswith("_"):
            if names_only:
                load = functools.partial(_parse_local, path)
            else:
                load = functools.partial(_import_local, path, sources, sources_hash)
            _add_plugin(registry, Plugin(path.stem, str(path), local=True), load)
    registry.folders[:0] = own
    registry.local_folder = folder if sources or own else None


def _is_source(path: Path) -> bool:
    return path.suffix == ".py" or any(path.glob("*.py"))


def _local_dependencies(path: Path, sources: Sequence[Path]) -> list[Path]:
    """Returns a local plugin, the shared `_` files, and the plugins that their imports name."""
    found = [path, *(one for one in sources if one.name.startswith("_"))]
    for one in found:  # The loop extends this list.
        files = one.rglob("*.py") if one.is_dir() else [one]
        lines = (line for file in files for line in read_text(file).splitlines())
        importing = " ".join(line for line in lines if re.search(rf"\bimport\b|{LOCAL}\.", line))
        words = set(re.findall(r"\w+", importing))
        found += [other for other in sources if other.stem in words and other not in found]
    return found


def _ignored_files(folder: Folder) -> Iterator[str]:
    """Yields a warning for each file that one of rlfw's own `conf/` hides."""
    shipped = SHIPPED[0].configs()
    for name, file in folder.configs().items():
        if name in shipped and file.read_bytes() != shipped[name].read_bytes():
            yield f"{file} is left out, since rlfw has a file of that name. Rename it."


def _parse_local(path: Path) -> _Loaded:
    """Loads a local plugin's names from its text, for commands that must not run it."""
    return functools.partial(_register_names, path), {}, yaml_folders(path)


def _import_local(path: Path, sources: Sequence[Path], sources_hash: str) -> _Loaded:
    """Imports a local plugin, anew after any edit, so that a notebook runs what the files say."""
    import gin

    if "." in path.stem:
        raise ValueError("Python cannot import a name with a dot in it. Rename it.")
    if path.is_dir() and not (path / "__init__.py").is_file():
        raise ValueError("It has no __init__.py. Add one, or start its name with _.")
    version = path.parent, sources_hash
    if getattr(sys.modules.get(LOCAL), "_version", None) != version:
        for name in [name for name in sys.modules if name.partition(".")[0] == LOCAL]:
            del sys.modules[name]
        spec = importlib.machinery.ModuleSpec(LOCAL, None, is_package=True)
        sys.modules[LOCAL] = package = importlib.util.module_from_spec(spec)
        vars(package).update(__path__=[str(path.parent)], _version=version)
        importlib.invalidate_caches()
    # Cached bytecode hides an edit that keeps a file's size and its second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with gin.config.interactive_mode():
            module = importlib.import_module(f"{LOCAL}.{path.stem}")
    finally:
        sys.dont_write_bytecode = before
    return module, python_files(_local_dependencies(path, sources)), yaml_folders(path)


def _register_names(path: Path, registry: Registry) -> None:
    """Registers each part that the source adds by a literal kind and name, with its settings."""
    nodes = list(_syntax_nodes(path))
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    for node in nodes:
        match node:
            case ast.Call(
                func=ast.Attribute(attr="add"),
                args=[ast.Constant(str(kind)), ast.Constant(str(name)), *rest],
            ) if kind in KINDS:
                given = [*rest[1:], *(one.value for one in node.keywords if one.arg == "settings")]
                schema = _parse_settings(
                    _last_name(given[0]) if given else "", classes, kind, registry
                )
                with contextlib.suppress(ValueError, TypeError):
                    registry.add(kind, name, "unimported:part", schema)


def _syntax_nodes(path: Path) -> Iterator[ast.AST]:
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            yield from ast.walk(ast.parse(file.read_bytes()))


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _parse_settings(
    name: str, classes: dict[str, ast.ClassDef], kind: str, registry: Registry
) -> type[Settings]:
    if not (declared := classes.get(name)):
        known = (base for part in registry.of(kind) for base in part.settings.__mro__)
        return next((one for one in known if one.__name__ == name), KINDS[kind])
    others = {other: node for other, node in classes.items() if other != name}
    base = _parse_settings(
        _last_name(declared.bases[0]) if declared.bases else "", others, kind, registry
    )
    fields = [
        (field, Any, dataclasses.field(default=_literal_default(line.value)))
        for line in declared.body
        if isinstance(line, ast.AnnAssign) and not hasattr(base, field := _last_name(line.target))
    ]
    return dataclasses.make_dataclass(name, fields, bases=(base,), frozen=True, kw_only=True)


def _literal_default(value: ast.expr | None) -> object:
    match value:
        case ast.Constant(default) | ast.Call(args=[ast.Constant(default), *_]):
            return default
    return ""


def registry_for(path: Path) -> Registry:
    """Returns a registry with the plugins that a stored run or sweep used, from any folder.

    An unreadable folder gives the default registry, and whoever reads it next reports the error.
    """
    recorded, home = [], None
    with contextlib.suppress(OSError, StorageError, UsageError):
        if (path / SWEEP).is_file():
            manifest = Manifest.read(path)
            recorded, home = sound(manifest.plugins), manifest.working_folder
        else:
            recorded = sound(RunFolder(path).read_summary().get("plugins"))
    return default_registry(recorded, local_home(recorded, home))
