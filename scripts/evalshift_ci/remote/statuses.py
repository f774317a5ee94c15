"""Writes a job's result as a commit status, and keeps the required status the worst of all."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from evalshift_ci.digest import digest
from evalshift_ci.job.event import Context
from evalshift_ci.remote import github as replies
from evalshift_ci.remote.github import Status, repo
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.results import RUNNING, Attempt, Gate, JobResult, Verdict
from evalshift_ci.text import one_line

REQUIRED_CONTEXT = "evalshift/regression"
DESCRIPTION_LIMIT = 140
MAX_ROUNDS = 20
ACCEPTED_BY = "Regressions against the base were accepted by "
BASELINE = "Hosted baseline: "

_NAME = re.compile(r"evalshift/(?:pr-(\d{1,10})|commit): (.*) #[0-9a-f]{8}")
_DESCRIPTION = re.compile(r"(\w+): (.*) · run (\d{1,20})/(\d{1,10})")


def status_text(text: str, limit: int = DESCRIPTION_LIMIT) -> str:
    """GitHub refuses a longer one, and any character above U+FFFF."""
    return "".join(c if c <= "\uffff" else "\ufffd" for c in one_line(text, limit))


def own_result(context: Context, gate: Gate) -> JobResult:
    label, number = status_text(context.job_label), context.pull_number
    name = f"evalshift/{f'pr-{number}' if number else 'commit'}: {label} #{context.job_id}"
    return JobResult(name, label, number, context.attempt, gate, context.job_url)


def job_status(job: JobResult) -> Status:
    stamp = f" · run {job.attempt.run}/{job.attempt.number}"
    said = status_text(f"{job.gate.verdict}: {job.gate.reason}", DESCRIPTION_LIMIT - len(stamp))
    return Status(job.name, job.gate.state, said + stamp, job.url)


def jobs_in(listed: Iterable[Status]) -> list[JobResult]:
    jobs = []
    for status in listed:
        if named := _NAME.fullmatch(status.context):
            said = _DESCRIPTION.fullmatch(status.description)
            word, reason, run, number = said.groups() if said else ("", status.description, 0, 0)
            gate = _reported_gate(status.state, str(word), str(reason))
            pull = int(named[1]) if named[1] else None
            attempt = Attempt(int(run), int(number))
            jobs.append(JobResult(named[0], named[2], pull, attempt, gate, status.target_url))
    return jobs


def _reported_gate(state: str, word: str, reason: str) -> Gate:
    """A status that cannot be read blocks the merge."""
    if state == "pending":
        return RUNNING
    verdict = Verdict(word) if word in list(Verdict) else Verdict.ERROR
    return Gate(verdict, state != "success", reason)


def required_status(worst: JobResult, one_of_several: bool) -> Status:
    """While jobs run it names none, so that it need not be written again as each one ends."""
    state = worst.gate.state
    whose = f"{worst.label}: " if one_of_several and state != "pending" else ""
    description = status_text(f"EvalShift {state}: {whose}{worst.gate.reason}")
    return Status(REQUIRED_CONTEXT, state, description, worst.url)


def acceptance(pull_number: int, login: str = "") -> Status:
    return Status(f"evalshift/accepted: pr-{pull_number}", "success", f"{ACCEPTED_BY}{login}")


def no_acceptance(pull_number: int) -> Status:
    return replace(acceptance(pull_number), description="Nothing is accepted")


def baseline_note(suite: object, baseline: str = "", url: str = "") -> Status:
    """Which hosted run a commit was first compared with. With none, `baseline` is empty."""
    return Status(f"evalshift/baseline #{digest(suite)[:8]}", "success", BASELINE + baseline, url)


def noted(kind: Status, listed: Iterable[Status]) -> Status | None:
    """The status of that kind, with only what was filled in as its description."""
    for status in listed:
        is_whole = status.state == "success" and status.description.startswith(
            kind.description.strip()
        )
        if status.context == kind.context and is_whole:
            return replace(status, description=status.description[len(kind.description) :])
    return None


def is_posted(wanted: Status, listed: Iterable[Status]) -> bool:
    """A job that knows only the start of another's reason leaves the whole of it standing."""
    return any(
        (status.context, status.state) == (wanted.context, wanted.state)
        and status.description.startswith(wanted.description.removesuffix("…"))
        for status in listed
    )


