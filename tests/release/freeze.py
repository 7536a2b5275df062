"""Writes `tests/fixtures/COMMIT` with the rlfw of that commit.

    python -m tests.release.freeze COMMIT

It checks the commit out in a scratch folder, and runs `recipes.py` there with this Python.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES_WITH_PROGRAMS = ("api", "plugins", "serving", "probes", "daily", "first-bandit", "own-env")
# Logs, locks and plugins' sources name the machine, or are frozen with the docs.
LEFT_OUT = ("run.log", "output.log", ".lock", "report.html", "rlfw_plugins", "__pycache__")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def copy_programs(docs, out):
    """Keeps each page's code blocks, and none of its prose."""
    out.mkdir()
    for page in PAGES_WITH_PROGRAMS:
        blocks = re.findall(r"^```.*?^```\n", (docs / f"{page}.md").read_text(), re.M | re.S)
        (out / f"{page}.md").write_text("\n".join(blocks))


def freeze(commit):
    out = ROOT / "tests/fixtures" / commit[:7]
    if out.exists():
        sys.exit(f"{out} exists. A release's fixtures are never written again.")
    with tempfile.TemporaryDirectory(prefix="rlfw-") as scratch:
        checkout, made = Path(scratch, "checkout"), Path(scratch, "made")
        git("clone", "--quiet", "--shared", "--no-checkout", ".", str(checkout))
        git("-C", str(checkout), "checkout", "--quiet", commit)
        made.mkdir()
        copy_programs(checkout / "docs", made / "docs")
        for name in ("recipes.py", "behaviour.py"):
            (checkout / "tests/release").mkdir(exist_ok=True)
            shutil.copy(Path(__file__).with_name(name), checkout / "tests/release")
        offline = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
        subprocess.run(
            [sys.executable, "-m", "tests.release.recipes"],
            cwd=made,
            env=os.environ | offline | {"PYTHONPATH": str(checkout)},
            check=True,
        )
        shutil.copytree(made, out, ignore=shutil.ignore_patterns(*LEFT_OUT))
    print(f"Wrote {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit", help="a hash, a tag or a branch")
    freeze(git("rev-parse", "--verify", f"{parser.parse_args().commit}^{{commit}}"))
