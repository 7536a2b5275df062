"""`rlfw new-plugin`: writes a working plugin package."""

import argparse
import re
import shlex
import sys
import tempfile
from pathlib import Path

from rlfw import __version__
from rlfw.cli.arguments import path
from rlfw.config.discovery import LOCAL
from rlfw.core.errors import UsageError
from rlfw.storage.files import writing

_TEMPLATE = Path(__file__).with_name("template")
_LONGEST_NAME = 40


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw new-plugin",
        description="Write the folder NAME: an installable package with the parts NAME_env, "
        "NAME_buffer and NAME_agent, their YAML files and their tests.",
    )
    parser.add_argument("folder", metavar="NAME", type=path, help="such as maze, or a path to it")
    folder = parser.parse_args(arguments).folder
    name = _checked(folder.name)
    with writing(folder):
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise UsageError(f"{folder} already exists. Choose another name.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            _fill(Path(scratch, name), name)
            Path(scratch, name).replace(folder)
    python, where = shlex.quote(sys.executable), shlex.quote(str(folder.absolute()))
    print(
        f"Wrote {folder}. To install it, test it and run it:\n"
        f"  {python} -m pip install --editable {where} pytest\n"
        f"  {python} -m pytest {where}\n"
        f"  rlfw run env={name}_env buffer={name}_buffer agent={name}_agent"
    )


def _checked(name: str) -> str:
    if not re.fullmatch("[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", name):
        raise UsageError(
            f"'{name}' cannot name a plugin. Use letters, digits, _ and -, with a letter first and "
            "no _ or - last, as in my_maze."
        )
    if len(name) > _LONGEST_NAME:
        raise UsageError(f"A plugin's name has at most {_LONGEST_NAME} characters.")
    if _package(name) == LOCAL:
        raise UsageError(f"{LOCAL} is for local plugins. Choose another name than {name}.")
    return name


def _package(name: str) -> str:
    """Returns the package's name. Its prefix keeps a name such as `random` from hiding a module."""
    return f"rlfw_{name.lower().replace('-', '_')}"


def _fill(folder: Path, name: str) -> None:
    words = {"rlfw_NAME": _package(name), "NAME": name, "VERSION": __version__}

    def filled(text: str) -> str:
        return re.sub("|".join(words), lambda match: words[match[0]], text)

    for source in _TEMPLATE.rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            file = folder / filled(str(source.relative_to(_TEMPLATE)).removesuffix(".in"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(filled(source.read_text("utf-8")), "utf-8")
