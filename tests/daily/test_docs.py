"""The examples in the docs, as a reader would go through them."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.service_client import serving
from tests.pages import blocks

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.slow
def test_the_walk_through_and_the_pages_that_use_its_model_work_as_they_say(cli, capsys):
    printed = {}
    for page in ("first-bandit", "serving", "earnings", "daily"):
        for language, code in blocks(DOCS / f"{page}.md"):
            if language == "python":
                exec(code, {})
                printed[code] = capsys.readouterr().out
            for line in code.splitlines() if language == "sh" else ():
                program, *arguments = shlex.split(line, comments=True)
                if program == "rlfw" and "serve" not in arguments:
                    finished = cli(*arguments)
                    assert finished.status == 0, finished.err
                    printed[line] = finished.out
    text = "\n".join(printed.values())
    assert "Verdict: better" in text
    assert 0.25 < float(re.search(r"Doubly robust +([\d.]+)", text)[1]) < 0.35
    assert "Learned 1,440 rows" in text
    assert "Verdict: better than arm:sport" in text
    assert "Excluded for good: 2026-03-07" in text
    assert re.search(r"1 +agent=linucb", text)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_services_page_shows_what_curl_prints(daily):
    session = re.search(r"```console\n\$ (.*?)```", (DOCS / "service.md").read_text(), re.S)[1]
    with serving(Path.cwd()) as server:
        for call in session.replace("localhost:8000", f"127.0.0.1:{server.port}").split("\n$ "):
            command, _, shown = call.rpartition("'")
            words = [*shlex.split(f"{command}'"), "--noproxy", "*"]
            assert subprocess.check_output(words, text=True) == shown.strip()
    assert daily("train", "model", "logs")["days"][0]["reward"] == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorials_service_ranks_by_its_model_and_learns_the_reward(cli, daily):
    (_, script), (_, training), *_, (_, calls) = blocks(DOCS / "first-bandit.md")
    exec(script, {})
    assert cli(*shlex.split(training)[1:]).status == 0
    Path("logs").rename("earlier")
    with serving(Path.cwd()) as server:
        lines = calls.replace("localhost:8000", f"127.0.0.1:{server.port}").splitlines()
        ranked, _ = (subprocess.check_output([*shlex.split(x), "--noproxy", "*"]) for x in lines)
    assert max(json.loads(ranked)["ranking"], key=lambda arm: arm["probability"])["id"] == "sport"
    assert [day["reward"] for day in daily("train", "model", "logs")["days"]] == [1]
