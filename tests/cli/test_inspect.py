import base64
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rlfw.storage.checkpoint import Checkpoint
from rlfw.storage.lock import locked
from rlfw.storage.run_folder import RunFolder
from tests.debug.inspection.saved import STATE, run_with, walk
from tests.fakes import start
from tests.release.frozen import FIRST_RELEASE
from tests.runs import contents, flip_byte, tiny

RAINBOW, BANDIT = FIRST_RELEASE / "runs/rainbow", FIRST_RELEASE / "runs/linear_ts"
_FACTS = {"num_actions": 2, "sequential": True}


def _strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.slow
def test_the_page_shows_a_runs_stacks_and_q_values(train, cli):
    run = train(*tiny("breakout", "dqn", "eval.episodes=0", "agent.n_step=1"))
    before = contents(run.folder)
    shown = cli("inspect", str(run.folder), "-o", "out/page.html", "--json")
    assert (shown.status, shown.err) == (0, "Wrote out/page.html\n")
    assert contents(run.folder) == before
    buffer = _strict(shown.out)["buffer"]
    names = [use["name"] for use in buffer["statistics"]["actions"]]
    assert (buffer["size"], names) == (64, ["NOOP", "FIRE", "RIGHT", "LEFT"])
    assert [len(sample["scores"]) for sample in buffer["samples"]] == [4] * 16

    page = Path("out/page.html").read_text()
    assert page.count('class="mark">taken') == page.count("greedy</span>") == 16
    pictures = re.findall('src="data:image/png;base64,([^"]*)"', page)
    assert len(pictures) == page.count("src=") == 16 * 2 * 4
    # The newest transition led to what the last env now shows.
    stack = [Image.open(io.BytesIO(base64.b64decode(text))) for text in pictures[-4:]]
    state = RunFolder(run.folder).checkpoint_store.newest(buffer=False).state()
    np.testing.assert_array_equal(stack, state["env/1/observation"])


@pytest.mark.parametrize("name", ["runs/rainbow", "runs/neural_bandit", "models/with_ids"])
def test_the_page_has_pictures_only_of_frames_and_scores_only_if_they_were_recorded(cli, name):
    shown = cli("inspect", str(FIRST_RELEASE / name), "-o", "page.html")
    assert shown.status == 0
    assert re.search(r"All \d+ invariants hold.\nWrote page.html\n$", shown.out)
    page = Path("page.html").read_text()
    assert "<article>" in page
    assert ("were recorded for them" in page) == (name == "models/with_ids")
    assert ("<img" in page) == (name == "runs/rainbow")


def test_it_imports_no_tensorflow():
    arguments = ("inspect", str(RAINBOW), "-o", "page.html")
    process = start(*arguments, python_flags=["-X", "importtime"])
    imports = process.communicate()[1]
    assert process.returncode == 0
    assert not re.search(r"\| +(tensorflow|keras|ale_py|gin)$", imports, re.MULTILINE)


def test_a_checkpoint_can_be_named_from_inside(cli, monkeypatch):
    monkeypatch.chdir(RAINBOW / "checkpoints/00002-step-92")
    for path in (".", "../00002-step-92", "../../checkpoints/00002-step-92/"):
        buffer = _strict(cli("inspect", path, "--json").out)["buffer"]
        assert (buffer["size"], buffer["capacity"], buffer["episodes"]["logged"]) == (64, 64, 2)


def test_a_broken_invariant_gives_status_1_and_still_the_page_and_the_json(cli):
    run_with(walk([0, np.nan, 1]))
    shown = cli("inspect", "run", "-o", "page.html")
    assert shown.status == 1
    assert "1 fault in the buffer, first at position 1: reward is nan." in shown.out
    assert shown.err.endswith("fails these checks: finite in the buffer.\n")
    assert "Broken at position 1: reward is nan." in Path("page.html").read_text()
    shown = cli("inspect", "run", "--json")
    assert (shown.status, _strict(shown.out)["sound"]) == (1, False)


def test_text_from_the_folder_is_escaped(cli):
    state = {"inspect/facts": _FACTS, "inspect/action_names": ["<script>", "\x1b[2J"]}
    state |= {"inspect/buffer/positions": [0], "inspect/buffer/scores": np.array([[-1.0, 3.0]])}
    run_with(walk([0, 1]) | {"<b>": 1}, state, name="<u>")
    shown = cli("inspect", "<u>", "-o", "page.html")
    page = Path("page.html").read_text()
    assert not re.search("<script|<b>|<u>|\x1b", page)
    assert "\x1b" not in shown.out
    assert re.search('class="taken"><span>&lt;script&gt;.*?left:0.0%;width:25.0%', page, re.S)
    assert re.search('class="greedy">.*?left:25.0%;width:75.0%', page, re.S)


