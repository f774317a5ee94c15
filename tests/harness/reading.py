"""Reads a comment as a person would, from what GitHub renders, with none of our own parsers."""

import html
import re

import cmarkgfm
from cmarkgfm.cmark import Options


def rendered(text):
    return cmarkgfm.github_flavored_markdown_to_html(text, options=Options.CMARK_OPT_UNSAFE)


def _words(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("\u2060", "").strip()


def job_rows(comment):
    """Each job's name and result, from the table of jobs."""
    (table,) = re.findall(r"(?s)<th>Job</th>.*?<tbody>(.*?)</tbody>", rendered(comment))
    rows = [re.findall(r"(?s)<td>(.*?)</td>", row) for row in table.split("</tr>")[:-1]]
    return {_words(name): _words(result).split(" ", 1)[1] for name, result, *_ in rows}


def unfolded_lines(comment):
    """What shows before anything is clicked."""
    page = re.sub(r"(?s)<details>(<summary>.*?</summary>).*?</details>", r"\1", rendered(comment))
    page = re.sub(r"(?s)<tr>.*?</tr>", lambda row: row[0].replace("\n", " "), page)
    return [line for line in map(_words, page.splitlines()) if line]
