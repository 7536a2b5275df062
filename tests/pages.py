"""Runs the code blocks of a docs page in their order, shortened where they are long.

A block whose first line is a comment with a file's name is that file.
"""

import itertools
import json
import re
import shlex
import zipfile
from pathlib import Path
from unittest import mock

from tests.labelled_tables import write_labelled, write_mushroom, write_statlog
from tests.plugins.making import install, write

# `make test-install` runs pip, and the tests of tracking run W&B and TensorBoard.
NOT_RLFW = ("make", "source", "git", "cd", "pip", "python3", "pytest", "wandb", "tensorboard")
SHORTER = {
    r"seed=(0,[\d,]+|'range\(\d+\)')": "seed=0",
    "launcher=slurm hydra.launcher.partition=main": "",
    r"(experiment=\w+_ablation)": r"-m \1 seed=0 sweep.arm=default",
    r"n_trials=\d+": "n_trials=1",
    "seed=3,4": "seed=3",
    r"run.steps=(2e6|800)": "",
    "run.steps=120000": "run.steps=128",
    "debug.do=break": "debug.do=print",
}
QUICK = ["run.steps=64", "eval.episodes=1", "buffer.capacity=20000", "tensorboard.enabled=false"]


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.M | re.S)


def given_files():
    """Writes the files that the docs assume a reader has."""
    write("my.gin", "dense_layers.activation = 'tanh'")
    table = write_labelled(".").read_text()
    write("table.csv", table.replace("label", "class"))
    write("customers.csv", table.replace("colour,member,label", "name,email,plan"))
    for name, file in {
        "statlog+shuttle": write_statlog("."),
        "mushroom": write_mushroom("."),
    }.items():
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.write(file)
    shown = [f"{n},2026-03-0{1 + n // 20} 10:00,{n % 5},{'ab'[n % 2]},0.5" for n in range(60)]
    write("shown.csv", "\n".join(["request,shown_at,x,action,propensity", *shown]))
    write("clicks.csv", "request,shown_at,reward\n3,2026-03-01 11:00,1\n")


def shortened(line):
    for long, short in SHORTER.items():
        line = re.sub(long, short, line)
    made = sorted(Path("runs").glob("*"), key=lambda folder: folder.stat().st_mtime)
    runs = [folder for folder in made if (folder / "config.yaml").exists()]
    line = re.sub("RUN_FOLDER|FOLDER", lambda _: str(runs[-1]), line)
    line = re.sub("SWEEP_DIR", lambda _: str(made[-1]), line)
    words = shlex.split(line, comments=True)
    if words[:2] == ["rlfw", "run"]:
        atari = re.search("pong|breakout", line)
        words += QUICK + ["env.max_frames=80", "env.num_envs=2"] * bool(atari)
    return words


def summaries():
    return {file: json.loads(file.read_text()) for file in Path().rglob("summary.json")}


def check_effects(arguments, before):
    """A command that trains has finished its runs, and one that names a file has written it."""
    trains = arguments[0] in ("run", "resume") and not {"--cfg", "--help"} & set(arguments)
    changed = [one for file, one in summaries().items() if one != before.get(file)]
    if trains and (arguments[0] == "run" or any("=" in word for word in arguments)):
        assert {(one["status"], one["steps"] > 0) for one in changed} == {("finished", True)}
    else:
        assert changed == []
    for flag, name in itertools.pairwise(arguments):
        if flag in ("-o", "--video", "--curves"):
            assert Path(name).stat().st_size > 0


def follow(page, cli, site):
    """Runs a page's code blocks, and returns how many rlfw commands and programs it ran."""
    count = 0
    for language, text in blocks(page):
        if file := re.search(r"^# (\S+\.(py|yaml))$", "\n".join(text.splitlines()[:2]), re.M):
            write(file[1], text)
        elif language == "python":
            exec(compile(text, str(page), "exec"), {})
            count += 1
        else:
            assert language == "sh", f"This block names no file:\n{text}"
            for line in text.replace("\\\n", " ").splitlines():
                count += type_in(line, cli, site)
    return count


def type_in(line, cli, site):
    """Runs one shell line of a page, and returns whether it is an rlfw command."""
    program, *arguments = shortened(line)
    if arguments[:2] == ["daily", "serve"]:  # It would never end.
        with mock.patch("uvicorn.Server.run") as run:
            assert cli(*arguments, "--port=0").status == 0
        run.assert_called_once()
    elif program == "rlfw":
        before, done = summaries(), cli(*arguments)
        assert done.status == 0, f"{line}\n{done.out}{done.err}"
        check_effects(arguments, before)
    elif line.startswith("pip install --editable ./maze"):
        Path("maze/src/rlfw_maze").rename(site / "rlfw_maze")
        install(site, "maze", "rlfw_maze:register")
    else:
        assert program in NOT_RLFW, line
    return program == "rlfw"
