import sys

import numpy as np
import pytest

from rlfw.training.assembly import assemble
from tests.runs import COMPOSER, ending, tiny

EVERYWHERE = "debug.at=[add,sample,evict,clear]"


@pytest.mark.slow_except(agent=["linucb"])
@pytest.mark.parametrize(
    ("env", "agent", "buffer"),
    [
        ("breakout", "dqn", "uniform"),
        ("cartpole", "dqn", "deque"),
        ("cartpole", "dqn", "fifo"),
        ("cartpole", "qr_dqn", "uniform"),
        ("cartpole", "rainbow", "prioritized"),
        ("cartpole", "munchausen", "uniform"),
        ("cartpole", "pqn", "fifo"),
        ("news", "neural_bandit", "uniform"),
        ("bandit", "linucb", "fifo"),
    ],
)
def test_probes_change_nothing_that_a_run_learns(train, env, agent, buffer):
    overrides = tiny(env, agent, f"buffer={buffer}", "buffer.capacity=24")
    plain, probed = train(*overrides), train(*overrides, EVERYWHERE, "debug.do=dump")
    assert "The probe matched 64 of 64 rows at add" in probed.out
    assert list(probed.folder.glob("probes/sample_*.npz"))
    assert ending(probed.folder) == ending(plain.folder)


@pytest.mark.slow
def test_without_a_probe_the_buffer_is_left_as_it_is(tmp_path):
    config = COMPOSER.compose(tiny("cartpole", "dqn")).config
    with assemble(config) as assembly:
        before = dict(vars(assembly.trainer.buffer))
        config.instruments[0].observers(assembly.trainer, tmp_path)
        assert vars(assembly.trainer.buffer) == before


@pytest.mark.parametrize("condition", ['"step % 32 == 5"', "step % 32 == 5"])
def test_printed_lines_are_kept_in_the_run_folder(train, condition):
    run = train(*tiny("cartpole", "random", "debug.at=add", f"debug.when={condition}"))
    for text in (run.out, (run.folder / "run.log").read_text()):
        assert text.count("probe at add, step") == 2
        assert "probe at add, step 37: " in text


@pytest.mark.slow
@pytest.mark.parametrize(("place", "step"), [("add", 41), ("sample", 46)])
def test_raise_ends_the_run_with_status_1_and_its_line(train, place, step):
    run = train(
        *tiny("cartpole", "dqn", f"debug.at={place}", "debug.when=step > 40", "debug.do=raise")
    )
    assert (run.status, run.summary["status"]) == (1, "failed")
    assert run.err.splitlines()[-1] == f"probe matched at {place}, step {step}: step > 40"
    assert "Traceback" not in run.err


def test_break_without_a_terminal_dumps_and_the_run_finishes(train, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    run = train(*tiny("cartpole", "random", "debug.when=step == 9", "debug.do=break"))
    assert run.summary["status"] == "finished"
    assert "There is no terminal for a debugger" in run.out
    assert np.load(run.folder / "probes/add_9.npz")["observation"].shape == (1, 4)


@pytest.mark.parametrize("flags", [[], ["-m", "seed=0,1"]])
def test_a_condition_is_checked_against_the_env_before_anything_is_written(train, flags):
    run = train(*flags, *tiny("cartpole", "dqn", "debug.when=observation[4] > 0"))
    assert run.status == 2
    assert "debug.when, position 1: It cannot be worked out: the index is beyond" in run.err
    assert not run.folder.exists()


@pytest.mark.slow
def test_a_resume_can_set_a_probe_or_take_it_off(train, cli):
    whole = train(*tiny("cartpole", "dqn"))
    run = train(
        *tiny("cartpole", "dqn", "checkpoint.every=16", "debug.when=step > 40", "debug.do=raise")
    )
    resumed = cli("resume", str(run.folder), "debug.when=step > 50")
    assert "probe matched at add, step 51: step > 50" in resumed.err
    assert "'debug.at=[]'" in resumed.out
    assert "No probe is set" in cli("resume", str(run.folder), "debug.at=[]").out
    assert ending(run.folder) == ending(whole.folder)


def test_hydras_own_flags_take_a_condition_too(cli):
    assert cli("run", "debug.when=reward > 0", "--info", "defaults").status == 0
