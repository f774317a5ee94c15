"""How a job's result is written as a commit status, and read back by other jobs."""

import re
import time
from collections.abc import Mapping, Sequence

from support import phrases
from support.board import Board, Section
from support.context import Context
from support.fields import Fields
from support.payloads import web_url
from support.results import Gate, Verdict

REQUIRED_CONTEXT = "evalshift/regression"

_JOB_CONTEXT = re.compile(r"evalshift/\w+: (.*) #[0-9a-f]{8}")
_VERDICTS_OF_STATE = {
    "pending": Verdict.RUNNING,
    "failure": Verdict.FAIL,
    "error": Verdict.ERROR,
    "success": Verdict.PASS,
}


def _trigger_prefix(context: Context) -> str:
    return f"evalshift/{context.trigger or 'run'}: "


def own_section(context: Context, gate: Gate) -> Section:
    name = f"{_trigger_prefix(context)}{phrases.status_text(context.job_label)} #{context.job_id}"
    return Section(name, context.job_label, gate, time.time_ns() // 1_000_000, context.job_url)


def own_board(context: Context, own: Section) -> Board:
    return Board(context.commit, context.run_number, {own.job: own})


def other_jobs(listed: Sequence[Fields], own: Section) -> list[Section]:
    return [job for job in map(_section_from, listed) if job and job.job != own.job]


def commenting(jobs: Sequence[Section], context: Context) -> list[Section]:
    """Those that share the comment, unlike a job that a push of the same commit started."""
    return [job for job in jobs if job.job.startswith(_trigger_prefix(context))]


def may_be_raced(
    context: Context, known: Board, own: Section, siblings: Sequence[Section] | None
) -> bool:
    """Whether another job may be writing the comment. Without statuses, any matrix job may."""
    blind = siblings is None and context.in_matrix
    return blind or known.corrected_by(siblings or ()).may_be_rewritten(own)


def _status(name: str, gate: Gate, description: str, url: str) -> dict[str, str]:
    status = {"context": name, "state": gate.state, "description": phrases.status_text(description)}
    return status | {"target_url": url} if url else status


def job_status(section: Section) -> dict[str, str]:
    gate = section.gate
    return _status(section.job, gate, f"{gate.verdict}: {gate.reason}", section.url)


def required_status(jobs: Sequence[Section]) -> dict[str, str]:
    """The worst job's. It changes only when that job does, which spares GitHub's rate limit."""
    worst = max(jobs, key=lambda job: (job.gate.severity, job.job))
    whose = f"{worst.label}: " if len(jobs) > 1 else ""
    description = f"EvalShift {worst.gate.state}: {whose}{worst.gate.reason}"
    return _status(REQUIRED_CONTEXT, worst.gate, description, worst.url)


def is_posted(status: Mapping[str, str], listed: Fields) -> bool:
    return all(listed.raw(key) == value for key, value in status.items())


def _section_from(status: Fields) -> Section | None:
    """What another job's status says. The section which that job writes replaces it."""
    named = _JOB_CONTEXT.fullmatch(status.raw("context"))
    if not named:
        return None
    state = status.raw("state")
    word, _, reason = status.text("description").partition(": ")
    verdict = _VERDICTS_OF_STATE.get(state, Verdict.ERROR)
    if state in ("success", "failure") and word in list(Verdict):
        verdict = Verdict(word)
    gate = Gate(verdict, state not in ("success", "pending"), reason)
    return Section(named[0], named[1], gate, 0, web_url(status, "target_url"))
