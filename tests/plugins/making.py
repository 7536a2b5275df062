"""Writes plugins as their authors would."""

import re
import textwrap
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text).lstrip("\n"))
    return Path(path)


def local(name, text):
    return write(f"rlfw_plugins/{name}.py", text)


def from_the_docs(name):
    """The block of the docs whose first line names this file."""
    pages = (DOCS / "own-env.md").read_text() + (DOCS / "plugins.md").read_text()
    blocks = re.findall(r"```\w+\n(# (\S+)\n.*?)```", pages, re.DOTALL)
    (text,) = (text for text, file in blocks if file == name)
    return write(name, text)


def install(site, name, target, version="1.0"):
    """What pip leaves in `site` for a package with an entry point."""
    about = Path(site, f"rlfw_{name}-{version}.dist-info")
    write(about / "METADATA", f"Metadata-Version: 2.1\nName: rlfw-{name}\nVersion: {version}\n")
    write(about / "entry_points.txt", f"[rlfw.plugins]\n{name} = {target}\n")
    return about


def randomly(name):
    """A plugin whose one part is an agent."""
    return f"""
    def register(registry):
        registry.add("agent", "{name}", "rlfw.agents.random:RandomAgent")
    """
