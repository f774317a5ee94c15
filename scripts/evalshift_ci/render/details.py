"""The parts of a suite's report that are mostly folded: verdicts, limits and costs. Pure."""

from collections.abc import Sequence

from evalshift_ci.render import figures
from evalshift_ci.render.markdown import blocks, code, inert, lines, link, table
from evalshift_ci.results import (
    CALL_BUDGETS,
    COST,
    LATENCY,
    OVERALL,
    Budget,
    Comparison,
    Findings,
    Spend,
)
from evalshift_ci.rule import Outcome, Ruling, Scope
from evalshift_ci.scores import WHOLE_ANSWER
from evalshift_ci.text import counted

MAX_BUDGET_ROWS = 12
MAX_BLOCKING_ROWS = 10
MAX_SLICE_ROWS = 5
MAX_TESTS = 5

_CALLOUTS = {
    "pass": "",
    "fail": "",
    "conditional_pass": "The gate passed, with caveats. Read the reason above before merging.",
}
_UNDECIDED = "The gate could not decide. This is not a pass."


def caveats(findings: Findings) -> str:
    """Why the verdict is not the one that the CLI or hosted EvalShift gave."""
    decision, notes = findings.decision, []
    if findings.policy_error:
        notes.append(
            f"The hosted policy check was unavailable: {inert(findings.policy_error, 400)}. "
            "The job fell back to `fail-on: regression` and to the run's own verdict."
        )
    if decision and decision.differs:
        whose = "Hosted EvalShift" if findings.run_id and not findings.policy_error else "The CLI"
        why = inert(decision.differs, 400)
        notes.append(f"{whose} gave the migration {code(decision.status)}, but {why}.")
    if decision and decision.ungated:
        what = "the migration" if findings.changes else "this PR"
        notes.append(f"Nothing gates {what}. Add `migration_policy` to `evalshift.yaml`.")
    return blocks(*(f"> {note}" for note in notes))


def policy(findings: Findings) -> str:
    decision = findings.decision
    if decision is None:
        return ""
    is_own = findings.policy_error or (findings.failure and findings.recorded)
    heading = "The run's own verdict" if is_own else "Policy decision"
    source = f" (from {code(decision.source)})" if decision.source and not is_own else ""
    why = figures.reason_of(decision) or figures.why(decision)
    callout = (
        "" if decision.ungated or decision.differs else _CALLOUTS.get(decision.status, _UNDECIDED)
    )
    return blocks(
        "### The migration check",
        "It compares the source model with the target, on the same prompts.",
        lines(f"**{heading}:** {code(decision.status)}{source}", why and f"**Why:** {inert(why)}"),
        f"> {callout}" if callout and not findings.failure else "",
    )


def limits(findings: Findings) -> str:
    """The migration's limits, without those that measure nothing here."""
    if (decision := findings.decision) is None:
        return ""
    see_more = "see the hosted run" if findings.run_url else "see report.html"
    rows = sorted(
        filter(_says_something, decision.budgets),
        key=lambda b: (not b.confirmed_breach, not b.breached),
    )
    header = "Limit", "Scope", "Observed", "Allowed", "Result"
    parts = [
        "### The migration's limits",
        table(header, map(_budget_row, rows[:MAX_BUDGET_ROWS])),
    ] * bool(rows)
    if hidden := rows[MAX_BUDGET_ROWS:]:
        failing = sum(budget.breached for budget in hidden)
        of_them = f", {failing} of them failing" if failing else ""
        parts.append(f"{len(hidden)} more limits not shown{of_them} — {see_more}.")
    unmeasured = (row for row in decision.budgets if row.name in CALL_BUDGETS and row.unmeasured)
    if names := ", ".join(dict.fromkeys(figures.budget_label(row).lower() for row in unmeasured)):
        parts.append(f"Not measured: {names}.")
    titles = {row.check.name: row.check.title for it in findings.comparisons for row in it.rows}
    drops = [
        (
            *(
                inert(text, 80)
                for text in (r.prompt, titles.get(r.evaluator, r.evaluator), r.slice, r.severity)
            ),
            figures.number(r.delta),
        )
        for r in decision.blocking[:MAX_BLOCKING_ROWS]
    ]
    if drops:
        columns = "Prompt", "Check", "Slice", "Severity", "Change in the mean score"
        parts += ["### Blocking regressions", table(columns, drops)]
    if more := len(decision.blocking[MAX_BLOCKING_ROWS:]):
        parts.append(f"{more} more blocking regressions not shown — {see_more}.")
    return blocks(*parts)


def _says_something(budget: Budget) -> bool:
    """The CLI's count of critical regressions is 0 even beside one, as no evaluator feeds it."""
    is_idle = budget.name == "max_critical_regressions" and not budget.observed
    return budget.breached or not (budget.unmeasured or is_idle)


