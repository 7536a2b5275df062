"""The content behind the names in a config: the user's code, gin files and data."""

import contextlib
import hashlib
import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from rlfw.config.imports import own_sources
from rlfw.config.plugins import choosing_key
from rlfw.config.registry import Part
from rlfw.config.schema import Config
from rlfw.core.protocols import Env
from rlfw.storage.files import atomic_write, checksum, writing

GIN = "gin.files"
_INCLUDE = re.compile(rb"""^include\s+["'](.+?)["']""", re.MULTILINE)

Files = dict[str, bytes]


@runtime_checkable
class Wrapping(Protocol):
    """An env that runs code from elsewhere."""

    def origins(self) -> tuple[Sequence[str], Sequence[type]]:
        """Returns the modules and the classes of that code."""


@dataclass
class Sources:
    hashes: dict[str, str] = field(default_factory=dict)
    """By the key that names the content. A plugin's own hash is in its record, and not here."""
    files: Files = field(default_factory=dict)
    """By their paths in the run's copy. Data is not copied."""

    def copy_to(self, folder: Path) -> None:
        for name, content in self.files.items():
            with writing(file := folder / name):
                file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(file) as stream:
                    stream.write(content)

    def changed_since(self, before: object, ignored: Collection[str] = ()) -> dict[str, str]:
        """A sentence for each key whose hash differs from that in a summary's `sources`."""
        known = before if isinstance(before, dict) else {}
        return {
            key: f"The content behind {key} has changed: it had the hash {str(old)[:12]}, and now "
            f"has {new[:12]}."
            + " The run keeps the gin settings that it began with."
            * (key == GIN)
            for key, new in self.hashes.items()
            if (old := known.get(key, new)) != new and key not in ignored
        }


def sources_of(config: Config, env: Env) -> Sources:
    sources = Sources()
    named = {GIN: _gin_files(config.gin.files)}
    for part in config.parts:
        if part.plugin and part.group != "tracker":
            sources.files |= part.plugin.files
            named[choosing_key(part.group)] = _helpers(part)
    if isinstance(env, Wrapping):
        key = choosing_key("env") if config.env.part.plugin else "env.id"
        hashed = plugin.files if (plugin := config.env.part.plugin) else {}
        others = {name: text for name, text in _env_files(env).items() if name not in hashed}
        named[key] = named.get(key, {}) | others
    for name in config.agent.settings.code_paths:
        module = str(getattr(config.agent.settings, name)).partition(":")[0]
        named[f"agent.{name}"] = own_sources([module])
    for key, files in named.items():
        if files:
            sources.files |= files
            sources.hashes[key] = _hash(files)
    for name in config.env.settings.data_paths:
        if data := list(_data_files(getattr(config.env.settings, name, None))):
            sources.hashes[f"env.{name}"] = _hash({"": "".join(map(checksum, data)).encode()})
    return sources


def _hash(files: Mapping[str, bytes]) -> str:
    """Hashes the files' content, ignoring their paths and their line ends."""
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(hashlib.sha256(files[name].replace(b"\r\n", b"\n")).digest())
    return digest.hexdigest()


def _helpers(part: Part) -> Files:
    """The user's modules that a plugin imports from outside itself."""
    assert part.plugin
    modules = list(part.plugin.modules)
    if isinstance(part.target, str):
        modules.append(part.target.partition(":")[0])
    found = own_sources(modules)
    return {name: content for name, content in found.items() if name not in part.plugin.files}


def _env_files(env: Wrapping) -> Files:
    """Collects an env's source. Of a script, only its classes count, not what starts the run."""
    modules, classes = env.origins()
    files = own_sources([*modules, *(one.__module__ for one in classes)])
    for one in classes:
        if one.__module__ == "__main__":
            with contextlib.suppress(OSError, TypeError):  # A prompt keeps no source.
                files[f"__main__/{one.__name__}.py"] = inspect.getsource(one).encode()
    return files


def _gin_files(names: Collection[str]) -> Files:
    """Reads gin files and their includes. Returns none if one is gone, as after a move."""
    paths, files = [Path(name).expanduser() for name in names], {}
    for number, path in enumerate(paths):  # It grows.
        if not path.is_file():
            return {}
        content = files[f"gin/{number}-{path.name}"] = path.read_bytes()
        included = (Path(name.decode(errors="replace")) for name in _INCLUDE.findall(content))
        paths += [one for one in included if one.is_file() and one not in paths]
    return files


def _data_files(value: object) -> Iterator[Path]:
    """Yields the files that a setting names, except names that start with `.` or `_`."""
    for name in value if isinstance(value, tuple) else [value]:
        if not (name and isinstance(name, str)):
            continue
        path = Path(name).expanduser()
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            marked = any(part[0] in "._" for part in file.relative_to(path).parts)
            if file.is_file() and not marked:
                yield file
