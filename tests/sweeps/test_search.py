import signal
import statistics
from pathlib import Path

import optuna
import pytest
import yaml
from optuna import distributions

from rlfw.config.overrides import extremes
from rlfw.storage.manifest import Manifest
from rlfw.sweeps.search import _suggest, plan_search
from tests.plugins.making import write
from tests.runs import COMPOSER, LINEAR, ending
from tests.sweeps.folders import (
    FORKS_JOBS,
    RANDOM,
    UNRULY,
    begin,
    config,
    is_dawdling,
    jobs,
    statuses,
    summary,
    wait_for,
)

pytestmark = FORKS_JOBS

RATES = "agent.learning_rate=tag(log,interval(1e-4,1e-1))"
SEARCH = ["search=optuna", "agent.alpha=interval(0.01,1.0)"]


def trials(sweep):
    (found,) = optuna.get_all_study_summaries(storage := f"sqlite:///{sweep}/study.db")
    return optuna.load_study(found.study_name, storage).trials


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("interval(0,1)", distributions.UniformDistribution(0, 1)),
        ("tag(log,interval(1e-4,1))", distributions.LogUniformDistribution(1e-4, 1)),
        ("int(interval(1,9))", distributions.IntUniformDistribution(1, 9)),
        ("tag(log,int(interval(1,9)))", distributions.IntLogUniformDistribution(1, 9)),
        ("range(1,9,2)", distributions.IntUniformDistribution(1, 9, 2)),
        ("range(0,1,0.25)", distributions.DiscreteUniformDistribution(0, 1, 0.25)),
        ("1,a,[2]", distributions.CategoricalDistribution([1, "a", "[2]"])),
    ],
)
def test_each_kind_of_sweep_has_its_distribution(values, expected):
    trial = optuna.create_study().ask()
    _suggest(trial, [f"+key={values}"])
    assert trial.distributions == {"+key": expected}


def test_a_bandits_search_minimises_the_mean_regret_over_its_seeds(train):
    sweep = train("-m", *LINEAR, *SEARCH, "seed=0,1", "hydra.sweeper.n_trials=2")
    regrets = [summary(sweep.folder / str(job))["normalized_regret"] for job in range(4)]
    means = [statistics.fmean(regrets[:2]), statistics.fmean(regrets[2:])]
    assert (sweep.status, [trial.value for trial in trials(sweep.folder)]) == (0, means)
    best = yaml.safe_load((sweep.folder / "optimization_results.yaml").read_text())
    alpha = config(sweep.folder / str(2 * means.index(min(means))))["agent"]["alpha"]
    assert best["best_params"] == {"agent.alpha": alpha}
    assert f"agent.alpha={alpha}" in sweep.out


@pytest.mark.slow
def test_a_search_is_refused_where_no_earlier_trial_shows_what_an_edited_arm_had(cli):
    file = write("experiments/mine.yaml", "sweep: {arms: {a: [agent.ridge=1], b: [agent.ridge=1]}}")
    search = ["search=optuna", "experiment=mine", "hydra.sweeper.n_trials=1", "run.dir=s"]
    cli("run", "-m", *LINEAR, *search)
    file.write_text(file.read_text().replace("ridge=1", "ridge=2"))
    refused = cli("resume", "s", "hydra.sweeper.n_trials=9")
    assert (refused.status, "behind agent.ridge have changed" in refused.err) == (2, True)
    assert {job["config"]["agent"]["ridge"] for job in jobs("s")} == {1}


def test_new_trials_keep_the_earlier_ones_settings_after_their_files_have_changed(cli):
    file = write("experiments/mine.yaml", "agent: {ridge: 3, floor: '${agent.alpha}'}")
    cli("run", "-m", *LINEAR, *SEARCH, "experiment=mine", "hydra.sweeper.n_trials=1", "run.dir=s")
    file.write_text(file.read_text().replace("ridge: 3", "ridge: 4, discount: 0.5"))
    assert cli("resume", "s", "hydra.sweeper.n_trials=2").status == 0
    first, second = (config(f"s/{job}")["agent"] for job in (0, 1))
    assert first["alpha"] != second["alpha"]
    assert second == first | {"alpha": second["alpha"], "floor": second["alpha"]}


