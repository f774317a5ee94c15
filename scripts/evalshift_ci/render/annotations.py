"""Each result as a line in the log and, unless it is a plain pass, as an annotation."""

from collections.abc import Sequence

from evalshift_ci import runner
from evalshift_ci.render import figures
from evalshift_ci.results import SuiteResult, Verdict

_POLICY_TITLE = "EvalShift policy gate"


def announce(results: Sequence[SuiteResult], show_text: bool) -> None:
    # The runner shows ten of a kind, so those that block come first.
    for result in sorted(results, key=lambda result: not result.gate.blocks):
        _announce(result, f"{result.findings.suite.label}: " if len(results) > 1 else "", show_text)


def _announce(result: SuiteResult, prefix: str, show_text: bool) -> None:
    findings, gate = result.findings, result.gate
    runner.log(f"EvalShift {gate.conclusion}: {prefix}{gate.reason}")
    level = "error" if gate.blocks else "warning"
    for warning in findings.warnings:
        runner.annotate("warning", prefix + warning)
    if findings.decision and findings.decision.ungated and not findings.changes:
        runner.annotate("warning", prefix + figures.NOTHING_GATES, _POLICY_TITLE)
    if problem := findings.problem:
        # A provider's error text is the only one that the log does not hold already.
        evidence = problem.evidence if show_text or findings.failure else ""
        cause = problem.cause if findings.failure else gate.reason
        runner.annotate(level, "\n".join(filter(None, [prefix + cause, evidence, problem.fix])))
    elif gate.blocks:
        runner.annotate(level, "\n".join(filter(None, [prefix + gate.reason, gate.fix])))
    elif gate.verdict is Verdict.INCONCLUSIVE and (
        findings.changes or figures.GATE_OFF not in gate.reason
    ):
        runner.annotate(level, f"{prefix}not a pass: {gate.reason}", _POLICY_TITLE)
