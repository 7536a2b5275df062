"""Envs as researchers write them: wrapped, stacked, careless of their space or their seed."""

import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers

import rlfw
from rlfw.core.errors import UsageError
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.settings import GymSettings
from tests.fakes import TINY_DQN, act, assert_same, stored
from tests.runs import ending

QUICK = ["env=gym", *TINY_DQN, "env.num_envs=2", "run.steps=64", "run.xla=false", "eval.episodes=1"]


class Showing(gymnasium.Env):
    """Shows samples of its space, and from its third step on `later`."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, later=None):
        self.observation_space, self.later = space, later

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        odd = self.later is not None and self.steps >= 3
        return self.later if odd else self.observation_space.sample(), 0, False, self.steps > 5, {}


class Room(gymnasium.Env):
    """Heating below 20 degrees, and not above, pays 1."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.degrees = self.np_random.uniform(10, 30, 1).astype(np.float32)
        return self.degrees, {}

    def step(self, action):
        return self.degrees, float(action == (self.degrees[0] < 20)), True, False, {}


class Global(gymnasium.Env):
    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.float32([random.random(), np.random.rand()]), {}

    def step(self, action):
        return self.reset()[0], random.random(), random.random() < 0.1, False, {}


NAMED = spaces.Dict({"stock": spaces.Box(0, 9, (2,)), "day": spaces.Discrete(3)})
gymnasium.register("Room-v0", lambda: wrappers.NormalizeObservation(Room()))
gymnasium.register("Global-v0", Global)
gymnasium.register("Named-v0", lambda: Showing(NAMED))


def made(make, seed=0, num_envs=1):
    return GymEnv(GymSettings(id="Mine", num_envs=num_envs), seed, make=make)


def picture(*shape):
    return Showing(spaces.Box(0, 255, shape, np.uint8))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: wrappers.FrameStackObservation(picture(40, 42, 3), 2), (2, 40, 42, 3)),
        (lambda: wrappers.FrameStackObservation(picture(84, 84), 4), (4, 84, 84)),
        (lambda: picture(3, 40, 42), (3, 40, 42)),
    ],
)
def test_stacked_and_channel_first_pictures_are_frames(make, shape):
    spec = made(make).spec
    assert (spec.frames, spec.observation.shape, spec.observation.dtype) == (True, shape, "uint8")


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (spaces.Box(0, 9, (2,), np.int64), [1, 2.5], r"observation\[1\] = 2\.5"),
        (spaces.Discrete(4), -1, "observation = -1"),
        (spaces.MultiDiscrete([2, 3]), [0, 3], r"observation\[1\] = 3"),
        (NAMED, {"stock": [0, np.nan], "day": 0}, r"observation\['stock'\]\[1\] = nan"),
    ],
)
def test_an_observation_outside_its_space_is_named_with_its_key_and_step(space, value, words):
    env = made(lambda: Showing(space, value))
    act(env, 0), act(env, 0)
    with pytest.raises(UsageError, match=f"At step 3 .* {words}"):
        act(env, 0)


def test_global_generators_follow_the_seed_and_a_restore_and_are_left_as_they_were():
    before = random.getstate()
    first, again, restored = (made(Global, seed, num_envs=2) for seed in (1, 1, 2))
    assert (first.observe().values != restored.observe().values).all()
    for _ in range(25):
        assert_same(act(first, 0, 1), act(again, 0, 1))
    restored.set_state(stored(first.get_state()))
    for _ in range(25):
        assert_same(act(first, 0, 1), act(restored, 0, 1))
    assert random.getstate() == before


def test_a_wrapper_of_gymnasiums_own_env_gets_its_own_global_generators_too():
    def noisy():
        pole = gymnasium.make("CartPole-v1")
        return wrappers.TransformReward(pole, lambda _: random.random() + np.random.random())

    first, again = made(noisy), made(noisy)
    assert_same(act(first, 0), act(again, 0))


def test_a_text_is_counted_by_its_words_and_their_pairs():
    def seen(text):
        mission = spaces.Space(dtype=str)  # As MiniGrid's is: it cannot be flattened.
        mission.sample = lambda: text
        return made(lambda: Showing(spaces.Dict(mission=mission))).observe().values[0]

    assert seen("Get the key").sum() == 3 + 2
    assert (seen("Get the key") == seen("get the key!")).all()
    assert (seen("key, then door") != seen("door, then key")).any()


