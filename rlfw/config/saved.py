"""Reads a run's saved config, and applies the overrides that its saved state allows."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf

from rlfw.config.files import read_text
from rlfw.config.overrides import drop_superseded, parse
from rlfw.config.registry import CHOICES, GROUPS, Registry
from rlfw.config.schema import SECTIONS, Config, resolve
from rlfw.core.compatibility import check_length
from rlfw.core.errors import StorageError, UsageError
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, spell
from rlfw.storage.migrations import RUN_FORMAT


class Change(NamedTuple):
    key: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Amended:
    """A saved config with overrides applied, and the settings that they changed."""

    config: Config
    changes: list[Change]


def amend_for_resume(
    file: Path, overrides: Sequence[str], registry: Registry, checkpointed: Mapping[str, Any]
) -> Amended:
    """Reads a run's config, and applies the overrides of `rlfw resume`.

    `checkpointed` is a checkpoint's copy of the config, which a checksum guards. It supplies what
    the file has lost, and an edit to the file counts as an override.
    """
    saved = _read(file, registry, checkpointed)
    trained = (
        resolve(without_missing_trackers(checkpointed, registry), registry)
        if checkpointed
        else saved
    )
    # The folder may have moved, which changes nothing.
    trained = replace(trained, run=replace(trained.run, dir=saved.run.dir))
    for key, was, new in differences(trained, saved):
        if key not in _adjustable_keys(saved):
            raise UsageError(
                f"{file} has {key}={spell(new)}, but the run was trained with {key}={spell(was)}. "
                "Put that back, or start a new run."
            )
    config = amend(saved, overrides, registry).config
    return Amended(config, differences(trained, config))


def amend_for_playing(file: Path, overrides: Sequence[str], registry: Registry) -> Amended:
    """Reads a run's config, and applies overrides, which may also change the seed and the env."""
    saved = _read(file, registry, {})
    return amend(saved, overrides, registry, lambda key: key == "seed" or key.startswith("env."))


def amend(
    saved: Config,
    overrides: Sequence[str],
    registry: Registry,
    also_adjustable: Callable[[str], bool] = lambda key: False,
) -> Amended:
    """Applies overrides to a saved config. A key that changes must be adjustable."""
    values = saved.to_dict()
    typed = dict(_assignments(overrides, values))
    for key, value in typed.items():
        _assign(values, key, value)
    drop_superseded(values, typed, registry)
    config = resolve(values, registry)

    changes = differences(saved, config)
    free = dict.fromkeys([*_adjustable_keys(saved), *_adjustable_keys(config)])
    # What was typed is named before what followed from it.
    for key, was, new in sorted(changes, key=lambda change: change.key not in typed):
        if key not in free and not also_adjustable(key):
            section = key.partition(".")[0]
            others = ", ".join(other for other in free if other.startswith(f"{section}."))
            raise UsageError(
                f"{key}={spell(new)} cannot apply to this run, which was saved with "
                f"{key}={spell(was)}. Leave it out, or start a new run."
                + (f"\nThese can change: {others}." if others else "")
            )
    if "run.steps" in typed:
        check_length(config.run.steps, config.env.settings.steps_in_data())
    return Amended(config, changes)


def differences(old: Config, new: Config) -> list[Change]:
    """Lists each setting of `new` that has another value in `old`."""
    before = dict(_flat(old.to_dict()))
    every = (Change(key, before.get(key), value) for key, value in _flat(new.to_dict()))
    return [change for change in every if change.old != change.new]


def read_saved_config(file: Path) -> dict[str, Any] | None:
    """Returns the settings of a run's saved config, for `--config-path`, or None for another file.

    A saved config holds the parts' settings itself, where others name them in `defaults`.
    """
    try:
        stored = _read_yaml(file)
    except (OSError, yaml.YAMLError, ValueError, AssertionError):
        return None  # Hydra says what is wrong with it.
    if "defaults" in stored or not stored.keys() >= GROUPS.keys():
        return None
    return RUN_FORMAT.read("config", stored, file.parent)


def _read_yaml(file: Path) -> dict[Any, Any]:
    """Reads a YAML file as Hydra does, which takes an edit such as `1e-3` for a number."""
    values = OmegaConf.to_container(OmegaConf.create(read_text(file)))
    return values if isinstance(values, dict) else {}


def _read(file: Path, registry: Registry, fallback: Mapping[str, Any]) -> Config:
    try:
        stored: dict[str, Any] = {}
        with contextlib.suppress(StorageError):  # Too much is lost to migrate it.
            stored = RUN_FORMAT.read("config", _read_yaml(file), file.parent)
        values = OmegaConf.to_container(OmegaConf.merge(dict(fallback), stored))
        if not isinstance(values, dict) or not values.keys() >= GROUPS.keys():
            raise UsageError("A config must have the sections env, buffer and agent.")
        named = {str(key): value for key, value in values.items()}
        return resolve(without_missing_trackers(named, registry), registry)
    except (OSError, yaml.YAMLError, ValueError, TypeError, AssertionError) as error:
        raise UsageError(f"Cannot use {file}: {error}") from error


def without_missing_trackers(values: Mapping[str, Any], registry: Registry) -> Mapping[str, Any]:
    """Drops uninstalled trackers from a config, since a run can go on without them."""
    run = values.get("run")
    if not (isinstance(run, Mapping) and isinstance(names := run.get("trackers"), list | tuple)):
        return values
    lost = [name for name in names if not registry.find("tracker", name)]
    run = {**run, "trackers": [name for name in names if name not in lost]}
    return {key: value for key, value in values.items() if key not in lost} | {"run": run}


def _assignments(overrides: Sequence[str], saved: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for override in parse(overrides):
        key, line = override.key_or_group, override.input_line
        if override.is_sweep_override() or override.is_delete():
            raise UsageError(f"{line} must give one value. Write a list as [a,b].")
        part = key.removesuffix(".name")
        if part not in CHOICES:
            yield key, override.value()
        elif part not in GROUPS or override.value() != saved[part]["name"]:
            raise UsageError(
                f"{line} cannot apply: a saved run keeps its env, buffer and agent, as config.yaml "
                "has them. Leave it out, or start a new run."
            )


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise UsageError(f"{key} is not a setting: {section} has no keys of its own.")
    values[name] = value


def _flat(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _adjustable_keys(config: Config) -> list[str]:
    parts = (type(choice.settings) for choice in config.choices)
    schemas: tuple[type[Settings], ...] = (TopSettings, *SECTIONS.values(), *parts)
    return [key for schema in schemas for key in schema.adjustable_keys()]
