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
from evalshift_ci.results import Check, Comparison, Example, Findings, Note, SuiteResult, Verdict

# Characters of each input and output, from the most detail to none.
TEXT_LIMITS = (700, 150, 0)
MAX_NOTES = 10
MAX_RATES = 4
DIFF_LINES = 6

SAME_REQUESTS = "This pull request changes nothing that the suite sends."
UNSEEN = "The suite does not see a prompt that only the application holds."
SERVED_HERE = (
    "The model is served on the runner, so its answers were measured live. That program itself "
    "was not compared with the base."
)
_QUIET = (Verdict.PASS, Verdict.SKIPPED)


@dataclass(frozen=True)
class Style:
    show_text: bool
    text_limit: int = TEXT_LIMITS[0]

    def quote(self, note: Note) -> str:
        shown = self.show_text and self.text_limit and note.quoted
        return inert(note.text, 300) + (f": {inert(note.quoted, self.text_limit)}" if shown else "")


def suite_report(result: SuiteResult, style: Style) -> str:
    findings, lead = result.findings, result.leading
    is_quiet = result.gate.verdict in _QUIET
    examples = list(_examples(lead, style)) if lead else []
    shown = 0 if is_quiet or (findings.problem and not findings.failure) else 1
    edits = _prompt_edits(findings, style)
    reproduce = findings.command and f"**Reproduce:** {code(findings.command, 600)}"
    diff = details.baseline_diff(findings)
    diff_decides = bool(findings.diff_error or findings.diff) and not (
        is_quiet or findings.decision
    )
    rest = blocks(
        edits if is_quiet else "",
        *examples[shown:],
        details.policy(findings),
        details.budgets(findings),
        "" if diff_decides else diff,
        details.this_run(findings),
        lines(f"**Conclusion:** `{result.gate.conclusion}`", reproduce if is_quiet else ""),
    )
    has_run = findings.comparisons or findings.calls or findings.decision
    return blocks(
        _yardstick(findings, style),
        _problem(findings.problem, style) if findings.problem else "",
        lines(*_what_changed(findings), *(f"⚠️ {inert(text, 400)}" for text in findings.warnings)),
        "" if is_quiet else edits,
        _comparisons(findings),
        *examples[:shown],
        diff if diff_decides else "",
        details.caveats(findings),
        lines(
            *([] if is_quiet else _rechecks(findings)),
            findings.run_url and f"**Hosted run:** {link('open run', findings.run_url)}",
            reproduce if has_run and not is_quiet else "",
        ),
        folded(_title_of_rest(len(examples[shown:]), findings), rest) if has_run else "",
    )


def _title_of_rest(examples: int, findings: Findings) -> str:
    title = "More examples, budgets and costs" if examples else "Budgets and costs"
    asked = sum(c.recheck.asked for c in findings.comparisons if c.recheck)
    return f"{title}; {asked} asked again" if asked else title


def _listed(items: Sequence[str], separator: str) -> str:
    rest = [f"and {len(items) - MAX_NOTES} more"] * (len(items) > MAX_NOTES)
    return separator.join([*items[:MAX_NOTES], *rest])


def _yardstick(findings: Findings, style: Style) -> str:
    notes = findings.change.yardstick if findings.change else ()
    if not notes:
        return ""
    heading = "> ⚠️ **This pull request changes the yardstick.** Check that each is meant:\n> - "
    return heading + _listed([JOINER + style.quote(note) for note in notes], "\n> - ")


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
        problem.fix and f"**Fix:** {inert(problem.fix)}",
    )


def _what_changed(findings: Findings) -> Iterator[str]:
    if change := findings.change:
        edits = [inert(text, 200) for text in (*(n.text for n in change.sent), *change.added)]
        said = (
            f"**Changed since {code(change.base[:7])}:** {_listed(edits, '; ')}." if edits else ""
        )
        # With no comparison, the verdict's reason has said it.
        same = SAME_REQUESTS if findings.comparisons else ""
        is_unseen = change.sends_the_same and not findings.served_here
        yield " ".join(filter(None, [said, *([same, UNSEEN] if is_unseen else [])]))
        if change.left_out:
            reasons = [inert(why, 300) for why in change.left_out]
            yield f"**Not compared:** {_listed(reasons, '; ')}."
    if findings.served_here:
        yield SERVED_HERE


