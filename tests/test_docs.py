"""Today's docs: what each page shows works."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from joblib.externals import loky

from tests.pages import QUICK, blocks, follow, given_files
from tests.plugins.making import write
from tests.runs import tiny
from tests.test_public_interface import MODULES

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
# `daily/test_docs.py` and `debug/test_docs.py` run these, and check what they print.
ELSEWHERE = {"first-bandit", "earnings", "daily", "serving", "service", "debugging"}
# These have only commands that are not rlfw's.
WITHOUT_RLFW = {"installing", "CONTRIBUTING"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({name for name in PAGES if blocks(PAGES[name])} - ELSEWHERE - WITHOUT_RLFW)
)
def test_what_a_page_shows_works(name, cli, site, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    loky.get_reusable_executor().shutdown()  # An earlier test's workers are in its folder.
    given_files()
    if name == "reports":
        for seed, run in enumerate(("a", "b", "my-sweep/0")):
            cli("run", *tiny("bandit", "linucb", *QUICK), f"seed={seed}", f"run.dir=runs/{run}")
    if name == "README":
        write("logs/1.csv", "x,action,propensity,reward\n" + "1,a,0.5,1\n2,b,0.5,0\n" * 20)
    assert follow(PAGES[name], cli, site), "The page shows no command or program of rlfw's."


def test_every_link_of_the_readme_leads_to_a_file():
    """`make docs` checks the links of the other pages."""
    links = re.findall(r"\]\((?!http)([^)#\s]+)", PAGES["README"].read_text())
    assert len(links) > 5
    assert [link for link in links if not (ROOT / link).exists()] == []


@pytest.mark.slow
def test_the_built_reference_has_every_public_name_key_and_flag(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path / "built"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    api, settings, flags = (
        (tmp_path / f"built/{page}.html").read_text() for page in ("api", "settings", "commands")
    )
    names = [f"{one.__name__}.{name}" for one in MODULES for name in one.__all__]
    names += ["rlfw.plugin.Errors.priority", "rlfw.plugin.Minibatch.discount_t"]
    assert [name for name in names if f'id="{name}"' not in api] == ["rlfw.__version__"]
    assert all(f"{key}=" in settings for key in ("run.init_from", "agent.clip", "holdout.share"))
    assert all(flag in flags for flag in ("--record", "--rank-by", "--train-every"))
