import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlfw.tracking.tensorboard import TensorBoard
from tests.runs import at_step, kill, tiny


def read(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "histograms": 0}).Reload()


@pytest.mark.slow
def test_it_has_the_scalars_of_the_metrics_once_each_after_a_kill_and_a_resume(cli):
    with at_step(48, kill):
        cli("run", *tiny("bandit", "neural_bandit", "run.dir=run", "checkpoint.every=32"))
    run = cli("resume", "run")
    board = read(run.folder / "tensorboard")
    assert run.summary["resumed_from"] == [32]
    for metric in ("train/return", "train/normalized_regret", "eval/mean_return"):
        assert [(event.step, event.value) for event in board.Scalars(metric)] == [
            (row["step"], np.float32(row[metric])) for row in run.rows(metric)
        ]
    assert any("kernel" in tag for tag in board.Tags()["histograms"])


def test_a_histogram_counts_the_weights_when_it_is_due(tmp_path):
    weights = {"w": np.array([0, 0, 3], np.float32), "same": np.ones(2), "bad": np.array([np.nan])}
    board = TensorBoard(tmp_path / "events", 0, lambda: weights, histogram_every=10)
    for step in (4, 12, 16, 20):
        board.advance(step)
    board.close()
    events = read(tmp_path / "events")
    assert events.Tags()["histograms"] == ["weights/w", "weights/same"]
    assert [event.step for event in events.Histograms("weights/w")] == [12, 20]
    counted = events.Histograms("weights/w")[0].histogram_value
    assert (counted.num, counted.sum, counted.sum_squares) == (3, 3, 9)
    assert counted.bucket == [2, *[0] * 28, 1]
