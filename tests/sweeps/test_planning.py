from pathlib import Path

import pytest

from rlfw import UsageError
from rlfw.config.composition import Composer
from rlfw.config.overrides import extremes
from rlfw.storage.manifest import Manifest
from rlfw.sweeps.planning import check_jobs, deduplicate, plan_grid
from rlfw.sweeps.sweep import amend_sweep
from tests.runs import COMPOSER


def plan(*overrides, composer=COMPOSER):
    first = composer.draft([extremes(one)[0] for one in composer.parse(overrides)])
    return plan_grid(composer, overrides, first)


def own_experiment(text):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/study.yaml").write_text(text)
    return Composer(COMPOSER.registry, extra_folder=Path("mine").resolve())


def test_a_name_is_what_differs_and_the_seed():
    names = [job.name for job in plan("seed=3", "run.steps=5", "agent.hidden_units=[8],[8,8]")]
    assert names == ["agent.hidden_units=[8] seed=3", "agent.hidden_units=[8,8] seed=3"]


def test_each_arm_of_the_dqn_ablation_changes_one_setting_and_wins_over_the_command_line():
    jobs = plan("experiment=dqn_ablation", "seed=2", "agent.n_step=3")
    default, *others = (job.config["agent"] for job in jobs)
    changes = {
        job.name: {key: value for key, value in agent.items() if value != default[key]}
        for job, agent in zip(jobs[1:], others, strict=True)
    }
    assert default["n_step"] == 3
    assert changes["no double seed=2"] == {"double": False}
    assert changes["no n-step seed=2"] == {"n_step": 1}
    assert {len(change) for change in changes.values()} == {1}


@pytest.mark.slow
def test_the_replay_ablation_covers_kinds_and_capacities_and_all_its_jobs_fit():
    jobs = plan("experiment=replay_ablation", "seed=0")
    check_jobs(jobs, COMPOSER.registry, runs_here=True)
    buffers = {(job.config["buffer"]["name"], job.config["buffer"]["capacity"]) for job in jobs}
    assert buffers == {(kind, n) for kind in ("uniform", "fifo") for n in (1000, 5000, 30000)}


def test_each_experiment_of_a_sweep_keeps_its_own_values():
    jobs = plan("experiment=daily_bandit,replay_ablation", "buffer=fifo", "buffer.capacity=2000")
    assert [job.name for job in jobs] == [
        "experiment=daily_bandit seed=0",
        *(f"experiment=replay_ablation seed={seed}" for seed in range(5)),
    ]


@pytest.mark.parametrize(
    ("overrides", "is_sweep"),
    [
        (["experiment=dqn_ablation"], True),
        (["experiment=dqn_ablation", "seed=0"], True),
        (["experiment=dqn_ablation", "seed=0", "sweep.arm=no double"], False),
        (["launcher=slurm"], True),
        (["hydra.mode=MULTIRUN"], True),
        ([], False),
    ],
)
def test_a_named_sweep_needs_no_flag_until_one_job_is_left(overrides, is_sweep):
    assert COMPOSER.draft(overrides).outline.is_sweep == is_sweep


@pytest.mark.slow
def test_an_arm_can_swap_a_part_and_its_label_can_be_any_text():
    label = "<b>, 'x' \"y\" = (z) \\"
    text = "sweep:\n  arms:\n    base:\n    '" + label.replace("'", "''") + "': [agent=random]\n"
    jobs = plan("experiment=study", composer=own_experiment(text))
    assert [(job.config["sweep"]["arm"], job.config["agent"]["name"]) for job in jobs] == [
        ("base", "dqn"),
        (label, "random"),
    ]


@pytest.mark.parametrize(
    "arms", ["{a: {agent: {double: false}}}", "[a]", "{1: []}", "{a: ['seed=1,2']}"]
)
def test_arms_in_another_form_are_refused(arms):
    with pytest.raises(UsageError, match=r"sweep\.arms"):
        plan("experiment=study", composer=own_experiment(f"sweep:\n  arms: {arms}\n"))


def test_slurm_jobs_may_time_out_unless_the_user_says_otherwise():
    def allowed(*overrides):
        return COMPOSER.draft(overrides).outline.launcher["max_num_timeout"]

    assert allowed("launcher=slurm") == allowed("hydra/launcher=submitit_slurm") == 1000
    assert allowed("launcher=slurm", "hydra.launcher.max_num_timeout=0") == 0


