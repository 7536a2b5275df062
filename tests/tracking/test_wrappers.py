import pytest

from rlfw.tracking.console import Console
from rlfw.tracking.tensorboard import TensorBoard
from rlfw.tracking.tracker import Thinned
from tests.runs import ending, tiny


class Rows(list):
    log = list.append

    def advance(self, step):
        pass

    def close(self):
        pass


def test_like_rows_within_a_stretch_become_their_mean_and_totals_their_last():
    thinned = Thinned(rows := Rows(), stretch=10)
    for step, score, regret in [(3, 1, 90), (7, None, 80), (10, 4, 70), (11, 5, 60)]:
        thinned.log({"step": step, "train/return": score, "train/normalized_regret": regret})
    thinned.log({"step": 11, "learn/loss": 2})
    thinned.advance(19)
    assert rows == [
        {"step": 10, "train/return": 2.5, "train/normalized_regret": 70},
        {"step": 11, "train/return": 5, "train/normalized_regret": 60},
    ]
    thinned.advance(20)
    assert rows[2:] == [{"step": 11, "learn/loss": 2}]


@pytest.mark.parametrize("method", ["__init__", "log", "advance", "close"])
@pytest.mark.parametrize("tracker", [TensorBoard, Console])
def test_a_trackers_exception_costs_one_warning(train, trained, monkeypatch, tracker, method):
    sound = trained(*tiny("bandit", "random"), folder="sound")
    monkeypatch.setattr(tracker, method, lambda *_: 1 / 0)
    run = train(*tiny("bandit", "random"))
    assert (run.status, ending(run.folder)) == (0, ending(sound.folder))
    assert run.err.count("warning:") == run.err.count("ZeroDivisionError") == 1
