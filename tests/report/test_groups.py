from pathlib import Path

import pytest

from rlfw.core.errors import UsageError
from tests.report.folders import evaluations, iqms, ranking, report, run, seeds, sweep


def names(*settings):
    for keys in settings:
        run(0, keys)
    return [group.name for group in report().groups]


def test_bookkeeping_does_not_split_seeds():
    run(1, {"device": "cpu", "run.dir": "a", "eval.every": 5, "checkpoint.keep": 1})
    run(3, {"run.threads": 2, "wandb.mode": "offline", "sweep.arm": None}, seed=1)
    assert iqms(ranking()) == {"agent=dqn buffer=uniform": 2}


def test_a_grid_is_named_by_its_axes():
    grid = [{"buffer.name": b, "agent.n_step": n} for b in ("fifo", "deque") for n in (1, 3)]
    assert names(*grid) == [
        "buffer=fifo agent.n_step=1",
        "buffer=fifo agent.n_step=3",
        "buffer=deque agent.n_step=1",
        "buffer=deque agent.n_step=3",
    ]


def test_an_agent_stands_for_its_own_keys_and_buffer():
    dqn = {"agent.double": True, "buffer.capacity": 9}
    random = {"agent.name": "random", "buffer.name": "deque", "buffer.capacity": 1}
    assert names(dqn, random) == ["agent=dqn", "agent=random"]


def test_an_arm_stands_for_its_keys_but_not_for_another_axis():
    arms = [{"sweep.arm": "full", "agent.double": True}, {"sweep.arm": "no", "agent.double": False}]
    grid = [arm | {"agent.n_step": n} for arm in arms for n in (1, 3)]
    assert names(*grid) == [f"{arm} agent.n_step={n}" for arm in ("full", "no") for n in (1, 3)]


def test_a_protocol_stands_for_what_it_fills_in():
    sticky = {"env.name": "atari", "env.game": "pong", "env.protocol": "sticky", "env.noop_max": 0}
    nature = sticky | {"env.protocol": "nature", "env.noop_max": 30}
    assert names(sticky, nature) == ["env.protocol=sticky", "env.protocol=nature"]
    assert "differ in env.noop_max, env.protocol" in ranking().cautions[0]


def test_many_keys_that_move_together_are_counted_and_not_listed():
    settings = [{f"agent.k{k}": value for k in range(7)} for value in (1, 2)]
    assert names(*settings) == ["agent.k0=1 (+6 more)", "agent.k0=2 (+6 more)"]


def test_a_tuning_that_follows_the_task_is_in_no_name():
    tasks = [{"env.id": "A", "agent.n_step": 1}, {"env.id": "B", "agent.n_step": 3}]
    grid = [task | {"buffer.name": buffer} for task in tasks for buffer in ("fifo", "deque")]
    assert names(*grid) == ["buffer=fifo", "buffer=deque"] * 2


def test_a_key_that_one_run_lacks_keeps_them_apart():
    assert names({}, {"agent.new": 1}) == ["agent.new=unset", "agent.new=1"]


def test_a_run_that_changed_course_is_no_seed_of_its_last_setting():
    run(1, {"agent.greed": 2})
    change = {"step": 40, "key": "agent.greed", "old": 1, "new": 2}
    run(5, {"agent.greed": 2}, seed=1, changes=[change])
    run(3, {"agent.greed": 2}, seed=2, changes=[change | {"key": "run.steps"}])
    assert iqms(ranking()) == {"agent.greed=2": 2, "agent.greed=1 to step 40, then 2": 5}


def test_of_two_runs_with_one_seed_only_the_furthest_counts():
    short = run(None, status="interrupted", steps=50)
    run(7)
    assert [(row.seeds, row.unfinished) for row in ranking().rows] == [(1, 0)]
    assert f"Not counted: {short}." in report().warnings[0]


def test_a_run_that_is_reached_twice_counts_once():
    folder = run(1)
    Path("runs/loop").symlink_to(Path.cwd())
    assert report("runs", folder, folder.resolve()).status_counts == "1 run: 1 finished"


def test_a_manifest_tells_of_waiting_and_skipped_jobs():
    sweep("s", {"fifo": [1, None, None]}, skipped="It needs a bandit.")
    Path("s/1").mkdir()
    Path("s/1/output.log").touch()
    assert report("s").status_counts == "3 runs: 2 waiting, 1 finished; 1 job skipped"
    assert report("s").skipped[0].reason == "It needs a bandit."


@pytest.mark.parametrize(
    ("file", "content", "runs"),
    [
        ("sweep.yaml", "jobs: [", 2),
        ("0/config.yaml", "a: [", 1),
        ("0/config.yaml", "", 1),
        ("0/config.yaml", "seed: !!python/object/apply:os.mkdir [ran]", 1),
        ("0/summary.json", '{"format_version": 99}', 1),
        ("0/summary.json", '{"status": "finished", "changes": [3]}', 1),
    ],
)
def test_damage_is_a_warning_and_the_rest_is_reported(file, content, runs):
    sweep("s", {"fifo": [1, 2]})
    Path("s", file).write_text(content)
    result = report("s")
    assert len(result.runs) == runs
    assert f"s/{Path(file).parts[0]}" in result.warnings[0]
    assert not Path("ran").exists()


def test_a_run_whose_summary_is_lost_is_taken_as_interrupted():
    (run(1) / "summary.json").write_text("{")
    assert report().status_counts == "1 run: 1 interrupted"


def test_another_programs_config_is_no_run():
    Path("runs/conf").mkdir(parents=True)
    Path("runs/conf/config.yaml").write_text("defaults: []")
    with pytest.raises(UsageError, match=r"no run to report in runs\. Name"):
        report()


def test_nulls_and_a_half_written_line_are_passed_over_but_other_damage_is_told(caplog):
    file = run(None, status="running", rows=evaluations((10, 4), (20, None))) / "metrics.jsonl"
    file.write_text(file.read_text() + '{"step": 30, "seconds": 3, "eval/mean_return": 9')
    assert list(iqms(ranking()).values()) == [4]
    assert not caplog.records
    file.write_text(file.read_text() + "\n")
    assert list(iqms(ranking()).values()) == [4]
    assert "1 damaged line" in caplog.text


def test_runs_of_different_commits_carry_a_warning():
    seeds([1])
    run(2, seed=1, git_commit="a")
    run(3, seed=2, git_commit="b")
    assert "2 git commits" in report().warnings[0]
