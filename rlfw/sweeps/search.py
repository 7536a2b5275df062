"""Hyperparameter search: Optuna chooses a sweep's jobs, and its study survives restarts.

The settings are those of Hydra's Optuna sweeper. Each trial is added to the manifest as one job per
seed. The seed is never searched: a trial's value is the mean over its seeds.
"""

import contextlib
import dataclasses
import difflib
import logging
import re
import statistics
import urllib.parse
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep, Transformer
from hydra.utils import get_method, instantiate
from omegaconf import OmegaConf

from rlfw.config.composition import Composer, Draft, plugin_name
from rlfw.config.overrides import MAX_JOBS, alternatives, extremes, parse, quoted
from rlfw.config.registry import CHOICES, GROUPS
from rlfw.config.saved import Change, differences
from rlfw.config.schema import Config, resolve
from rlfw.core.errors import StorageError, TrainingError, UsageError, counted, listed
from rlfw.core.objectives import OBJECTIVES, Objective, objective_named
from rlfw.machine.installation import needs_extra
from rlfw.report.runs import read_filled_curve, zero_if_missing
from rlfw.storage.manifest import ARM, Entry, Manifest, Search
from rlfw.storage.run_folder import RunFolder
from rlfw.sweeps.launching import Launcher, runs_here
from rlfw.sweeps.planning import check_jobs, plan_job, varied
from rlfw.sweeps.progress import JobState, job_state

_STUDY, _BEST = "study.db", "optimization_results.yaml"
_NEARLY_THE_SAME = 0.85
_OWNER = "rlfw:sweep"
_PART_NAMES = [f"{group}.name" for group in GROUPS]
_LONG_FLOAT = re.compile(r"^-?\d+\.\d{9,}(e-?\d+)?$")  # Too long for a name.

_log = logging.getLogger(__name__)


def plan_search(composer: Composer, manifest: Manifest, first: Draft) -> Search:
    """Plans a search, after checking each value of each list, and both ends of each range."""
    sweeper = first.outline.sweeper or {}
    if plugin_name(sweeper) != "OptunaSweeper":
        raise UsageError(f"rlfw cannot use the sweeper {plugin_name(sweeper)}. Use search=optuna.")
    if plugin_name(sweeper["sampler"]) == "GridSampler":
        raise UsageError("To try every combination, leave out the search: -m alone does that.")
    if sweeper.get("search_space"):
        raise UsageError(
            "Hydra has deprecated hydra.sweeper.search_space. Use hydra.sweeper.params."
        )
    typed = composer.parse([*manifest.overrides, *first.outline.axes])
    seeds = next((alternatives(one) for one in reversed(typed) if one.key_or_group == "seed"), [])
    space = [one for one in typed if one.is_sweep_override() and one.key_or_group != "seed"]
    if not space:
        raise UsageError(
            "A search needs values to choose from, such as\n"
            "  'agent.learning_rate=tag(log,interval(1e-4,1e-2))' agent.n_step=1,3,5"
        )
    fixed = [str(one.input_line) for one in typed if not one.is_sweep_override()]
    corner = [extremes(one)[0] for one in space]
    tried = [
        plan_job(composer, composer.draft([*fixed, *seeds[:1], *corner, line]), 0, {})
        for line in [*(line for one in space for line in extremes(one)), *seeds[1:]]
    ]
    keys = {one.key_or_group for one in typed}
    check_jobs(tried, composer.registry, runs_here=runs_here(manifest.launcher), typed=keys)
    objective = _objective(tried, composer)
    # A resume may come from another working folder.
    (files, *others) = {job.config["gin"]["files"] for job in tried if job.config}
    if files and not others:
        fixed.append(f"gin.files=[{','.join(map(quoted, files))}]")
    search = Search(
        sweeper=sweeper,
        objective=objective.key,
        space=[str(one.input_line) for one in space],
        fixed=fixed,
        seeds=seeds,
        maximize=objective.higher_is_better,
    )
    check_search(search)
    return search


def check_search(search: Search) -> None:
    sweeper, most = search.sweeper, MAX_JOBS // max(1, len(search.seeds))
    if not 1 <= sweeper["n_trials"] <= most:
        raise UsageError(
            f"hydra.sweeper.n_trials={sweeper['n_trials']} must be from 1 to {most:,}."
        )
    if "://" not in str(sweeper["storage"] or "://"):
        raise UsageError("hydra.sweeper.storage must be a URL, such as sqlite:////data/study.db.")
    if sweeper["direction"] not in (None, direction := _direction(search)):
        raise UsageError(
            f"The search must {direction} {search.objective}. Leave out hydra.sweeper.direction."
            + " sweep.goal sets it." * (objective_named(search.objective) not in OBJECTIVES)
        )
    with _optuna() as optuna:
        for line in search.space:
            try:
                _suggest(optuna.create_study().ask(), [line])
            except Exception as error:
                raise UsageError(f"Optuna cannot search {line}: {error}") from error


