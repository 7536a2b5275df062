"""Where Hydra finds configs: folders of YAML files, and entries made from settings classes."""

import contextlib
import functools
import io
import os
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf

from rlfw.config.registry import GROUPS, Part, Registry
from rlfw.config.schema import SECTIONS
from rlfw.core.protocols import EnvSettings
from rlfw.core.run_settings import TopSettings

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Folder:
    """A `conf/`, which has a folder for each group, or an `experiments/`, which is one group."""

    path: Path
    group: str = ""
    origin: str = field(default="", compare=False)
    """The plugin or path that the folder belongs to, or "" for rlfw's own."""

    def configs(self) -> dict[str, Path]:
        """Returns the folder's YAML files, by `group/option`."""
        files = sorted(self.path.glob("[!.]*.yaml" if self.group else "*/**/[!.]*.yaml"))
        names = (Path(self.group, file.relative_to(self.path)).with_suffix("") for file in files)
        return {name.as_posix(): file for name, file in zip(names, files, strict=True)}


def yaml_folders(*homes: Path) -> list[Folder]:
    names = {"conf": "", "experiments": _EXPERIMENT}
    paths = ((home / name, group) for home in homes for name, group in names.items())
    return [Folder(path, group, str(path)) for path, group in paths if path.is_dir()]


def _shipped_folder(name: str) -> Path:
    """Finds `conf` or `experiments`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


CONF, EXPERIMENTS = _shipped_folder("conf"), _shipped_folder("experiments")
SHIPPED = Folder(CONF), Folder(EXPERIMENTS, _EXPERIMENT)


def read_text(file: Path) -> str:
    """Reads UTF-8 or UTF-16. In a Windows code page, characters beyond ASCII become U+FFFD."""
    data = file.read_bytes()
    utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return re.sub("\r\n?", "\n", text)


class _FolderSource(ConfigSource):
    """Serves a user's `Folder` to Hydra, as `user://GROUP:PATH`.

    Hydra's own file source misses a `# @package` line that follows a BOM, a comment or `---`.
    """

    def __init__(self, provider: str, path: str) -> None:
        self._group, _, quoted = path.partition("://")[2].partition(":")
        super().__init__(provider, f"{self.scheme()}://{urllib.parse.unquote(quoted)}")

    @staticmethod
    def scheme() -> str:
        return "user"

    def _locate(self, config_path: str) -> Path | None:
        """Returns where a group or a file would be, or None if this folder cannot hold it."""
        if not self._group:
            return Path(self.path, config_path)
        group, _, rest = config_path.partition("/")
        return Path(self.path, rest) if group == self._group else None

    def _file(self, config_path: str) -> Path | None:
        file = self._locate(f"{config_path.removesuffix('.yaml')}.yaml")
        return file if file and os.path.isfile(file) else None  # noqa: PTH113 - It never raises.

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        folder = self._locate(config_path)
        return folder is not None and os.path.isdir(folder)  # noqa: PTH112 - It never raises.

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not (folder := self._locate(config_path)):
            return []
        names: set[str] = set()
        if results_filter != ObjectType.GROUP:
            names |= {file.stem for file in folder.glob("*.yaml")}
        if results_filter != ObjectType.CONFIG and not self._group:
            names |= {group.name for group in folder.glob("*/")} - {"__pycache__"}
        return sorted(names)

    def load_config(self, config_path: str) -> ConfigResult:
        if not (file := self._file(config_path)):
            raise ConfigLoadError(f"{self.path} has no config {config_path}.")
        stream = io.StringIO(text := read_text(file))
        stream.name = str(file)  # For the parser's messages.
        config = OmegaConf.load(stream)
        if _UNREADABLE in OmegaConf.to_yaml(config):
            raise UnicodeError(f"{file} has a value that is not in UTF-8. Save it as UTF-8.")
        header = re.search(r"^[ \t]*#[ \t]*@package[ \t]+(\S+)", text, re.MULTILINE)
        usual = "_global_" if config_path.startswith(f"{_EXPERIMENT}/") else None
        return ConfigResult(
            self.provider, self.full_path(), config, {"package": header[1] if header else usual}
        )


def search_path_overrides(folders: Iterable[Folder]) -> list[str]:
    """Returns the overrides that add `folders` to Hydra's search path."""
    Plugins.instance().register(_FolderSource)
    paths = [f"'user://{one.group}:{urllib.parse.quote(str(one.path))}'" for one in folders]
    return [f"hydra.searchpath=[{','.join(paths)}]"] if paths else []


