import json

import pytest
import yaml

from tests.fakes import TINY_BANDIT

BANDIT = ["env=bandit", "run.steps=250", "eval.episodes=0", "run.xla=false", *TINY_BANDIT]


def test_each_job_gets_a_folder_and_the_weights_that_it_would_alone(train):
    sweep = train(*BANDIT, "buffer=uniform,fifo", "-m", "seed=0,1")
    configs = [
        yaml.safe_load((sweep.folder / f"{job}/config.yaml").read_text()) for job in range(4)
    ]
    assert [(c["buffer"]["name"], c["seed"]) for c in configs] == [
        ("uniform", 0),
        ("uniform", 1),
        ("fifo", 0),
        ("fifo", 1),
    ]
    last = json.loads((sweep.folder / "3/summary.json").read_text())
    assert (
        last["weights_sha256"] == train(*BANDIT, "buffer=fifo", "seed=1").summary["weights_sha256"]
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["env=bandit,cartpole", "agent=neural_bandit"],
        ["agent=random", "gin.files=[],[missing.gin]"],
    ],
)
def test_a_bad_last_job_is_refused_before_the_first_starts(train, overrides):
    sweep = train("-m", *overrides)
    assert (sweep.status, sweep.folder.exists()) == (2, False)


def test_a_sweeps_folder_is_not_used_twice(cli):
    arguments = ["run", "env=bandit", "agent=random", "run.steps=1", "run.dir=sweep"]
    assert [cli(*arguments, *more).status for more in (["-m"], ["-m"], [])] == [0, 2, 2]
