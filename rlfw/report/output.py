"""Writes a report to a file of the kind that its suffix names."""

import io
import os
from pathlib import Path

from rlfw.core.errors import UsageError
from rlfw.report.comparison import Report
from rlfw.report.records import spreadsheet
from rlfw.storage.files import replacing, writing

PAGE = "report.html"


def check_file(file: Path) -> None:
    # No file of a run has one of these suffixes, so none can be overwritten.
    if file.suffix.lower() not in _KINDS:
        raise UsageError(f"-o {file} must end in .html, .csv or .pdf.")
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise UsageError(f"-o {file} is a folder. Name a file.")


def save(report: Report, file: Path) -> None:
    """Replaces `file` in one step. Only a page or a PDF imports matplotlib."""
    check_file(file)
    _spare_inputs(report, file)
    content = _KINDS[file.suffix.lower()](report)
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            stream.write(content)


def _spare_inputs(report: Report, file: Path) -> None:
    real = Path(os.path.realpath(file))
    for _, run in report.runs:
        # By name, as a relative path was meant from a folder that the run does not record.
        if (data := run.setup.data_file) and Path(data).name in (file.name, real.name):
            raise UsageError(f"-o {file} has the name of {run.folder}'s env.path. Choose another.")


def _html(report: Report) -> bytes:
    from rlfw.report.figures import styled
    from rlfw.report.page import page

    with styled():
        return page(report).encode()


def _pdf(report: Report) -> bytes:
    from matplotlib.backends.backend_pdf import PdfPages

    from rlfw.report.figures import figures, styled

    stream = io.BytesIO()
    with styled(), PdfPages(stream, metadata={"CreationDate": None}) as pdf:
        for ranking in report.rankings:
            for figure in figures(report, ranking):
                pdf.savefig(figure)
        if not pdf.get_pagecount():
            raise UsageError("There is no figure for a PDF yet: no run has logged an episode.")
    return stream.getvalue()


_KINDS = {".html": _html, ".csv": lambda report: spreadsheet(report).encode(), ".pdf": _pdf}
