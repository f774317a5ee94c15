"""A report's Markdown as plain text. Other people's text in it is inert, so all markup is ours."""

import html
import re
from collections.abc import Iterator
from itertools import groupby

from evalshift_ci.render.markdown import JOINER

_FOLDED = re.compile(r"^<details>.*?^</details>\n*", re.MULTILINE | re.DOTALL)
_MARKUP = re.compile(
    r"\\(?P<escaped>.)|(?P<fence>`+) ?(?P<code>.+?) ?(?P=fence)(?!`)"
    r"|\[(?P<label>[^\]\\]*)\]\([^)]*\)|(?P<entity>&#?\w+;)|(?P<break><br>)"
    r"|\*+|<[^>]*>|^#+ |^> "
)
_WIDEST_TABLE = 100


def as_text(markdown: str) -> str:
    """Leaves out what a comment would fold."""
    return "\n".join(_lines(_FOLDED.sub("", markdown))).replace(JOINER, "").strip()


def _lines(markdown: str) -> Iterator[str]:
    fence = ""
    for is_table, lines in groupby(markdown.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            yield from _table([re.split(r"(?<!\\)\|", line)[1:-1] for line in lines])
            continue
        for line in lines:
            if line.startswith("```"):
                fence = "" if fence else line
            else:
                yield f"    {line}" if fence else _plain(line).rstrip()


def _plain(text: str) -> str:
    def meaning(found: re.Match[str]) -> str:
        if found["entity"]:
            return html.unescape(found[0])
        return "\n" if found["break"] else found["escaped"] or found["code"] or found["label"] or ""

    return _MARKUP.sub(meaning, text)


def _table(cells: list[list[str]]) -> Iterator[str]:
    header, _, *rows = ([_plain(cell.strip()) for cell in row] for row in cells)
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    if sum(widths) <= _WIDEST_TABLE and not any("\n" in cell for row in rows for cell in row):
        for row in (header, *rows):
            yield "  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()
        return
    for row in rows:
        for title, cell in zip(header, row, strict=True):
            yield f"  {title}: {cell}".replace("\n", "\n    ")
