"""The CLI's or the server's verdict on a migration, with the figures that they get wrong redone."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from evalshift_ci.compare.cli_checks import Answers
from evalshift_ci.compare.counting import Limits, Run
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.recording import Recorder
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.fields import Fields
from evalshift_ci.render import figures
from evalshift_ci.results import (
    CALL_BUDGETS,
    COST,
    LATENCY,
    OVERALL,
    Budget,
    CheckRow,
    Comparison,
    Decision,
    Migration,
    Usage,
    Verdict,
)
from evalshift_ci.rule import sign_test
from evalshift_ci.scores import WHOLE_ANSWER

TIMED_PAIRS = 10
# These are the CLI's own bars. It does not test a group whose rows all drop alike.
GROUP_DROP_P, GROUP_DROP_EFFECT, SMALLEST_GROUP = 0.05, 0.5, 5
_ASSERTIONS = ("max_invariant_violations", *CALL_BUDGETS)


def analyse(recorder: Recorder, run: Run, directory: Path, uses_slices: bool) -> Migration:
    """Has the CLI judge the run, and then each slice on its own examples."""
    config = recorder.project.config
    whole = recorder.analyse(directory, config.policy.values if config.has_policy else None)
    if whole is None:
        return Migration()
    budgets = [row for row in whole.budgets if row.scope == OVERALL]
    declared = list(config.slice_limits.values) if uses_slices else []
    # An undeclared slice is counted again if the CLI holds it against the run.
    breached = {row.name for row in budgets if row.breached}
    blamed = [row.scope for row in whole.budgets if row.breached and row.name not in breached]
    unmeasured = []
    for tag in dict.fromkeys([*declared, *blamed]) if uses_slices else ():
        own = in_scope(run, tag)
        records = [cell["record"] for it in own for cell in it.cells if cell["record"]]
        if own and tag in declared and not any(r["blocking"] and not r["error"] for r in records):
            unmeasured.append(tag)
        budgets += _slice_budgets(recorder, run, own, tag) if records else ()
    on_quality = whole
    if any(row.breached and _is_recounted(row) for row in whole.budgets):
        on_quality = recorder.judge_alone(run, run.scored, _limits(config.policy), is_timed=False)
    return Migration(whole, on_quality, tuple(budgets), tuple(unmeasured))


def _is_recounted(row: Budget) -> bool:
    """Whether our own figure takes the place of the CLI's or the server's."""
    return row.scope != OVERALL or row.name in CALL_BUDGETS


def in_scope(run: Run, tag: str) -> list[Scored]:
    return [it for it in run.scored if tag == OVERALL or tag in it.pair.example.tags]


def _limits(policy: Fields) -> dict[str, object]:
    return {key: v for key, v in policy.values.items() if key != "slices" and v is not None}


def _slice_budgets(
    recorder: Recorder, run: Run, scored: Sequence[Scored], tag: str
) -> Iterator[Budget]:
    config = recorder.project.config
    own = _limits(config.slice_limits[tag])
    # The CLI confirms these at any sample size, so a slice has them only if it sets them itself.
    timed = [name for name in CALL_BUDGETS if name in own]
    for row in recorder.judge_alone(run, scored, _limits(config.policy) | own, bool(timed)).budgets:
        if row.name not in CALL_BUDGETS or row.name in timed:
            yield replace(row, scope=tag)


def _answered(scored: Sequence[Scored]) -> list[Answers]:
    return [it.answers for it in scored if not any(a.record.get("error") for a in it.answers)]


def timed_apart(scored: Sequence[Scored]) -> bool:
    """One model's replayed timings say little about the other's live ones."""
    answered = _answered(scored)
    return 2 * sum(before.batch == after.batch for before, after in answered) < len(answered)


def timing_asks(scored: Sequence[Scored]) -> list[tuple[Pair, int]]:
    """A few requests to time on both models at once. No other two models share their number."""
    pair = scored[0].pair
    number = -1 - zlib.crc32(f"{pair.before.model} {pair.after.model}".encode())
    return [(it.pair, number) for it in scored[:: math.ceil(len(scored) / TIMED_PAIRS)]]


def usage(scored: Sequence[Scored], retimed: Sequence[Answers] = ()) -> dict[str, Usage]:
    answered = _answered(scored)
    if not answered:
        return dict.fromkeys(CALL_BUDGETS, Usage(0, 0, False))
    together = [sides for sides in answered if sides[0].batch == sides[1].batch]
    if is_apart := timed_apart(scored):
        together = [sides for sides in retimed if not any(answer.fault for answer in sides)]
    timed = together or answered
    cost = [fmean(sides[side].cost_usd for sides in answered) for side in (0, 1)]
    latency = [median(sides[side].record["latency_ms"] for sides in timed) for side in (0, 1)]
    return {
        COST: Usage(cost[0], cost[1], all(cost)),
        LATENCY: Usage(latency[0], latency[1], bool(together), is_apart and bool(together)),
    }


def with_usage(migration: Migration, usages: Mapping[tuple[str, str], Usage]) -> Migration:
    """Cost needs a price on both sides. Latency needs the medians of calls timed together."""

    def corrected(row: Budget) -> Budget:
        if row.name not in CALL_BUDGETS:
            return row
        used = usages[row.scope, row.name]
        if row.name == COST and not used.comparable:
            return replace(row, passed=True, conclusive=False)
        increase = max(used.after / max(used.before, 1) - 1, 0)
        is_within = increase <= (row.allowed or 0)
        if row.name == LATENCY and (used.retimed or (row.breached and is_within)):
            row = replace(row, observed=increase, passed=is_within)
        return replace(row, conclusive=row.conclusive and used.comparable)

    return replace(migration, budgets=tuple(map(corrected, migration.budgets)))


def reconciled(decision: Decision, comparison: Comparison) -> Decision:
    """Recomputes the verdict with our slice, cost and latency figures."""
    migration = comparison.migration
    ours = {(row.name, row.scope): row for row in migration.budgets}

    def recounted(row: Budget) -> Budget:
        own = ours.get((row.name, row.scope)) or ours.get((row.name, OVERALL))
        return own if _is_recounted(row) and own and own.allowed == row.allowed else row

    def gravity(row: Budget) -> int:
        return row.breached + row.confirmed_breach

    rows = [recounted(row) for row in decision.budgets if row.scope == OVERALL]
    rows += [row for row in migration.budgets if row.scope != OVERALL]
    rows += [r for r in decision.budgets if r.scope != OVERALL and r.breached and recounted(r) is r]
    least = {"fail": 2, "inconclusive": 1}.get(decision.status, 3)
    culprits = [row for row in decision.budgets if gravity(row) >= least]
    cleared = [row for row in culprits if gravity(recounted(row)) < gravity(row)]
    honest = replace(decision, budgets=tuple(rows))
    if cleared or any(row.breached and row.scope != OVERALL for row in decision.budgets):
        # Its words quote the figures that were replaced.
        honest = replace(honest, advice=(), reason="" if cleared else decision.reason)
    if cleared and cleared == culprits and decision.source == "run_policy":
        return replace(honest, instead=migration.on_quality, differs=figures.cleared(cleared[0]))
    if decision.status != "fail" and any(r.confirmed_breach and r.scope != OVERALL for r in rows):
        return replace(honest, advice=(), differs=figures.COUNTS_SLICES_WHOLE)
    verdict, why = judgement(honest, comparison)
    if verdict is Verdict.FAIL and decision.status != "fail" and not decision.ungated:
        return replace(honest, advice=(), differs=f"its rules overlook that {why}")
    return honest


def judgement(decision: Decision, comparison: Comparison | None) -> tuple[Verdict, str]:
    """A policy's verdict and why. More breakage never gives a better one."""
    if decision.instead:
        decision = replace(decision.instead, budgets=decision.budgets)
    why, dropped = figures.why(decision), _dropped_groups(comparison)
    if decision.status == "fail":
        # The CLI gives a significant drop's statistics, where the counts say more.
        is_by_drop = (
            dropped and decision.blocking and not any(r.confirmed_breach for r in decision.budgets)
        )
        return Verdict.FAIL, figures.group_drop(dropped[0]) if is_by_drop else why
    if breach := next((row for row in decision.budgets if row.confirmed_breach), None):
        return Verdict.FAIL, figures.breach(breach)
    if dropped:
        return Verdict.FAIL, figures.group_drop(dropped[0])
    if decision.status not in ("pass", "conditional_pass", "inconclusive"):
        return Verdict.INCONCLUSIVE, f"unrecognized policy status '{decision.status}': {why}"
    if doubt := next((row for row in decision.budgets if row.breached), None):
        return Verdict.INCONCLUSIVE, figures.unconfirmed(doubt)
    for tag in comparison.migration.unmeasured_slices if comparison else ():
        return Verdict.INCONCLUSIVE, f"no blocking check scored the {tag} slice"
    for row in (row for row in (comparison.rows if comparison else ()) if row.gates_nothing):
        return Verdict.INCONCLUSIVE, figures.gates_nothing(row)
    return Verdict(decision.status), decision.reason if decision.status == "pass" else why


