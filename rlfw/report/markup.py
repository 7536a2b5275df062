"""The HTML that rlfw's pages share. They need no network and no script."""

import html
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

from rlfw.tracking.table import one_line

_HEAD = """\
<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" \
content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
"""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[int] = ()


def document(title: str, body: Iterable[str], *more_styles: str) -> str:
    files = (resources.files(__package__) / name for name in ("page.css", *more_styles))
    style = "".join(file.read_text() for file in files)
    head = f"{_HEAD}{tag('title', title)}\n<style>\n{style}</style></head>"
    return "\n".join([head, "<body><main>", *body, "</main></body></html>\n"])


def tag(name: str, text: str, kind: str = "") -> str:
    """All text reaches a page through here."""
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{html.escape(one_line(text))}</{name}>"


def bullets(items: Iterable[str]) -> str:
    content = "".join(tag("li", item) for item in items)
    return content and f'<ul class="soft">{content}</ul>'


def table(content: Table) -> str:
    def row(name: str, cells: Iterable[str]) -> str:
        tags = (
            tag(name, cell, "number" if column in content.numeric else "long" * (len(cell) > 32))
            for column, cell in enumerate(cells)
        )
        return f"<tr>{''.join(tags)}</tr>\n"

    head, body = row("th", content.header), "".join(row("td", cells) for cells in content.rows)
    return f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def folded(title: str, content: Table) -> str:
    return f"<details>{tag('summary', title)}{table(content)}</details>"
