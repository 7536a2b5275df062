"""The runs, sweeps and exports that a release stored do today what they did then."""

import json
from pathlib import Path

import pytest

from rlfw.config.schema import resolve
from rlfw.storage.manifest import Manifest
from rlfw.storage.migrations import RUN_FORMAT
from rlfw.storage.run_folder import RunFolder
from tests.release import behaviour
from tests.release.frozen import nearly
from tests.release.recipes import OBSERVATION_SHAPES, RUNS
from tests.runs import COMPOSER, contents
from tests.sweeps.folders import FORKS_JOBS


def test_the_release_itself_wrote_them(release):
    commits = {RunFolder(run).read_summary()["git_commit"][:7] for run in release.glob("runs/*")}
    assert commits == {release.name}


def test_a_migrated_config_has_every_setting_of_today(release):
    """A new setting needs a migration, which gives stored runs the behaviour that they had."""
    frozen = json.loads((release / "configs.json").read_text())
    for name, stored in frozen["configs"].items():
        config = RUN_FORMAT.migrate("config", stored, frozen["format_version"])
        resolved = json.loads(json.dumps(resolve(config, COMPOSER.registry).to_dict()))
        assert config == resolved, name


@pytest.mark.slow_except(name=["dqn_finished"])
@pytest.mark.parametrize("name", OBSERVATION_SHAPES)
def test_a_policy_takes_the_recorded_actions(stored, recorded, name):
    run, then = stored(f"runs/{name}"), recorded["runs"][name]
    assert behaviour.actions(run, then["shape"]) == then["actions"]
    if "best_actions" in then:
        assert behaviour.actions(run, then["shape"], best=True) == then["best_actions"]


@pytest.mark.slow_except(name=["neural_bandit", "linear_ts"])
@pytest.mark.parametrize("name", RUNS)
def test_eval_and_export_give_the_recorded_scores_and_probabilities(stored, recorded, name):
    run, then = stored(f"runs/{name}"), recorded["runs"][name]
    before = contents(run)
    assert behaviour.evaluated(run) == nearly(then["evaluated"])
    assert behaviour.exported(run) == nearly(then["exported"])
    assert contents(run) == before


@pytest.mark.parametrize("xla", ["false", pytest.param("null", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RUNS)
def test_a_resume_goes_on_as_the_release_did(stored, recorded, name, xla):
    """The release used XLA, which takes seconds to compile and changes only the rounding."""
    resumed = behaviour.resumed(stored(f"runs/{name}"), f"run.xla={xla}")
    assert resumed == nearly(recorded["runs"][name]["resumed"])


@pytest.mark.parametrize("name", RUNS)
def test_inspect_and_report_find_what_the_release_did(release, recorded, name):
    run, then = release / "runs" / name, recorded["runs"][name]
    assert behaviour.inspected(run) == nearly(then["inspected"])
    assert behaviour.reported(run) == nearly(then["reported"])


def test_the_memory_of_a_best_policy_and_of_a_daily_model_can_be_inspected(release, recorded):
    found = {folder: behaviour.inspected(release / folder) for folder in recorded["inspected"]}
    assert found == nearly(recorded["inspected"])


@FORKS_JOBS
def test_a_sweep_is_reported_and_its_unfinished_jobs_end_as_they_did(stored, recorded):
    sweep, then = stored("sweep"), recorded["sweep"]
    assert [run["status"] for run in then["reported"]] == ["finished", "interrupted", "waiting"]
    assert behaviour.reported(sweep) == nearly(then["reported"])
    assert behaviour.resumed_sweep(sweep) == nearly(then["resumed"])


@FORKS_JOBS
def test_a_search_goes_on_with_the_settings_of_its_earlier_trials(stored):
    behaviour.command("resume", search := stored("search"), "hydra.sweeper.n_trials=2")
    first, second = (job.config for job in Manifest.read(search).jobs)
    assert first["agent"].pop("alpha") != second["agent"].pop("alpha")
    assert first == second
    assert behaviour.results(Path(search, "1"))["status"] == "finished"


def test_an_export_gives_the_recorded_outputs(release, recorded):
    served = {name: behaviour.served(release / "exports" / name) for name in ("dqn", "daily")}
    assert served == nearly(recorded["exports"])