@pytest.mark.slow
def test_the_advice_for_a_run_without_a_buffer_works(train, cli, monkeypatch):
    monkeypatch.setattr("rlfw.debug.inspection.folders._REFILL_STEPS", 20)
    train(*tiny("cartpole", "dqn", "checkpoint.buffer=until_finished"))
    refused = cli("inspect", "run0")
    assert refused.status == 2
    assert refused.err.endswith("rlfw resume run0 checkpoint.buffer=always run.steps=84\n")
    assert cli(*shlex.split(refused.err.partition(": rlfw ")[2])).status == 0
    assert cli("inspect", "run0").status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["."], ". holds 1 run. Name one, such as run."),
        (["run"], "buffer=mine saves its state in a layout of its own (items)"),
        (["run/checkpoints"], "Did you mean run?"),
        (["run/config.yaml"], "Did you mean run?"),
        (["run", "-o", "run/config.yaml"], "must end in .html"),
        ([BANDIT / "checkpoints/00001-best-60/state.npz"], "is not a run's folder"),
        ([BANDIT / "checkpoints/00001-best-60"], "is a best policy"),
        ([FIRST_RELEASE / "models/plain"], "agent=linear_ts has no memory"),
    ],
)
def test_a_mistake_is_explained(cli, arguments, words):
    run_with({"items": np.zeros(3)})
    refused = cli("inspect", *map(str, arguments))
    assert (refused.status, refused.out) == (2, "")
    assert words in refused.err


def test_a_running_run_is_read_once_it_has_a_checkpoint(cli):
    folder = run_with(walk([0, 1]))
    folder.write_summary({"status": "running"})
    with locked(folder.path):
        assert "step 10; the run is running" in cli("inspect", "run").out
        shutil.rmtree(folder.checkpoint_store.folder)
        assert "is running, and has no checkpoint yet" in cli("inspect", "run").err
    assert "rlfw resume run makes one" in cli("inspect", "run").err


def test_a_checkpoint_that_is_replaced_while_it_is_read_gives_way_to_the_next(cli, monkeypatch):
    folder, read = run_with(walk([0, 1])), Checkpoint.state

    def replaced(checkpoint):
        if checkpoint.step == 10:
            folder.checkpoint_store.add("step", 20, STATE, walk([0, 1, 2]).items(), keep=1)
        return read(checkpoint)

    monkeypatch.setattr(Checkpoint, "state", replaced)
    assert _strict(cli("inspect", "run", "--json").out)["step"] == 20


def test_damage_is_named_and_an_older_checkpoint_is_used(cli):
    folder = run_with(walk([0, 1]))
    folder.checkpoint_store.add("step", 20, STATE, walk([0, 1, 2]).items(), keep=2)
    newer, older = folder.checkpoint_store.folders()
    flip_byte(newer / "buffer.npz")
    shown = cli("inspect", "run", "--json")
    assert _strict(shown.out)["step"] == 10
    assert "buffer.npz does not match its checksum" in shown.err
    flip_byte(older / "manifest.json")
    for path in ("run", newer, older):
        refused = cli("inspect", str(path))
        assert (refused.status, refused.out) == (1, "")
        assert "does not match its checksum" in refused.err


def test_a_state_that_only_looks_familiar_gives_no_traceback(cli):
    run_with(walk([0, 1]) | {"pages": "all"})
    refused = cli("inspect", "run")
    assert refused.status == 1
    assert "is not as rlfw writes one" in refused.err


@pytest.mark.parametrize("text", ["", "agent:\n\tn_step: 5\n"])
def test_a_damaged_config_matters_only_to_a_best_policy_which_has_no_copy_of_it(cli, text):
    shutil.copytree(FIRST_RELEASE / "runs/neural_bandit", "run")
    Path("run/config.yaml").write_text(text)
    assert cli("inspect", "run").status == 0
    refused = cli("inspect", "run/checkpoints/00001-best-60")
    assert (refused.status, "config.yaml is damaged" in refused.err) == (1, True)
