"""The one comment that all jobs share: a headline, and a section for each job. Pure.

Hidden lines record the commit and each section's verdict, so that any job can rebuild the
comment from the one it finds. Text from outside never starts a line, so it cannot forge them.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from support import phrases
from support.fields import Fields
from support.markdown import blocks, clip, code, inert, lines, link, size
from support.report import Report
from support.results import Gate, Verdict

MARKER = "<!-- evalshift:comment -->"
COMMENT_LIMIT = 65_536
# The headline and a section's own lines, at their longest.
FRAME_ROOM = 9_000

_BOARD = re.compile(r"^<!-- evalshift:v1 commit=(\w*) run=(\d{1,20}) -->$", re.MULTILINE)
_SECTION = re.compile(
    r"^<!-- evalshift:job ([\w=-]+) -->$.*?^<!-- evalshift:overview -->$(.*?)"
    r"^<!-- evalshift:detail -->$(.*?)^<!-- evalshift:end -->$",
    re.MULTILINE | re.DOTALL,
)
_LEFT_OUT = "The details are left out to fit; see the job summary."
_REASON_LIMIT = 500
_WRITING_MILLISECONDS = 30_000


@dataclass(frozen=True)
class Section:
    """One job's result, stamped with the time, or with 0 if it is made from the job's status."""

    job: str
    label: str
    gate: Gate
    stamp: int
    url: str = ""
    ran: bool = True
    report: Report = field(default_factory=Report)


@dataclass(frozen=True)
class Board:
    commit: str
    run_number: int
    sections: Mapping[str, Section]

    def with_sections(self, sections: Iterable[Section]) -> "Board":
        merged = dict(self.sections)
        for section in sections:
            if section.job not in merged or section.stamp > merged[section.job].stamp:
                merged[section.job] = section
        return replace(self, sections=merged)

    def joined_with(self, found: "Board", own: Section) -> "Board":
        """With the other jobs' sections from the comment, if that is about the same commit."""
        others = (section for section in found.sections.values() if section.job != own.job)
        return self.with_sections(others) if found.commit == self.commit else self

    def corrected_by(self, from_statuses: Iterable[Section]) -> "Board":
        """A job sets its status first, so a section that disagrees is from an earlier attempt."""
        news = {job.job: job for job in from_statuses if not self._agrees_with(job)}
        return replace(self, sections={**self.sections, **news})

    def _agrees_with(self, section: Section) -> bool:
        known = self.sections.get(section.job)
        return known is not None and known.gate.severity == section.gate.severity

    def is_outdated(self, found: "Board", head: str) -> bool:
        """Whether the comment belongs to a newer commit. `head` is empty when it is unknown."""
        is_newer = found.commit != self.commit and found.run_number > self.run_number
        if head in ("", self.commit):
            return is_newer and not head
        # A push cancels the job before it, whose error still has to replace an older green.
        replaces_older = self.gate.verdict is Verdict.ERROR and found.sections and not is_newer
        return found.commit == head or not replaces_older

    def may_be_rewritten(self, own: Section) -> bool:
        """By a job that has just finished. One still running has yet to read the comment."""
        return any(
            section.gate.verdict is not Verdict.RUNNING
            and not 0 < section.stamp < own.stamp - _WRITING_MILLISECONDS
            for section in self.sections.values()
            if section.job != own.job
        )

    def text_to_replace(self, found: "Board", from_statuses: Iterable[Section]) -> str:
        """The comment to write, or nothing if the one that was found will do."""
        text = self.corrected_by(from_statuses).comment()
        return "" if found._shows(parse_board(text)) else text

    def _shows(self, other: "Board") -> bool:
        """Whether this board has each of the other's sections, or a newer one."""
        return self.commit == other.commit and all(
            self._agrees_with(section) and self.sections[job].stamp >= section.stamp
            for job, section in other.sections.items()
        )

    @property
    def gate(self) -> Gate:
        sections = self._worst_first()
        return phrases.combine([(section.label, section.gate) for section in sections], "job")

    def _worst_first(self) -> list[Section]:
        by_name = sorted(self.sections.values(), key=lambda section: (section.label, section.job))
        return sorted(by_name, key=lambda section: section.gate.severity, reverse=True)

    def summary(self) -> str:
        """A lone job's report, without the hidden lines."""
        (section,) = self.sections.values()
        return blocks(self._headline(), section.report.overview, section.report.detail)

    def comment(self) -> str:
        state = f"<!-- evalshift:v1 commit={self.commit} run={self.run_number} -->"
        head = blocks(f"{MARKER}\n{self._headline()}", state)
        sections = self._worst_first()
        texts = [_render(section, titled=len(sections) > 1) for section in sections]
        excess = size(head) + sum(size(text) + 2 for text in texts) + 500 - COMMENT_LIMIT
        for keeps_overview in (True, False):
            for index in reversed(range(len(sections))):
                report = sections[index].report
                if excess > 0 and (report.overview or report.detail):
                    cut = Report(report.overview if keeps_overview else "", _LEFT_OUT)
                    text = _render(replace(sections[index], report=cut), len(sections) > 1)
                    excess -= size(texts[index]) - size(text)
                    texts[index] = text
        counted: Counter[str] = Counter()
        while excess > 0:
            excess -= size(texts.pop()) + 2
            counted[phrases.verdict(sections[len(texts)].gate)] += 1
        rest = "; ".join(f"{count} {verdict}" for verdict, count in counted.items())
        return blocks(head, *texts, rest and f"More jobs, left out to fit: {rest}.") + "\n"

    def _headline(self) -> str:
        gate, sections = self.gate, list(self.sections.values())
        title = f"EvalShift regression check: {phrases.verdict(gate)}"
        if gate.blocks and not any(section.ran for section in sections):
            title = "EvalShift did not run"
        url = sections[0].url if len(sections) == 1 else ""
        return f"## {title}\n" + lines(
            f"**Reason:** {inert(gate.reason, _REASON_LIMIT)}",
            f"**Commit:** {code(self.commit[:7])}" + (url and f" · {link('job log', url)}"),
        )