def test_an_ale_game_loads_its_rom_once_and_is_restored_exactly():
    settings = GymSettings(id="ALE/Breakout-v5", num_envs=1, max_episode_steps=20)
    env, restored = GymEnv(settings, 0), GymEnv(settings, 1)
    env.first_env.unwrapped.load_game = lambda: pytest.fail("It loaded the ROM again.")
    for step in range(50):
        act(env, step % 4)
    restored.set_state(stored(env.get_state()))
    for step in range(30):
        assert_same(act(env, step % 4), act(restored, step % 4))


@pytest.mark.slow
def test_an_env_with_global_generators_gives_one_result_for_one_seed(train):
    first, second = (train(*QUICK, "env.id=Global-v0") for _ in range(2))
    assert ending(first.folder) == ending(second.folder)


@pytest.mark.slow
def test_evaluation_a_policy_and_an_export_use_the_statistics_of_training(train, cli):
    run = train("env=gym", "env.id=Room-v0", "run.steps=3000", "eval.episodes=100")
    assert run.summary["eval_return"] > 0.9
    degrees = np.float32([[11], [17], [23], [29]])
    assert rlfw.load_policy(run.folder).act(degrees).tolist() == [1, 1, 0, 0]
    cli("export", str(run.folder), "-o", "out")
    assert tf.saved_model.load("out")(degrees)["action"].numpy().tolist() == [1, 1, 0, 0]


def test_a_policy_takes_the_envs_own_observation_and_refuses_a_nan(train):
    policy = rlfw.load_policy(train(*QUICK, "env.id=Named-v0").folder)
    own = policy.act({"stock": np.float32([4, 7]), "day": 2})
    assert own == policy.act(np.float32([0, 0, 1, 4, 7]))
    for observation in ({"stock": np.float32([4, np.nan]), "day": 2}, np.full(5, np.nan)):
        with pytest.raises(UsageError, match="nan"):
            policy.act(observation)


def test_a_window_is_refused(train):
    run = train("env=cartpole", "env.kwargs.render_mode=human")
    assert (run.status, "render_mode=human" in run.err, Path("run0").exists()) == (2, True, False)


class Negated(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return -observation, *rest


def test_a_policy_follows_the_wrappers_after_normalisation_or_refuses_them():
    def after(wrapper):
        return made(
            lambda: wrapper(gymnasium.make("Room-v0", max_episode_steps=5))
        ).standardization()

    assert after(wrappers.RecordEpisodeStatistics).mean.shape == (1,)
    timed = after(wrappers.TimeAwareObservation)
    assert (timed.mean[0] > 9, timed.mean[1], timed.deviation[1]) == (True, 0, 1)
    with pytest.raises(UsageError, match="Negated changes observations"):
        after(Negated)


def test_evaluation_refuses_other_normalising_wrappers_than_those_of_training():
    with pytest.raises(UsageError, match="other NormalizeObservation"):
        made(lambda: gymnasium.make("Room-v0")).set_evaluation_state(made(Room).get_state())


def test_normalised_pictures_are_refused():
    with pytest.raises(UsageError, match="Leave out NormalizeObservation"):
        made(lambda: wrappers.NormalizeObservation(picture(4, 36, 36)))


PAIR = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])
MIXED = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(2)])


@pytest.mark.parametrize(
    ("space", "given", "encoded"),
    [
        (PAIR, ([0, 0, 1, 1], [0, 0, 1, 1]), [[1, 0, 1, 0]] * 2 + [[0, 1, 0, 1]] * 2),
        (MIXED, [([0.5, 1], 0), ([0, 0], 1)], [[0.5, 1, 1, 0], [0, 0, 0, 1]]),
        (spaces.Box(0, 1, (1, 2)), [[0.5, 1]], [0.5, 1]),
    ],
)
def test_an_envs_own_batch_is_not_taken_for_an_encoded_one(space, given, encoded):
    assert made(lambda: Showing(space)).encoder.encode(given).tolist() == encoded
