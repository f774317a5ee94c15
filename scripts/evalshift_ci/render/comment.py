"""The one comment that all jobs share: a row for each, and the reports of those in trouble.

The rows come from the commit's statuses. Hidden lines say what the comment was made from and
where each report ends. Text from outside never starts a line, so it cannot forge them.
"""

from collections.abc import Mapping, Sequence

from evalshift_ci.remote.comments import MARKER, key
from evalshift_ci.render import figures
from evalshift_ci.render.markdown import blocks, code, inert, lines, link, size, table
from evalshift_ci.results import Gate, JobResult, Verdict

COMMENT_LIMIT = 65_536
HEADLINE_ROOM = 6_000
TABLE_ROOM = 30_000

REFUSED = "GitHub refused the full report. It is in the job summary."


def _has_report(job: JobResult, jobs: Sequence[JobResult]) -> bool:
    quiet = Verdict.PASS, Verdict.SKIPPED, Verdict.RUNNING
    return len(jobs) == 1 or job.gate.verdict not in quiet


def room_for(own: JobResult, jobs: Sequence[JobResult]) -> int:
    """An equal share with the jobs that are no better off."""
    rivals = sum(_has_report(j, jobs) and j.gate.blocks >= own.gate.blocks for j in jobs)
    return (COMMENT_LIMIT - HEADLINE_ROOM - size(_table(jobs))) // max(rivals, 1) - 700


def headline(gate: Gate, commit: str, url: str = "", ran: bool = True) -> str:
    title = f"EvalShift regression check: {figures.verdict(gate)}"
    return f"## {title if ran or gate.state != 'error' else 'EvalShift did not run'}\n" + lines(
        f"**Reason:** {inert(gate.reason, 500)}",
        f"**Commit:** {code(commit[:7])}" + (url and f" · {link('job summary', url)}"),
    )


def write_comment(
    head: str, commit: str, own: JobResult, jobs: Sequence[JobResult], reports: Mapping[str, str]
) -> str:
    conclusion = "failure" if any(job.gate.blocks for job in jobs) else "success"
    run = f"{own.attempt.run}/{own.attempt.number}"
    state = f"<!-- evalshift:v2 commit={commit} run={run} {conclusion} rows={key(*jobs)} -->"
    parts = [f"{MARKER}\n{head}", _table(jobs)]
    for job in _worst_first(jobs):
        if _has_report(job, jobs) and (report := reports.get(key(job))):
            part = blocks(f"<!-- evalshift:report {key(job)} -->", report, "<!-- evalshift:end -->")
            title = f"## {code(job.label)}: {figures.verdict(job.gate)}" if len(jobs) > 1 else ""
            if size(blocks(*parts, title, part, state)) < COMMENT_LIMIT:
                parts += [title, part]
    return blocks(*parts, state) + "\n"


def _worst_first(jobs: Sequence[JobResult]) -> list[JobResult]:
    by_name = sorted(jobs, key=lambda job: job.name)
    return sorted(by_name, key=lambda job: job.gate.severity, reverse=True)


def _table(jobs: Sequence[JobResult]) -> str:
    if len(jobs) == 1:
        return ""
    rows, room = [], TABLE_ROOM
    for job in _worst_first(jobs):
        row = (
            code(job.label),
            figures.verdict(job.gate),
            "" if job.gate.verdict is Verdict.PASS else inert(job.gate.reason, 140),
            job.url and link("summary", job.url),
        )
        if (room := room - size(" | ".join(row)) - 5) < 0:
            break
        rows.append(row)
    rest = len(jobs) - len(rows)
    note = f"{rest} more jobs, none worse than these, are left out to fit." if rest else ""
    return blocks(table(("Job", "Result", "Why", "Details"), rows), note)
