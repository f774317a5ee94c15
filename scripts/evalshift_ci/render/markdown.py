"""Makes other people's text inert in GitHub's Markdown. Never start a line with the result."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from evalshift_ci.text import UNPRINTABLE, clip, one_line

# Invisible. GitHub finds mentions, issues, emoji and bare links after it has undone escapes.
JOINER = "\u2060"
_BEFORE_AUTOLINK = re.compile(
    r"@(?=\S)|#(?=\d)|GH(?=-\d)|:(?=//|[\w+-]+(?::|$))|www(?=\.)", re.IGNORECASE
)
# An underscore inside a word is already plain.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def size(text: str) -> int:
    """Bytes, which are never fewer than the characters that GitHub counts."""
    return len(text.encode(errors="replace"))


def inert(text: str, limit: int = 1500) -> str:
    unlinked = _BEFORE_AUTOLINK.sub(rf"\g<0>{JOINER}", one_line(text, limit))
    return _MARKUP.sub(r"\\\g<0>", unlinked).translate(_ENTITIES)


def inert_lines(text: str, limit: int) -> str:
    """Several lines, within one table cell or paragraph."""
    return "<br>".join(inert(line, limit) for line in clip(text.strip(), limit).splitlines())


def code(text: str, limit: int = 80) -> str:
    # A backslash before a pipe, or a comment's opening, would be read ahead of the code span.
    content = re.sub(r"<(?=!)|\\(?=\|)", rf"\g<0>{JOINER}", one_line(text, limit))
    if not content:
        return "n/a"
    fence = "`" * (max(map(len, re.findall(r"`+", content)), default=0) + 1)
    padding = " " if "`" in content else ""
    return f"{fence}{padding}{content}{padding}{fence}"


def diff_block(rows: Iterable[str], limit: int) -> str:
    """Each row starts with our own sign, so none can close the block or pass for a hidden line."""
    plain = (clip(UNPRINTABLE.sub("", row), limit).replace("<!", f"<{JOINER}!") for row in rows)
    return "\n".join(["```diff", *(row.replace("```", f"`{JOINER}``") for row in plain), "```"])


def folded(title: str, content: str) -> str:
    return blocks(f"<details><summary>{title}</summary>", content, "</details>")


def link(label: str, url: str) -> str:
    return f"[{label}]({quote(url[:1000], safe=':/?#=&%+,;@', errors='replace')})"


def lines(*parts: str) -> str:
    """One paragraph. The trailing spaces break the lines in a job summary too."""
    return "  \n".join(filter(None, parts))


def blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str]) -> str:
        # `inert` has escaped its pipes; those in a code span need it only here.
        return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells) + " |"

    return "\n".join([row(header), "|" + "---|" * len(header), *map(row, rows)])