def result_that_counts(own: JobResult, reported: Sequence[JobResult]) -> JobResult:
    """Within an attempt, one identity's worst result counts. A later attempt replaces it."""
    rivals = [job for job in reported if job.name == own.name]
    for job in rivals:
        # Running an old run again is the later act, though its number is the lower.
        if job.attempt > own.attempt and (
            own.attempt.number == 1 or job.attempt.run == own.attempt.run
        ):
            return job
    ended = [job for job in rivals if job.attempt == own.attempt and job.gate != RUNNING]
    return max([own, *ended], key=lambda job: job.gate.severity)


def list_statuses(github: Api, context: Context, commit: str = "") -> list[Status]:
    path = f"{repo(context)}/commits/{commit or context.commit}/status?per_page=100"
    return replies.statuses(github.pages(path, "statuses"))


def post_status(github: Api, context: Context, status: Status) -> None:
    github.send("POST", f"{repo(context)}/statuses/{context.commit}", status.payload)


def with_own(own: JobResult, jobs: Sequence[JobResult]) -> list[JobResult]:
    return [*(job for job in jobs if job.name != own.name), result_that_counts(own, jobs)]


def of_this_pull(context: Context, jobs: Sequence[JobResult]) -> list[JobResult]:
    return [job for job in jobs if job.pull_number == context.pull_number]


def set_statuses(
    github: Api, context: Context, own: JobResult, link: str = ""
) -> tuple[list[JobResult], bool]:
    """Sets this job's status, then makes the required one the worst of all jobs'.

    A job reads again after it writes, so whichever writes last has seen every result. Returns this
    pull request's jobs, and whether another step or job has this one's identity.
    """
    try:
        listed = list_statuses(github, context)
    except RequestError:
        # Blind, only a pass is unsafe to write: it might cover another job's failure.
        if own.gate.blocks:
            post_status(github, context, job_status(own))
            post_status(github, context, required_status(own, False))
        raise
    stands, namesakes = result_that_counts(own, jobs_in(listed)), []
    if stands is own:
        post_status(github, context, job_status(own))
    is_worst = own.gate.state == "failure" and own.gate.verdict is Verdict.FAIL
    if stands is own and own.gate != RUNNING and not (is_worst and context.wants_comment):
        namesakes = results_of_this_attempt(github, context, own)
        if (stands := result_that_counts(own, namesakes)) is not own:
            post_status(github, context, job_status(stands))
    for round_number in range(MAX_ROUNDS):
        jobs = with_own(stands, jobs_in(listed))
        worst = max(jobs, key=lambda job: (job.gate.severity, job.name))
        # Any of the jobs that are worst off may be the one that it names, which saves writes.
        alike = (job for job in jobs if job.gate.severity == worst.gate.severity)
        true = (required_status(job, len(jobs) > 1) for job in alike)
        if not any(is_posted(status, listed) for status in true):
            linked = replace(worst, url=link) if worst is own and link else worst
            post_status(github, context, required_status(linked, len(jobs) > 1))
        elif round_number:
            break
        if own.gate == RUNNING:
            break
        listed = list_statuses(github, context)
    return of_this_pull(context, jobs), len(namesakes) > 1


def results_of_this_attempt(github: Api, context: Context, own: JobResult) -> list[JobResult]:
    """Reads the history, which still has another step's result after ours has covered it."""
    history = github.pages(
        f"{repo(context)}/commits/{context.commit}/statuses?per_page=100", most=1
    )
    with suppress(RequestError):
        jobs = jobs_in(replies.statuses(history))
        same = (job for job in jobs if (job.name, job.attempt) == (own.name, own.attempt))
        return [job for job in same if job.gate != RUNNING]
    return []
