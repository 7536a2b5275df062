"""Turns overrides into a sweep's jobs, and checks each before the first one starts.

A mistake in any job refuses the sweep. A job whose parts do not fit together is skipped.
"""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import math
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import psutil
from hydra.core.override_parser.types import Override

from rlfw.config.composition import Composer, Draft
from rlfw.config.discovery import default_registry
from rlfw.config.idle import DOUBLE, Idle, refuse
from rlfw.config.overrides import MAX_JOBS, alternatives, quoted
from rlfw.config.plugins import changes, sound
from rlfw.config.registry import GROUPS, Registry, records
from rlfw.config.saved import differences, without_missing_trackers
from rlfw.config.schema import Config, resolve
from rlfw.core.errors import ForeignKeysError, MisfitError, UsageError
from rlfw.core.protocols import Env
from rlfw.core.settings import spell
from rlfw.logs.settings import SECTIONS as LOG_SECTIONS
from rlfw.machine.devices import choose_gpu, count_gpus
from rlfw.storage.manifest import ARM, Entry, Manifest
from rlfw.sweeps.job_process import call_in_subprocess
from rlfw.sweeps.progress import job_state
from rlfw.training.assembly import assemble, check_parts, idle_keys, make_env
from rlfw.training.dashboards import with_wandb_home
from rlfw.training.parent import Parent

_JOBS_PER_LINE = 200

_log = logging.getLogger(__name__)


def plan_grid(composer: Composer, overrides: Sequence[str], first: Draft) -> list[Entry]:
    """Plans a job for each combination of the values on the command line and in the files."""
    jobs: dict[str, Entry] = {}
    typed, drafts = composer.parse(overrides), _DraftCache(composer)
    for lines in _combinations(typed):
        draft = drafts.of(lines)
        # Each experiment brings its own values.
        axes = composer.parse(draft.outline.axes) if draft.outline.axes else []
        swept = {axis.key_or_group for axis in (*typed, *axes) if axis.is_sweep_override()}
        for more in _combinations(axes):
            own = drafts.of([*lines, *more]) if more else draft
            _check_shared(own, first)
            differing = varied([*lines, *more, *(own.outline.arm_overrides or ())], swept)
            job = plan_job(composer, own, len(jobs), differing)
            # A value can be listed twice, be overruled by an arm, or be for another part.
            if jobs.setdefault(job.name, job) is job and len(jobs) % _JOBS_PER_LINE == 0:
                _log.info(f"{len(jobs):,} jobs are composed.")
            check_size(len(jobs))
    return list(jobs.values())


def deduplicate(jobs: Sequence[Entry]) -> list[Entry]:
    """Drops jobs that differ from another only in keys without effect, and renumbers the rest."""
    first: dict[tuple[object, str], Entry] = {}
    kept = (
        job
        for job in jobs
        if first.setdefault((job.varied.get(ARM), repr(job.config or job.name)), job) is job
    )
    return [dataclasses.replace(job, id=number) for number, job in enumerate(kept)]


class _DraftCache:
    """Composes once for all the seeds of a setting, since Hydra takes a third of a second a job."""

    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        self._known: dict[tuple[str, ...], Draft] = {}

    def of(self, lines: Sequence[str]) -> Draft:
        seeds = [line for line in lines if re.fullmatch("seed=(0|[1-9][0-9]*)", line)]
        setting = tuple("seed" if line in seeds else line for line in lines)
        if known := self._known.get(setting):
            seed = {"seed": int(seeds[-1].removeprefix("seed="))} if seeds else {}
            return dataclasses.replace(known, values=known.values | seed)
        draft = self._composer.draft(lines)
        others = [
            line for line in (*lines, *(draft.outline.arm_overrides or ())) if "seed=" in line
        ]
        if not draft.interpolates and others == seeds:
            self._known[setting] = draft
        return draft


def plan_job(composer: Composer, draft: Draft, number: int, differing: dict[str, str]) -> Entry:
    """Plans one job. Keys that are typed for another part are left out, and a misfit is skipped."""
    arm = draft.values.get("sweep", {}).get("arm")
    labels = ({ARM: str(arm)} if arm else {}) | differing | {"seed": str(draft.values.get("seed"))}
    try:
        config = composer.finish(draft).config
        Parent.of(config)
    except MisfitError as misfit:
        foreign = misfit.keys if isinstance(misfit, ForeignKeysError) else set()
        # An arm's label would be false without its overrides.
        of_arm = varied(draft.outline.arm_overrides or (), foreign)
        if foreign and foreign <= draft.typed and not of_arm:
            rest = {key: value for key, value in differing.items() if key not in foreign}
            return plan_job(composer, _without(draft, foreign), number, rest)
        return Entry(number, labels, skipped=str(misfit))
    return Entry(number, labels, _for_a_sweep(config).to_dict(), interpolates=draft.interpolates)


