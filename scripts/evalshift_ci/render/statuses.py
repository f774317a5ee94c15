"""How a job's result is written as a commit status, and read back by other jobs."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from evalshift_ci.digest import digest
from evalshift_ci.job.event import Context
from evalshift_ci.remote.github import Status
from evalshift_ci.render.markdown import one_line
from evalshift_ci.results import Attempt, Gate, JobResult

REQUIRED_CONTEXT = "evalshift/regression"
DESCRIPTION_LIMIT = 140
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


def read_jobs(
    listed: Iterable[Status], gate_of: Callable[[str, str, str], Gate]
) -> Iterator[JobResult]:
    """`gate_of` takes the state, the verdict's word and the reason."""
    for status in listed:
        if named := _NAME.fullmatch(status.context):
            said = _DESCRIPTION.fullmatch(status.description)
            word, reason, run, number = said.groups() if said else ("", status.description, 0, 0)
            gate = gate_of(status.state, str(word), str(reason))
            pull_number = int(named[1]) if named[1] else None
            attempt = Attempt(int(run), int(number))
            yield JobResult(named[0], named[2], pull_number, attempt, gate, status.target_url)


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
