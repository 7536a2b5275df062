"""Today's docs: what each page shows works, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.pages import QUICK, blocks, follow, given_files
from tests.plugins.making import write

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
# `daily/test_docs.py` and `debug/test_docs.py` run these, and check what they print.
ELSEWHERE = {"earnings", "daily", "estimates", "serving", "service", "debugging"}
# These have only commands that are not rlfw's.
WITHOUT_RLFW = {"installing", "tracking", "benchmarks", "CONTRIBUTING"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({name for name in PAGES if blocks(PAGES[name])} - ELSEWHERE - WITHOUT_RLFW)
)
def test_what_a_page_shows_works(name, cli, site, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    given_files()
    if name in ("inspecting", "reports"):
        for seed, run in enumerate(("a", "b", "my-sweep/0")):
            cli("run", "env=bandit", "agent=linucb", *QUICK, f"seed={seed}", f"run.dir=runs/{run}")
    if name == "README":
        write("logs/1.csv", "x,action,propensity,reward\n" + "1,a,0.5,1\n2,b,0.5,0\n" * 20)
    assert follow(PAGES[name], cli, site), "The page shows no command or program of rlfw's."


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
