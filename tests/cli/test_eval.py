import json

import av
import numpy as np
import pytest
from ale_py import roms

import tests.envs.test_gym  # noqa: F401  It registers Unrepeatable-v0.
from rlfw.envs.atari_scores import BASELINES
from tests.runs import LINEAR, at_step, contents, interrupt, tiny


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(tiny("cartpole", "dqn"), marks=pytest.mark.slow),
        pytest.param(tiny("bandit", "neural_bandit", "env.drift=20"), marks=pytest.mark.slow),
        [*LINEAR, "env.drift=20"],
    ],
)
def test_it_repeats_the_runs_last_evaluation_and_changes_nothing(train, cli, overrides):
    run = train(*overrides, "eval.episodes=4")
    before = contents(run.folder)
    result = json.loads(cli("eval", "run0", "--json").out)
    assert result["returns"] == [row["eval/return"] for row in run.rows("eval/return")]
    mean = result["mean_return"]
    assert mean["low"] < mean["value"] == run.summary["eval_return"] < mean["high"]
    assert json.loads(cli("eval", "run0", "seed=1", "--json").out)["returns"] != result["returns"]
    assert contents(run.folder) == before


@pytest.mark.slow
def test_an_atari_score_comes_with_its_protocol_and_is_human_normalised(train, cli):
    train(*tiny("pong", "random", "env.game=Pong"))
    shown = cli("eval", "run0", "--episodes", "3", "env.protocol=nature").out
    assert "pong, nature protocol: up to 30 no-op starts" in shown
    # No point is played in 80 frames, and (0 + 20.7) / (14.6 + 20.7) is 58.64%.
    assert "0.00 (95% interval 0.00 to 0.00) over 3 episodes" in shown
    assert "58.64%" in shown
    assert len(BASELINES.keys() & set(roms.get_all_rom_ids())) == 57


def test_it_says_which_policy_it_scores(train, cli):
    with at_step(50, interrupt):
        run = train(*LINEAR, "eval.every=20")
    assert "latest, step 50" in cli("eval", "run0").out
    assert f"best, step {run.summary['best_step']}" in cli("eval", "run0", "--best").out


@pytest.mark.slow_except(env=["cartpole"])
@pytest.mark.parametrize(
    ("env", "file", "size"),
    [
        ("breakout", "play.mp4", (420, 320)),
        ("breakout", "in/play.GIF", (210, 160)),
        ("cartpole", "play.mp4", (400, 600)),
    ],
)
def test_a_video_shows_the_first_scored_episode(train, cli, tmp_path, env, file, size):
    train(*tiny(env, "random"))
    plain, filmed = (
        json.loads(cli("eval", "run0", "--json", "--episodes=2", *more).out)
        for more in ([], ["--video", file])
    )
    assert filmed == plain | {"video": file}
    with av.open(tmp_path / file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    # Atari shows each of its 80 frames, or in a GIF every third. CartPole adds its start.
    expected = plain["lengths"][0] + 1 if env == "cartpole" else 27 if "GIF" in file else 80
    assert np.shape(frames) == (expected, *size, 3)
    assert np.abs(frames[-1].astype(int) - frames[1]).max() > 50


@pytest.mark.parametrize(
    ("overrides", "arguments", "message"),
    [
        (tiny("bandit", "random"), "--video a.mp4", "has no pictures"),
        (tiny("gym", "random", "env.id=Unrepeatable-v0"), "--video a.mp4", "cannot draw itself"),
        (tiny("cartpole", "random"), "--video a.avi", "must end in .mp4 or .gif"),
        (tiny("cartpole", "random"), "--video old.gif", "already exists"),
        (tiny("cartpole", "random"), "--episodes 0", "at least 1"),
        (tiny("cartpole", "random"), "--best", "never evaluated"),
        pytest.param(
            tiny("cartpole", "dqn"), "env.id=Acrobot-v1", "does not fit", marks=pytest.mark.slow
        ),
        (LINEAR, "agent.max_arms=99", "agent.max_arms=99 cannot"),
    ],
)
def test_what_cannot_be_done_is_refused(trained, cli, tmp_path, overrides, arguments, message):
    trained(*overrides, "eval.episodes=0")
    (tmp_path / "old.gif").write_text("precious")
    before, refused = contents(tmp_path), cli("eval", "run0", *arguments.split())
    assert (refused.status, message in refused.err) == (2, True)
    assert contents(tmp_path) == before
