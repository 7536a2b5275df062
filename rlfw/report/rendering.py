"""What reports and inspections share: tables, the HTML templates, and the file that `-o` names."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from rlfw.core.errors import UsageError
from rlfw.storage.files import atomic_write, writing
from rlfw.tracking.table import aligned, one_line


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[int] = ()
    """The columns to align right, counted from 0."""

    def as_text(self) -> str:
        return aligned([self.header, *self.rows], right=self.numeric)


def _printable(value: object) -> object:
    """Replaces control characters in text. Finished HTML, such as a macro's, passes unchanged."""
    return one_line(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rlfw.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_page(template: str, **context: object) -> bytes:
    """Fills in a file of `templates/`, escaping every value. A page needs no network or script."""
    return _TEMPLATES.get_template(template).render(context).encode()


def check_output(file: Path, suffixes: Collection[str], advice: str) -> None:
    """Refuses an `-o FILE` that is a folder, or has another suffix.

    No file of a run has the suffix of a report or a page, so none can be overwritten.
    """
    if file.suffix.lower() not in suffixes:
        raise UsageError(f"-o {file} must end in {advice}")
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise UsageError(f"-o {file} is a folder. Name a file.")


def write_output(file: Path, content: bytes) -> None:
    """Replaces `file` atomically, and makes its folder if needed."""
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as stream:
            stream.write(content)