def config_for_seed(
    composer: Composer, overrides: Sequence[str], job: Entry, seed: int
) -> dict[str, Any]:
    """Returns a job's config for another seed, with all that `${seed}` makes of that."""
    assert job.config
    fixed = [
        str(one.input_line) for one in composer.parse(overrides) if not one.is_sweep_override()
    ]
    own = [f"{k}={quoted(value) if k == ARM else value}" for k, value in job.varied.items()]
    drafts = (composer.draft([*fixed, *own, *more]) for more in ([], [f"seed={seed}"]))
    before, after = (plan_job(composer, draft, job.id, {}) for draft in drafts)
    if not (before.config and after.config):
        raise UsageError(before.skipped or after.skipped)
    config, registry = copy.deepcopy(job.config), composer.registry
    for key, old, new in differences(
        *(resolve(one, registry) for one in (before.config, after.config))
    ):
        section, _, name = key.rpartition(".")
        values = config[section] if section else config
        if spell(values.get(name)) != spell(old):
            raise UsageError(
                f"{key} follows the seed, and would now be {spell(old)} for job {job.id}, which "
                f"has {spell(values.get(name))}. Add seeds from the folder, and with the files, "
                "that the sweep began with."
            )
        values[name] = new
    return config


def _without(draft: Draft, keys: set[str]) -> Draft:
    values = copy.deepcopy(draft.values)
    for section, name in (key.split(".", 1) for key in keys):
        del values[section][name]
        if not values[section]:
            del values[section]
    return dataclasses.replace(draft, values=values, typed=draft.typed - keys)


def varied(lines: Sequence[str], keys: set[str]) -> dict[str, str]:
    """Returns the values that the overrides `lines` give to `keys`, apart from the seed and arm."""
    pairs = (line.lstrip("+").partition("=")[::2] for line in lines)
    return {key: value for key, value in pairs if key in keys - {ARM, "seed"}}


def _combinations(axes: Sequence[Override]) -> Iterator[list[str]]:
    values = [alternatives(axis) for axis in axes]
    check_size(math.prod(map(len, values)))
    return map(list, itertools.product(*values))


def check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise UsageError(f"A sweep can have up to {MAX_JOBS:,} jobs. Give it fewer values.")


def _check_shared(draft: Draft, first: Draft) -> None:
    shared = [
        (one.values["run"].get("dir"), one.outline.launcher, one.outline.sweeper)
        for one in (draft, first)
    ]
    if shared[0] != shared[1]:
        raise UsageError(
            "A sweep's jobs share run.dir, the launcher and the search. "
            "Give each of these one value, or start a sweep for each."
        )


def _for_a_sweep(config: Config) -> Config:
    """Pins what depends on the working folder and the shell, since a job may start elsewhere."""
    replace = dataclasses.replace
    files = tuple(str(Path(file).expanduser().absolute()) for file in config.gin.files)
    return replace(
        with_wandb_home(config),
        run=replace(config.run, dir=None),
        gin=replace(config.gin, files=files),
    )


@functools.cache
def local_gpus() -> int:
    """Counts the GPUs that TensorFlow can use on this machine, which takes seconds."""
    return call_in_subprocess(count_gpus) if shutil.which("nvidia-smi") else 0


class _CheckResult(NamedTuple):
    buffer_bytes: int
    idle: Idle = MappingProxyType({})


def check_jobs(
    jobs: Sequence[Entry], registry: Registry, *, runs_here: bool, typed: Collection[str] = ()
) -> None:
    """Marks the jobs whose parts do not fit as skipped, and records the others' buffer sizes.

    Each key in `typed` must take effect in some job. The other jobs lose it as a label.
    """
    results: dict[str, _CheckResult | MisfitError] = {}
    idle: list[tuple[Entry, Idle]] = []
    for job in jobs:
        if job.config is None:
            continue
        sections = ("device", "env", "buffer", "agent", "gymnasium", "gin", "debug")
        key = repr([job.config.get(name) for name in sections])
        if key not in results:
            try:
                config = resolve(job.config, registry)
                results[key] = _check_job(config, registry, typed, runs_here=runs_here)
            except MisfitError as misfit:
                results[key] = misfit
        if isinstance(result := results[key], MisfitError):
            job.config, job.skipped = None, str(result)
        elif DOUBLE in result.idle:
            if DOUBLE not in job.varied:
                refuse({DOUBLE: result.idle[DOUBLE]})
            job.config, job.skipped = None, result.idle[DOUBLE]
        else:
            job.buffer_bytes = result.buffer_bytes
            idle.append((job, {**result.idle, **_foreign_keys(job.config, typed)}))
    _drop_idle_keys(idle, typed, registry)


