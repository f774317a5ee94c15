"""Records and finds the label by which someone accepts a commit's regression."""

from urllib.parse import quote

from evalshift_ci import runner
from evalshift_ci.job.event import Context
from evalshift_ci.remote import github as replies
from evalshift_ci.remote import statuses
from evalshift_ci.remote.github import OPENING_SECONDS, github_api, repo
from evalshift_ci.remote.transport import RequestError


def record(accept_label: str, context: Context) -> None:
    """On the event's own commit, so that the next one is judged afresh though the label stays."""
    label, login = context.labelled
    github = github_api(context, OPENING_SECONDS)
    if not (
        github and context.pull_number and label and label.casefold() == accept_label.casefold()
    ):
        return
    try:
        rights = github.get(f"{repo(context)}/collaborators/{quote(login, safe='')}/permission")
        if rights.raw("permission") in ("admin", "write"):
            statuses.post_status(github, context, statuses.acceptance(context.pull_number, login))
        else:
            runner.annotate("warning", f"{login} has no write access, so '{label}' accepts nothing")
            # Otherwise the label would bring back an acceptance that was withdrawn.
            statuses.post_status(github, context, statuses.no_acceptance(context.pull_number))
    except RequestError as error:
        runner.annotate(
            "warning", f"could not record '{label}': {replies.failure(error, 'statuses')}"
        )


def find(accept_label: str, context: Context) -> str:
    """Who accepted this commit's regressions, if the label is still on."""
    number = context.pull_number or context.queued_pull
    github = github_api(context, OPENING_SECONDS)
    if not (accept_label and number and github):
        return ""
    try:
        pull = github.get(f"{repo(context)}/pulls/{number}")
        if not any(
            label.raw("name").casefold() == accept_label.casefold()
            for label in pull.objects("labels")
        ):
            return ""
        commit = context.commit if context.pull_number else pull["head"].raw("sha")
        note = statuses.noted(
            statuses.acceptance(number), statuses.list_statuses(github, context, commit)
        )
    except RequestError as error:
        runner.warn(f"could not look for '{accept_label}': {error}")
        return ""
    return note.description if note else ""
