"""Real debugger sessions, on a pseudo-terminal."""

import json
import os
import sys
from pathlib import Path

import pexpect
import pytest

from tests.runs import tiny

pytestmark = pytest.mark.slow

PREFETCHING = """
import rlfw
from tests.debug.probes.test_buffers import step
from tests.fakes import make_buffer, vector_spec

def sampled(*probe):
    buffer = make_buffer("uniform", vector_spec(), 20)
    for reward in range(20):
        buffer.add(step(reward))
    if probe:
        rlfw.probe(buffer, *probe, at="sample", do="break")
    batches = buffer.as_dataset(1).take(30).map(lambda batch: batch["reward"][0]).prefetch(4)
    return [float(reward) for reward in batches]

plain = sampled()
print("first:", *next((n, reward) for n, reward in enumerate(plain, 1) if reward > 15))
print("same:", sampled("reward > 15") == plain)
"""


@pytest.fixture
def terminal():
    started = []

    def spawn(*arguments, **environment):
        inherited = {name: one for name, one in os.environ.items() if name != "PYTHONBREAKPOINT"}
        environment = inherited | {"PYTHONPATH": str(Path(__file__).parents[3])} | environment
        started.append(
            pexpect.spawn(
                sys.executable, [*arguments], env=environment, encoding="utf-8", timeout=200
            )
        )
        return started[-1]

    yield spawn
    for process in started:
        process.close(force=True)


def ask(process, line):
    process.expect_exact("(Pdb) ")
    process.sendline(line)


def status(process):
    process.expect(pexpect.EOF)
    return process.wait()


def test_pdb_stops_in_a_prefetching_dataset_at_the_first_match_and_continues(terminal):
    process = terminal("-c", PREFETCHING)
    process.expect(r"first: (\d+) (\S+)")
    step, reward = process.match.groups()
    process.expect_exact(f"probe matched at sample, step {step}: reward > 15")
    ask(process, "p type(reward).__name__, reward.tolist(), len(buffer), len(buffer.peek(0, 1))")
    process.expect_exact(f"('ndarray', [{reward}], 20, 2)")
    ask(process, "import threading; print(threading.current_thread() is threading.main_thread())")
    process.expect_exact("False")
    ask(process, "c")
    process.expect_exact("probe matched at sample")
    ask(process, "off()")
    ask(process, "c")
    process.expect_exact("same: True")
    assert status(process) == 0


def test_a_run_goes_on_after_c_and_saves_itself_after_q(terminal):
    probe = ["debug.at=sample", "debug.when=step > 30", "debug.do=break"]
    process = terminal("-m", "rlfw", "run", *tiny("cartpole", "dqn", "run.dir=run", *probe))
    ask(process, "p 'shape', observation.shape")
    process.expect_exact("('shape', (4, 4))")
    ask(process, "c")
    ask(process, "q")
    assert status(process) == 130
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["checkpoint_step"]) == ("interrupted", summary["steps"])


def test_ctrl_c_at_the_prompt_only_cancels_the_line(terminal):
    probe = ["debug.when=step == 9", "debug.do=break", "buffer=deque"]
    process = terminal("-m", "rlfw", "run", *tiny("cartpole", "random", *probe))
    ask(process, "import time; print('a' + 'sleep'); time.sleep(99)")
    process.expect_exact("asleep")
    process.sendintr()
    process.expect_exact("KeyboardInterrupt")
    ask(process, "c")
    assert status(process) == 0


def test_pythonbreakpoint_chooses_the_debugger(terminal):
    Path("mine.py").write_text(
        "import sys\ndef stop(): print('mine:', sys._getframe(1).f_globals['item'])"
    )
    code = "import rlfw, tensorflow as tf\n"
    code += "list(rlfw.probe(tf.data.Dataset.range(5), 'item == 3', do='break'))"
    process = terminal("-c", code, PYTHONBREAKPOINT="mine.stop")
    process.expect_exact("mine: [3]")
    assert status(process) == 0