def _foreign_keys(config: Mapping[str, Any], typed: Collection[str]) -> Idle:
    """Maps each typed key that the job's parts do not have to a sentence that says so."""
    found = {}
    for key in typed:
        section, _, name = key.partition(".")
        of_part = name and section in (*GROUPS, *LOG_SECTIONS)
        if of_part and name.partition(".")[0] not in config.get(section, {}):
            group = section if section in GROUPS else "env"
            found[key] = f"{key} is not a setting of {group}={config[group]['name']}."
    return found


def _drop_idle_keys(
    jobs: Sequence[tuple[Entry, Idle]], typed: Collection[str], registry: Registry
) -> None:
    """Refuses a key without effect in every job, and resets it in the jobs where it has none."""
    for key in sorted(typed):
        reasons = [idle[key] for _, idle in jobs if key in idle]
        if reasons and len(reasons) == len(jobs):
            refuse({key: reasons[0]})
        if reasons:
            _log.info(f"{reasons[0]} Such a job runs once, without it.")
    for job, idle in jobs:
        job.varied = {key: value for key, value in job.varied.items() if key not in idle}
        assert job.config
        agent = job.config["agent"]
        usual = resolve(job.config, registry).agent.settings.defaults() if idle else {}
        agent |= {name: value for name, value in usual.items() if f"agent.{name}" in idle}


def check_resumable(
    sweep: Path, jobs: Sequence[Entry], *, runs_here: bool, new_steps: bool
) -> None:
    """Refuses a device or a `run.steps` with which a job would fail as it resumed."""
    for job in jobs:
        assert job.config
        _check_device(job.config["device"], runs_here=runs_here)
        state, steps = job_state(sweep, job), job.config["run"]["steps"]
        if new_steps and (reached := state.summary.get("checkpoint_step") or 0) > steps:
            raise UsageError(
                f"run.steps={steps} is below step {reached:,}, which job {job.id} has reached."
            )


def check_plugins(manifest: Manifest, jobs: Sequence[Entry], registry: Registry) -> None:
    """Refuses to resume `jobs` without their plugins, and warns of plugins that have changed.

    It also records the working folder, so that the jobs find the plugins that `registry` did.
    """
    if registry.local_folder:
        manifest.sources["working_folder"] = str(registry.local_folder)
    if not manifest.plugins:
        return
    configs = (without_missing_trackers(job.config, registry) for job in jobs if job.config)
    used = {part: None for config in configs for part in resolve(config, registry).parts}
    for change in changes(sound(manifest.plugins), records(used)).values():
        _log.warning(f"{change} Jobs from before and after that may not be comparable.")


def _check_device(device: str, *, runs_here: bool) -> None:
    if runs_here and device.startswith("gpu"):
        choose_gpu(device, local_gpus())


def _check_job(
    config: Config, registry: Registry, typed: Collection[str], *, runs_here: bool
) -> _CheckResult:
    _check_device(config.device, runs_here=runs_here)
    # Not the free memory: a skip is for good, and a job that fails can be resumed.
    memory = psutil.virtual_memory().total if runs_here else None
    try:
        with contextlib.closing(make_env(config)) as env:
            size = check_parts(config, env, memory).buffer_bytes
            idle = dict(idle_keys(config, env, typed))
        if config.gin.files or config.gin.bindings or _may_ignore(config, env, typed):
            values = config.to_dict() | {"device": "cpu"}
            idle |= call_in_subprocess(_build_parts, values, registry.local_folder, list(typed))
    except UsageError:
        raise
    except Exception:
        # The job will meet the same fault, and leave its traceback in its own folder.
        _log.debug("A job could not be checked.", exc_info=True)
        return _CheckResult(0)
    return _CheckResult(size, idle)


def _may_ignore(config: Config, env: Env, typed: Collection[str]) -> bool:
    """Whether a key is typed that only a plugin's code could give an effect."""
    agent = config.agent
    if not (agent.is_plugged and (replaceable := agent.settings.replaceable)):
        return False
    kinds = replaceable if agent.part.plugin else agent.settings.plugged
    names = {name for kind in kinds for name in replaceable[kind]} - set(agent.settings.plugged)
    names |= agent.settings.idle_fields(env.spec.traits).keys()
    return any(f"agent.{name}" in typed for name in names)


def _build_parts(values: dict[str, Any], folder: Path | None, asked: Collection[str]) -> Idle:
    """Builds the parts, which checks gin's bindings, and returns the keys that no plugin read."""
    config = resolve(values, default_registry((), folder, quiet=True))
    with assemble(config, asked=asked, runs_here=False) as assembly:
        return assembly.unread