def run_search(folder: Path, manifest: Manifest, composer: Composer, launcher: Launcher) -> str:
    """Finishes the open trials, runs those that are left, and returns a line on the best."""
    search = manifest.search
    assert search
    file = urllib.parse.quote(str(folder.resolve() / _STUDY))
    with _optuna() as optuna:
        try:
            study = optuna.create_study(
                storage=search.sweeper["storage"] or f"sqlite:///file:{file}?uri=true",
                study_name=search.sweeper["study_name"] or f"rlfw-{manifest.id}",
                direction=_direction(search),
                load_if_exists=True,
            )
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise StorageError(f"Cannot open the study of {folder}: {cause}") from error
        trials = _Trials(folder, manifest, search, composer, launcher, study)
        trials.finish_open()
        trials.run_remaining()
        if not (complete := sum(trial.value is not None for trial in study.trials)):
            return "No trial has a result."
        best = study.best_trial
    results = {"name": "optuna", "best_params": best.params, "best_value": best.value}
    OmegaConf.save(OmegaConf.create(results), folder / _BEST)
    values = " ".join(f"{key}={value}" for key, value in best.params.items())
    among = counted(complete, "trial")
    return f"The best of {among} is {values}, with {search.objective} {best.value:,.2f}."


@contextlib.contextmanager
def _optuna() -> Iterator[Any]:
    """Imports Optuna, and silences its log and its warnings."""
    try:
        import optuna
    except ImportError as error:
        raise needs_extra("A search", "optuna") from error
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="optuna|sqlalchemy|alembic")
        yield optuna


def _suggest(trial: Any, space: Sequence[str]) -> None:
    """Draws a value for each override into `trial.params`, as Hydra's Optuna sweeper would."""
    for key, override in {one.get_key_element(): one for one in parse(space)}.items():
        sweep = override.value()
        if isinstance(sweep, IntervalSweep):
            integers = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            suggest = trial.suggest_int if integers else trial.suggest_float
            suggest(key, sweep.start, sweep.end, log="log" in sweep.tags)
        elif isinstance(sweep, RangeSweep) and not sweep.shuffle:
            integers = all(isinstance(x, int) for x in (sweep.start, sweep.stop, sweep.step))
            suggest = trial.suggest_int if integers else trial.suggest_float
            suggest(key, sweep.start, sweep.stop, step=sweep.step)
        else:
            trial.suggest_categorical(key, list(override.sweep_iterator(Transformer.encode)))


