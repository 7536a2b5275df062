"""Reads users' YAML and gin files as their editors saved them."""

import io
import re
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import OmegaConf

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"


def read_text(file: Path) -> str:
    """UTF-8 or UTF-16. In a Windows code page, the signs beyond ASCII come back as U+FFFD."""
    data = file.read_bytes()
    utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return re.sub("\r\n?", "\n", text)


class _UserFolder(FileConfigSource):
    """Hydra itself misses a `# @package` line that follows a BOM, a comment or `---`."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        if not file.is_file():
            raise ConfigLoadError(f"Config not found : {file}")
        stream = io.StringIO(text := read_text(file))
        stream.name = str(file)  # For the parser's messages.
        config = OmegaConf.load(stream)
        if _UNREADABLE in OmegaConf.to_yaml(config):
            raise UnicodeError(f"{file} has a value that is not in UTF-8. Save it as UTF-8.")
        header = re.search(r"^[ \t]*#[ \t]*@package[ \t]+(\S+)", text, re.MULTILINE)
        usual = "_global_" if config_path.startswith("experiment/") else None
        return ConfigResult(
            self.provider, self.full_path(), config, {"package": header[1] if header else usual}
        )


def search_path_override(folder: Path) -> str:
    """The override with which Hydra also looks in `folder`."""
    SourcesRegistry.instance().register(_UserFolder)
    return f"hydra.searchpath=['{_UserFolder.scheme()}://{folder}']"
