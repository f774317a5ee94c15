"""One suite's result as Markdown. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalshift_ci.errors import ActionError, PlanDenied
from evalshift_ci.render import figures
from evalshift_ci.render.markdown import blocks, code, inert, inert_lines, lines, link, table
from evalshift_ci.results import (
    OVERALL,
    Budget,
    Decision,
    Example,
    Findings,
    Run,
    SuiteResult,
    Verdict,
)

MAX_BUDGET_ROWS = 12
MAX_BLOCKING_ROWS = 10
MAX_SLICE_ROWS = 5
# Characters of each input and output, from the most detail to none.
TEXT_LIMITS = (700, 150, 0)

_CALLOUTS = {
    "pass": "",
    "fail": "",
    "conditional_pass": "The gate passed, with caveats. Read the reason above before merging.",
}
_UNDECIDED = "The gate could not decide. This is not a pass."
_UNGATED = "Nothing gates this PR. Add `migration_policy` to `evalshift.yaml`."


@dataclass(frozen=True)
class Style:
    show_text: bool
    text_limit: int = TEXT_LIMITS[0]


def suite_report(result: SuiteResult, style: Style) -> str:
    findings, run = result.findings, result.findings.run
    if result.gate.verdict is Verdict.SKIPPED:
        return _header(result)
    return blocks(
        _header(result),
        _problem(findings.problem, style) if findings.problem else "",
        _policy(findings),
        _budgets(findings),
        _blocking_regressions(findings),
        _diff(findings),
        _examples(run, style) if run else "",
        _run_facts(findings, run) if run else "",
    )


def _header(result: SuiteResult) -> str:
    findings = result.findings
    regressions = findings.diff.regressions if findings.diff else 0
    return lines(
        f"**Conclusion:** `{result.gate.conclusion}`",
        findings.run_url and f"**Hosted run:** {link('open run', findings.run_url)}",
        findings.run_id and f"**Regressions:** {'unknown' if findings.diff_error else regressions}",
    )


def _problem(problem: ActionError, style: Style) -> str:
    if isinstance(problem, PlanDenied):
        details = [(inert(key), inert(value, 100)) for key, value in problem.details]
        return blocks(
            table(("Plan", "Value"), details) if details else "",
            problem.upgrade_url and f"**Upgrade:** {link('choose a plan', problem.upgrade_url)}",
        )
    evidence = inert_lines(problem.evidence, 1500) if style.show_text else "withheld"
    return lines(
        problem.evidence and f"**Error text:** {evidence}",
        problem.fix and f"**Fix:** {inert(problem.fix)}",
    )


def _policy(findings: Findings) -> str:
    decision = findings.decision
    if decision is None:
        return ""
    fallback = findings.policy_error and (
        f"> The hosted policy check was unavailable: {inert(findings.policy_error, 400)}. "
        "The job fell back to `fail-on: regression` and to the run's own verdict."
    )
    is_own = findings.policy_error or (findings.failure and findings.run)
    heading = "The run's own verdict" if is_own else "Policy decision"
    source = f" (from {code(decision.source)})" if decision.source and not is_own else ""
    why = decision.reason or " ".join(decision.advice)
    callout = _UNGATED if decision.ungated else _CALLOUTS.get(decision.status, _UNDECIDED)
    return blocks(
        fallback,
        lines(f"**{heading}:** {code(decision.status)}{source}", why and f"**Why:** {inert(why)}"),
        f"> {callout}" if callout and not findings.failure else "",
        _slice_note(findings, decision),
    )


def _slice_note(findings: Findings, decision: Decision) -> str:
    check = findings.slices
    if not check or not (check.budgets or check.unmeasured):
        return ""
    notes = []
    whose = "hosted verdict" if findings.run_id and not findings.policy_error else "CLI's verdict"
    if decision.status != "fail" and any(budget.breached for budget in check.budgets):
        notes.append(
            f"This result differs from the {whose}, which counts slice budgets over the whole "
            "suite. The slice rows below count only that slice's examples."
        )
    elif decision.status == "fail" and check.budgets:
        notes.append(
            f"The {whose} counts slice budgets over the whole suite, and its `fail` stands. "
            "The slice rows below count only that slice's examples."
        )
    if check.unmeasured:
        names = ", ".join(map(code, check.unmeasured[:10]))
        notes.append(f"These slices have no examples, or too many that went unscored: {names}.")
    return "> " + " ".join(notes) if notes else ""


def _see_more(findings: Findings) -> str:
    return "see the hosted run" if findings.run_url else "see report.html"


def _budgets(findings: Findings) -> str:
    budgets = list(findings.decision.budgets if findings.decision else ())
    if not budgets:
        return ""
    budgets.sort(key=lambda b: (not b.confirmed_breach, not b.breached, b.unmeasured))
    shown, hidden = budgets[:MAX_BUDGET_ROWS], budgets[MAX_BUDGET_ROWS:]
    failing = sum(budget.breached for budget in hidden)
    of_them = f", {failing} of them failing" if failing else ""
    return blocks(
        "### Policy budgets",
        table(("Budget", "Scope", "Observed", "Allowed", "Result"), map(_budget_row, shown)),
        f"{len(hidden)} more budgets not shown{of_them} — {_see_more(findings)}." if hidden else "",
    )


def _budget_row(budget: Budget) -> Sequence[str]:
    label = figures.budget_label(budget)
    return (
        f"{label} ({code(budget.name)})" if label else inert(budget.name, 80),
        OVERALL if budget.scope == OVERALL else inert(budget.scope, 80),
        figures.observed(budget),
        figures.allowed(budget),
        figures.budget_result(budget),
    )


def _blocking_regressions(findings: Findings) -> str:
    regressions = findings.decision.blocking if findings.decision else ()
    if not regressions:
        return ""
    rows = (
        (
            *(inert(text, 80) for text in (row.prompt, row.evaluator, row.slice, row.severity)),
            figures.number(row.delta),
        )
        for row in regressions[:MAX_BLOCKING_ROWS]
    )
    hidden = len(regressions[MAX_BLOCKING_ROWS:])
    return blocks(
        "### Blocking regressions",
        table(("Prompt", "Evaluator", "Slice", "Severity", "Score delta"), rows),
        f"{hidden} more blocking regressions not shown — {_see_more(findings)}." if hidden else "",
    )


def _diff(findings: Findings) -> str:
    diff = findings.diff
    if findings.diff_error:
        return f"> The baseline diff was unavailable: {inert(findings.diff_error, 400)}."
    if diff is None:
        return findings.run_id and "No compatible baseline run was found on the base branch."
    rows = [
        (inert(name, 80), figures.points(delta))
        for name, delta in diff.regressed_slices[:MAX_SLICE_ROWS]
    ]
    if not diff.slices_complete:
        rows.append(("Some slice figures were unavailable", "n/a"))
    return blocks(
        "### Against the baseline",
        lines(
            diff.url and f"**Diff:** {link('open diff', diff.url)}",
            f"**Pass-rate movement:** {figures.points(diff.pass_rate_delta)}",
        ),
        table(("Slice", "Pass-rate delta"), rows or [("No regressed slices", "0 pts")]),
    )


def _score_change(example: Example) -> str:
    scores = map(figures.number, (example.source_score, example.target_score))
    return f"{' → '.join(scores)} ({example.delta:+.2f})"


def _examples(run: Run, style: Style) -> str:
    if not run.examples:
        return ""
    heading = "### Worst regressed examples"
    if style.show_text and style.text_limit:
        return blocks(heading, *(_example(run, example, style) for example in run.examples))
    rows = ((code(e.id), code(e.evaluator), _score_change(e)) for e in run.examples)
    why = "to fit the comment" if style.show_text else "(`show-examples`)"
    return blocks(
        heading,
        table(("Example", "Evaluator", "Score"), rows),
        f"Inputs and outputs are left out {why}; report.html has them.",
    )


def _example(run: Run, example: Example, style: Style) -> str:
    texts = example.input, example.source_output, example.target_output
    question, *answers = (inert_lines(text, style.text_limit) or "*(empty)*" for text in texts)
    was_clipped = any(len(text.strip()) > style.text_limit for text in texts)
    changes = " ".join(example.tool_changes)
    models = f"Source {code(run.source_model)}", f"Target {code(run.target_model)}"
    return blocks(
        lines(
            f"{code(example.id)} · {code(example.evaluator)} · score {_score_change(example)}",
            f"**Input:** {question}",
            changes and f"**Tool calls:** {inert(changes, style.text_limit)}",
        ),
        table(models, [answers]),
        "The rest of this example is left out; report.html has it." if was_clipped else "",
    )


def _run_facts(findings: Findings, run: Run) -> str:
    spend = run.spend
    failed = [str(tally) for tally in (*run.calls, *run.pairs) if tally.failed]
    return blocks(
        "### This run",
        lines(
            f"**Models:** {code(run.source_model)} → {code(run.target_model)}",
            f"**Cost:** {figures.dollars(spend.live_usd)} spent on {spend.live_calls} live calls; "
            f"{figures.dollars(spend.replayed_usd)} replayed in {spend.replayed_calls} cached "
            "calls. Judge calls are not counted.",
            f"**Errored calls:** {inert('; '.join(failed), 600) or 'none'}",
            f"**Reproduce:** {code(findings.command, 600)}",
        ),
    )
