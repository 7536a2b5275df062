"""Composes `conf/`, `experiments/` and overrides with Hydra, and puts its errors in plain words."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlfw.config.files import search_path_override
from rlfw.config.outline import Outline, take_outline
from rlfw.config.overrides import drop_superseded, forced, parse
from rlfw.config.registry import GROUPS, Registry
from rlfw.config.schema import SECTIONS, Config, resolve
from rlfw.core.errors import UsageError, suggestion
from rlfw.runner.fit import check_length
from rlfw.runner.settings import TopSettings

# The options that exist only once an extra is installed.
_EXTRAS = {"submitit_slurm": "slurm", "submitit_local": "slurm", "optuna": "optuna"}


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
class Draft:
    """Composed, but not yet checked: a sweep's values and arms may still change it."""

    values: dict[str, Any]
    choices: dict[str, str]
    typed: set[str]
    """The keys that overrides set."""
    outline: Outline
    interpolates: bool
    """Whether any value is made from others."""


@dataclass(frozen=True)
class Composer:
    """The last three fields are Hydra's --config-path, --config-name and --config-dir."""

    registry: Registry
    path: Path = CONF
    name: str = "config"
    extra_folder: Path | None = None

    def compose(self, overrides: Sequence[str]) -> Composed:
        """Raises `UsageError` for any unknown name or key, and any bad value."""
        return self.finish(self.draft(overrides))

    def draft(self, overrides: Sequence[str]) -> Draft:
        """The overrides of the arm that `sweep.arm` names win over all else."""
        draft = self._load(overrides)
        if (arm := draft.outline.arm_overrides) is not None:
            draft = self._load([*overrides, *arm])
        return draft

    def finish(self, draft: Draft) -> Composed:
        drop_superseded(draft.values, draft.typed, self.registry)
        config = resolve(draft.values, self.registry)
        check_length(config.run.steps, config.env.settings.steps_in_data())
        names = {group: draft.values[group]["name"] for group in GROUPS}
        return Composed(config, names | draft.choices)

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        """With the config groups at hand, which `env=glob(*)` needs."""
        with self._hydra():
            return parse(overrides)

    def _load(self, overrides: Sequence[str]) -> Draft:
        with self._hydra():
            parsed = parse(overrides)
            lines = [forced(override) for override in parsed]
            if self.extra_folder:
                lines.append(search_path_override(self.extra_folder))
            composed = hydra.compose(self.name, lines, return_hydra_config=True)
            HydraConfig.instance().set_config(composed)  # For ${hydra:...}.
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = cast(
                dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
            )
            typed = {override.key_or_group for override in parsed}
            outline = take_outline(composed.hydra, values, typed)
        taken = composed.hydra.runtime.choices
        choices = {group: taken[group] for group in (*GROUPS, "experiment") if taken.get(group)}
        return Draft(values, choices, typed, outline, interpolates="${" in str(job))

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
            defaults |= {name: one.defaults() for name, one in part.settings.sections.items()}
            store.store(part.name, defaults, f"schema/{part.group}", "_global_")
        for file in EXPERIMENTS.glob("*.yaml"):
            # A user's file of the same name stands in for it.
            if not (self.extra_folder and (self.extra_folder / "experiment" / file.name).exists()):
                store.store(file.stem, _experiment(file), "experiment", "_global_")

    @contextlib.contextmanager
    def _hydra(self) -> Iterator[None]:
        self.store_schemas()
        try:
            with hydra.initialize_config_dir(str(self.path), job_name="rlfw", version_base="1.3"):
                yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(_explained(error)) from error


@functools.cache
def _experiment(file: Path) -> object:
    return OmegaConf.load(file)


def _explained(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and name in _EXTRAS:
            return (
                f"{group}={name} needs the extra {_EXTRAS[name]}. "
                f"In rlfw's checkout: pip install '.[{_EXTRAS[name]}]'"
            )
        advice = suggestion(name, error.options, prefix=f"{group}=")
        if group == "env" and not advice.endswith("?"):
            advice += f"\nFor other tasks: env=atari env.game={name}, or env=gym env.id={name}."
        return f"{group}={name} does not exist. {advice}"
    lines = [
        line.strip() for cause in (error, error.__cause__) for line in str(cause or "").splitlines()
    ]
    return "\n".join([line for line in lines if line][:4])
