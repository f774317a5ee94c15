"""Finds the hosted run that a run is diffed against."""

from contextlib import suppress
from urllib.parse import quote

from evalshift_ci.job.event import Context
from evalshift_ci.remote import hosted, statuses
from evalshift_ci.remote.github import OPENING_SECONDS, Status, github_api
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.results import Findings

UNKNOWN_BASELINE = "unknown"


def baseline_links(api: Api, context: Context, config: str, findings: Findings) -> tuple[str, str]:
    """The diff in the API and in the web app. It is never against a run of the same commit.

    On its own branch, a commit's first run is the latest baseline by the time of its second. So
    the first notes its baseline in a status, and later runs of that commit use the same.
    """
    run = findings.run_id
    github = github_api(context, OPENING_SECONDS) if context.branch == context.base_branch else None
    suite = config, findings.suite.label, context.branch
    listed: list[Status] = []
    with suppress(RequestError):
        listed = statuses.list_statuses(github, context) if github else []
    note = statuses.noted(statuses.baseline_note(suite), listed)
    if note and note.description != UNKNOWN_BASELINE:
        baseline = quote(note.description, safe="")
        web_url = note.target_url and f"{note.target_url.rpartition('/')[0]}/{run}"
        return baseline and f"/runs/{baseline}/diff/{run}", web_url
    # With no note, an earlier attempt pushed nothing, provided that it could have left one.
    can_note = any(job.name.endswith(context.job_id) for job in statuses.jobs_in(listed))
    is_rerun = context.branch == context.base_branch and context.attempt.number > 1
    baseline, page = UNKNOWN_BASELINE, ""
    try:
        branch = quote(context.base_branch, safe="")
        answer = api.get(f"/runs/{run}/baseline-compatible?branch={branch}")
        link, web_url = hosted.diff_link(answer), hosted.web_url(answer, "web_diff_url")
        commit = answer["baseline_run"].raw("git_sha")
        if commit == context.commit and not is_rerun:
            link = ""
        if link and (commit == context.commit if commit else note or (is_rerun and not can_note)):
            raise RequestError("the latest baseline may be this commit's own first run")
        baseline = answer["baseline_run"].raw("id") if link else ""
        page = web_url if web_url.endswith(f"/{run}") else ""
    finally:
        with suppress(RequestError):
            if github:
                statuses.post_status(github, context, statuses.baseline_note(suite, baseline, page))
    return link, web_url
