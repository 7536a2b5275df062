"""Opens and creates the folders of Minari data sets, through the Minari library."""

import contextlib
import dataclasses
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.machine.installation import needs_extra
from rlfw.storage.files import check_empty, writing

_DATA, _METADATA = "data", "metadata.json"
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AssertionError, NotImplementedError)


def import_minari(what: str) -> Any:
    try:
        import minari
    except ImportError as error:
        raise needs_extra(what, "minari") from error
    return minari


@dataclasses.dataclass(frozen=True)
class Dataset:
    path: Path
    storage: Any
    """A `MinariStorage`."""
    metadata: Mapping[str, Any]

    @classmethod
    def open(cls, name: str) -> "Dataset":
        """Takes a data set's folder, or the folder `data` in it."""
        minari, path = import_minari("env=dataset"), Path(name).expanduser()
        data = next((one for one in (path / _DATA, path) if (one / _METADATA).is_file()), None)
        if data is None:
            raise UsageError(
                f"env.path={path} is no Minari data set: it has no {_DATA}/{_METADATA}. Name a "
                "folder that rlfw eval --record wrote, or one under ~/.minari/datasets."
            )
        with _reading(path):
            metadata = json.loads((data / _METADATA).read_bytes())
            # Without them, Minari would run whatever code the file names, to ask it.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("its metadata has no observation_space or no action_space")
            storage = minari.dataset.minari_storage.MinariStorage.read(data)
            if not (storage.total_episodes and storage.total_steps):
                raise ValueError("it has no episode")
        return cls(path, storage, metadata)

    def episode(self, number: int) -> dict[str, Any]:
        """Returns `observations`, `actions`, `rewards`, `terminations` and `infos`, by step."""
        with _reading(self.path):
            (episode,) = self.storage.get_episodes([number])
        return dict(episode)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or repr(error)
        raise UsageError(f"Cannot read the data set {path}: {cause}.") from error


def check_unused(folder: Path) -> None:
    import_minari("--record")
    check_empty(folder, "--record")


@contextlib.contextmanager
def new_storage(
    folder: Path,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    metadata: Mapping[str, str],
) -> Iterator[Any]:
    """Yields a `MinariStorage`, whose data appears in `folder` only once it is whole."""
    minari, target = import_minari("--record"), folder.resolve()
    name = re.sub(r"[^\w-]", "-", target.name)
    own = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
    }
    with writing(folder):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            data = Path(scratch, _DATA)
            storage = minari.dataset.minari_storage.MinariStorage.new(
                data, observation_space, action_space, jpeg_encoding=False
            )
            storage.update_metadata(own | {**metadata})
            yield storage
            target.mkdir(exist_ok=True)
            data.rename(target / _DATA)
