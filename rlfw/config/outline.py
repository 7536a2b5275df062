"""What a composed config says about its sweep: the values to try, the arms, and Hydra's plugins."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from rlfw.config.overrides import parse, quoted
from rlfw.core.errors import UsageError, suggestion
from rlfw.storage.manifest import ARM

# Hydra's settings for what rlfw does itself: each with its default and what to use.
_UNUSED_KEYS = {
    "run.dir": ("outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "sweep.dir": ("multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}", "Set run.dir."),
    "job.chdir": (None, "A run stays in the working folder."),
}
_MOST_TIMEOUTS = 1000


@dataclass(frozen=True)
class Outline:
    axes: list[str]
    """The files' values to sweep over, as overrides, apart from keys that the command line sets."""
    arm_overrides: list[str] | None
    """Those of the arm that `sweep.arm` names."""
    launcher: dict[str, Any]
    sweeper: dict[str, Any] | None
    """None for Hydra's plain grid."""
    is_sweep: bool
    """Whether it is one even without -m."""


def plugin_name(plugin: dict[str, Any]) -> str:
    """The class of a launcher or a sweeper, such as `JoblibLauncher`."""
    return str(plugin.get("_target_")).rpartition(".")[2]


def take_outline(hydra: DictConfig, values: dict[str, Any], typed: Collection[str]) -> Outline:
    """Removes `sweep.arms` from `values`, since it is no setting of any one run."""
    raw = _plain(hydra, resolve=False)
    for key, (default, advice) in _UNUSED_KEYS.items():
        section, name = key.split(".")
        if (raw[section].get(name) or None) != default:
            raise UsageError(f"rlfw does not use hydra.{key}. {advice}")

    launcher, sweeper = _plain(hydra.launcher), _plain(hydra.sweeper)
    if "submitit_folder" in launcher:  # It is relative to the sweep's folder, which may move.
        launcher["submitit_folder"] = raw["launcher"]["submitit_folder"]
    if launcher.get("max_num_timeout") == 0 and "hydra.launcher.max_num_timeout" not in typed:
        launcher["max_num_timeout"] = _MOST_TIMEOUTS  # Hydra's 0 is for jobs that cannot resume.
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
    return Outline(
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
