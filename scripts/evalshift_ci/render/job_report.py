"""One job's results as a report that fits a given size, and as the step's outputs. Pure."""

import json
from collections import defaultdict
from collections.abc import Sequence

from evalshift_ci.render import details, figures
from evalshift_ci.render.markdown import blocks, code, inert, link, size, table
from evalshift_ci.render.suite_report import TEXT_LIMITS, Style, suite_report
from evalshift_ci.render.terminal import as_text
from evalshift_ci.results import Comparison, Findings, Gate, Spend, SuiteResult, leading_result

# A suite may take this share of the room that is left, so the first cannot crowd out the rest.
_SHARES = 4
_ROOM_FOR_NOTES = 200
LISTED_EXAMPLES = 100


def job_report(results: Sequence[SuiteResult], show_text: bool, room: int) -> str:
    several = len(results) > 1
    overview = _overview(results, room // 2) if several else ""
    room -= size(overview) + _ROOM_FOR_NOTES
    worst_first = sorted(results, key=lambda result: result.gate.severity, reverse=True)
    parts = []
    for index, result in enumerate(worst_first):
        share = room // min(_SHARES, len(results) - index)
        for limit in TEXT_LIMITS:
            part = suite_report(result, Style(show_text, limit))
            part = _folded(result, part) if several else part
            if size(part) <= share:
                break
        if size(part) > room:
            left_out = f"{len(results) - index} suite(s)"
            parts.append(f"The details of {left_out} are left out to fit; see the job summary.")
            break
        parts.append(part)
        room -= size(part) + 2
    return blocks(overview, *parts)


def for_terminal(gate: Gate, results: Sequence[SuiteResult], show_text: bool) -> str:
    parts = []
    for result in results:
        label = f"{result.findings.suite.label}: " if len(results) > 1 else ""
        spend = result.findings.spend
        parts += [
            label + figures.sentence(result.gate),
            as_text(suite_report(result, Style(show_text))),
            f"Cost: {details.cost(spend)}" if spend != Spend() else "",
            result.report_path and f"Full report: {result.report_path}",
        ]
    return blocks(*parts, figures.sentence(gate) if len(results) > 1 else "")


def _overview(results: Sequence[SuiteResult], room: int) -> str:
    full = table(("Suite", "Result", "Why", "Spent"), map(_overview_row, results))
    if size(full) <= room:
        return full
    by_verdict = defaultdict(list)
    for result in sorted(results, key=lambda result: result.gate.severity, reverse=True):
        by_verdict[figures.verdict(result.gate)].append(code(result.findings.suite.label))
    return blocks(
        *(f"**{verdict}:** {', '.join(names)}" for verdict, names in by_verdict.items()),
        "Each suite's reason is left out to fit; see the job summary.",
    )


def _overview_row(result: SuiteResult) -> Sequence[str]:
    findings = result.findings
    name = code(findings.suite.label)
    return (
        f"{name} ({link('run', findings.run_url)})" if findings.run_url else name,
        figures.verdict(result.gate),
        inert(result.gate.reason, 160),
        figures.dollars(findings.spend.live_usd),
    )


def _folded(result: SuiteResult, report: str) -> str:
    # Markdown is not read inside <summary>, so the name is spelled as character references.
    label = result.findings.suite.label[:80]
    name = "".join(c if c.isalnum() or c in " -_./" else f"&#{ord(c)};" for c in label)
    change = result.findings.change
    is_open = result.gate.blocks or (change and change.suite_edits)
    opening = "<details open>" if is_open else "<details>"
    summary = f"<summary><code>{name}</code>: {figures.verdict(result.gate)}</summary>"
    return blocks(
        opening + summary, f"**Reason:** {inert(result.gate.reason)}", report, "</details>"
    )


def _regressions(findings: Findings) -> int | None:
    if findings.diff_error:
        return None
    worse = {example for comparison in findings.changes for example in comparison.worse}
    return findings.diff.regressions if findings.diff else len(worse)


def _comparison(comparison: Comparison, gate: Gate | None) -> dict[str, object]:
    rates = {check.name: passing._asdict() for check, passing in comparison.pass_rates.items()}
    return {
        "check": comparison.purpose if comparison.purpose.has_two_sides else "alone",
        "before_model": comparison.models[0],
        "after_model": comparison.models[1],
        "verdict": gate.verdict if gate else None,
        "reason": gate.reason[:300] if gate else None,
        "compared": comparison.compared,
        "worse": len(comparison.worse),
        "better": len(comparison.better),
        "worse_examples": comparison.worse[:LISTED_EXAMPLES],
        "asked_again": comparison.asked_again,
        "passes": rates,
    }


def outputs(gate: Gate, results: Sequence[SuiteResult]) -> dict[str, str]:
    lead = leading_result(results).findings
    counts = [_regressions(result.findings) for result in results]
    entries = [
        {
            "suite": result.findings.suite.label,
            "verdict": result.gate.verdict,
            "conclusion": result.gate.conclusion,
            "reason": result.gate.reason[:300],
            "regression_count": count,
            "cost_usd": round(result.findings.spend.live_usd, 6),
            "run_id": result.findings.run_id,
            "run_url": result.findings.run_url,
            "diff_url": result.findings.diff_url,
            "report_path": result.report_path,
            "comparisons": list(
                map(_comparison, result.findings.comparisons, result.gates, strict=True)
            ),
        }
        for result, count in zip(results, counts, strict=True)
    ]
    return {
        "run_url": lead.run_url,
        "diff_url": lead.diff_url,
        "run_id": lead.run_id,
        "regression_count": "" if None in counts else str(sum(filter(None, counts))),
        "conclusion": gate.conclusion,
        "verdict": gate.verdict,
        "cost_usd": f"{sum(result.findings.spend.live_usd for result in results):.6f}",
        "report_path": "\n".join(filter(None, (result.report_path for result in results))),
        "results": json.dumps(entries),
    }