@pytest.mark.slow
def test_a_study_goes_on_after_a_kill_with_its_open_trial_and_new_values(cli):
    Path("dawdle").touch()
    search = ["search=optuna", RATES, "hydra.sweeper.n_trials=2", "eval.episodes=1"]
    process = begin("run", "-m", *UNRULY, *search, "run.dir=sweep")
    wait_for(lambda: is_dawdling("sweep/0"), process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    Path("dawdle").unlink()

    assert cli("resume", "sweep").status == 0
    assert len(trials("sweep")) == 2
    assert cli("resume", "sweep", "hydra.sweeper.n_trials=3").status == 0
    rates = [config(f"sweep/{job}")["agent"]["learning_rate"] for job in range(3)]
    assert [(*trial.params.values(), trial.value) for trial in trials("sweep")] == [
        (rate, summary(f"sweep/{job}")["eval_return"]) for job, rate in enumerate(rates)
    ]
    assert len(set(rates)) == 3
    assert summary("sweep/0")["resumed_from"]
    assert "could not be compared" in cli("resume", "sweep", "seed=1").err


@pytest.mark.slow
@pytest.mark.parametrize(("other", "outcome"), [("null", "The best of"), ("exit", "No trial has")])
def test_a_failed_trial_does_not_end_the_search(train, other, outcome):
    search = ["search=optuna", "hydra.sweeper.n_trials=3", "agent=random", "env=gym"]
    env = ["env.id=tests.unruly_env:Unruly-v0", "env.num_envs=1", "run.steps=40"]
    sweep = train("-m", *search, *env, f"env.kwargs.fault=raise,{other}")
    done = trials(sweep.folder)
    assert (sweep.status, len(done), outcome in sweep.out) == (1, 3, True)
    for trial in done:
        assert (trial.value is None) == (trial.params["env.kwargs.fault"] != "null")


@pytest.mark.slow
def test_the_shipped_search_is_sound():
    overrides = ["experiment=dqn_search"]
    first = COMPOSER.draft([extremes(one)[0] for one in COMPOSER.parse(overrides)])
    manifest = Manifest(overrides=overrides, launcher=first.outline.launcher)
    search = plan_search(COMPOSER, manifest, first)
    assert (search.objective, len(search.space), search.seeds) == (
        "eval_return",
        3,
        ["seed=0", "seed=1"],
    )


@pytest.mark.slow
def test_a_resume_finds_the_gin_files_and_a_missing_one_uses_up_no_trial(cli, monkeypatch):
    gin = Path("my.gin").resolve()
    gin.write_text("")
    search = ["search=optuna", "env.noise=interval(0,1)", "hydra.sweeper.n_trials=1"]
    cli("run", "-m", *RANDOM, *search, "gin.files=[my.gin]", "run.dir=sweep")
    monkeypatch.chdir("sweep")
    gin.unlink()
    refused = cli("resume", ".", "hydra.sweeper.n_trials=2")
    assert (refused.status, str(gin) in refused.err) == (2, True)
    gin.write_text("")
    assert (cli("resume", ".").status, statuses(".")) == (0, ["finished"] * 2)


@pytest.mark.slow
def test_a_shared_studys_other_trials_are_left_alone(train, monkeypatch):
    storage = f"sqlite:///{Path('shared.db').resolve()}"
    other = optuna.create_study(storage, study_name="both", direction="minimize")
    other.ask()
    ask = optuna.Study.ask

    def ask_twice(study):
        """The other process asks again just after each of this one's trials."""
        trial = ask(study)
        if study.study_name == "both":
            ask(other)
        return trial

    monkeypatch.setattr(optuna.Study, "ask", ask_twice)
    shared = [f"hydra.sweeper.storage={storage}", "hydra.sweeper.study_name=both"]
    sweep = train("-m", *LINEAR, *SEARCH, *shared, "hydra.sweeper.n_trials=1")
    assert (sweep.status, [job["trial"] for job in jobs(sweep.folder)]) == (0, [1])
    assert [trial.state.name for trial in other.trials] == ["RUNNING", "COMPLETE", "RUNNING"]


def test_a_search_can_optimise_any_logged_metric(cli):
    search = [*LINEAR, *SEARCH, "hydra.sweeper.n_trials=2", "sweep.goal=minimize"]
    assert cli("run", "-m", *search, "sweep.objective=policy/q_max", "run.dir=s").status == 0
    rows = [ending(Path("s", job))["rows"] for job in "01"]
    values = [[row["policy/q_max"] for row in own if "policy/q_max" in row][-1] for own in rows]
    assert [trial.value for trial in trials("s")] == values
    assert yaml.safe_load(Path("s/optimization_results.yaml").read_text())["best_value"] == min(
        values
    )
    refused = cli("run", "-m", *search, "sweep.objective=q_max", "run.dir=t")
    assert "Did you mean policy/q_max?" in refused.err
