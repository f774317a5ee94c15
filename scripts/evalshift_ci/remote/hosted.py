"""Turns the JSON of hosted EvalShift, and the CLI's decision file, into results."""

import re

from evalshift_ci.errors import PlanDenied
from evalshift_ci.fields import Fields
from evalshift_ci.redaction import redact
from evalshift_ci.remote.transport import RequestError, origin
from evalshift_ci.results import OVERALL, BlockingRegression, Budget, Decision, Diff

KEY_ADVICE = (
    "The key is wrong, revoked or expired, or belongs to another host. Mint a service-account "
    "key under Settings > API tokens and update the EVALSHIFT_TOKEN secret."
)
SUSPENDED_ADVICE = "No key or scope will help. Contact EvalShift support to have it restored."

_PLAN_DETAILS = ("feature", "tier", "limit", "used", "status", "resets_at")


def web_url(fields: Fields, key: str) -> str:
    url = fields.text(key)
    return url if origin(url) else ""


def _without_promise(reason: str) -> str:
    """The migration check cannot say that a pull request is safe."""
    return "" if reason.startswith("Safe to migrate") else reason


def _budget(row: Fields) -> Budget:
    low, high = row.number("ci_low"), row.number("ci_high")
    return Budget(
        name=row.name("name"),
        scope=row.name("scope") or OVERALL,
        observed=row.number("observed"),
        allowed=row.number("allowed"),
        passed=row.flag("passed"),
        conclusive=row.flag("conclusive") is not False,
        interval=None if low is None or high is None else (low, high),
        denominator=row.count("denominator"),
    )


def _blocking(decision: Fields) -> tuple[BlockingRegression, ...]:
    return tuple(
        BlockingRegression(
            prompt=row.text("prompt_id"),
            evaluator=row.text("evaluator_name"),
            slice=row.text("slice_name"),
            severity=row.text("severity"),
            delta=row.number("delta_avg_score"),
        )
        for row in decision.objects("blocking_regressions")
    )


def hosted_decision(answer: Fields) -> Decision:
    status = answer.name("status").strip().lower()
    if not status:
        raise RequestError("the reply holds no decision for this run")
    return Decision(
        status=status,
        source=answer.name("policy_source"),
        reason=_without_promise(answer.text("reason")),
        budgets=tuple(_budget(row) for row in answer.objects("budgets") if row),
        blocking=_blocking(answer),
    )


def own_decision(file: Fields) -> Decision:
    slices = file["slices"]
    rows = file.objects("budget_results")
    rows += [row for name in slices.values for row in slices[name].objects("budget_results")]
    return Decision(
        status=file.raw("verdict"),
        source="run_policy",
        reason=file.text("reason"),
        advice=tuple(map(redact, filter(_without_promise, file.strings("recommendations")))),
        budgets=tuple(map(_budget, rows)),
        blocking=_blocking(file),
    )


def diff_link(baseline: Fields) -> str:
    """Where the diff is, or nothing when the server says that there is no baseline."""
    if link := baseline.raw("api_diff_url"):
        return link
    answered = "baseline_run" in baseline or "api_diff_url" in baseline
    found = baseline.values.get("baseline_run") is not None
    comparable = found and baseline.raw("compatibility") in ("", "direct")
    if not answered or comparable or baseline.values.get("api_diff_url") not in (None, ""):
        raise RequestError("the baseline reply has no link to a diff")
    return ""


def diff(answer: Fields, url: str) -> Diff:
    regressions = answer["aggregate_delta"].count("regressions")
    if regressions is None:
        raise RequestError("the diff has no regression count")
    # A null delta is a slice that only one side has. Any other non-number is damage.
    rows = answer.objects("per_slice_deltas")
    deltas = [
        (row.text("slice"), row.number("pass_rate_delta"))
        for row in rows
        if row.values.get("pass_rate_delta", "missing") is not None
    ]
    regressed = [(name, delta) for name, delta in deltas if delta is not None and delta < 0]
    return Diff(
        url=url,
        regressions=regressions,
        pass_rate_delta=answer["aggregate_delta"].number("pass_rate_delta"),
        regressed_slices=tuple(sorted(regressed, key=lambda entry: entry[1])),
        slices_complete=isinstance(answer.values.get("per_slice_deltas"), list)
        and all(delta is not None for _, delta in deltas),
    )


def missing_permission(permission: str) -> str:
    return (
        f"The EvalShift token is missing the '{permission}' permission. Mint a service-account "
        "key with run:create, run:read and policy:read, and update the secret."
    )


def is_suspension(error: RequestError) -> bool:
    return error.body["error"].raw("code") == "account_suspended"


def failure(error: RequestError) -> str:
    """One sentence for a failed read from hosted EvalShift."""
    if is_suspension(error):
        return f"the EvalShift account is suspended (HTTP 403): {error.said}"
    if error.status != 403:
        return f"{error}: {error.said}" if error.said else str(error)
    refusal = f"hosted EvalShift refused the request (HTTP 403): {error.said}"
    named = re.search(r"Permission denied: ([\w:]+)", error.said)
    return f"{refusal}. {missing_permission(named[1])}" if named else refusal


def plan_denial(error: RequestError) -> PlanDenied:
    details = error.body["error"]["details"]
    known = [
        (key, details.text(key) or f"{details.number(key):g}")
        for key in _PLAN_DETAILS
        if details.text(key) or details.number(key) is not None
    ]
    cause = error.said or "your EvalShift plan does not cover this run (HTTP 402)"
    return PlanDenied(cause, known, web_url(details, "upgrade_url"))
