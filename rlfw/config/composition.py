"""Composes `conf/`, `experiments/` and overrides with Hydra, and puts its errors in plain words."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlfw.config.files import (
    CONF,
    SHIPPED,
    Folder,
    Option,
    config_store,
    group_options,
    search_path_overrides,
)
from rlfw.config.kinds import kind_of_control
from rlfw.config.overrides import drop_superseded, force_add, parse, quoted
from rlfw.config.registry import GROUPS, Registry
from rlfw.config.saved import read_saved_config
from rlfw.config.schema import Config, resolve
from rlfw.core.compatibility import check_length
from rlfw.core.errors import UsageError, suggestion
from rlfw.machine.installation import needs_extra
from rlfw.storage.manifest import ARM

# Hydra's settings for what rlfw does itself: each with its default and what to use.
_UNUSED_KEYS = {
    "run.dir": ("outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "sweep.dir": ("multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "job.chdir": (None, "A run stays in the working folder."),
}
_MAX_TIMEOUTS = 1000

# The options that exist only once an extra is installed.
_EXTRAS = {"submitit_slurm": "slurm", "submitit_local": "slurm", "optuna": "optuna"}
_SAVED_RUN = "saved_run"
_INTERPOLATION = re.compile(r"\$\{(?!if_clipped:)")


@dataclass(frozen=True)
class SweepSpec:
    """What a composed config says about its sweep: the values to try, the arms and the launcher."""

    axes: list[str]
    """The files' values to sweep over, as overrides, apart from keys that the command line sets."""
    arm_overrides: list[str] | None
    """The overrides of the arm that `sweep.arm` names."""
    launcher: dict[str, Any]
    sweeper: dict[str, Any] | None
    """The settings of a search, or None for Hydra's plain grid."""
    is_sweep: bool
    """Whether the config is a sweep even without -m."""


def plugin_name(plugin: dict[str, Any]) -> str:
    """Returns the class name of a launcher or a sweeper, such as `JoblibLauncher`."""
    return str(plugin.get("_target_")).rpartition(".")[2]


def _extract_sweep_spec(
    hydra: DictConfig, values: dict[str, Any], typed: Collection[str]
) -> SweepSpec:
    """Reads the sweep's settings, and removes `sweep.arms`, which is no run's, from `values`."""
    raw = _plain(hydra, resolve=False)
    for key, (default, advice) in _UNUSED_KEYS.items():
        section, name = key.split(".")
        if (raw[section].get(name) or None) != default:
            raise UsageError(f"rlfw does not use hydra.{key}. {advice}")

    launcher, sweeper = _plain(hydra.launcher), _plain(hydra.sweeper)
    if "submitit_folder" in launcher:  # It is relative to the sweep's folder, which may move.
        launcher["submitit_folder"] = raw["launcher"]["submitit_folder"]
    if launcher.get("max_num_timeout") == 0 and "hydra.launcher.max_num_timeout" not in typed:
        launcher["max_num_timeout"] = _MAX_TIMEOUTS  # Hydra's 0 is for jobs that cannot resume.
    if "direction" in sweeper and "hydra.sweeper.direction" not in typed:
        sweeper["direction"] = None  # The env's objective has one.
    params = sweeper.pop("params", None) or {}
    axes = [f"{key}={value}" for key, value in params.items() if key.lstrip("+") not in typed]

    arms, arm = _take_arms(values)
    if arms and arm is None:
        axes.insert(0, f"{ARM}={','.join(map(quoted, arms))}")
    elif arms and arm not in arms:
        raise UsageError(f"{ARM}={arm} is not among sweep.arms. {suggestion(str(arm), arms)}")

    grid = plugin_name(sweeper) == "BasicSweeper"
    serial = plugin_name(launcher) == "BasicLauncher"
    asked = hydra.mode is not None and hydra.mode.name == "MULTIRUN"
    return SweepSpec(
        axes=axes,
        arm_overrides=None if arm is None else arms.get(arm),
        launcher=launcher,
        sweeper=None if grid else sweeper,
        is_sweep=bool(axes) or asked or not (grid and serial),
    )