@dataclass(frozen=True)
class Option:
    """One option of a config group: a YAML file, or a part that has none."""

    source: Path | Part
    origin: str
    """The plugin or path that the option is from, or "" for rlfw's own."""

    @property
    def description(self) -> str:
        """The option's line in `rlfw list`: a file's first comment, or a part's description."""
        if isinstance(self.source, Part):
            return self.source.description
        with contextlib.suppress(OSError):
            for line in read_text(self.source).splitlines():
                if line.startswith("# ") and "@package" not in line:
                    return line[2:]
        return ""


def group_options(group: str, folders: Sequence[Folder], registry: Registry) -> dict[str, Option]:
    """Returns a group's options by name. The first folder that has a name wins."""
    found = {part.name: Option(part, str(part.plugin or "")) for part in registry.of(group)}
    for folder in reversed(folders):
        for name, file in folder.configs().items():
            if name.rpartition("/")[0] == group:
                found[file.stem] = Option(file, folder.origin)
    return dict(sorted(found.items()))


@contextlib.contextmanager
def config_store(registry: Registry, folders: Sequence[Folder]) -> Iterator[None]:
    """Temporarily fills Hydra's store with each settings class's defaults and every option."""
    Plugins.instance()  # Hydra's plugins store their options as they are first imported.
    store, own = ConfigStore.instance(), ("schema", "experiment", *GROUPS)
    before = store.repo
    store.repo = {name: group for name, group in before.items() if name not in own}
    try:
        _store("schema", "run", _run_schema)
        for part in registry:
            _store(f"schema/{part.group}", part.name, _part_schema, part, registry)
        for group in ("experiment", *GROUPS):
            for name, option in group_options(group, folders, registry).items():
                if isinstance(option.source, Part):
                    _store(group, name, dict, {"defaults": [f"/schema/{group}/{name}"]})
                elif group == "experiment" and not option.origin:
                    _store(group, name, OmegaConf.load, option.source)
        yield
    finally:
        store.repo = before


class _LazyNode(ConfigNode):
    """An entry of Hydra's store whose config is made only if a composition uses it.

    Hydra copies its whole store for each composition, and configs are slow to make and to copy.
    """

    def __init__(self, group: str, name: str, make: Callable[[], Any]) -> None:
        self.name, self.group, self.package, self.provider = name, group, "_global_", None
        self._make = make

    @functools.cached_property
    def node(self) -> DictConfig:  # type: ignore[override]
        return DictConfig(self._make())


def _store(group: str, name: str, make: Callable[..., Any], *arguments: Any) -> None:
    """Gives Hydra the config `make(*arguments)` as an option of `group`."""
    entries, file_name = ConfigStore.instance().repo, f"{name}.yaml"
    for folder in group.split("/"):
        entries = entries.setdefault(folder, {})
    # A copy of the store shares a lambda, where it would copy a partial's arguments.
    entries[file_name] = _LazyNode(group, file_name, lambda: make(*arguments))


def _run_schema() -> dict[str, Any]:
    return TopSettings.defaults() | {name: one.defaults() for name, one in SECTIONS.items()}


def _part_schema(part: Part, registry: Registry) -> dict[str, Any]:
    """Returns a part's config: its defaults, and the tunings for its kind or its base agent."""
    values = part.settings.defaults()
    included: list[object] = ["_self_"]
    if issubclass(part.settings, EnvSettings):
        included.append({"/kind": part.settings.kind})
    elif part.group == "buffer":
        included.append({"optional /tuned/buffer": "${kind}"})
    elif base := _base_agent(part, registry):
        # Only the defaults that the variant declares itself win over the tunings.
        included.insert(0, f"/agent/{base.name}")
        usual = base.settings.defaults()
        values = {key: values[key] for key in values if key not in usual} | {
            key: values[key]
            for schema in set(part.settings.mro()) - set(base.settings.mro())
            for key in vars(schema).get("__annotations__", {}).keys() & values.keys()
        }
    sections = {name: one.defaults() for name, one in part.settings.sections.items()}
    return {"defaults": included, part.group: {"name": part.name, **values}, **sections}


def _base_agent(part: Part, registry: Registry) -> Part | None:
    """Returns the built-in agent whose settings class a plugin's agent extends, if any."""
    built_in = {one.settings: one for one in registry.of("agent") if not one.plugin}
    bases = (built_in[schema] for schema in part.settings.mro() if schema in built_in)
    return next(bases, None) if part.plugin else None