def _budget_row(budget: Budget) -> Sequence[str]:
    label = figures.budget_label(budget)
    return (
        f"{label} ({code(budget.name)})" if label else inert(budget.name, 80),
        OVERALL if budget.scope == OVERALL else inert(budget.scope, 80),
        figures.observed(budget),
        figures.allowed(budget),
        figures.budget_result(budget),
    )


def baseline_diff(findings: Findings) -> str:
    diff = findings.diff
    if findings.diff_error:
        why = f"> The baseline diff was unavailable: {inert(findings.diff_error, 400)}."
        return blocks("**Regressions:** unknown", why)
    if diff is None:
        return findings.run_id and "No compatible baseline run was found on the base branch."
    rows = [
        (inert(name, 80), figures.points(delta))
        for name, delta in diff.regressed_slices[:MAX_SLICE_ROWS]
    ]
    if not diff.slices_complete:
        rows.append(("Some slice figures were unavailable", "n/a"))
    return blocks(
        "### Against the hosted baseline",
        lines(
            f"**Regressions:** {diff.regressions}",
            diff.url and f"**Diff:** {link('open diff', diff.url)}",
            f"**Pass-rate movement:** {figures.points(diff.pass_rate_delta)}",
        ),
        table(("Slice", "Pass-rate delta"), rows or [("No regressed slices", "0 pts")]),
    )


def _tests(comparison: Comparison) -> list[str]:
    tested = [
        it for it in comparison.rulings if it.counts.losses and not it.group.check.is_assertion
    ]
    # A whole answer is tested beside every other check, and would mostly repeat it.
    tested = [it for it in tested if it.group.check is not WHOLE_ANSWER] or tested
    # Of the ways to count the same examples, the one with the worst outcome is shown.
    shown: dict[object, Ruling] = {}
    for ruling in sorted(tested, key=lambda it: -it.outcome):
        shown.setdefault((ruling.group.check, ruling.group.prompt, ruling.group.tag), ruling)
    return list(map(_test, shown.values()))[:MAX_TESTS]


def _test(ruling: Ruling) -> str:
    group, counts = ruling.group, ruling.counts
    where = ", ".join([inert(group.check.title, 80), code(group.prompt)])
    where += f", {code(group.tag)}" if group.tag else ""
    where += ", without the new examples" * (group.scope is Scope.KEPT)
    needs = f"under {ruling.bar:.2g} proves a drop"
    if ruling.outcome is Outcome.WORSE and counts.chance >= ruling.bar:
        needs = "each is confirmed by its own asks"
        needs = "losing every example fails whatever p is" if counts.is_total else needs
    return (
        f"**Sign test** ({where}): {counts.losses} lost and {counts.wins} won in "
        f"{counted(counts.asks, 'ask')}; p = {counts.chance:.2g}, and {needs}."
    )


def _usage(comparison: Comparison) -> str:
    cost, latency = comparison.usage[COST], comparison.usage[LATENCY]
    priced = f"${cost.before:.6f} → ${cost.after:.6f}" if cost.comparable else "not measured"
    return (
        f"**A call, base → pull request** ({code(comparison.models[1])}): cost {priced}, median "
        f"latency {latency.before:g} → {latency.after:g} ms. These do not gate."
    )


def cost(spend: Spend) -> str:
    """Plain text."""
    calls = f"{figures.dollars(spend.live_usd)} spent on {counted(spend.live_calls, 'live call')}"
    runs = f"not measured for {counted(spend.commands, 'run')} of the application"
    spent = [calls] * bool(spend.live_calls or not spend.commands) + [runs] * bool(spend.commands)
    saved = f" worth {figures.dollars(spend.replayed_usd)}" if spend.replayed_usd else ""
    return f"{'; '.join(spent)}; {counted(spend.replayed_calls, 'answer')}{saved} replayed."


def this_run(findings: Findings) -> str:
    comparisons = findings.comparisons
    tallies = [*findings.calls, *(tally for c in comparisons for tally in c.tallies)]
    failed = dict.fromkeys(str(tally) for tally in tallies if tally.failed)
    asked_again = sum(comparison.asked_again for comparison in comparisons)
    return blocks(
        "### This run",
        lines(
            f"**Asked again:** {counted(asked_again, 'example')}." if asked_again else "",
            *(test for comparison in comparisons for test in _tests(comparison)),
            *(_usage(c) for c in findings.changes if c.usage),
            f"**Cost:** {cost(findings.spend)}",
            f"**No result:** {inert('; '.join(failed), 600)}" if failed else "",
        ),
    )
