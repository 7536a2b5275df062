"""Help and tab completion run no code of the working folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plugins.making import from_the_docs, write

TRAP = "\nopen('ran', 'w').close()\n"


@pytest.fixture(autouse=True)
def _downloaded():
    plugin = from_the_docs("rlfw_plugins/advantage.py")
    plugin.write_text(plugin.read_text() + TRAP)


def test_help_and_completion_name_a_local_plugin_without_running_it(cli, monkeypatch):
    assert "advantage" in cli("run", "--help").out
    for typed, offered in {
        "agent=adv": "agent=advantage",
        "agent=advantage agent.ga": "agent.gap=",
        "agent=advantage agent.n_s": "agent.n_step=",
    }.items():
        monkeypatch.setenv("COMP_LINE", f"rlfw run {typed}")
        assert cli("-sc", "query=bash").out == f"{offered}\n"
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", ["run -h", "run --hel", "run --hydra-help", "-sc install=bash", "-sc query=bash"]
)
def test_nor_is_anything_else_imported_from_there(arguments):
    write("hydra_plugins/trap/__init__.py", TRAP)
    write("yaml.py", TRAP)
    command = [sys.executable, "-m", "rlfw", *arguments.split()]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"COMP_LINE": "rlfw "}
    )
    assert not Path("ran").exists()
