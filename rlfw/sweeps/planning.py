"""Turns overrides into a sweep's jobs."""

import copy
import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hydra.core.override_parser.types import Override

from rlfw.config.composition import Composer, Draft
from rlfw.config.overrides import MOST_JOBS, alternatives
from rlfw.config.schema import Config
from rlfw.core.errors import ForeignKeysError, MisfitError, UsageError
from rlfw.storage.manifest import ARM, Entry
from rlfw.training.dashboards import with_wandb_home

_JOBS_PER_LINE = 200

_log = logging.getLogger(__name__)


def plan_grid(composer: Composer, overrides: Sequence[str], first: Draft) -> list[Entry]:
    """A job for each combination of the values on the command line and in the files."""
    jobs: dict[str, Entry] = {}
    typed, drafts = composer.parse(overrides), _Drafts(composer)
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


def each_once(jobs: Sequence[Entry]) -> list[Entry]:
    """Jobs that differed only in keys without effect have become one. Ids are given anew."""
    first: dict[tuple[object, str], Entry] = {}
    kept = (
        job
        for job in jobs
        if first.setdefault((job.varied.get(ARM), repr(job.config or job.name)), job) is job
    )
    return [dataclasses.replace(job, id=number) for number, job in enumerate(kept)]


class _Drafts:
    """Hydra takes a third of a second for a job, so a setting's seeds share one composition."""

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
    arm = draft.values.get("sweep", {}).get("arm")
    labels = ({ARM: str(arm)} if arm else {}) | differing | {"seed": str(draft.values.get("seed"))}
    try:
        config = composer.finish(draft).config
    except MisfitError as misfit:
        foreign = misfit.keys if isinstance(misfit, ForeignKeysError) else set()
        # An arm's label would be false without its overrides.
        of_arm = varied(draft.outline.arm_overrides or (), foreign)
        if foreign and foreign <= draft.typed and not of_arm:
            rest = {key: value for key, value in differing.items() if key not in foreign}
            return plan_job(composer, _without(draft, foreign), number, rest)
        return Entry(number, labels, skipped=str(misfit))
    return Entry(number, labels, _for_a_sweep(config).to_dict())


def _without(draft: Draft, keys: set[str]) -> Draft:
    values = copy.deepcopy(draft.values)
    for section, name in (key.split(".", 1) for key in keys):
        del values[section][name]
        if not values[section]:
            del values[section]
    return dataclasses.replace(draft, values=values, typed=draft.typed - keys)


def varied(lines: Sequence[str], keys: set[str]) -> dict[str, str]:
    pairs = (line.lstrip("+").partition("=")[::2] for line in lines)
    return {key: value for key, value in pairs if key in keys - {ARM, "seed"}}


def _combinations(axes: Sequence[Override]) -> Iterator[list[str]]:
    values = [alternatives(axis) for axis in axes]
    check_size(math.prod(map(len, values)))
    return map(list, itertools.product(*values))


def check_size(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise UsageError(f"A sweep can have up to {MOST_JOBS:,} jobs. Give it fewer values.")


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
    """A job may start much later, from another working folder and another shell."""
    replace = dataclasses.replace
    files = tuple(str(Path(file).expanduser().absolute()) for file in config.gin.files)
    return replace(
        with_wandb_home(config),
        run=replace(config.run, dir=None),
        gin=replace(config.gin, files=files),
    )