def _take_arms(values: dict[str, Any]) -> tuple[dict[str, list[str]], str | None]:
    section = values.get("sweep")
    if not isinstance(section, dict):
        return {}, None
    arms = section.pop("arms", None) or {}
    if not isinstance(arms, dict) or not all(map(_is_overrides, arms.values())):
        raise UsageError(
            "sweep.arms must give each label a list of overrides, as in\n"
            "  no double: [agent.double=false]"
        )
    if not all(isinstance(label, str) for label in arms):
        raise UsageError("Each label of sweep.arms must be text. Put it in quotes.")
    for label, lines in arms.items():
        if any(override.is_sweep_override() for override in parse(lines or ())):
            raise UsageError(f"In sweep.arms, {label} lists several values. Make an arm of each.")
    arm = section.get("arm")
    return {label: lines or [] for label, lines in arms.items()}, None if arm is None else str(arm)


def _is_overrides(lines: object) -> bool:
    return lines is None or (isinstance(lines, list) and all(isinstance(x, str) for x in lines))


def _plain(node: DictConfig, *, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node, resolve=resolve, enum_to_str=True))


def _if_clipped(then: object, otherwise: object, *, _root_: DictConfig) -> object:
    """`${if_clipped:A,B}`, for a tuning that holds only while the env clips its rewards."""
    return then if OmegaConf.select(_root_, "env.clip_rewards") else otherwise


OmegaConf.register_new_resolver("if_clipped", _if_clipped, replace=True)


@dataclass(frozen=True)
class Composed:
    """A checked config, with how it was chosen."""

    config: Config
    choices: dict[str, str]
    """The option taken in each group, such as `env: breakout`."""
    typed: Collection[str] = ()
    """The keys that overrides set."""


@dataclass(frozen=True)
class Draft:
    """A composed config that is not yet checked, since a sweep's values and arms may change it."""

    values: dict[str, Any]
    choices: dict[str, str]
    typed: set[str]
    """The keys that overrides set."""
    outline: SweepSpec
    interpolates: bool
    """Whether any value may be made from the seed."""
    kind: str | None
    """The env's kind, which picked the agent and the tunings. A saved config has none."""


