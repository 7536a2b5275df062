import contextlib
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from rlfw.config.discovery import default_registry
from rlfw.core.errors import NotRestoredError, TrainingError, UsageError
from rlfw.core.types import Decision
from rlfw.envs.atari import AtariEnv
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.settings import CORES, AtariSettings, GymSettings
from rlfw.envs.workers import WorkerEnvs, count_workers
from rlfw.plugin import gym_env
from tests.fakes import assert_same
from tests.plugins.making import write
from tests.runs import ending, tiny


def room(fault=None):
    """An env class that exists only in this process, as one in a user's script does."""

    class Room(gymnasium.Env):
        observation_space = spaces.Dict(
            view=spaces.Box(0, 255, (36, 36, 3), np.uint8), heat=spaces.Box(0, 1, (1,))
        )
        action_space = spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return self._seen(0)

        def step(self, action):
            heat = fault() if fault else None
            seen, info = self._seen(heat or np.random.random())
            return seen, float(action), self.np_random.random() < 0.2, False, info

        def _seen(self, heat):
            view = self.np_random.integers(256, size=(36, 36, 3), dtype=np.uint8)
            mask = np.array([1, 1, view[0, 0, 0] % 2], np.int8)
            return {"view": view, "heat": np.float32([heat])}, {"action_mask": mask}

    return Room


MAKERS = {
    "room": lambda workers: gym_env(room(), 3, num_envs=3, env_workers=workers),
    "atari": lambda workers: AtariEnv(
        AtariSettings(num_envs=3, workers=workers, max_frames=50, fire=True), 3
    ),
    "normalized": lambda workers: gym_env(
        lambda: gymnasium.wrappers.NormalizeObservation(
            gymnasium.make("Pendulum-v1", max_episode_steps=9)
        ),
        3,
        num_envs=3,
        env_workers=workers,
    ),
}


def play(env, steps):
    rng, array, seen = np.random.default_rng(0), env.spec.action.array, []
    for _ in range(steps):
        action = rng.integers(2, size=(env.spec.num_envs, *array.shape)).astype(array.dtype)
        seen += [vars(env.observe()), vars(env.step(Decision(action)))]
    return dict(enumerate(seen))


def worker_processes(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("rlfw.envs.worker_process" in child.cmdline())
    return found


@pytest.mark.slow_except(name=["room"])
@pytest.mark.parametrize("name", MAKERS)
def test_workers_give_the_steps_and_the_state_of_one_process_and_go_on_from_its_state(name):
    with contextlib.closing(MAKERS[name](2)) as shared:
        alone = MAKERS[name](0)
        assert shared.spec == alone.spec
        assert_same(play(shared, 30), play(alone, 30))
        assert_same(shared.get_state(), saved := alone.get_state())
        after = play(alone, 30)
        play(shared, 7)
        shared.set_state(saved)
        assert_same(play(shared, 30), after)
        assert_same(play(shared.spawn(1), 5), play(alone.spawn(1), 5))
        assert len(worker_processes()) == 2
    assert not worker_processes()


@pytest.mark.slow
def test_an_id_that_a_script_has_registered_works_in_workers(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Room-v0", room(), max_episode_steps=2)
    monkeypatch.setitem(gymnasium.registry, "Room-v0", spec)
    monkeypatch.setattr(sys, "path", [*sys.path, Path("not text")])
    alone, shared = (GymEnv(GymSettings(id="Room-v0", num_envs=2, workers=n), 0) for n in (0, 1))
    with contextlib.closing(shared):
        assert_same(play(shared, 5), steps := play(alone, 5))
    made = gym_env(lambda: gymnasium.make("Room-v0"), 0, num_envs=2, env_workers=1)
    with contextlib.closing(made):
        assert_same(play(made, 5), steps)


@pytest.mark.slow
def test_a_worker_runs_the_local_plugin_of_the_folder_that_was_loaded_last(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for reward in (1, 2):
        write(Path(f"project_{reward}/rlfw_plugins/paid.py"), _PAID.format(reward=reward))
        default_registry(working_folder=Path(f"project_{reward}").resolve())
    make = sys.modules["rlfw_plugins.paid"].make
    with contextlib.closing(gym_env(make, 0, num_envs=1, env_workers=1)) as env:
        assert play(env, 1)[1]["reward"] == 2


_PAID = """
import gymnasium

def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: {reward})

def register(registry):
    pass
"""


@pytest.mark.slow
def test_after_a_failed_start_the_env_gives_no_observations():
    run, made = os.getpid(), room()
    env = gym_env(lambda: made() if os.getpid() == run else 1 / 0, 0, num_envs=1, env_workers=1)
    with pytest.raises(TrainingError, match="ZeroDivisionError"):
        env.observe()
    with pytest.raises(TrainingError, match="closed"):
        env.observe()


def test_workers_start_only_when_the_env_is_used():
    with contextlib.closing(MAKERS["room"](2)) as env:
        env.describe()
        play(env.spawn(0), 1)
        assert not worker_processes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: 1 / 0, TrainingError, r"(?s)env 0 to 1 raised ZeroDivisionError: div.*in step"),
        (lambda: sys.exit(7), TrainingError, "The worker of env 0 to 1 ended with status 7"),
        (lambda: os.kill(os.getpid(), 9), TrainingError, "was killed by SIGKILL, perhaps"),
        (
            lambda: multiprocessing.Process(target=time.sleep, args=[600]).start() or os._exit(3),
            TrainingError,
            "ended with status 3",
        ),
        (lambda: np.nan, UsageError, r"Room gave observation\['heat'\]\[0\] = nan"),
    ],
)
def test_a_worker_that_fails_raises_with_its_cause(fault, kind, message):
    env = gym_env(room(fault), 0, num_envs=4, env_workers=2)
    with contextlib.closing(env), pytest.raises(kind, match=message):
        play(env, 1)
    assert not worker_processes()


