"""Verdicts, limits and figures as a person would say them. Plain text; pure."""

from evalshift_ci.results import (
    COST,
    LATENCY,
    OVERALL,
    Budget,
    CheckRow,
    Comparison,
    Decision,
    Gate,
    Purpose,
    Verdict,
)

NO_POLICY = "no migration policy was pushed with this run"
ADD_POLICY = "add migration_policy to evalshift.yaml"
GATE_OFF = f"the gate is off — {NO_POLICY}; {ADD_POLICY}"
POLICY_REQUIRED = f"{NO_POLICY} and require-policy is set; {ADD_POLICY}"
NOTHING_GATES = f"{NO_POLICY}, so nothing gates this PR; {ADD_POLICY} and push again"
COUNTS_SLICES_WHOLE = (
    "it counts a slice's limits over the whole suite; here only the slice's own examples count"
)

_VERDICTS = {
    Verdict.SKIPPED: "⏭️ skipped",
    Verdict.PASS: "✅ passed",
    Verdict.CONDITIONAL_PASS: "✅ passed, with caveats",
    Verdict.INCONCLUSIVE: "⚠️ undecided",
    Verdict.RUNNING: "⏳ still running",
    Verdict.ERROR: "🚫 could not evaluate",
    Verdict.FAIL: "❌ failed",
}
_RATE_BUDGETS = {
    "max_overall_regression_rate": "Share of scores that got worse",
    "min_equivalence_rate": "Share of scores that held",
    "max_tool_argument_drift": "Share of tool calls with other arguments",
    "max_tool_divergence": "Share of answers that call other tools",
    "max_cost_increase": "Cost increase",
    "max_latency_increase": "Latency increase",
}
_COUNT_BUDGETS = {
    "max_critical_regressions": "Number of critical regressions",
    "max_invariant_violations": "Number of examples that break a trace rule",
}


def verdict(gate: Gate) -> str:
    words = _VERDICTS[gate.verdict]
    if gate.verdict is Verdict.INCONCLUSIVE and gate.blocks:
        return f"{words}, which blocks the merge"
    if gate.verdict in (Verdict.INCONCLUSIVE, Verdict.ERROR, Verdict.FAIL) and not gate.blocks:
        return f"{words}, not blocking"
    return words


def sentence(gate: Gate) -> str:
    return f"{verdict(gate)}: {gate.reason.removeprefix('could not evaluate: ')}"


def percent(share: float, digits: int = 1) -> str:
    return f"{round(share * 100, digits):g}%"


def points(delta: float | None) -> str:
    if delta is None or abs(delta) > 1e6:
        return "n/a"
    rounded = round(delta * 100)
    return f"{rounded:+d} pts" if rounded > 0 else f"{rounded} pts"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4g}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.4f}"


def budget_label(budget: Budget) -> str:
    return (_RATE_BUDGETS | _COUNT_BUDGETS).get(budget.name, "")


def _budget_value(budget: Budget, value: float | None) -> str:
    if value is None or budget.name not in _RATE_BUDGETS:
        return number(value)
    # A narrow breach must not round to "5%, allowed 5%".
    too_close = budget.breached and percent(budget.observed or 0) == percent(budget.allowed or 0)
    return percent(value, 3 if too_close else 1)


def observed(budget: Budget) -> str:
    if budget.unmeasured:
        return "n/a"
    value = _budget_value(budget, budget.observed)
    if budget.interval is None:
        return value
    low, high = (_budget_value(budget, bound) for bound in budget.interval)
    return f"{value} (95% interval {low} to {high})"


def allowed(budget: Budget) -> str:
    bound = {"min_": "at least ", "max_": "at most "}.get(budget.name[:4], "")
    return "n/a" if budget.allowed is None else bound + _budget_value(budget, budget.allowed)


def budget_result(budget: Budget) -> str:
    if budget.unmeasured:
        return "not measured"
    result = {True: "pass", False: "fail", None: "unknown"}[budget.passed]
    return result if budget.conclusive else f"{result} (not confident)"


def breach(budget: Budget) -> str:
    label = f"the {budget_label(budget).lower()}" if budget_label(budget) else budget.name
    where = "" if budget.scope == OVERALL else f" in the {budget.scope} slice"
    return f"{label}{where} is {_budget_value(budget, budget.observed)}, allowed {allowed(budget)}"


def unconfirmed(budget: Budget) -> str:
    is_latency = budget.name == LATENCY
    why = (
        "but the models could not be timed together"
        if is_latency
        else "on too few examples to confirm"
    )
    return f"{breach(budget)}, {why}"


def cleared(budget: Budget) -> str:
    """Why a row that the CLI or the server holds against a run does not count."""
    if budget.name == COST and budget.scope == OVERALL:
        return "a model has no price, so the cost is not measured"
    if budget.name == LATENCY and budget.scope == OVERALL:
        return "the medians of calls timed together do not confirm its latency breach"
    return COUNTS_SLICES_WHOLE


def banner(gate: Gate, comparison: Comparison) -> str:
    """What stands above the CLI's own report."""
    subject = {
        Purpose.MIGRATION: "the source model with the target, on the same prompts",
        Purpose.CHANGE: "the base, as source, with the pull request, as target",
    }.get(comparison.purpose, "one side's answers with themselves")
    return (
        f"The job's verdict: {sentence(gate)}. The page below compares {subject}. "
        "It has the first answers only, and any verdict or advice on it does not decide the job."
    )


def group_drop(row: CheckRow) -> str:
    examples = f"{row.worse} of {row.examples} examples of prompt '{row.prompt}'"
    return f"{examples} got worse under the check '{row.check.title}'"


def gates_nothing(row: CheckRow) -> str:
    check = f"the check '{row.check.title}'"
    return f"no answer on either side passes {check}, so its pass rate cannot fall"


def reason_of(decision: Decision) -> str:
    """As it was given, except for the CLI's statistics of a significant drop."""
    for row in decision.blocking[:1] if "effect size" in decision.reason else ():
        return f"the target's scores clearly fell on prompt '{row.prompt}'"
    return decision.reason


def why(decision: Decision) -> str:
    """The decision's reason with its first confirmed breach, or else its first advice."""
    figure = next((breach(row) for row in decision.budgets if row.confirmed_breach), "")
    if (reason := reason_of(decision)) and figure:
        return f"{reason} ({figure})"
    return reason or figure or "".join(decision.advice[:1])
