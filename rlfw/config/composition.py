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
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlfw.config.registry import GROUPS, Registry
from rlfw.config.schema import SECTIONS, Config, resolve
from rlfw.core.errors import UsageError, suggestion
from rlfw.runner.settings import TopSettings

CHOICES = (*GROUPS, "experiment")
_MOST_JOBS = 10_000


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
            lines = [_forced(override) for override in _parse(overrides)]
            if self.extra_folder:
                lines.append(f"hydra.searchpath=['file://{self.extra_folder}']")
            composed = hydra.compose(self.name, lines, return_hydra_config=True)
            taken = composed.hydra.runtime.choices
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = cast(
                dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
            )
        config = resolve(values, self.registry)
        names = {group: values[group]["name"] for group in GROUPS}
        return Composed(
            config, names | {group: taken[group] for group in CHOICES if taken.get(group)}
        )

    def expand(self, overrides: Sequence[str]) -> list[list[str]]:
        """The overrides of each job of a sweep: every combination of the values that are listed."""
        with self._hydra():
            axes = [_alternatives(override) for override in _parse(overrides)]
        jobs = list(itertools.islice(itertools.product(*axes), _MOST_JOBS + 1))
        if not 0 < len(jobs) <= _MOST_JOBS:
            raise UsageError(f"A sweep must have from 1 to {_MOST_JOBS:,} jobs. Change its values.")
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
            store.store(file.stem, OmegaConf.load(file), "experiment", "_global_")

    @contextlib.contextmanager
    def _hydra(self) -> Iterator[None]:
        self.store_schemas()
        try:
            with hydra.initialize_config_dir(str(self.path), job_name="rlfw", version_base="1.3"):
                yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(_explained(error)) from error


def _parse(overrides: Sequence[str]) -> list[Override]:
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    parsed: list[Override] = []
    for line in overrides:
        try:
            parsed += parser.parse_overrides([line])
        except HydraException as error:
            raise UsageError(
                f"Cannot read the override {line}. Write key=value, and quote a value that has "
                "other signs than letters, digits and /:-+.$%*@?| in both ways: 'key=\"a (b)\"'."
            ) from error
    return parsed


def _forced(override: Override) -> str:
    """Has Hydra accept any key, so that `resolve` can refuse it and offer the nearest."""
    key, line = override.key_or_group, override.input_line or ""
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        raise UsageError(f"rlfw does not use {key}. Set run.dir.")
    if override.is_sweep_override():
        raise UsageError(f"{line} gives several values. Add -m to sweep, or write a list as [a,b].")
    if key in CHOICES and (override.is_delete() or not isinstance(override.value(), str)):
        raise UsageError(f"{line} names no {key}. `rlfw list {key}` shows the choices.")
    if key in CHOICES:
        # Hydra users know `+experiment=`.
        return line.lstrip("+")
    if (
        override.is_hydra_override()
        or override.is_delete()
        or (override.is_add() and "." not in key)
    ):
        return line
    return f"++{line.lstrip('+')}"


def _alternatives(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.input_line or ""]
    if not override.is_discrete_sweep():
        raise UsageError(
            f"{override.input_line} is a continuous range. List its values: key=a,b,c."
        )
    values = itertools.islice(override.sweep_string_iterator(), _MOST_JOBS + 1)
    return [f"{override.get_key_element()}={value}" for value in values]


def _explained(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.partition("/")
        return (
            f"{group}={name} does not exist. {suggestion(name, error.options, prefix=f'{group}=')}"
        )
    lines = [
        line.strip() for cause in (error, error.__cause__) for line in str(cause or "").splitlines()
    ]
    return "\n".join([line for line in lines if line][:4])