@pytest.mark.slow
def test_an_env_that_cannot_be_restored_says_so_and_starts_new_episodes():
    with contextlib.closing(gym_env(room(), 0, num_envs=4, env_workers=2)) as env:
        play(env, 1)
        with pytest.raises(NotRestoredError, match="cannot be restored"):
            env.set_state(env.get_state() | {"3/score": 99.0})
        assert not env.observe().values["heat"].any()


@pytest.mark.slow
def test_warnings_reach_the_runs_log_and_that_of_bounds_comes_once(caplog):
    def too_hot():
        logging.getLogger("rlfw.envs").warning("Too hot.")
        return 2

    with contextlib.closing(gym_env(room(too_hot), 0, num_envs=2, env_workers=2)) as env:
        play(env, 2)
    assert caplog.messages.count("Too hot.") == 4
    assert sum("past its bounds" in message for message in caplog.messages) == 1


def test_a_maker_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"cannot be sent to a worker.*lock.*0 workers"):
        gym_env(room(lambda: lock), 0, env_workers=2)


@pytest.mark.parametrize(
    ("requested", "cores", "envs", "worth_it", "expected"),
    [
        (3, 1, 8, 0, 3),
        (16, 2, 8, 8, 8),
        ("auto", 1, 8, 8, 0),
        ("auto", 2, 8, 8, 2),
        ("auto", 6, 8, 8, 4),  # With 5 or 6, some would still step two envs.
        ("auto", 64, 16, 4, 4),
        ("auto", 64, 1, 1, 0),
    ],
)
def test_the_number_of_workers(requested, cores, envs, worth_it, expected):
    token = CORES.set(cores)
    assert count_workers(requested, envs, worth_it) == expected
    CORES.reset(token)


@pytest.mark.parametrize(
    ("name", "expected"), [("CartPole-v1", False), ("Hopper-v5", True), ("ALE/Pong-v5", True)]
)
def test_auto_takes_workers_for_slow_envs_that_are_known_to_share_nothing(name, expected):
    token = CORES.set(2)
    env = GymEnv(GymSettings(id=name, num_envs=8), 0)
    CORES.reset(token)
    assert isinstance(env.group, WorkerEnvs) == expected


@pytest.mark.parametrize("value", ["many", -1, 1.5, None])
def test_other_values_are_refused(value):
    with pytest.raises(UsageError, match=r"env\.workers=.* must be .*, or auto"):
        GymSettings(workers=value)


@pytest.mark.slow
def test_a_run_ends_alike_with_any_workers_also_when_a_resume_changes_them(train, cli):
    task = tiny("breakout", "dqn", "env.num_envs=4")
    whole, half = train(*task, "env.workers=0"), train(*task, "env.workers=3", "run.steps=32")
    assert cli("resume", str(half.folder), "env.workers=2", "run.steps=64").status == 0
    assert ending(half.folder)["weights_sha256"] == ending(whole.folder)["weights_sha256"]


_HANGS = """
import ctypes, gymnasium, numpy, subprocess
from rlfw.plugin import Decision, gym_env

class Hanging(gymnasium.Wrapper):
    def step(self, action):
        subprocess.Popen(["sleep", "60"])
        print("hanging", flush=True)
        ctypes.PyDLL(None).sleep(60)  # It holds the GIL.

env = gym_env(lambda: Hanging(gymnasium.make("CartPole-v1")), 0, num_envs=1, env_workers=1)
env.step(Decision(numpy.zeros(1, int)))
"""


@pytest.mark.slow
def test_a_hanging_worker_and_its_children_end_with_a_killed_run():
    with subprocess.Popen([sys.executable, "-c", _HANGS], stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr.readline() == "hanging\n"
        family = psutil.Process(run.pid).children(recursive=True)
        run.kill()
        assert len(family) == 2
        assert not any(running(one) for one in psutil.wait_procs(family, timeout=3)[1])


def running(process):
    return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_a_worker_outlasts_the_signals_that_ask_a_run_to_save():
    with contextlib.closing(MAKERS["room"](1)) as env:
        env.observe()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
            worker_processes()[0].send_signal(number)
        assert_same(play(env, 3), play(MAKERS["room"](0), 3))