@dataclass(frozen=True)
class Composer:
    """Composes configs. The last fields are Hydra's --config-path, -name and -dir."""

    registry: Registry
    path: Path = CONF
    name: str = "config"
    extra_folder: Path | None = None
    _kinds: dict[str, str] = field(default_factory=dict, init=False, compare=False)
    """The kind of each env that was made to find it, which a sweep's jobs share."""

    def compose(self, overrides: Sequence[str]) -> Composed:
        """Composes and checks a config. An unknown name or key or a bad value is a `UsageError`."""
        return self.finish(self.draft(overrides))

    def draft(self, overrides: Sequence[str]) -> Draft:
        """Composes without checking. The overrides of the arm in `sweep.arm` win over all else."""
        draft = self._load(overrides)
        if (arm := draft.outline.arm_overrides) is not None:
            draft = self._load(overrides := [*overrides, *arm])
        if draft.kind == "control":
            if (env := repr([draft.values["env"], draft.values["gymnasium"]])) not in self._kinds:
                self._kinds[env] = kind_of_control(draft.values, self.registry)
            if (kind := self._kinds[env]) != draft.kind:
                draft = self._load(overrides, f"kind={kind}")
        return draft

    def finish(self, draft: Draft) -> Composed:
        """Checks a draft, and resolves it into settings."""
        drop_superseded(draft.values, draft.typed, self.registry)
        config = resolve(draft.values, self.registry)
        if config.run.init_from and draft.kind:  # A saved config has no kind, and stays as it is.
            config = _for_fine_tuning(config, draft.typed)
        check_length(config.run.steps, config.env.settings.steps_in_data())
        names = {group: draft.values[group]["name"] for group in GROUPS}
        return Composed(config, names | draft.choices, draft.typed)

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        """Parses overrides, with the config groups' options that `env=glob(*)` needs."""
        return parse(overrides, self.options)

    def _load(self, overrides: Sequence[str], *groups: str) -> Draft:
        with self._hydra():
            parsed = parse(overrides, self.options)
            lines = [*groups, *map(force_add, parsed), *search_path_overrides(self.searched)]
            composed = self._merged(lines)
            HydraConfig.instance().set_config(composed)  # For ${hydra:...}.
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = cast(
                dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
            )
            typed = {override.key_or_group for override in parsed}
            outline = _extract_sweep_spec(composed.hydra, values, typed)
        taken = composed.hydra.runtime.choices
        choices = {group: taken[group] for group in (*GROUPS, "experiment") if taken.get(group)}
        interpolates = bool(_INTERPOLATION.search(str(job)))
        return Draft(values, choices, typed, outline, interpolates, taken.get("kind"))

    def _merged(self, overrides: list[str]) -> DictConfig:
        return hydra.compose(self._primary_config(), overrides, return_hydra_config=True)

    def _primary_config(self) -> str:
        """Returns the primary config's name. A run's saved config is first migrated."""
        file = self.path / f"{self.name.removesuffix('.yaml')}.yaml"
        if self.path == CONF or (saved := read_saved_config(file)) is None:
            return self.name
        ConfigStore.instance().store(_SAVED_RUN, saved)  # Until `_hydra` ends.
        return _SAVED_RUN

    @property
    def searched(self) -> list[Folder]:
        """The folders that are searched after `path`, and before rlfw's own experiments."""
        extra = self.extra_folder
        return [*([Folder(extra, origin=str(extra))] if extra else []), *self.registry.folders]

    @property
    def folders(self) -> list[Folder]:
        return [Folder(self.path), *self.searched, SHIPPED[1]]

    def options(self, group: str) -> dict[str, Option]:
        return group_options(group, self.folders, self.registry)

    @contextlib.contextmanager
    def _hydra(self) -> Iterator[None]:
        """Initialises Hydra, and restores its state afterwards for a caller that uses Hydra too."""
        singletons = GlobalHydra.instance(), HydraConfig.instance()
        before = [dict(vars(one)) for one in singletons]
        singletons[0].clear()
        try:
            with (
                config_store(self.registry, self.folders),
                hydra.initialize_config_dir(str(self.path), job_name="rlfw", version_base="1.3"),
            ):
                yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(_explain_error(error, self)) from error
        finally:
            for one, state in zip((GlobalHydra, HydraConfig), before, strict=True):
                vars(one.instance()).update(state)


def _for_fine_tuning(config: Config, typed: Collection[str]) -> Config:
    """Gives the agent its defaults for a start from trained weights, where nothing was chosen."""
    settings = config.agent.settings
    changes: dict[str, Any] = {
        name: value
        for name, value in settings.fine_tuning.items()
        if f"agent.{name}" not in typed and getattr(settings, name) == settings.defaults()[name]
    }
    return replace(config, agent=replace(config.agent, settings=replace(settings, **changes)))


def _explain_error(error: Exception, composer: Composer) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and name in _EXTRAS:
            return str(needs_extra(f"{group}={name}", _EXTRAS[name]))
        advice = suggestion(name, error.options, prefix=f"{group}=")
        if group == "env" and not advice.endswith("?"):
            advice += f"\nFor other tasks: env=atari env.game={name}, or env=gym env.id={name}."
        for folder in composer.searched:
            file = folder.path / (group if not folder.group else "") / f"{name}.yml"
            if file.is_file():
                advice = f"Hydra reads only files that end in .yaml. Rename {file}."
        if problems := composer.registry.problems:
            advice += "\nIt may be from what was left out:"
        return "\n".join([f"{group}={name} does not exist. {advice}", *problems])
    lines = [
        line.strip() for cause in (error, error.__cause__) for line in str(cause or "").splitlines()
    ]
    return "\n".join([line for line in lines if line][:4])
