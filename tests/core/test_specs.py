from rlfw.core.specs import Sampling


def test_rounds_fall_on_the_multiples_that_lie_past_the_start():
    sampling = Sampling(batch_size=1, starts=1000, every=256, updates=2)
    assert [sampling.due_by(step) for step in (0, 1000, 1023, 1024, 1279, 1280)] == [
        0,
        0,
        0,
        2,
        2,
        4,
    ]
    assert sampling.steps_of(1, 4).tolist() == [1024, 1280, 1280, 1536]


def test_a_start_on_a_multiple_has_no_round_of_its_own():
    sampling = Sampling(batch_size=1, starts=8, every=4)
    assert sampling.due_by(8) == 0
    assert sampling.steps_of(0, 1).tolist() == [12]