def _prompt_edits(findings: Findings, style: Style) -> str:
    if not (findings.change and style.show_text and style.text_limit):
        return ""
    edited = [line for note in findings.change.sent for line in note.quoted.splitlines()]
    rest = [f"… {len(edited) - DIFF_LINES} more lines"] * (len(edited) > DIFF_LINES)
    return diff_block([*edited[:DIFF_LINES], *rest], 200) if edited else ""


def _sides(comparison: Comparison) -> tuple[str, str]:
    before, after = map(code, comparison.models)
    if comparison.check is Check.MIGRATION:
        return f"Source {before}", f"Target {after}"
    return f"Base, {before}", f"This pull request, {after}"


def _comparisons(findings: Findings) -> str:
    # A model that the pull request brings in as the target makes the two checks one.
    changed = {comparison.models for comparison in findings.changes}
    rows = [
        _comparison_row(comparison)
        for comparison in sorted(findings.comparisons, key=lambda c: c.check is not Check.CHANGE)
        if comparison.check is not Check.MIGRATION or comparison.models not in changed
    ]
    return table(("Compared", "Worse", "Better", "Pass rate"), rows) if rows else ""


def _comparison_row(comparison: Comparison) -> Sequence[str]:
    before, after = map(code, comparison.models)
    is_alone = comparison.check is Check.ALONE
    rates = [
        f"{code(rate.evaluator)} "
        + ("" if is_alone else f"{figures.percent(rate.before / rate.total)} → ")
        + figures.percent(rate.after / rate.total)
        for rate in sorted(comparison.pass_rates, key=lambda r: (r.after - r.before) / r.total)
    ]
    rest = [f"{len(rates) - MAX_RATES} more below"] * (len(rates) > MAX_RATES)
    shown = ", ".join([*rates[:MAX_RATES], *rest])
    if is_alone:
        return f"{after} by itself", "", "", shown
    models = after if before == after else f"{before} → {after}"
    title = "Migration" if comparison.check is Check.MIGRATION else "Base → pull request"
    worse = f"{len(comparison.worse)} of {comparison.compared}"
    return f"{title}, {models}", worse, str(comparison.better), shown


def _rechecks(findings: Findings) -> Iterator[str]:
    for comparison in findings.comparisons:
        if comparison.recheck:
            yield details.recheck(comparison, comparison.recheck)


def _examples(comparison: Comparison, style: Style) -> Iterator[str]:
    if style.show_text and style.text_limit:
        yield from (_example(comparison, example, style) for example in comparison.examples)
    elif comparison.examples:
        rows = ((code(e.id), code(e.evaluator), style.quote(e.rule)) for e in comparison.examples)
        why = "to fit the comment" if style.show_text else "(`show-examples`)"
        yield blocks(
            table(("Example", "Evaluator", "Why"), rows),
            f"Inputs and outputs are left out {why}; report.html has them.",
        )


def _example(comparison: Comparison, example: Example, style: Style) -> str:
    texts = example.input, example.before, example.after
    question, *answers = (inert_lines(text, style.text_limit) or "*(empty)*" for text in texts)
    was_clipped = any(len(text.strip()) > style.text_limit for text in texts)
    scores = " → ".join(map(figures.number, (example.before_score, example.after_score)))
    first = int(comparison.check is Check.ALONE)
    return blocks(
        lines(
            f"{code(example.id)} · {code(example.evaluator)} · score {scores}",
            f"**Rule:** {style.quote(example.rule)}",
            f"**Input:** {question}",
        ),
        table(_sides(comparison)[first:], [answers[first:]]),
        "The rest of this example is left out; report.html has it." if was_clipped else "",
    )
