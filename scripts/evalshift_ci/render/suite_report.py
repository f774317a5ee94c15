"""One suite's result as Markdown: the evidence for its verdict, then the rest, folded. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalshift_ci.errors import ActionError, PlanDenied
from evalshift_ci.render import details, figures
from evalshift_ci.render.markdown import (
    JOINER,
    blocks,
    code,
    diff_block,
    folded,
    inert,
    inert_lines,
    lines,
    link,
    table,
)
from evalshift_ci.results import (
    APPLICATION,
    CheckRow,
    Comparison,
    Evidence,
    Findings,
    Purpose,
    SuiteResult,
    Verdict,
)
from evalshift_ci.scores import WHOLE_ANSWER, Kind, Note
from evalshift_ci.text import counted, first_few

# These are the characters of each input and output, from the most detail to none.
TEXT_LIMITS = (700, 150, 0)
MAX_NOTES = 10
MAX_NAMES = 10
MAX_CHECK_ROWS = 8
DIFF_LINES = 6

SAME_REQUESTS = "This pull request changes nothing that the suite sends."
UNSEEN = "To test a prompt that only your application holds, give the config a `command`."
SERVED_HERE = (
    "The model is at a local address, so no answer was replayed. The program that serves it was "
    "not compared with the base."
)
IDENTICAL = (
    "Every answer is identical to the base's. If some should differ, check that each side runs "
    "its own code."
)
NEW_QUESTION = "This example's question was edited. Give it a new `id` to make it a new example."
_QUIET = (Verdict.PASS, Verdict.SKIPPED)


@dataclass(frozen=True)
class Style:
    show_text: bool
    text_limit: int = TEXT_LIMITS[0]

    @property
    def quotes(self) -> bool:
        return self.show_text and bool(self.text_limit)

    def quote(self, note: Note) -> str:
        quoted = inert(note.quoted, self.text_limit) if self.quotes else ""
        return ": ".join(filter(None, [inert(note.text, 300), quoted]))


def suite_report(result: SuiteResult, style: Style) -> str:
    findings, lead = result.findings, result.leading
    is_quiet = result.gate.verdict in _QUIET
    examples = list(_examples(lead, style)) if lead else []
    if findings.problem and not findings.failure:  # A run with no verdict leads with its error.
        lead, examples = None, ["", *examples]
    edits, (tables, other_tables) = _prompt_edits(findings, style), _tables(result)
    reproduce = findings.command and f"**Reproduce:** {code(findings.command, 600)}"
    diff = details.baseline_diff(findings)
    diff_decides = bool(findings.diff_error or findings.diff) and not (
        is_quiet or findings.decision
    )
    rest = blocks(
        edits if is_quiet else "",
        *other_tables,
        *examples[1:],
        details.policy(findings),
        details.limits(findings),
        "" if diff_decides else diff,
        details.this_run(findings),
        lines(f"**Conclusion:** `{result.gate.conclusion}`", reproduce if is_quiet else ""),
    )
    has_run = findings.comparisons or findings.calls or findings.decision
    return blocks(
        _suite_edits(findings, style),
        _problem(findings.problem, style) if findings.problem else "",
        result.gate.fix and f"**Fix:** {inert(result.gate.fix, 300)}",
        lines(
            *_what_changed(findings, style),
            *(f"⚠️ {inert(text, 400)}" for text in findings.warnings),
        ),
        "" if is_quiet else edits,
        *tables,
        lines(*_names(findings, lead)),
        *examples[:1],
        diff if diff_decides else "",
        details.caveats(findings),
        lines(
            findings.run_url and f"**Hosted run:** {link('open run', findings.run_url)}",
            reproduce if has_run and not is_quiet else "",
        ),
        folded("More examples and details" if examples[1:] else "Details", rest) if has_run else "",
    )


def _suite_edits(findings: Findings, style: Style) -> str:
    notes = findings.change.suite_edits if findings.change else ()
    if not notes:
        return ""
    heading = "> ⚠️ **This pull request edits the suite that judges it.** Check that each is meant:"
    listed = first_few([JOINER + style.quote(note) for note in notes], MAX_NOTES, "\n> - ")
    return f"{heading}\n> - {listed}"


def _problem(problem: ActionError, style: Style) -> str:
    if isinstance(problem, PlanDenied):
        facts = [(inert(key), inert(value, 100)) for key, value in problem.details]
        return blocks(
            table(("Plan", "Value"), facts) if facts else "",
            problem.upgrade_url and f"**Upgrade:** {link('choose a plan', problem.upgrade_url)}",
        )
    evidence = inert_lines(problem.evidence, 1500) if style.show_text else "withheld"
    return lines(
        problem.evidence and f"**Error text:** {evidence}",
        problem.fix and f"**Fix:** {inert_lines(problem.fix, 2000)}",
    )


def _what_changed(findings: Findings, style: Style) -> Iterator[str]:
    if change := findings.change:
        edits = [inert(note.text, 200) for note in (*change.sent, *change.added)]
        edits += [first_few(list(map(code, change.files)), MAX_NOTES)] * bool(change.files)
        if edits:
            yield f"**Changed since {code(change.base[:7])}:** {first_few(edits, MAX_NOTES, '; ')}."
        is_explained = findings.served_here or change.untested or change.has_command
        if change.sends_the_same and not is_explained:
            # With no comparison, the verdict's reason has said the first half.
            yield f"{SAME_REQUESTS} {UNSEEN}" if findings.comparisons else UNSEEN
        for title, notes in (("Left out", change.left_out), ("Not tested", change.untested)):
            if notes:
                yield f"**{title}:** {first_few(list(map(style.quote, notes)), MAX_NOTES, '; ')}."
    if findings.served_here:
        yield SERVED_HERE


def _prompt_edits(findings: Findings, style: Style) -> str:
    if not (findings.change and style.quotes):
        return ""
    edited = [line for note in findings.change.sent for line in note.quoted.splitlines()]
    rest = [f"… {len(edited) - DIFF_LINES} more lines"] * (len(edited) > DIFF_LINES)
    return diff_block([*edited[:DIFF_LINES], *rest], 200) if edited else ""


def _tables(result: SuiteResult) -> tuple[list[str], list[str]]:
    """The comparisons that have something to say, and those that can be folded."""
    changed = {comparison.models for comparison in result.findings.changes}
    shown, rest = list[str](), list[str]()
    for comparison, gate in zip(result.findings.comparisons, result.gates, strict=False):
        if comparison is result.leading:
            shown.insert(0, _check_table(comparison))
        # A model that the pull request brings in as the target makes the two checks one.
        elif comparison.purpose is not Purpose.MIGRATION or comparison.models not in changed:
            is_quiet = not (gate and gate.verdict not in _QUIET) and not comparison.worse
            is_folded = (is_quiet or result.gate.blocks) and comparison.purpose is not Purpose.ADDED
            (rest if is_folded else shown).append(_check_table(comparison))
    return shown, rest


def _sides(comparison: Comparison) -> tuple[str, ...]:
    before, after = ("" if it == APPLICATION else f", {code(it)}" for it in comparison.models)
    return {
        Purpose.MIGRATION: (f"Source{before}", f"Target{after}"),
        Purpose.CHANGE: (f"Base{before}", f"This pull request{after}"),
        Purpose.ADDED: (f"New examples{after}",),
    }.get(comparison.purpose, (f"Answers{after}",))


def _check_table(comparison: Comparison) -> str:
    has_two_sides = comparison.purpose.has_two_sides
    has_prompts = len({row.prompt for row in comparison.rows}) > 1

    def cells(row: CheckRow) -> Sequence[str]:
        title = inert(row.check.title, 120) + ("" if row.check.blocking else " (advisory)")
        *passed, total = row.passing
        rates = [f"{number} of {total} ({figures.percent(number / total)})" for number in passed]
        if row.check.kind is not Kind.PASS_FAIL:
            rates = ["", ""]
        named = f"{title}, for {code(row.prompt)}" if has_prompts else title
        return (
            (named, *rates, str(row.worse), str(row.better)) if has_two_sides else (named, rates[1])
        )

    rows = [
        row
        for row in comparison.rows
        if row.check is not WHOLE_ANSWER or min(row.passing) < row.passing.total
    ]
    rows.sort(key=lambda row: (not row.check.blocking, row.better - row.worse))
    header = "A good answer", *_sides(comparison), *("Worse", "Better") * has_two_sides
    rest = (
        f"{counted(len(rows) - MAX_CHECK_ROWS, 'more check')}, none worse than these, are left out."
    )
    if not rows:
        return ""
    return blocks(
        table(header, map(cells, rows[:MAX_CHECK_ROWS])), rest * (len(rows) > MAX_CHECK_ROWS)
    )


def _names(findings: Findings, lead: Comparison | None) -> Iterator[str]:
    """Which examples moved against the base, or else in the comparison that decided."""
    is_own = lead and lead.purpose is not Purpose.CHANGE and (lead.worse or not findings.changes)
    chosen = [lead] if lead and is_own else findings.changes
    alone = [it for it in findings.comparisons if it.purpose is Purpose.ADDED or it is lead]
    groups = {
        "Worse": [name for it in chosen for name in it.worse],
        "Worse at first, but not when asked again": [
            name for it in chosen for name in it.by_chance
        ],
        "Better": [name for it in chosen for name in it.better],
        "Failing": [name for it in alone if not it.purpose.has_two_sides for name in it.failing],
    }
    for title, names in groups.items() if lead else ():
        if names:
            yield f"**{title}:** {first_few(list(map(code, dict.fromkeys(names))), MAX_NAMES)}"
    if lead and lead.purpose is Purpose.CHANGE and lead.compared:
        changed = f"{lead.changed_answers} of {counted(lead.compared, 'answer')} changed."
        is_suspect = not lead.changed_answers and lead.models == (APPLICATION, APPLICATION)
        yield IDENTICAL if is_suspect else changed


def _examples(comparison: Comparison, style: Style) -> Iterator[str]:
    if style.quotes:
        shown = comparison.evidence or filter(None, [comparison.sample])
        yield from (_example(comparison, it, style) for it in shown)
    elif comparison.evidence:
        rows = ((code(it.id), style.quote(it.reason)) for it in comparison.evidence)
        why = "to fit the comment" if style.show_text else "(`show-examples`)"
        yield blocks(
            table(("Example", "Why"), rows),
            NEW_QUESTION * any(it.is_new_question for it in comparison.evidence),
            f"Inputs and outputs are left out {why}; report.html has them.",
        )


def _example(comparison: Comparison, example: Evidence, style: Style) -> str:
    texts = example.input, example.before, example.after
    question, *answers = (inert_lines(text, style.text_limit) or "*(empty)*" for text in texts)
    was_clipped = any(len(text.strip()) > style.text_limit for text in texts)
    is_sample, sides = not comparison.evidence, _sides(comparison)
    title = "One that changed" if is_sample else "Example"
    description = example.description and f" · {inert(example.description, 200)}"
    return blocks(
        lines(
            f"**{title}:** {code(example.id)}{description}",
            f"**Input:** {question}",
            "" if is_sample else f"**Why:** {style.quote(example.reason)}",
            NEW_QUESTION * (example.is_new_question and not is_sample),
        ),
        table(sides, [answers[-len(sides) :]]),
        "The rest of this example is left out; report.html has it." if was_clipped else "",
    )
