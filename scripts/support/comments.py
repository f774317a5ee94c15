"""Which of a pull request's comments are the action's, and which of those are spare. Pure."""

from collections.abc import Iterable, Sequence

from support.board import MARKER, parse_board
from support.fields import Fields


def marked(listed: Iterable[Fields]) -> list[Fields]:
    return [c for c in listed if c.raw("body").startswith(MARKER) and c.count("id")]


def is_by_a_person(comment: Fields) -> bool:
    return comment["user"].raw("type") == "User"


def by_a_bot_or(login: str | None, comments: Iterable[Fields]) -> list[Fields]:
    return [c for c in comments if c["user"].raw("type") == "Bot" or _author(c) == login]


def spare_copies(ours: Sequence[Fields], job_id: str) -> list[Fields]:
    """Those that a race left after the oldest, starting with any that this job posted."""
    copies = [
        copy
        for copy in ours[1:]
        if _author(copy) == _author(ours[0]) or parse_board(copy.raw("body")).commit
    ]
    return sorted(copies, key=lambda copy: not _holds_report_of(job_id, copy))


def _author(comment: Fields) -> str:
    return comment["user"].raw("login")


def _holds_report_of(job_id: str, comment: Fields) -> bool:
    sections = parse_board(comment.raw("body")).sections.values()
    return any(section.stamp and section.job.endswith(job_id) for section in sections)
