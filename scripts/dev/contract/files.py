"""What the helper reads from a run's files.

Its readers take many a missing field for an empty one, so each result is held to the value that
the scripted model must lead to.
"""

from pathlib import Path

from dev.contract.calls import TOOLS
from dev.contract.trial import Clauses, Trial, evaluate
from dev.stand_ins import projects
from evalshift_ci.cli import failures, run_files
from evalshift_ci.job.config import DEFAULT_LIMITS
from evalshift_ci.results import (
    COST,
    LATENCY,
    OVERALL,
    Budget,
    Comparison,
    Findings,
    Suite,
)

RATE = "max_overall_regression_rate"
DECISION = "migration_decision.json"
# A release from before trace invariants has no limit on them.
LATER_LIMITS = ("max_invariant_violations",)


def text_suite(trial: Trial) -> Clauses:
    """12 of 20 scored examples regress, all in one slice; 3 more give no result."""
    rows = projects.examples(12, "SHORT", "refunds") + projects.examples(8, tag="orders")
    rows += projects.examples(1, "REFUSE") + projects.examples(2, "TRUNCATE")
    policy = {**projects.LOOSE_LATENCY, RATE: 0.1, "slices": {"refunds": {RATE: 0.05}}}
    projects.write_project(Path(), rows, migration_policy=policy)
    result = evaluate(trial.job())
    (comparison,) = result.findings.comparisons
    yield from _calls(result.findings, comparison)
    yield from _scores(comparison)
    yield from _decision(comparison)
    page = Path(result.report_path).read_text(encoding="utf-8") if result.report_path else ""
    yield "<body in report.html", "The job&#x27;s verdict" in page, True


def _calls(findings: Findings, comparison: Comparison) -> Clauses:
    counts = [(tally.failed, tally.total) for tally in findings.calls]
    yield "raw.jsonl role, error and finish_reason", counts, [(0, 23), (3, 23)]
    yield "raw.jsonl cost_usd", findings.spend.live_usd > 0, True
    usage = comparison.usage[OVERALL]
    yield "raw.jsonl latency_ms", usage[LATENCY].before > 0 and usage[COST].comparable, True
    errors = (row["error"] for row in run_files.read_rows(comparison.directory / "raw.jsonl"))
    causes = [failures.lasting_cause(error) for error in errors if error]
    yield "a provider's error text", causes, ["the provider refused the request"]


def _scores(comparison: Comparison) -> Clauses:
    counts = [(tally.failed, tally.total) for tally in comparison.tallies]
    yield "scores.jsonl error and blocking", counts, [(3, 23), (0, 12)]
    yield "scores.jsonl delta", (len(comparison.worse), comparison.compared), (12, 20)
    rates = [(r.evaluator, r.before, r.after, r.total) for r in comparison.pass_rates]
    yield "scores.jsonl kind and evaluator_name", rates, [("structural.length", 20, 8, 20)]
    shown = {(e.before_score, e.after_score, e.after) for e in comparison.examples}
    yield "scores.jsonl scores, and raw.jsonl text", shown, {(1.0, 0.4, "no")}


def _rate(budgets: tuple[Budget, ...], scope: str) -> Budget | None:
    return next((row for row in budgets if (row.name, row.scope) == (RATE, scope)), None)


def _decision(comparison: Comparison) -> Clauses:
    decision = comparison.decision
    assert decision
    written = run_files.read_json(comparison.directory / DECISION)
    yield f"{DECISION} verdict", decision.status, "fail"
    yield f"{DECISION} recommendations", bool(written.strings("recommendations")), True
    scopes = {row.raw("scope") for row in written["slices"]["refunds"].objects("budget_results")}
    yield f"{DECISION} slices", scopes, {"refunds"}
    rate = _rate(decision.budgets, OVERALL)
    figures = rate and (rate.observed, rate.allowed, rate.passed, rate.denominator)
    yield f"{DECISION} budget_results", figures, (0.6, 0.1, False, 20)
    yield f"{DECISION} ci_low and ci_high", bool(rate and rate.interval), True
    yield f"{DECISION} conclusive", {row.conclusive for row in decision.budgets}, {True, False}
    complete = [all(vars(row).values()) for row in decision.blocking]
    yield f"{DECISION} blocking_regressions", any(complete), True
    own = _rate(comparison.budgets, "refunds")
    yield "a slice's own budget", own and (own.observed, own.denominator), (1.0, 12)


def tool_suite(trial: Trial) -> Clauses:
    calling = {"tools": TOOLS, "expected_tools": [{"tool_name": "lookup"}]}
    rows = [row | calling for row in projects.examples(2, "WRONG")]
    defaults = projects.MODELS | {"samples_per_example": 2}
    evaluators = {"tool_selection": [{"name": "routing"}]}
    projects.write_suites(Path(), {"agent": rows}, evaluators=evaluators, defaults=defaults)
    (comparison,) = evaluate(trial.job(), Suite(name="agent")).findings.comparisons
    rates = [(r.before, r.after, r.total, r.of_expected_tools) for r in comparison.pass_rates]
    yield "scores.jsonl samples, and the kind of expected tools", rates, [(4, 0, 4, True)]
    traces = {(example.before, example.after) for example in comparison.examples}
    yield "raw.jsonl trace", traces, {('lookup({"order": "A-1"})', 'refund({"order": "A-1"})')}
    rules = {example.rule.text for example in comparison.examples}
    yield "scores.jsonl expected_names", rules, {"expected lookup; called refund"}


def undecided_suite(trial: Trial) -> Clauses:
    """One regression in six is over the budget, on too few examples to confirm it."""
    rows = projects.examples(1, "SHORT") + projects.examples(5, "few")
    projects.write_project(Path(), rows, migration_policy={**projects.LOOSE_LATENCY, RATE: 0.1})
    decision = evaluate(trial.job()).findings.decision
    told = decision and (decision.status, bool(decision.reason))
    yield f"{DECISION} reason", told, ("inconclusive", True)


def default_limits(trial: Trial) -> Clauses:
    projects.write_project(Path(), projects.examples(1), migration_policy={})
    (comparison,) = evaluate(trial.job()).findings.comparisons
    written = run_files.read_json(comparison.directory / DECISION)
    limits = {row.raw("name"): row.number("allowed") for row in written.objects("budget_results")}
    # Not every release writes the whole policy, and only that has the limits with no row.
    policy = written["policy"]
    for name, limit in DEFAULT_LIMITS.items():
        if name in limits or name in policy or (policy and name not in LATER_LIMITS):
            yield f"DEFAULT_LIMITS {name}", limits.get(name, policy.number(name)), limit
    yield "limits that DEFAULT_LIMITS lacks", limits.keys() - DEFAULT_LIMITS.keys(), set()
