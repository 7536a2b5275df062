import ale_py
import gymnasium
import numpy as np
import pytest

from rlfw.core.errors import UsageError
from rlfw.envs.atari import AtariEnv
from rlfw.envs.settings import AtariSettings
from tests.fakes import act, assert_same, stored

gymnasium.register_envs(ale_py)
NOOP, FIRE, RIGHT, LEFT = range(4)


def atari(seed=0, **settings):
    return AtariEnv(AtariSettings(**{"num_envs": 1, "sticky_actions": 0.0, **settings}), seed)


def frame_number(env):
    return env.group._envs[0]._ale.getEpisodeFrameNumber()


def play_one_game(env, action):
    steps = [act(env, action)]
    while not steps[-1].episodes:
        steps.append(act(env, action))
    return steps


@pytest.mark.parametrize(
    ("game", "gym_id", "size", "grey"),
    [
        ("breakout", "ALE/Breakout-v5", 84, True),
        ("pong", "ALE/Pong-v5", 42, True),
        ("space_invaders", "ALE/SpaceInvaders-v5", 84, False),
    ],
)
def test_frames_and_rewards_equal_those_of_gymnasiums_preprocessing(game, gym_id, size, grey):
    theirs = gymnasium.make(gym_id, frameskip=1, repeat_action_probability=0.0)
    theirs = gymnasium.wrappers.AtariPreprocessing(
        theirs, noop_max=0, screen_size=size, grayscale_obs=grey
    )
    theirs = gymnasium.wrappers.FrameStackObservation(theirs, 4)
    ours = atari(game=game, frame_size=size, grayscale=grey, clip_rewards=False)

    np.testing.assert_array_equal(ours.observe().values[0], theirs.reset(seed=0)[0])
    for action in np.random.default_rng(0).integers(ours.spec.num_actions, size=110):
        expected, reward, *_ = theirs.step(action)
        step = act(ours, action)
        np.testing.assert_array_equal(step.next_observation[0], expected)
        assert step.reward[0] == reward


@pytest.mark.parametrize("skip", [1, 3, 4])
def test_a_step_advances_the_emulator_by_exactly_the_frame_skip(skip):
    env = atari(frame_skip=skip, protocol="nature", sticky_actions=0.25)
    first, lives_lost = frame_number(env), 0
    while lives_lost < 2:
        before = frame_number(env)
        lives_lost += act(env, FIRE).terminated[0]
        assert frame_number(env) == before + skip
    assert 1 <= first <= 30


@pytest.mark.parametrize("skip", [1, 4])
def test_the_pooled_frames_are_the_last_two(skip):
    pooled = atari(frame_skip=skip, frame_size=210)
    single = atari(frame_skip=1, frame_size=210, max_pool=False, frame_stack=2)
    differed = 0
    for _ in range(20):
        got = act(pooled, FIRE).next_observation[0, -1]
        before_last, last = [act(single, FIRE) for _ in range(skip)][-1].next_observation[0]
        # Resizing blurs the edges, and that does not commute with the maximum.
        assert np.abs(got.astype(int) - np.maximum(before_last, last)).mean() < 0.01
        assert (got >= np.maximum(before_last, last)).all()
        differed += (got != last).any() and (got != before_last).any()
    assert differed > 10


def test_a_policy_that_never_fires_is_truncated_at_the_frame_cap():
    env = atari(max_frames=402)
    steps = play_one_game(env, NOOP)
    assert len(steps) == 101
    assert (steps[-1].truncated[0], steps[-1].terminated[0]) == (True, False)
    assert steps[-1].episodes[0].score == 0
    assert frame_number(env) == 0


def test_a_lost_life_ends_trainings_episode_but_not_the_game_or_its_score():
    steps = play_one_game(atari(terminal_on_life_loss=True), FIRE)
    assert sum(step.terminated[0] for step in steps) == 5
    assert steps[-1].episodes[0].length == len(steps)
    assert sum(step.terminated[0] for step in play_one_game(atari(), FIRE)) == 1


def test_the_score_is_raw_while_rewards_are_clipped():
    clipped = play_one_game(atari(game="space_invaders", max_frames=1200), FIRE)
    raw = play_one_game(atari(game="space_invaders", max_frames=1200, clip_rewards=False), FIRE)
    assert max(step.reward[0] for step in clipped) == 1
    assert clipped[-1].episodes[0].score == sum(step.reward[0] for step in raw)
    assert clipped[-1].episodes[0].score > sum(step.reward[0] for step in clipped)


def test_a_games_last_observation_is_not_the_next_games_first():
    env = atari(max_frames=80)
    first = env.observe().values
    last = play_one_game(env, RIGHT)[-1].next_observation
    assert (last != first).any()
    np.testing.assert_array_equal(env.observe().values, first)


def test_fire_replaces_each_lifes_first_action_and_says_so():
    steps = play_one_game(atari(fire=True, terminal_on_life_loss=True), NOOP)
    fired = [index for index, step in enumerate(steps) if step.action[0] == FIRE]
    assert fired == [0, *(index + 1 for index, step in enumerate(steps[:-1]) if step.terminated[0])]
    assert len(fired) == 5
    assert steps[0].propensity[0] == 1


@pytest.mark.slow
def test_an_action_sticks_on_a_quarter_of_frames():
    env = atari(sticky_actions=0.25, frame_skip=1)
    stuck = 0
    for _ in range(2000):
        held = env.get_state()["0/held_action"]
        act(env, LEFT if held == ale_py.Action.RIGHT.value else RIGHT)
        stuck += env.get_state()["0/held_action"] == held
    assert stuck / 2000 == pytest.approx(0.25, abs=0.03)


def test_protocols_fill_in_only_what_is_not_set():
    def values(**settings):
        settings = AtariSettings(**settings)
        return settings.sticky_actions, settings.noop_max, settings.terminal_on_life_loss

    assert values() == (0.25, 0, False)
    assert values(protocol="nature") == (0.0, 30, True)
    assert values(protocol="nature", noop_max=0) == (0.0, 0, True)


@pytest.mark.slow_except(game=["breakout"], saved_at=[45])
@pytest.mark.parametrize(
    ("game", "skip"), [("breakout", 4), ("pong", 1), ("qbert", 4), ("tetris", 4)]
)
@pytest.mark.parametrize("saved_at", [0, 45])
def test_a_restored_env_goes_on_exactly_also_into_new_games(game, skip, saved_at):
    settings = {
        "game": game,
        "frame_skip": skip,
        "num_envs": 2,
        "sticky_actions": 0.6,
        "noop_max": 9 if game == "breakout" else 0,
        "max_frames": 70 * skip,
    }
    env, restored = atari(seed=1, **settings), atari(seed=2, **settings)
    actions = np.random.default_rng(0).integers(4, size=(160, 2))
    for row in actions[:saved_at]:
        act(env, *row)
    restored.set_state(stored(env.get_state()))
    for row in actions[saved_at:]:
        assert_same(restored.observe(), env.observe())
        assert_same(act(restored, *row), act(env, *row))


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "Ms. Pac-Man"])
def test_a_game_is_found_however_it_is_spelled(name):
    assert atari(game=name).spec.num_actions == 9


def test_a_rom_that_the_emulator_cannot_play_is_refused():
    with pytest.raises(UsageError, match=r"env\.game=combat has no one-player mode"):
        atari(game="combat")
