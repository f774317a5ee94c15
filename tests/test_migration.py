"""The corrections to the CLI's cost and latency figures. No job runs here."""

from dataclasses import replace

import pytest

from evalshift_ci.compare import migration
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.results import (
    LATENCY,
    OVERALL,
    Budget,
    Comparison,
    Decision,
    Migration,
    Purpose,
    Verdict,
)
from evalshift_ci.scores import Answer

PASSED = Decision("pass", "run_policy")


def timed(source, target, batches="aa"):
    return [
        tuple(Answer({"latency_ms": ms}, batch=b) for ms, b in zip(both, batches, strict=True))
        for both in zip(source, target, strict=True)
    ]


def verdict(cli_says, answers, retimed=()):
    """`cli_says` is the CLI's increase in mean latency, of which 60% is allowed."""
    row = Budget(LATENCY, OVERALL, cli_says, 0.6, cli_says <= 0.6, True, None, len(answers))
    decision = replace(PASSED, status="pass" if row.passed else "fail", budgets=(row,))
    usage = migration.usage([Scored(None, 0, both, (), ()) for both in answers], retimed)
    found = Migration(decision, PASSED, (row,))
    corrected = migration.with_usage(found, {(OVERALL, LATENCY): usage[LATENCY]})
    comparison = Comparison(Purpose.MIGRATION, ("a", "b"), migration=corrected)
    return migration.judgement(migration.reconciled(decision, comparison), comparison)[0]


@pytest.mark.parametrize(
    ("target", "expected"), [([200, 200, 3000], Verdict.PASS), ([900, 900, 1600], Verdict.FAIL)]
)
def test_a_latency_breach_blocks_only_if_the_medians_breach_too(target, expected):
    assert verdict(4.7, timed([200] * 3, target)) is expected


@pytest.mark.parametrize(
    ("cli_says", "retimed", "expected"),
    [
        (0, timed([100], [900]), Verdict.FAIL),
        (4, timed([900], [900]), Verdict.PASS),
        (4, [], Verdict.INCONCLUSIVE),
    ],
)
def test_timings_of_different_days_give_way_to_calls_timed_together(cli_says, retimed, expected):
    apart = timed([900 / (1 + cli_says)] * 3, [900] * 3, "ab")
    assert verdict(cli_says, apart, retimed) is expected
