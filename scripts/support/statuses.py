"""How a job's result is written as a commit status, and read back by other jobs. Pure."""

import re
from collections.abc import Mapping

from support import phrases
from support.board import Section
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


def trigger_prefix(context: Context) -> str:
    return f"evalshift/{context.trigger or 'run'}: "


def job_context(context: Context) -> str:
    return f"{trigger_prefix(context)}{phrases.status_text(context.job_label)} #{context.job_id}"


def _status(name: str, gate: Gate, description: str, url: str) -> dict[str, str]:
    status = {"context": name, "state": gate.state, "description": phrases.status_text(description)}
    return status | {"target_url": url} if url else status


def job_status(section: Section) -> dict[str, str]:
    gate = section.gate
    return _status(section.job, gate, f"{gate.verdict}: {gate.reason}", section.url)


def required_status(gate: Gate, url: str) -> dict[str, str]:
    return _status(REQUIRED_CONTEXT, gate, f"EvalShift {gate.state}: {gate.reason}", url)


def is_posted(status: Mapping[str, str], listed: Fields) -> bool:
    return all(listed.raw(key) == value for key, value in status.items())


def section_from(status: Fields) -> Section | None:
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
    stamp = int(state != "pending")
    return Section(named[0], named[1], gate, stamp, web_url(status, "target_url"))
