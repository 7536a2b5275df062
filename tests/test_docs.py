"""Runs the code blocks of the docs in their order, shortened where they are long.

A block whose first line is a comment with a file's name is that file.
"""

import re
import shlex
import zipfile
from pathlib import Path

import pytest

from tests.plugins.making import install, write
from tests.tables import write_labelled, write_mushroom, write_statlog

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
# `daily/test_docs.py` and `debug/test_docs.py` run these, and check what they print.
ELSEWHERE = {"daily", "serving", "debugging"}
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
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def given_files():
    """Those that the docs take a reader to have."""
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


def follow(page, cli, site):
    for language, text in blocks(page):
        if file := re.search(r"^# (\S+\.(py|yaml))$", "\n".join(text.splitlines()[:2]), re.M):
            write(file[1], text)
        elif language == "python":
            exec(compile(text, str(PAGES[page]), "exec"), {})
        else:
            assert language == "sh", f"This block names no file:\n{text}"
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shortened(line)
                if program == "rlfw":
                    done = cli(*arguments)
                    assert done.status == 0, f"{line}\n{done.out}{done.err}"
                elif line.startswith("pip install --editable ./maze"):
                    Path("maze/src/rlfw_maze").rename(site / "rlfw_maze")
                    install(site, "maze", "rlfw_maze:register")
                else:
                    assert program in NOT_RLFW, line


@pytest.mark.parametrize("page", sorted({*filter(blocks, PAGES)} - ELSEWHERE))
def test_what_a_page_shows_works(page, cli, site, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    given_files()
    if page in ("inspecting", "reports"):
        for seed, name in enumerate(("a", "b", "my-sweep/0")):
            cli("run", "env=bandit", "agent=linucb", *QUICK, f"seed={seed}", f"run.dir=runs/{name}")
    if page == "README":
        write("logs/1.csv", "x,action,propensity,reward\n" + "1,a,0.5,1\n2,b,0.5,0\n" * 20)
    follow(page, cli, site)


def test_every_link_leads_to_a_file_and_a_heading():
    def headings(file):
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in PAGES.values():
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()):
            path, _, heading = link.partition("#")
            file = page.parent / path if path else page
            if not file.exists() or (heading and heading not in headings(file)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
