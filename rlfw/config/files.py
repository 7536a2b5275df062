"""The folders of YAML files, and reading those and gin files as users' editors saved them."""

import io
import os
import re
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Folder:
    """A `conf/`, which has a folder for each group, or an `experiments/`, which is one group."""

    path: Path
    group: str = ""
    origin: str = field(default="", compare=False)
    """Whose it is, if not rlfw's."""

    def configs(self) -> dict[str, Path]:
        """Its files, by `group/option`."""
        files = sorted(self.path.glob("[!.]*.yaml" if self.group else "*/**/[!.]*.yaml"))
        names = (Path(self.group, file.relative_to(self.path)).with_suffix("") for file in files)
        return {name.as_posix(): file for name, file in zip(names, files, strict=True)}


def yaml_folders(*homes: Path) -> list[Folder]:
    names = {"conf": "", "experiments": _EXPERIMENT}
    paths = ((home / name, group) for home in homes for name, group in names.items())
    return [Folder(path, group, str(path)) for path, group in paths if path.is_dir()]


def _shipped_folder(name: str) -> Path:
    """`conf` or `experiments`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


CONF, EXPERIMENTS = _shipped_folder("conf"), _shipped_folder("experiments")
SHIPPED = Folder(CONF), Folder(EXPERIMENTS, _EXPERIMENT)


def read_text(file: Path) -> str:
    """UTF-8 or UTF-16. In a Windows code page, the signs beyond ASCII come back as U+FFFD."""
    data = file.read_bytes()
    utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return re.sub("\r\n?", "\n", text)


class _Source(ConfigSource):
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
    """With these, Hydra also looks in `folders`."""
    Plugins.instance().register(_Source)
    paths = [f"'user://{one.group}:{urllib.parse.quote(str(one.path))}'" for one in folders]
    return [f"hydra.searchpath=[{','.join(paths)}]"] if paths else []
