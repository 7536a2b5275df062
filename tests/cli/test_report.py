import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.report.folders import run, seeds, sweep


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(Path(file).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


def test_it_prints_the_table_and_the_verdict_and_writes_the_page(cli):
    sweep("s", {"fifo": [1, 2], "uniform": [10, 50]}, skipped="It needs a bandit.")
    done = cli("report", "s")
    assert done.status == 0
    assert re.search(r"1 +buffer=uniform +2 +100 +30.00 +- .*\n +2 +buffer=f", done.out)
    for words in ("Too few seeds", "rlfw resume s seed=2,3,4", "It needs a bandit."):
        assert words in done.out
        assert words in Path("s/report.html").read_text()
    assert done.out.endswith("Wrote s/report.html\n")


def test_json_is_all_of_stdout_is_repeatable_and_writes_nothing(cli):
    seeds([1, 2, 3, 4, 100])
    run(None, seed=5, status="failed", error="The loss is nan.")
    before = set(Path().rglob("*"))
    done = cli("report", "runs", "--json")
    document = json.loads(done.out)
    (setting,) = document["rankings"][0]["settings"]
    assert (setting["iqm"]["value"], setting["mean"]["value"], setting["failed"]) == (3, 22, 1)
    assert document["runs"][-1]["error"] == "The loss is nan."
    assert set(Path().rglob("*")) == before
    assert cli("report", "runs", "--json", "-o", "a.csv").out == done.out


def test_users_text_stays_text_everywhere(cli):
    labels = ["<script>alert(1)</script>", r"$\nonsense$", "_under", "=1+1", "\x1b[2Jclear"]
    for place, label in enumerate(labels):
        run(-place, {"sweep.arm": label, "agent.k": f"<img src=x{place}>${{oc.env:HOME}}"})
    run(None, at="runs/<i>", status="failed", error="<b>bold")
    done = cli("report", "runs", "-o", "r.html", "-o", "r.csv", "-o", "deep/r.pdf")
    assert "\x1b" not in done.out
    page = Page("r.html")
    assert not page.tags & {"script", "img", "i", "b", "link"}
    assert all(link.startswith("#") for link in page.links)
    assert ("td", "<img src=x0>${oc.env:HOME}") in page.texts
    for label in labels[:4]:
        assert ("td", label) in page.texts
        assert page.texts.count(("text", label)) >= 3  # Two legends, and its interval.
    with Path("r.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert (rows[3]["setting"], rows[3]["iqm"]) == ("'=1+1", "-3.0")
    # Curves by steps and by time, the IQM, and the probability of improvement.
    assert b"/Count 4" in Path("deep/r.pdf").read_bytes()


def test_figures_show_the_best_few_and_the_table_all(cli):
    folders = [run(k, {"agent.k": k}) for k in range(8)]
    cli("report", *map(str, folders))
    texts = Page("report.html").texts
    assert ("text", "CartPole-v1, the best 6 of 8 settings") in texts
    assert ("td", "agent.k=1") in texts
    assert ("text", "agent.k=2") in texts
    assert ("text", "agent.k=1") not in texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["data.csv"], "no run to report"),
        (["one", "-o", "one/summary.json"], "must end in"),
        (["one", "-o", "data.csv"], "env.path"),
        (["one", "-o", "r.pdf"], "no figure"),
    ],
)
def test_a_mistake_is_refused_and_changes_no_file(cli, arguments, message):
    run(None, {"env.path": "data.csv"}, at="one", rows=[], status="running")
    Path("data.csv").write_text("a,b")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    done = cli("report", *arguments)
    assert (done.status, message in done.err) == (2, True)
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


@pytest.mark.parametrize("key", ["env.path", "env.rewards_path", "env.arms_path"])
def test_no_data_file_of_a_run_is_overwritten(cli, key):
    run(1, {key: ["first.csv", "logs/data.csv"]})
    Path("data.csv").write_text("a,b")
    done = cli("report", "runs", "-o", "data.csv")
    assert (done.status, key in done.err) == (2, True)
    assert Path("data.csv").read_text() == "a,b"


@pytest.mark.slow
def test_it_never_imports_tensorflow_and_only_figures_import_matplotlib():
    seeds([1, 2])
    script = """if True:
        import sys
        from rlfw.cli.main import main
        for file in ("r.csv", "r.html"):
            main(["report", "runs", "-o", file])
            print(*{"tensorflow", "keras", "gin", "hydra", "matplotlib"} & {*sys.modules}, sep=",",
                  file=sys.stderr)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[0] == ""
    assert done.stderr.splitlines()[-1] == "matplotlib"
