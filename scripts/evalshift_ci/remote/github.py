"""GitHub's API, and its comments and statuses as values. Gitea's differ in a field or two."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass

from evalshift_ci.fields import Fields
from evalshift_ci.job.event import Context
from evalshift_ci.remote.transport import GITHUB_HEADERS, Api, RequestError, origin

# The time for a request that the job can do without.
OPENING_SECONDS = 15.0


@dataclass(frozen=True)
class Status:
    context: str
    state: str
    description: str
    target_url: str = ""

    @property
    def payload(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if value}


@dataclass(frozen=True)
class Comment:
    id: int
    body: str
    author: str
    by_bot: bool


def github_api(context: Context, seconds: float) -> Api | None:
    if not (context.github_token and context.repository):
        return None
    return Api(context.api_url, context.github_token, GITHUB_HEADERS).within(seconds)


def repo(context: Context) -> str:
    return f"/repos/{context.repository}"


def statuses(listed: Iterable[Fields]) -> list[Status]:
    return [
        Status(
            row.raw("context"),
            row.raw("state") or row.raw("status"),
            row.raw("description"),
            row.raw("target_url") if origin(row.raw("target_url")) else "",
        )
        for row in listed
    ]


def comment(row: Fields) -> Comment:
    user = row["user"]
    body = row.raw("body").replace("\r\n", "\n")  # as the web editor saves it
    return Comment(row.count("id") or 0, body, user.raw("login"), user.raw("type") == "Bot")


def file_content(entry: Fields) -> bytes | None:
    """None where the reply leaves it out, as it does for a file over 1 MB."""
    try:
        return base64.b64decode(entry.raw("content")) if entry.raw("encoding") == "base64" else None
    except ValueError:
        raise RequestError("the reply holds a damaged file") from None


def failure(error: RequestError, permission: str) -> str:
    if error.status == 403 and "locked" in error.said.lower():
        return f"{error}: the pull request is locked; the report is in the job summary"
    if error.status in (403, 404) and "rate limit" not in error.said.lower():
        return f"{error}; give the job '{permission}: write' (a fork's token is read-only)"
    return f"{error}: {error.said}" if error.said else str(error)