def room_for(own: Section, siblings: Iterable[Section]) -> int:
    """An equal share with the jobs that are no better off. Better ones are trimmed first."""
    rivals = sum(job.gate.blocks or not own.gate.blocks for job in siblings)
    return (COMMENT_LIMIT - FRAME_ROOM) // (rivals + 1)


def _render(section: Section, titled: bool) -> str:
    gate = section.gate
    stored = {
        "job": section.job,
        "label": section.label,
        "verdict": gate.verdict,
        "blocks": gate.blocks,
        "reason": clip(gate.reason, _REASON_LIMIT),
        "stamp": section.stamp,
        "url": section.url,
        "ran": section.ran,
    }
    encoded = json.dumps(stored, ensure_ascii=False).encode(errors="replace")
    title = blocks(
        f"## {code(section.label)}: {phrases.verdict(gate)}",
        f"**Reason:** {inert(gate.reason, _REASON_LIMIT)}"
        + (section.url and f" · {link('job log', section.url)}"),
    )
    return blocks(
        f"<!-- evalshift:job {base64.urlsafe_b64encode(encoded).decode()} -->",
        title if titled else "",
        "<!-- evalshift:overview -->",
        section.report.overview,
        "<!-- evalshift:detail -->",
        section.report.detail,
        "<!-- evalshift:end -->",
    )


def parse_board(body: str) -> Board:
    """A comment with no hidden state, such as one from 0.6.0, is an empty board of no commit."""
    body = body.replace("\r\n", "\n")  # as the web editor saves it
    state = _BOARD.search(body)
    if not state:
        return Board("", 0, {})
    sections = filter(None, (_parse_section(*found) for found in _SECTION.findall(body)))
    return Board(state[1], int(state[2]), {}).with_sections(sections)


def _parse_section(encoded: str, overview: str, detail: str) -> Section | None:
    try:
        stored = Fields(json.loads(base64.urlsafe_b64decode(encoded)))
        verdict = Verdict(stored.raw("verdict"))
    except ValueError:
        return None
    return Section(
        job=stored.raw("job"),
        label=stored.raw("label"),
        gate=Gate(verdict, bool(stored.flag("blocks")), stored.raw("reason")),
        stamp=stored.count("stamp") or 0,
        url=stored.raw("url"),
        ran=stored.flag("ran") is not False,
        report=Report(overview.strip("\n"), detail.strip("\n")),
    )
