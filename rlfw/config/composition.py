"""Composes `conf/`, `experiments/` and overrides with Hydra, and puts its errors in plain words."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlfw.config.files import search_path_override
from rlfw.config.overrides import CHOICES, MOST_JOBS, alternatives, drop_superseded, forced, parse
from rlfw.config.registry import GROUPS, Registry
from rlfw.config.schema import SECTIONS, Config, resolve
from rlfw.core.errors import UsageError, suggestion
from rlfw.runner.settings import TopSettings

# Hydra's settings for launching, which rlfw does itself: each with its default and what to use.
_LAUNCH_KEYS = {
    "run.dir": ("outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "sweep.dir": ("multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "job.chdir": (None, "A run stays in the working folder."),
    "sweeper.params": (None, "Give the values on the command line, after -m."),
}


def _shipped_folder(name: str) -> Path:
    """`conf` or `experiments`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


CONF, EXPERIMENTS = _shipped_folder("conf"), _shipped_folder("experiments")


@dataclass(frozen=True)
class Composed:
    config: Config
    choices: dict[str, str]
    """The option taken in each group, such as `env: breakout`."""


@dataclass(frozen=True)
class Composer:
    """The last three fields are Hydra's --config-path, --config-name and --config-dir."""

    registry: Registry
    path: Path = CONF
    name: str = "config"
    extra_folder: Path | None = None

    def compose(self, overrides: Sequence[str]) -> Composed:
        """Raises `UsageError` for any unknown name or key, and any bad value."""
        with self._hydra():
            parsed = parse(overrides)
            lines = [forced(override) for override in parsed]
            if self.extra_folder:
                lines.append(search_path_override(self.extra_folder))
            composed = hydra.compose(self.name, lines, return_hydra_config=True)
            _refuse_launch_keys(composed.hydra)
            HydraConfig.instance().set_config(composed)  # For ${hydra:...}.
            taken = composed.hydra.runtime.choices
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = cast(
                dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
            )
        drop_superseded(values, {override.key_or_group for override in parsed}, self.registry)
        config = resolve(values, self.registry)
        names = {group: values[group]["name"] for group in GROUPS}
        return Composed(
            config, names | {group: taken[group] for group in CHOICES if taken.get(group)}
        )

    def expand(self, overrides: Sequence[str]) -> list[list[str]]:
        """The overrides of each job of a sweep: every combination of the values that are listed."""
        with self._hydra():
            axes = [alternatives(override) for override in parse(overrides)]
        jobs = list(itertools.islice(itertools.product(*axes), MOST_JOBS + 1))
        if not 0 < len(jobs) <= MOST_JOBS:
            raise UsageError(f"A sweep must have from 1 to {MOST_JOBS:,} jobs. Change its values.")
        return [list(job) for job in jobs]

    def options(self, group: str) -> list[str]:
        with self._hydra():
            return GlobalHydra.instance().config_loader().get_group_options(group)

    def store_schemas(self) -> None:
        """Gives Hydra each settings class's defaults, and `experiments/` as a group."""
        store = ConfigStore.instance()
        sections = {name: schema.defaults() for name, schema in SECTIONS.items()}
        store.store("run", TopSettings.defaults() | sections, "schema", "_global_")
        for part in self.registry:
            defaults = {part.group: {"name": part.name, **part.settings.defaults()}}
            store.store(part.name, defaults, f"schema/{part.group}", "_global_")
        for file in EXPERIMENTS.glob("*.yaml"):
            # A user's file of the same name stands in for it.
            if not (self.extra_folder and (self.extra_folder / "experiment" / file.name).exists()):
                store.store(file.stem, OmegaConf.load(file), "experiment", "_global_")

    @contextlib.contextmanager
    def _hydra(self) -> Iterator[None]:
        self.store_schemas()
        try:
            with hydra.initialize_config_dir(str(self.path), job_name="rlfw", version_base="1.3"):
                yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(_explained(error)) from error


def _refuse_launch_keys(hydra_config: DictConfig) -> None:
    raw = cast(dict[str, Any], OmegaConf.to_container(hydra_config))
    for key, (default, advice) in _LAUNCH_KEYS.items():
        section, name = key.split(".")
        if (raw[section].get(name) or None) != default:
            raise UsageError(f"rlfw does not use hydra.{key}. {advice}")


def _explained(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        advice = suggestion(name, error.options, prefix=f"{group}=")
        if group == "env" and not advice.endswith("?"):
            advice += f"\nFor other tasks: env=atari env.game={name}, or env=gym env.id={name}."
        return f"{group}={name} does not exist. {advice}"
    lines = [
        line.strip() for cause in (error, error.__cause__) for line in str(cause or "").splitlines()
    ]
    return "\n".join([line for line in lines if line][:4])
