"""The options of each config group: files, and what Hydra is given for parts that have none."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from rlfw.config.files import Folder, read_text
from rlfw.config.registry import GROUPS, Part, Registry
from rlfw.config.schema import SECTIONS
from rlfw.core.protocols import EnvSettings
from rlfw.core.run_settings import TopSettings


@dataclass(frozen=True)
class Option:
    source: Path | Part
    origin: str
    """Empty for rlfw's own."""

    @property
    def description(self) -> str:
        """A file's first comment."""
        if isinstance(self.source, Part):
            return self.source.description
        with contextlib.suppress(OSError):
            for line in read_text(self.source).splitlines():
                if line.startswith("# ") and "@package" not in line:
                    return line[2:]
        return ""


def options_of(group: str, folders: Sequence[Folder], registry: Registry) -> dict[str, Option]:
    """The first folder that has a name wins."""
    found = {part.name: Option(part, str(part.plugin or "")) for part in registry.of(group)}
    for folder in reversed(folders):
        for name, file in folder.configs().items():
            if name.rpartition("/")[0] == group:
                found[file.stem] = Option(file, folder.origin)
    return dict(sorted(found.items()))


@contextlib.contextmanager
def stored(registry: Registry, folders: Sequence[Folder]) -> Iterator[None]:
    """Meanwhile Hydra has each settings class's defaults, and every option."""
    Plugins.instance()  # Hydra's plugins store their options as they are first imported.
    store, own = ConfigStore.instance(), ("schema", "experiment", *GROUPS)
    before = store.repo
    store.repo = {name: group for name, group in before.items() if name not in own}
    try:
        _store("schema", "run", _run_schema)
        for part in registry:
            _store(f"schema/{part.group}", part.name, _schema, part, registry)
        for group in ("experiment", *GROUPS):
            for name, option in options_of(group, folders, registry).items():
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


def _schema(part: Part, registry: Registry) -> dict[str, Any]:
    """A part's defaults, with the tunings that follow from what it is."""
    values = part.settings.defaults()
    included: list[object] = ["_self_"]
    if issubclass(part.settings, EnvSettings):
        included.append({"/kind": part.settings.kind})
    elif part.group == "buffer":
        included.append({"optional /tuned/buffer": "${kind}"})
    elif base := _varied(part, registry):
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


def _varied(part: Part, registry: Registry) -> Part | None:
    """The built-in agent whose settings those of a plugin's agent extend."""
    built_in = {one.settings: one for one in registry.of("agent") if not one.plugin}
    bases = (built_in[schema] for schema in part.settings.mro() if schema in built_in)
    return next(bases, None) if part.plugin else None
