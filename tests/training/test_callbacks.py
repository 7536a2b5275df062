import pytest

import rlfw
from rlfw.core.types import Episode
from rlfw.training.metrics import info_means
from tests.plugins.making import write
from tests.runs import LINEAR, at_step, ending, kill

EVALUATED = [*LINEAR, "eval.every=16", "checkpoint.every=16"]


def train(*overrides, folder="run", callbacks=()):
    return rlfw.run([*overrides, f"run.dir={folder}"], quiet=True, callbacks=callbacks)


def series(run, name):
    return [(row["step"], row[name]) for row in run.metrics if name in row]


def double_evaluations(progress):
    if (score := progress.new_metrics.get("eval/mean_return")) is not None:
        progress.log({"my/double": 2 * score})


def test_a_callback_sees_each_step_once_and_every_evaluation():
    steps = []
    run = train(*EVALUATED, callbacks=[lambda now: steps.append(now.step), double_evaluations])
    assert steps == list(range(0, 65, 2))
    doubled = [(step, 2 * score) for step, score in series(run, "eval/mean_return")]
    assert series(run, "my/double") == doubled
    assert [step for step, _ in doubled] == [16, 32, 48, 64]


def test_a_resume_loses_and_repeats_nothing_that_a_callback_logs():
    whole = train(*EVALUATED, folder="whole", callbacks=[double_evaluations])
    with at_step(40, kill):
        train(*EVALUATED, callbacks=[double_evaluations])
    resumed = rlfw.resume("run", quiet=True, callbacks=[double_evaluations])
    assert ending(resumed.folder) == ending(whole.folder)


def test_a_callback_finishes_a_run_which_can_go_on_later():
    whole = train(*LINEAR, folder="whole")
    summary = train(*LINEAR, callbacks=[lambda now: now.step < 20 or now.stop()]).summary
    assert [summary[key] for key in ("status", "steps", "stopped_by")] == [
        "finished",
        20,
        "callback",
    ]
    assert summary["eval_return"] is not None
    resumed = rlfw.resume("run", quiet=True).summary
    assert resumed["weights_sha256"] == whole.summary["weights_sha256"]
    assert resumed["stopped_by"] is None


@pytest.mark.parametrize("metrics", [{"step": 1}, {"eval/mean_return": 1}, {"a": "x"}, {1: 1}, 3])
def test_a_callback_cannot_log_text_or_take_a_name_of_the_runs_own(metrics):
    with pytest.raises(rlfw.UsageError, match=r"progress\.log"):
        train(*LINEAR, callbacks=[lambda progress: progress.log(metrics)])


def test_stop_at_finishes_at_the_first_evaluation_that_reaches_it():
    whole = train(*EVALUATED, folder="whole")
    step, best = max(series(whole, "eval/mean_return")[:-1], key=lambda point: point[1])
    summary = train(*EVALUATED, f"run.stop_at={best}").summary
    assert [summary[key] for key in ("status", "steps", "eval_return")] == ["finished", step, best]
    assert summary["stopped_by"] == "run.stop_at"
    assert rlfw.resume("run", ["run.steps=100"], quiet=True).summary == summary
    assert (
        ending(rlfw.resume("run", ["run.stop_at=null"], quiet=True).folder)["rows"][-2:]
        == (ending(whole.folder)["rows"][-2:])
    )


def test_stop_at_needs_evaluations():
    with pytest.raises(rlfw.UsageError, match=r"Set eval\.every"):
        train(*LINEAR, "run.stop_at=1")


def test_an_absent_flag_is_false_and_an_absent_number_is_left_out():
    won = Episode(1, 3, {"is_success": True, "time": 3.0}, {"is_success": 1.0, "time": 3.0})
    zeros = {}
    assert info_means([Episode(0, 9), won], zeros) == {
        "info/is_success": 0.5,
        "info/time": 3,
        "info_sum/is_success": 0.5,
        "info_sum/time": 1.5,
    }
    assert info_means([Episode(0, 9)], zeros)["info/is_success"] == 0


@pytest.mark.slow_except(workers=[0])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_numbers_in_info_become_metrics(workers):
    write(
        f"informing_{workers}.py",
        """
        import gymnasium, numpy as np
        class Walk(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)
            def reset(self, seed=None, options=None):
                self.time = 0
                return 0, {}
            def step(self, action):
                self.time += 1
                info = {"cost": np.array(0.5 * self.time), "name": "a", "nan": np.nan, "xy": [1, 2]}
                ended = self.time == 3
                return 0, 0, ended, False, info | ({"is_success": np.True_} if ended else {})
        gymnasium.register("Walk-v0", Walk)
        """,
    )
    env = f"env.id=informing_{workers}:Walk-v0", "env.num_envs=2", f"env.workers={workers}"
    run = train("env=gym", *env, "agent=random", "run.steps=12", "eval.episodes=2")
    expected = {
        "info/cost": 1.5,
        "info_sum/cost": 3,
        "info/is_success": 1,
        "info_sum/is_success": 1,
    }
    for group, steps in (("train", [6, 6, 12, 12]), ("eval", [12])):
        logged = {name for name in run.summary["metrics"] if name.startswith(f"{group}/info")}
        assert logged == {f"{group}/{name}" for name in expected}
        for name, value in expected.items():
            assert series(run, f"{group}/{name}") == [(step, value) for step in steps]
