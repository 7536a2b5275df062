import numpy as np
import pytest

import rlfw
from rlfw.agents.q.augmentation import drq
from rlfw.agents.q.settings import DQNSettings
from tests.plugins.making import local
from tests.runs import at_step, ending, kill, tiny


def test_a_stack_is_shifted_as_a_whole_and_its_edges_repeat():
    frames = np.random.default_rng(0).integers(256, size=(200, 2, 6, 7), dtype=np.uint8)
    settings = DQNSettings(shift_pixels=1, intensity_noise=0)
    padded, used = np.pad(frames, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), set()
    for before, after in zip(padded, drq(settings, frames, np.random.default_rng(1)), strict=True):
        (shift,) = (
            s for s in np.ndindex(3, 3) if (before[:, s[0] :, s[1] :][:, :6, :7] == after).all()
        )
        used.add(shift)
    assert len(used) == 9


def test_a_stacks_intensity_has_one_factor_within_two_deviations():
    frames = np.full((2000, 2, 4, 4), 100, np.uint8)
    changed = drq(DQNSettings(), frames, np.random.default_rng(0)).reshape(2000, -1)
    assert (changed == changed[:, :1]).all()
    assert (changed.min(), changed.max()) == (90, 110)
    assert changed.std() == pytest.approx(4.8, abs=0.2)


@pytest.mark.slow
def test_an_augmented_run_differs_from_a_plain_one_and_resumes_exactly():
    def train(folder, *more):
        run = tiny("pong", "dqn", "checkpoint.every=40", f"run.dir={folder}", *more)
        return ending(rlfw.run(run, quiet=True).folder)

    local(
        "mine",
        "def register(registry):\n"
        "    registry.add('augmentation', 'same', lambda settings, frames, rng: frames)",
    )
    whole, plain = train("whole", "agent.augmentation=drq"), train("plain")
    assert whole["weights_sha256"] != plain["weights_sha256"]
    assert train("same", "agent.augmentation=same") == plain
    with at_step(50, kill):
        train("cut", "agent.augmentation=drq")
    assert ending(rlfw.resume("cut", quiet=True).folder) == whole