def test_a_cluster_is_not_judged_by_this_machines_memory_or_gpus():
    jobs = plan("buffer.capacity=1e12", "device=gpu:7")
    check_jobs(jobs, COMPOSER.registry, runs_here=False)
    assert jobs[0].skipped is None


def test_a_manifest_comes_back_as_it_was_written(tmp_path):
    manifest = Manifest(overrides=["x"], jobs=plan("agent=dqn,pqn", "agent.loss=huber", "seed=1"))
    manifest.jobs[1].config, manifest.jobs[1].skipped = None, "It does not fit."
    manifest.write(tmp_path)
    again = Manifest.read(tmp_path)
    assert [(job.name, job.skipped) for job in again.jobs] == [
        (job.name, job.skipped) for job in manifest.jobs
    ]
    assert [job.config and job.config["seed"] for job in again.jobs] == [1, None]


def test_a_value_that_is_made_from_the_seed_follows_it():
    jobs = plan("seed=3,4", "env.kwargs.level=${seed}")
    assert [job.config["env"]["kwargs"] for job in jobs] == [{"level": 3}, {"level": 4}]


def test_a_job_is_planned_once_and_named_for_the_values_that_it_gets():
    arms = 'sweep.arm=default,"no n-step"'
    jobs = plan("experiment=dqn_ablation", arms, "agent.n_step=2,3", "seed=0,0")
    assert [(job.id, job.name) for job in jobs] == [
        (0, "default agent.n_step=2 seed=0"),
        (1, "default agent.n_step=3 seed=0"),
        (2, "no n-step agent.n_step=1 seed=0"),
    ]


def test_a_resume_does_not_merge_arms():
    text = "sweep:\n  arms: {short: [run.steps=500], long: [run.steps=1000]}\n"
    manifest = Manifest(overrides=[], jobs=plan("experiment=study", composer=own_experiment(text)))
    with pytest.raises(UsageError, match="would make jobs alike"):
        amend_sweep(manifest, ["run.steps=1500"], COMPOSER.registry)


def test_jobs_keep_the_wandb_project_of_the_shell_that_planned_them(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "ours")
    assert plan()[0].config["wandb"]["project"] == "ours"


def test_a_sweep_is_every_combination():
    assert [job.name for job in plan("env=pong", "buffer=glob(*f*)", "seed=range(2)")] == [
        f"buffer={buffer} seed={seed}" for buffer in ("fifo", "uniform") for seed in (0, 1)
    ]
    with pytest.raises(UsageError, match="from 1 to 10,000 values"):
        plan("seed=range(1000000000)")


def test_a_job_runs_once_without_the_keys_of_another_part():
    jobs = plan("env=cartpole", "agent=dqn,qr_dqn", "agent.quantiles=4,8")
    assert [(job.name, job.skipped) for job in jobs] == [
        ("agent=dqn seed=0", None),
        ("agent=qr_dqn agent.quantiles=4 seed=0", None),
        ("agent=qr_dqn agent.quantiles=8 seed=0", None),
    ]


@pytest.mark.parametrize(
    "override", ["run.dir='a\ntouch x'", "run.dir='a%j'", "hydra.launcher.comment='a\ntouch x'"]
)
def test_text_that_slurm_would_not_keep_as_text_is_refused(cli, override):
    refused = cli("run", "env=bandit", "launcher=slurm", override)
    assert (refused.status, "sbatch" in refused.err, list(Path().iterdir())) == (2, False, [])


def test_values_without_effect_make_one_job_that_has_the_default():
    jobs = plan("env=cartpole", "agent=dqn,rainbow", "agent.epsilon_end=0,0.3")
    check_jobs(jobs, COMPOSER.registry, runs_here=False, typed=["agent.epsilon_end"])
    assert [job.config["agent"]["epsilon_end"] for job in deduplicate(jobs)] == [0, 0.3, 0.04]


def test_a_wandb_group_has_the_servers_limit():
    assert plan(f"wandb.group={'g' * 128}")
    with pytest.raises(UsageError, match="up to 128 characters"):
        plan(f"wandb.group={'g' * 129}")
