"""The format versions of what rlfw stores, and the migration from each version to the next.

Every reader passes what it has read through here, so the rest of rlfw knows only the newest
format. A migration works in memory: reading an old folder never changes it.
docs/architecture.md says when one is needed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from rlfw.core.errors import StorageError, UsageError
from rlfw.storage import model_format_2

VERSION_KEY = "format_version"

Document = Literal["config", "state", "buffer", "summary", "sweep"]
"""What a migration can change.

- `config`: every resolved setting of a run, of a sweep's job, or of a daily model's version.
- `state`: the flat state of a checkpoint, of a best policy, or of a daily model's version.
  A model's arrays come as blocks, to be read with `load()`. A new value may be a plain array.
  Its migrated `config` is there too.
- `buffer`: the flat state of a checkpoint's buffer. Its arrays are read as they are looked up.
- `summary`: `summary.json`, or the part of it that a checkpoint holds a copy of.
- `sweep`: `sweep.yaml`. Its jobs' configs are migrated afterwards, each as a `config`.
"""

Migration = Mapping[Document, Callable[[Any], Any]]
"""For each document that changed, a function from its old form to its new one.

The function returns a new mapping and leaves its argument as it is, since jobs share sections.
"""

_T = TypeVar("_T")


@dataclass
class Format:
    migrations: Sequence[Migration]
    """The first leads from version 1 to version 2."""

    @property
    def version(self) -> int:
        """The newest one, which is the only one that rlfw writes."""
        return 1 + len(self.migrations)

    def check(self, version: object, folder: Path) -> int:
        """Returns the `version` that `folder` names, or refuses it if this rlfw cannot read it."""
        if type(version) is not int or not 1 <= version <= self.version:
            raise UsageError(
                f"{folder} has format version {version}, and this rlfw reads up to version "
                f"{self.version}. Upgrade rlfw to open a folder that a newer one wrote."
            )
        return version

    def migrate(self, document: Document, stored: _T, version: int) -> _T:
        """Brings a document that was written in a checked `version` to the newest one."""
        for migration in self.migrations[version - 1 :]:
            if document in migration:
                stored = migration[document](stored)
        return stored

    def read(self, document: Document, stored: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Checks and migrates a file that names its own version. One that names none has 1."""
        values = dict(stored)
        version = self.check(values.pop(VERSION_KEY, 1), folder)
        try:
            return self.migrate(document, values, version)
        except (KeyError, TypeError) as error:  # No checksum guards such a file.
            raise StorageError(f"The {document} of {folder} is damaged: {error!r}.") from error


_PLAIN_COLUMNS: dict[str, Any] = {
    "lists": [],
    "list_separator": None,
    "text": [],
    "text_features": 256,
}


def _without_normalizers(config: Mapping[str, Any]) -> Mapping[str, Any]:
    if "epsilon_end" not in config["agent"]:  # Not by name, since plugins extend DQN's settings.
        return config
    off = {"normalize_observations": False, "normalize_rewards": False}
    return {**config, "agent": off | config["agent"]}


def _config_to_2(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """What runs and daily models share."""
    config = dict(_without_normalizers(config))
    if "max_arms" in config["agent"]:
        config["agent"] = {"outliers": "keep"} | config["agent"]
    if "columns" in config:
        bias = "keep" if config["columns"]["position"] else "remove"
        added = {"goal": "maximize", "position_bias": bias, "unit": "auto", "page": None}
        config["columns"] = _PLAIN_COLUMNS | added | config["columns"]
        config["arms"] = _PLAIN_COLUMNS | config["arms"]
    return config


def _model_config_to_2(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model that sent nothing to W&B goes on so."""
    wandb: dict[str, Any] = dict.fromkeys(("project", "entity", "group", "name"))
    wandb |= {"mode": "disabled", "tags": [], "timeout": 12.0}
    added = {"holdout": {"share": 0.0, "policy": "uniform"}, "wandb": wandb}
    return added | dict(_config_to_2(config))


def _run_config_to_2(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A setting without effect gets its default, so that reports pool old runs with new ones."""
    migrated, env = dict(_config_to_2(config)), config["env"]["name"]
    if migrated["agent"]["name"] == "qr_dqn":
        migrated["agent"] = {"loss": "quantile_huber"} | migrated["agent"]
    if "target_every" in migrated["agent"]:
        plain = {"augmentation": "none", "shift_pixels": 4, "intensity_noise": 0.05}
        migrated["agent"] = plain | migrated["agent"]
    if "motion_gain" in migrated["agent"]:
        migrated["agent"] = {"frame_mean": None} | migrated["agent"]
    if migrated["agent"]["name"] == "pqn":
        memory = {"recurrent": False, "memory_units": 64, "sequence_length": 16}
        migrated["agent"] = memory | migrated["agent"]
    if env == "classification":
        migrated["env"] = _PLAIN_COLUMNS | migrated["env"]
    if env in ("atari", "gym"):
        migrated["env"] = {"workers": "auto"} | migrated["env"]
    run = {"distinct_patches": False, "init_from": None, "stop_at": None}
    migrated["run"] = run | migrated.get("run", {})
    migrated["sweep"] = {"objective": None, "goal": "maximize"} | migrated.get("sweep", {})
    if env == "atari" and "normalize_observations" in migrated["agent"]:
        migrated["agent"] = migrated["agent"] | {"normalize_observations": True}
    others = ("atari", "bandit", "news", "wheel", "classification", "statlog", "mushroom", "logs")
    idle = env in others
    gymnasium = {
        "pictures": "any" if idle else "single",
        "check_observations": idle,
        "keep_statistics": idle,
        "action_masks": idle,
        "fallback_steps": None if idle else 10_000,
    }
    migrated.setdefault("gymnasium", gymnasium)
    if group := config.get("wandb", {}).get("group"):
        migrated["wandb"] = {**config["wandb"], "group": group[:128]}
    return migrated


def _run_state_to_2(state: Mapping[str, Any]) -> Mapping[str, Any]:
    # Format 1 did not say which steps begin an episode. A rollout's ends still show most of them.
    migrated = {"actions": None, "rows_left": 0, "starting_envs": [], "first_rows": [], **state}
    migrated |= {"training/recorder/latest": {}, "training/recorder/zero_if_missing": []}
    if "env/tally/rows" in state:
        migrated |= {"env/tally/has_units": False, "env/tally/clusters": np.zeros((2, 6, 4096))}
    if (days := state.get("agent/memory/day")) is not None:
        migrated["agent/memory/unit"] = model_format_2.unrecorded_units(days)
    return model_format_2.without_decay_floor(migrated, "agent")


RUN_FORMAT = Format(migrations=[{"config": _run_config_to_2, "state": _run_state_to_2}])
"""Of runs, sweeps and exports."""

MODEL_FORMAT = Format(
    migrations=[{"config": _model_config_to_2, "state": model_format_2.state_to_2}]
)
"""Of daily models. It has versions of its own, since the hosts that serve them upgrade late."""
