"""Applies the overrides of `rlfw resume SWEEP_DIR` to the sweep's manifest."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from rlfw.config.composition import Composer
from rlfw.config.files import CONF
from rlfw.config.overrides import alternatives, parse
from rlfw.config.registry import Registry
from rlfw.config.saved import amend
from rlfw.config.schema import Config, SweepSettings, resolve
from rlfw.core.errors import UsageError, suggestion
from rlfw.core.run_settings import TopSettings
from rlfw.storage.manifest import Entry, Manifest
from rlfw.sweeps.planning import check_size

_LAUNCHER, _SWEEPER = "hydra.launcher.", "hydra.sweeper."
_WITHOUT_EFFECT_ON_RESULTS = ("wandb.", "tensorboard.", "checkpoint.", "device", "run.threads")


def sources_of(composer: Composer) -> dict[str, str]:
    given = {
        "config_path": composer.path != CONF and composer.path,
        "config_name": composer.name != Composer.name and composer.name,
        "config_dir": composer.extra_folder,
        "working_folder": composer.registry.local_folder,
    }
    return {name: str(value) for name, value in given.items() if value}


def composer_of(manifest: Manifest, registry: Registry) -> Composer:
    sources = manifest.sources
    for name in sources.keys() - {"config_name", "working_folder"}:
        if not Path(sources[name]).is_dir():
            raise UsageError(f"The sweep's config folder {sources[name]} is gone. Put it back.")
    return Composer(
        registry,
        Path(sources.get("config_path", CONF)),
        sources.get("config_name", Composer.name),
        Path(sources["config_dir"]) if "config_dir" in sources else None,
    )


def amend_sweep(manifest: Manifest, overrides: Sequence[str], registry: Registry) -> None:
    typed = parse(overrides)
    launching = [one for one in typed if _is_for_launcher(one.key_or_group)]
    _change_launcher(manifest, launching, registry)
    for override in (one for one in typed if one not in launching):
        key, line = override.key_or_group, str(override.input_line)
        if manifest.search and key.startswith(_SWEEPER):
            _set(manifest.search.sweeper, override, _SWEEPER, only=("n_trials", "n_jobs"))
        elif manifest.search and not key.startswith(_WITHOUT_EFFECT_ON_RESULTS):
            raise UsageError(
                f"With {line}, new trials could not be compared with the others. "
                "hydra.sweeper.n_trials=N goes on to N trials."
            )
        elif key == "seed":
            _add_seeds(manifest, override)
        else:
            _amend_jobs(manifest, override, registry)


def _is_for_launcher(key: str) -> bool:
    return key in ("launcher", "hydra/launcher") or key.startswith(_LAUNCHER)


def _change_launcher(manifest: Manifest, typed: Sequence[Override], registry: Registry) -> None:
    if all(one.key_or_group.startswith(_LAUNCHER) for one in typed):
        for override in typed:
            _set(manifest.launcher, override, _LAUNCHER, only=list(manifest.launcher))
        return
    # The launcher may be a file of the user's, and a run's saved config has no launchers.
    own = "config_dir" in manifest.sources and Path(manifest.sources["config_dir"])
    composer = Composer(registry, extra_folder=own if own and own.is_dir() else None)
    manifest.launcher = composer.draft([str(one.input_line) for one in typed]).outline.launcher


def _set(plugin: dict[str, Any], override: Override, prefix: str, only: Sequence[str]) -> None:
    name, value = override.key_or_group.removeprefix(prefix), override.value()
    known = [key for key in only if not key.startswith("_")]
    if name not in known:
        advice = suggestion(name, known, prefix=prefix) if known else "Add launcher=NAME."
        raise UsageError(f"{prefix}{name} cannot be set for this sweep. {advice}")
    if override.is_sweep_override() or (type(plugin[name]) is int and type(value) is not int):
        raise UsageError(f"{override.input_line} must give one value, of the setting's type.")
    plugin[name] = value


def _add_seeds(manifest: Manifest, override: Override) -> None:
    """Gives each setting of the sweep those of the seeds that it lacks."""
    values = (seed.value() for seed in parse(alternatives(override)))
    seeds = [TopSettings.from_mapping({"seed": value}).seed for value in values]
    jobs = manifest.jobs
    present = {tuple(job.varied.items()) for job in jobs}
    for seed, job in itertools.product(seeds, list(jobs)):
        labels = job.varied | {"seed": str(seed)}
        if (key := tuple(labels.items())) not in present:
            present.add(key)
            config = job.config and job.config | {"seed": seed}
            jobs.append(Entry(len(jobs), labels, config, job.skipped, job.buffer_bytes))
            check_size(len(jobs))


def _amend_jobs(manifest: Manifest, override: Override, registry: Registry) -> None:
    key, line = override.key_or_group, str(override.input_line)
    configs = [job.config for job in manifest.jobs if job.config]
    old = [resolve(config, registry) for config in configs]
    new = [amend(config, [line], registry).config for config in old]
    named = key == "wandb.name" or any(key in job.varied for job in manifest.jobs)
    if named or _count_settings(new) < _count_settings(old):
        raise UsageError(
            f"{line} would make jobs alike that differ in that key. "
            "Resume one job by its folder, or start a new sweep."
        )
    for config, amended in zip(configs, new, strict=True):
        config.update(amended.to_dict())
    manifest.amendments.append(line)


def _count_settings(configs: Sequence[Config]) -> int:
    return len({repr(dataclasses.replace(one, seed=0, sweep=SweepSettings())) for one in configs})
