"""From what was counted to the verdict and its one sentence. No job runs here."""

from dataclasses import replace

import pytest

from evalshift_ci.errors import Incomplete
from evalshift_ci.results import Change, CheckRow, Comparison, Purpose
from evalshift_ci.rule import Group, History, Options, Scope, rulings
from evalshift_ci.scores import Check, Kind, Note, Passing
from harness.judging import gate

CITES = Check("structural.regex", "cites an article", Kind.PASS_FAIL)
JUDGE = Check("llm_judge.tone", "is as kind", Kind.PREFERENCE)
MODELS = "m", "m"


def change(size, *asks, check=CITES, scope=Scope.PROMPT, may_ask=False, **more):
    """The base passes every example but those that a first ask wins."""
    worse, better = (sum(history[0] == way for history in asks) for way in (-1, 1))
    passing = Passing(size - better, size - worse, size)
    splits = [History(list(history)) for history in asks]
    group = Group(check, size, 0.05, splits, scope, "reply", "refunds", passing)
    return Comparison(
        Purpose.CHANGE,
        MODELS,
        compared=size,
        passing=passing,
        worse=tuple(f"e{number}" for number in range(worse)),
        better=tuple(f"b{number}" for number in range(better)),
        rows=(CheckRow("reply", check, size, passing, worse, better),),
        rulings=tuple(rulings([group], Options(may_ask))),
        **more,
    )


def alone(purpose, passed, total=10, check=CITES):
    row = CheckRow("reply", check, total, Passing(passed, passed, total))
    return Comparison(purpose, MODELS, total, passing=row.passing, rows=(row,))


BROKEN = change(19, *[[-1, -1, -1]] * 3)
BROKEN_WORDS = (
    "worse than the base: pass rate 100% → 84.2%; 3 of 19 examples broke, and broke again each "
    "time; at most 5% may; worse: e0, e1, e2"
)
UNCHANGED_WORDS = (
    "within the limits against the base: pass rate 100% → 100%; 0 of 20 examples got worse, "
    "0 better"
)


@pytest.mark.parametrize(
    ("comparison", "verdict", "reason"),
    [
        (BROKEN, "fail", BROKEN_WORDS),
        (change(20), "pass", UNCHANGED_WORDS),
        (
            change(20, [-1], [1], [1]),
            "pass",
            "within the limits against the base: pass rate 90% → 95%; 2 of 20 examples got better, "
            "1 worse; worse: e0",
        ),
        (
            change(20, [-1], [-1]),
            "inconclusive",
            "the gate could not decide: against the base, pass rate 100% → 90%; 2 of 20 examples "
            "broke, which may be chance; at most 5% may; worse: e0, e1",
        ),
        (
            change(400, *[[-1]] * 9),
            "conditional_pass",
            "a little worse than the base: pass rate 100% → 97.8%; 9 of 400 examples broke, which "
            "is not chance; that is within the limit of 5%; worse: e0, e1, e2 and 6 more",
        ),
        (
            change(20, *[[-1]] * 12, [1], check=JUDGE),
            "fail",
            "worse than the base: 12 of 20 examples got worse in the judge's view while 1 got "
            "better, too many to be chance; at most 5% may; worse: e0, e1, e2 and 9 more",
        ),
        (
            change(4, *[[-1, -1, -1]] * 3, scope=Scope.TAG),
            "fail",
            "worse than the base: pass rate 100% → 25%; 3 of 4 examples tagged 'refunds' broke, "
            "and broke again each time; at most half of a tag may; worse: e0, e1, e2",
        ),
        (
            change(20, [-1], [-1], may_ask=True, cut_short=Incomplete("the cap was reached")),
            "error",
            "could not evaluate: asking again did not finish (the cap was reached); pass rate "
            "100% → 90%; 2 of 20 examples broke, which may be chance; at most 5% may; "
            "worse: e0, e1",
        ),
        (
            change(20, idle_checks=("calls the expected tools",)),
            "conditional_pass",
            f"the check 'calls the expected tools' scored nothing; {UNCHANGED_WORDS}",
        ),
    ],
    ids=["broken", "same", "gain", "unproven", "small", "judge", "tag", "cut-short", "idle"],
)
def test_the_change_check(comparison, verdict, reason):
    assert gate(comparison) == (verdict, verdict in ("fail", "error"), reason)


