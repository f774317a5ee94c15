"""The parts of a suite's report that are mostly folded: verdicts, budgets and costs. Pure."""

from collections.abc import Iterator, Sequence

from evalshift_ci.render import figures
from evalshift_ci.render.markdown import blocks, code, inert, lines, link, table
from evalshift_ci.results import (
    COST,
    LATENCY,
    OVERALL,
    Budget,
    Check,
    Comparison,
    Decision,
    Findings,
    Recheck,
)

MAX_BUDGET_ROWS = 12
MAX_BLOCKING_ROWS = 10
MAX_SLICE_ROWS = 5
MAX_UNSTABLE = 10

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
    why = decision.reason or " ".join(decision.advice)
    callout = (
        "" if decision.ungated or decision.differs else _CALLOUTS.get(decision.status, _UNDECIDED)
    )
    return blocks(
        "### The migration check",
        "It compares the source model with the target, on the same prompts.",
        lines(f"**{heading}:** {code(decision.status)}{source}", why and f"**Why:** {inert(why)}"),
        f"> {callout}" if callout and not findings.failure else "",
    )


def budgets(findings: Findings) -> str:
    parts: list[str] = []
    if findings.decision:
        parts += _decision("Policy budgets", findings.decision, findings)
    for comparison in findings.changes:
        if comparison.decision:
            title = f"Budgets against the base, {code(comparison.models[1])}"
            parts += _decision(title, comparison.decision, findings)
    return blocks(*parts)


def _decision(title: str, decision: Decision, findings: Findings) -> Iterator[str]:
    see_more = "see the hosted run" if findings.run_url else "see report.html"
    rows = sorted(
        decision.budgets, key=lambda b: (not b.confirmed_breach, not b.breached, b.unmeasured)
    )
    if rows:
        yield f"### {title}"
        header = "Budget", "Scope", "Observed", "Allowed", "Result"
        yield table(header, map(_budget_row, rows[:MAX_BUDGET_ROWS]))
    if hidden := rows[MAX_BUDGET_ROWS:]:
        failing = sum(budget.breached for budget in hidden)
        of_them = f", {failing} of them failing" if failing else ""
        yield f"{len(hidden)} more budgets not shown{of_them} — {see_more}."
    if decision.blocking:
        yield "### Blocking regressions"
        yield table(
            ("Prompt", "Evaluator", "Slice", "Severity", "Score delta"),
            (
                (
                    *(inert(text, 80) for text in (r.prompt, r.evaluator, r.slice, r.severity)),
                    figures.number(r.delta),
                )
                for r in decision.blocking[:MAX_BLOCKING_ROWS]
            ),
        )
    if more := len(decision.blocking[MAX_BLOCKING_ROWS:]):
        yield f"{more} more blocking regressions not shown — {see_more}."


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


def recheck(comparison: Comparison, done: Recheck) -> str:
    names = [*map(code, done.unstable[:MAX_UNSTABLE]), *["…"] * (len(done.unstable) > MAX_UNSTABLE)]
    where = "migration" if comparison.check is Check.MIGRATION else code(comparison.models[1])
    unstable = f" Unstable: {', '.join(names)}." if names else ""
    return f"**Asked again** ({where}): {done.asked} examples, and {done.held} held.{unstable}"


def _usage(comparison: Comparison) -> str:
    cost, latency = (comparison.usage[OVERALL][name] for name in (COST, LATENCY))
    priced = f"${cost.before:.6f} → ${cost.after:.6f}" if cost.comparable else "not measured"
    return (
        f"**A call, base → pull request** ({code(comparison.models[1])}): cost {priced}, median "
        f"latency {latency.before:g} → {latency.after:g} ms. These do not gate."
    )


def _pass_counts(comparison: Comparison) -> str:
    rates = (
        f"{code(rate.evaluator)} {rate.before} → {rate.after} of {rate.total}"
        for rate in comparison.pass_rates[:30]
    )
    return (
        f"**Answers that pass** ({comparison.check}, {code(comparison.models[1])}): "
        + ", ".join(rates)
    )


def this_run(findings: Findings) -> str:
    spend, comparisons = findings.spend, findings.comparisons
    tallies = [*findings.calls, *(tally for c in comparisons for tally in c.tallies)]
    failed = dict.fromkeys(str(tally) for tally in tallies if tally.failed)
    return blocks(
        "### This run",
        lines(
            *(_pass_counts(c) for c in comparisons if c.pass_rates),
            *(recheck(c, c.recheck) for c in comparisons if c.recheck),
            *(_usage(c) for c in findings.changes if c.usage),
            f"**Cost:** {figures.dollars(spend.live_usd)} spent on {spend.live_calls} live calls; "
            f"{figures.dollars(spend.replayed_usd)} replayed in {spend.replayed_calls} calls.",
            f"**No result:** {inert('; '.join(failed), 600)}" if failed else "",
        ),
    )