def _dropped_groups(comparison: Comparison | None) -> list[CheckRow]:
    """By direction alone, so that a drop on every example counts as well as one on most."""

    def has_dropped(row: CheckRow) -> bool:
        mean = (row.worse - row.better) / row.examples
        spread = math.sqrt(max((row.worse + row.better) / row.examples - mean**2, 0))
        is_large = row.examples >= SMALLEST_GROUP and mean > GROUP_DROP_EFFECT * spread
        return is_large and sign_test(row.worse, row.better) < GROUP_DROP_P

    rows = comparison.migration.first_rows if comparison else ()
    return [
        row
        for row in rows
        if row.check.blocking and row.check is not WHOLE_ANSWER and has_dropped(row)
    ]


def is_open_to_chance(decision: Decision, comparison: Comparison) -> bool:
    """Whether it failed on quality alone, where a second answer can say something."""

    def is_firm(row: Budget) -> bool:
        is_zero_limit = row.allowed == int(row.name.startswith("min_")) and row.scope != OVERALL
        return row.confirmed_breach and (is_zero_limit or row.name in _ASSERTIONS)

    on_quality = any(row.confirmed_breach for row in decision.budgets) or decision.blocking
    return (
        bool(comparison.worse and (on_quality or _dropped_groups(comparison)))
        and judgement(decision, comparison)[0] is Verdict.FAIL
        and not any(map(is_firm, decision.budgets))
        and "fail_on_dropped_params" not in decision.reason
    )


def limits_of(decision: Decision) -> Limits:
    """Those that the verdict was reached by, which may be the hosted project's own."""
    written: dict[str, dict[str, float]] = {}
    for row in (row for row in decision.budgets if row.allowed is not None):
        written.setdefault(row.scope, {})[row.name] = row.allowed or 0
    return Limits(None, written.pop(OVERALL, {}), written)