@dataclasses.dataclass(frozen=True)
class _Trials:
    """Runs this sweep's trials of a study, which other sweeps may share."""

    folder: Path
    manifest: Manifest
    search: Search
    composer: Composer
    launcher: Launcher
    study: Any

    def finish_open(self) -> None:
        """Runs the trials that an earlier process of this sweep left unfinished."""
        own = {job.trial for job in self.manifest.jobs}
        numbers = [
            trial.number
            for trial in self.study.trials
            if not trial.state.is_finished()
            and (trial.number in own or trial.system_attrs.get(_OWNER) == self.manifest.id)
        ]
        self._finish(numbers)

    def run_remaining(self) -> None:
        """Asks for trials, a batch at a time, until the sweep has `n_trials`."""
        sweeper = self.search.sweeper
        sampler = dict(sweeper["sampler"])
        if "seed" in sampler:  # With the same seed, a restart would draw the same values again.
            sampler["seed"] = (sampler["seed"] or 0) + len(self.study.trials)
        self.study.sampler = instantiate(sampler)
        batch_size = sweeper["n_jobs"]
        if batch_size <= 0:
            batch_size = max(1, self.launcher.concurrency // max(1, len(self.search.seeds)))
        total, done = sweeper["n_trials"], len({job.trial for job in self.manifest.jobs})
        for first in range(done, total, batch_size):
            numbers = self._ask(min(batch_size, total - first))
            for count, value in enumerate(self._finish(numbers), first + 1):
                result = "no result" if value is None else f"{self.search.objective} {value:,.2f}"
                _log.info(f"Trial {count} of {total}: {result}")

    def _ask(self, count: int) -> list[int]:
        """Adds the jobs of `count` new trials to the manifest, and returns the trials' numbers."""
        trials = [self.study.ask() for _ in range(count)]
        for trial in trials:
            trial.set_system_attr(_OWNER, self.manifest.id)
        for trial in trials:
            _suggest(trial, self.search.space)
            if hook := self.search.sweeper.get("custom_search_space"):
                get_method(hook)(
                    OmegaConf.create({"hydra": {"sweeper": self.search.sweeper}}), trial
                )
            self._add(trial.number, [f"{key}={value}" for key, value in trial.params.items()])
        self.manifest.write(self.folder)
        return [trial.number for trial in trials]

    def _finish(self, numbers: Sequence[int]) -> list[float | None]:
        """Runs the trials, tells the study their values, and returns those."""
        from optuna.trial import TrialState

        values = self._values(numbers)
        for number, value in zip(numbers, values, strict=True):
            state = TrialState.FAIL if value is None else TrialState.COMPLETE
            self.study.tell(number, value, state)
        return values

    def _add(self, trial: int, lines: Sequence[str]) -> None:
        jobs = self.manifest.jobs
        drawn = varied(lines, {line.lstrip("+").partition("=")[0] for line in lines})
        labels = {
            key: _LONG_FLOAT.sub(lambda x: f"{float(x[0]):.4g}", v) for key, v in drawn.items()
        }
        for seed in [[line] for line in self.search.seeds] or [[]]:
            job = self._plan([*seed, *lines], labels)
            self._keep_earlier_settings(job)
            check_jobs([job], self.composer.registry, runs_here=runs_here(self.manifest.launcher))
            job.trial = trial
            jobs.append(job)

    def _plan(self, lines: Sequence[str], labels: dict[str, str]) -> Entry:
        draft = self.composer.draft([*self.search.fixed, *lines, *self.manifest.amendments])
        return plan_job(self.composer, draft, len(self.manifest.jobs), labels)

    def _keep_earlier_settings(self, job: Entry) -> None:
        """Undoes in `job` what an upgrade or an edited YAML file has changed since earlier trials.

        Only an earlier job from the same files shows what this one's settings would have been.
        """
        planned = [one for one in self.manifest.jobs if one.config]
        if not (job.config and planned):
            return
        alike = next((one for one in planned if _options(one) == _options(job)), None)
        changes = self._changes_since(alike or planned[0])
        keys = [change.key for change in changes if not change.key.startswith("wandb.")]
        if keys and (alike is None or any(key in _PART_NAMES for key in keys)):
            raise UsageError(
                f"The files or defaults behind {listed(keys)} have changed since this search "
                "began, so new trials could not be compared with the others. Undo that, or start "
                "a new search."
            )
        for key, old, new in changes:
            section, _, name = key.rpartition(".")
            values = job.config[section] if section else job.config
            if key not in job.varied and name in values and values[name] == new:
                values[name] = old

    def _changes_since(self, earlier: Entry) -> list[Change]:
        """Returns how an earlier job's settings would differ if it were planned again now."""
        drawn = self.study.trials[earlier.trial].params | {"seed": earlier.varied["seed"]}
        again = self._plan([f"{key}={value}" for key, value in drawn.items()], {})
        if not (earlier.config and again.config):
            return []
        registry = self.composer.registry
        return differences(resolve(earlier.config, registry), resolve(again.config, registry))

    def _values(self, trials: Sequence[int]) -> list[float | None]:
        """Runs the trials' jobs, and returns each trial's mean, or None if a job has no result."""
        jobs = [job for job in self.manifest.jobs if job.trial in trials]
        ended = ("finished", "failed", "skipped")
        self.launcher.run([job for job in jobs if job_state(self.folder, job).status not in ended])
        results: dict[int | None, list[Any]] = {trial: [] for trial in trials}
        zeros: Collection[str] = ()
        if objective_named(self.search.objective) not in OBJECTIVES:
            zeros = zero_if_missing(job_state(self.folder, j).summary for j in self.manifest.jobs)
        for state in (job_state(self.folder, job) for job in jobs):
            if state.status not in ended:
                raise TrainingError(
                    f"The search cannot go on, since job {state.job.id} did not end."
                )
            results[state.job.trial].append(self._value(state, zeros))
        return [
            statistics.fmean(values) if values and None not in values else None
            for values in results.values()
        ]

    def _value(self, state: JobState, zeros: Collection[str]) -> float | None:
        name = self.search.objective
        if state.status != "finished":
            return None
        if (objective := objective_named(name)) in OBJECTIVES:
            return state.summary.get(name)
        file = RunFolder(self.folder / str(state.job.id)).metrics_file
        value = read_filled_curve(file, objective.metric, zeros).final_value(objective.metric)
        if value is None:
            problem = f"Job {state.job.id} has not logged sweep.objective={name}."
            logged = state.summary["metrics"]
            meant = [one for one in logged if one.endswith(f"/{name}")]
            meant += difflib.get_close_matches(name, logged, cutoff=_NEARLY_THE_SAME)
            if meant and all(trial.value is None for trial in self.study.trials):
                raise UsageError(f"{problem} Did you mean {meant[0]}?")
            _log.warning(f"{problem} Its summary.json lists its metrics.")
        return value


def _options(job: Entry) -> dict[str, str]:
    """Returns the drawn values that choose a job's files, or its arm."""
    return {key: value for key, value in job.varied.items() if key in (*CHOICES, ARM)}


def _objective(jobs: Sequence[Entry], composer: Composer) -> Objective:
    configs = [resolve(job.config, composer.registry) for job in jobs if job.config]
    if not configs:
        raise UsageError(f"No job of this search can run. {jobs[0].skipped}")
    objective, *others = set(map(_objective_of, configs))
    if others:
        raise UsageError("A search has one objective, and these envs have several. Search in one.")
    if objective.metric.startswith("eval/") and not all(config.eval.episodes for config in configs):
        raise UsageError("A search compares evaluation returns. Set eval.episodes above 0.")
    return objective


def _objective_of(config: Config) -> Objective:
    if name := config.sweep.objective:
        return objective_named(name, maximize=config.sweep.goal == "maximize")
    return config.env.settings.objective


def _direction(search: Search) -> str:
    objective = objective_named(search.objective, maximize=search.maximize)
    return "maximize" if objective.higher_is_better else "minimize"