@pytest.mark.parametrize(
    ("inputs", "verdict", "blocks"),
    [
        ({}, "inconclusive", False),
        ({"require_verdict": "true"}, "inconclusive", True),
        ({"fail_on": "regression"}, "pass", False),
    ],
)
def test_an_unproven_drop_blocks_only_where_a_verdict_is_required(inputs, verdict, blocks):
    assert gate(change(20, [-1], [-1]), **inputs)[:2] == (verdict, blocks)


def test_never_keeps_the_verdict_and_does_not_block():
    assert gate(BROKEN, fail_on="never") == ("fail", False, BROKEN_WORDS)


NO_BASE = "prompt 'reply' has no base to compare with"


@pytest.mark.parametrize(
    ("passed", "floor", "accepted_by", "verdict"),
    [
        (5, "", "", "conditional_pass"),
        (4, "", "", "fail"),
        (4, "", "someone", "conditional_pass"),
        (0, "0", "", "conditional_pass"),
        (8, "0.9", "", "fail"),
        (8, "0.9", "someone", "fail"),
    ],
)
def test_what_has_no_base_must_reach_the_floor(passed, floor, accepted_by, verdict):
    comparison, found = alone(Purpose.NO_BASE, passed), {"accepted_by": accepted_by}
    given, _, reason = gate(comparison, found=found, min_pass_rate=floor)
    assert (given, NO_BASE in reason) == (verdict, True)
    assert f"{passed} of 10 answers of m pass the check 'cites an article'" in reason
    assert reason.endswith(f"and {float(floor or 0.5):.0%} must")


def test_with_no_base_and_no_pass_fail_check_nothing_is_decided():
    reason = f"the gate could not decide: {NO_BASE}, and no pass/fail check"
    assert gate(alone(Purpose.NO_BASE, 0, check=JUDGE)) == ("inconclusive", False, reason)


def test_an_accepted_regression_is_mentioned_when_the_floor_decides():
    found = {"accepted_by": "someone"}
    assert gate(BROKEN, alone(Purpose.ALONE, 8), found=found, min_pass_rate="0.9") == (
        "fail",
        True,
        "under the min-pass-rate of 90%: only 8 of 10 answers of m pass the check 'cites an "
        "article'; a regression against the base was accepted by someone",
    )


@pytest.mark.parametrize(
    ("found", "caveat"),
    [
        ({"change": Change("a", suite_edits=(Note("x"),))}, "the suite was edited: x"),
        ({"change": Change("a", left_out=(Note("x"),))}, "some answers were left out: x"),
        ({"unchecked": "answer"}, "nothing checks 'answer' under expected"),
    ],
)
def test_a_caveat_turns_a_pass_conditional_and_leaves_a_failure_alone(found, caveat):
    reason = f"{UNCHANGED_WORDS}; {caveat}"
    assert gate(change(20), found=found) == ("conditional_pass", False, reason)
    assert gate(BROKEN, found=found) == ("fail", True, BROKEN_WORDS)


def test_a_check_that_no_answer_passes_decides_nothing():
    blind = replace(change(20), rows=(CheckRow("reply", CITES, 20, Passing(0, 0, 20)),))
    assert gate(blind) == (
        "inconclusive",
        False,
        "the gate could not decide: no answer on either side passes the check 'cites an article', "
        "so its pass rate cannot fall",
    )


def test_a_key_that_nothing_checks_is_named_beside_another_caveat():
    verdict, _, reason = gate(alone(Purpose.NO_BASE, 10), found={"unchecked": "answer"})
    assert (verdict, reason.rpartition("; ")[2]) == (
        "conditional_pass",
        "nothing checks 'answer' under expected",
    )


def test_a_lucky_first_win_is_not_called_better():
    assert gate(change(6, [-1] * 10, [1] + [0] * 9, may_ask=True))[2] == (
        "worse than the base: pass rate 83.3% → 83.3%; 1 of 6 examples broke, and broke again each "
        "time; 1 looked better at first, but not when asked again; at most 5% may; worse: e0"
    )


def test_a_diff_mode_does_not_call_an_unconfirmed_loss_within_its_limit():
    reason = gate(change(20, [-1], [-1]), fail_on="regression")[2]
    assert reason.startswith("not confirmed as worse than the base: pass rate 100% → 90%")
