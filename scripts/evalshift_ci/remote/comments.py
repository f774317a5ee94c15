"""Keeps the pull request's one comment current, while other jobs write to it too."""

import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from evalshift_ci.digest import digest
from evalshift_ci.job.event import Context
from evalshift_ci.remote import github as replies
from evalshift_ci.remote import statuses, transport
from evalshift_ci.remote.github import OPENING_SECONDS, Comment, repo
from evalshift_ci.remote.statuses import MAX_ROUNDS, job_status
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.results import Attempt, JobResult, Verdict

MARKER = "<!-- evalshift:comment -->"
# A job waits up to this long for each job that may be writing, counting twenty at most.
STAGGER_SECONDS = 0.25

# Takes the jobs, the reports that the comment holds, and whether to leave this job's report out.
Compose = Callable[[Sequence[JobResult], Mapping[str, str], bool], str]

_STATE = re.compile(
    r"^<!-- evalshift:v\d commit=(\w*) run=(\d{1,20})(?:/(\d{1,10}) (\w+) rows=(\w+))? -->$", re.M
)
_REPORT = re.compile(r"^<!-- evalshift:report (\w+) -->\n(.*?)^<!-- evalshift:end -->", re.M | re.S)


@dataclass(frozen=True)
class Shown:
    """What a comment was made from. Its reports go by `key`."""

    commit: str = ""
    attempt: Attempt = field(default=Attempt(0, 0))
    blocks: bool = False
    rows: str = ""
    reports: Mapping[str, str] = field(default_factory=dict)


def read_comment(body: str) -> Shown:
    if not (state := _STATE.search(body)):
        return Shown()
    reports = {name: text.strip("\n") for name, text in _REPORT.findall(body)}
    attempt = Attempt(int(state[2]), int(state[3] or 0))
    return Shown(state[1], attempt, state[4] == "failure", state[5] or "", reports)


def key(*jobs: JobResult) -> str:
    """The same for a result as its job knows it, and as others read it from its status."""
    return digest(sorted((job.name, job_status(job).description) for job in jobs))


def update_comment(
    github: Api,
    context: Context,
    own: JobResult,
    jobs: list[JobResult],
    compose: Compose,
    may_start: bool,
) -> None:
    """Writes the comment until it shows what the statuses say. `jobs` is empty without them."""

    def read_again() -> list[JobResult]:
        listed = statuses.jobs_in(statuses.list_statuses(github, context)) if jobs else []
        kept = statuses.result_that_counts(own, jobs)
        return statuses.of_this_pull(context, statuses.with_own(kept, listed))

    rows = jobs or [own]
    if len(jobs) > 1 and github.deadline - time.monotonic() > OPENING_SECONDS:
        # GitHub has no conditional write. Spread out, most jobs find the comment right already.
        time.sleep(random.uniform(0, STAGGER_SECONDS * min(len(jobs), 20)))
        rows = read_again()
    comment = find_comment(github, context)
    if not (comment or may_start):
        return
    for round_number in range(MAX_ROUNDS):
        shown = read_comment(comment.body if comment else "")
        head = "" if round_number or shown.commit == context.commit else pull_head(github, context)
        if must_leave(shown, context, head, own, blind=not jobs):
            return
        text = compose(rows, shown.reports, False)
        wanted = read_comment(text)
        is_right = (wanted.commit, wanted.rows) == (shown.commit, shown.rows)
        if is_right and wanted.reports.keys() <= shown.reports.keys():
            return
        try:
            comment = write_comment(github, context, comment, text)
        except RequestError as error:
            if error.status != 422:
                raise
            text = compose(rows, {}, True)
            comment = write_comment(github, context, comment, text)
        written, rows = rows, read_again()
        if key(*rows) != key(*written):
            comment = replies.comment(github.get(comment_path(context, comment)))
        elif read_comment(comment.body) == read_comment(text):
            return
    raise RequestError("other jobs kept changing it")


def must_leave(shown: Shown, context: Context, head: str, own: JobResult, blind: bool) -> bool:
    """Whether the comment is not this job's to write. `head` is empty when it is unknown."""
    if shown.commit == context.commit:
        # Without statuses, a failure in the comment is all that is known of other jobs.
        return blind and shown.blocks and shown.attempt == own.attempt and not own.gate.blocks
    is_newer = shown.attempt.run > own.attempt.run
    if head in ("", context.commit):
        return is_newer and not head
    # A push cancels the job before it, whose error still has to replace an older green.
    replaces_older = own.gate.verdict is Verdict.ERROR and shown.commit and not is_newer
    return shown.commit == head or not replaces_older


def write_comment(github: Api, context: Context, comment: Comment | None, text: str) -> Comment:
    """Returns the comment that stands, which after a race to start it may be another job's."""
    if comment:
        github.send("PATCH", comment_path(context, comment), {"body": text})
        return replace(comment, body=text)
    for backoff in (*transport.BACKOFF_SECONDS, None):
        try:
            answer = github.send("POST", comments_path(context), {"body": text}, once=True)
            posted = replace(replies.comment(answer), body=text)
            return find_comment(github, context, posted) or posted
        except RequestError as error:
            if not error.may_have_landed or backoff is None:
                raise
            time.sleep(backoff)
            if landed := find_comment(github, context):
                return landed
    raise AssertionError


def comments_path(context: Context) -> str:
    return f"{repo(context)}/issues/{context.pull_number}/comments"


def comment_path(context: Context, comment: Comment) -> str:
    return f"{repo(context)}/issues/comments/{comment.id}"


def find_comment(github: Api, context: Context, posted: Comment | None = None) -> Comment | None:
    """Our oldest comment. Later copies, left by a race, are deleted: first the one just posted."""
    listed = map(replies.comment, github.pages(f"{comments_path(context)}?per_page=100"))
    marked = [found for found in listed if found.id and found.body.startswith(MARKER)]
    login = posted.author if posted else None
    if not (login or all(found.by_bot for found in marked)):
        login = token_login(github)
    ours = [found for found in marked if found.by_bot or found.author == login]
    with suppress(RequestError):  # one is gone: their own jobs are deleting the rest
        for copy in sorted(ours[1:], key=lambda copy: copy != posted):
            if copy.author == ours[0].author or read_comment(copy.body).commit:
                github.send("DELETE", comment_path(context, copy))
    return ours[0] if ours else None


def token_login(github: Api) -> str | None:
    """A personal token's user. GitHub refuses to answer for a workflow's or an app's token."""
    try:
        return github.get("/user").raw("login") or None
    except RequestError as error:
        if error.status not in (401, 403, 404):
            raise
        return None


def pull_head(github: Api, context: Context) -> str:
    try:
        path = f"{repo(context)}/pulls/{context.pull_number}"
        return github.within(OPENING_SECONDS).get(path)["head"].raw("sha")
    except RequestError:
        return ""
