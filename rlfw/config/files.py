"""The folders of YAML files, and reading those and gin files as users' editors saved them."""

import io
import re
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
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


class _Source(FileConfigSource):
    """Hydra itself misses a `# @package` line that follows a BOM, a comment or `---`."""

    def __init__(self, provider: str, path: str) -> None:
        self._group, _, quoted = path.partition("://")[2].partition(":")
        super().__init__(provider, f"{self.scheme()}://{urllib.parse.unquote(quoted)}")

    @staticmethod
    def scheme() -> str:
        return "user"

    def _inside(self, config_path: str) -> str | None:
        first, _, rest = config_path.partition("/")
        return config_path if not self._group else rest if first == self._group else None

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return (inside := self._inside(config_path)) is not None and super().is_group(inside)

    def is_config(self, config_path: str) -> bool:
        return bool(inside := self._inside(config_path)) and super().is_config(inside or "")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not self._group:
            return super().list(config_path, results_filter)
        files = Path(self.path, self._inside(config_path) or "").glob("*.yaml")
        return [] if results_filter == ObjectType.GROUP else sorted(file.stem for file in files)

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(self._inside(config_path) or ""))
        if not file.is_file():
            raise ConfigLoadError(f"Config not found : {file}")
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
    SourcesRegistry.instance().register(_Source)
    paths = [f"'user://{one.group}:{urllib.parse.quote(str(one.path))}'" for one in folders]
    return [f"hydra.searchpath=[{','.join(paths)}]"] if paths else []
