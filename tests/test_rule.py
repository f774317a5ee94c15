"""The rule for "worse", as a function of counts and limits. No job runs here."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_ci import rule
from evalshift_ci.rule import Counts, Group, History, Options, Outcome, Scope
from evalshift_ci.scores import WHOLE_ANSWER, Check, Kind

CITES = Check("cites", "", Kind.PASS_FAIL)
JUDGE = Check("judge", "", Kind.PREFERENCE)
ALIKE = Check("alike", "", Kind.SIMILARITY)
TRACE_RULE = Check("trace", "", Kind.PASS_FAIL, is_assertion=True)
WITHIN, SMALL_DROP, UNPROVEN, ASK_AGAIN, WORSE = Outcome
NO_RECHECK = Options(may_ask=False)
MIGRATION = Options(is_migration=True)
LOST, WON = "-" * 10, "+" * 10


def group(size, asks, limit=0.05, check=CITES, first=1, may_gain=True, **more):
    """Each word of `asks` is an example: - lost, + won, = tied and ? got no answer."""
    ways = {"-": -1, "+": 1, "=": 0, "?": None}
    may_gain &= check is not ALIKE
    splits = [History([ways[ask] for ask in word], first, may_gain) for word in asks.split()]
    return Group(check, size, limit, splits, **more)


def ruled(*groups, options=None):
    return rule.rulings(groups, options or Options())


def outcome(*arguments, options=None, **more):
    return ruled(group(*arguments, **more), options=options)[0].outcome


@pytest.mark.parametrize(
    ("losses", "wins", "chance"),
    [(0, 0, 1), (1, 0, 1 / 2), (8, 0, 1 / 256), (9, 1, 11 / 1024), (1, 1, 3 / 4), (0, 5, 1)],
)
def test_the_sign_test(losses, wins, chance):
    assert rule.sign_test(losses, wins) == chance


def test_the_sign_test_is_exact_for_a_large_suite():
    ways = sum(math.comb(2100, won) for won in range(1001))
    assert rule.sign_test(1100, 1000) == ways / 2**2100


@pytest.mark.parametrize(
    ("size", "limit", "counts", "expected"),
    [
        (20, 0.05, Counts(0, 0, 0, 0, 0), WITHIN),
        (20, 0.05, Counts(1, 0, 1, 1, 0), WITHIN),
        (19, 0.05, Counts(1, 0, 1, 1, 0), ASK_AGAIN),
        (100, 0.07, Counts(7, 0, 7, 7, 0), WITHIN),
        (100, 0.29, Counts(29, 0, 29, 29, 0), SMALL_DROP),
        (100, 0.05, Counts(7, 0, 7, 7, 0), ASK_AGAIN),
        (100, 0.05, Counts(8, 0, 8, 8, 0), WORSE),
        (100, 0.05, Counts(6, 4, 2, 6, 4), ASK_AGAIN),
        (100, 0.05, Counts(6, 5, 1, 6, 5), WITHIN),
        (100, 0.02, Counts(6, 60, -54, 6, 60), WITHIN),
        (100, 0.03, Counts(7, 7, 0, 7, 7), ASK_AGAIN),
        (100, 0.03, Counts(7, 7, 0, 14, 14, asks=2), WITHIN),
        (100, 0.05, Counts(6, 0, 4.5, 9, 0, asks=2), WORSE),
        (100, 0.05, Counts(6, 2, 5.5, 13, 2, asks=2), WORSE),
        (100, 0.05, Counts(6, 1, 5, 15, 0, asks=3), SMALL_DROP),
        (6, 0.05, Counts(1, 0, 0.7, 7, 0, asks=10, is_settled=True), UNPROVEN),
        (6, 0, Counts(1, 0, 0.25, 1, 0, asks=4, has_stopped_losing=True), WITHIN),
        (5, 1, Counts(5, 0, 5, 5, 0, is_total=True), WORSE),
        (4, 1, Counts(4, 0, 4, 4, 0, is_total=True), WITHIN),
    ],
)
def test_the_outcome_follows_from_the_counts_and_the_limit(size, limit, counts, expected):
    limited = Group(CITES, size, limit, splits=())
    assert rule.decide(limited, counts, rule.CHANCE, Options()) is expected


@pytest.mark.parametrize(
    ("size", "asks", "expected"),
    [
        (6, "-" * 7, ASK_AGAIN),
        (6, "-" * 8, WORSE),
        (6, "-==", ASK_AGAIN),
        (6, "-===", WITHIN),
        (6, "-=-=-=-=-=", UNPROVEN),
        (6, "-???", ASK_AGAIN),
        (6, "-?????????", UNPROVEN),
        (6, "-?-?------", WORSE),
        (6, f"{LOST} +=========", WORSE),
        (6, f"{LOST} +===+=====", UNPROVEN),
        (20, "- - +", ASK_AGAIN),
        (20, f"{LOST} " * 7 + f"{WON} " * 5, UNPROVEN),
    ],
)
def test_a_pass_fail_check(size, asks, expected):
    assert outcome(size, asks) is expected


@pytest.mark.parametrize(
    ("size", "worse", "expected"),
    [(20, 1, WITHIN), (20, 7, UNPROVEN), (20, 8, WORSE), (4, 4, UNPROVEN), (5, 5, WORSE)],
)
@pytest.mark.parametrize("check", [CITES, JUDGE, ALIKE], ids=lambda check: check.name)
def test_with_no_recheck_the_first_answers_decide_by_the_same_test(check, size, worse, expected):
    assert outcome(size, "- " * worse, check=check, options=NO_RECHECK) is expected


@pytest.mark.parametrize(
    ("asks", "expected"), [("--- --- ---", WORSE), ("-== -== -==", WITHIN), ("--- ---", ASK_AGAIN)]
)
def test_a_sample_is_an_ask(asks, expected):
    assert outcome(20, asks, first=3) is expected


@pytest.mark.parametrize(
    ("size", "asks", "expected"),
    [
        (20, "- " * 8, WORSE),
        (20, "- " * 3, ASK_AGAIN),
        (20, "-- " * 7, UNPROVEN),
        (20, "---- " * 7, UNPROVEN),
        (20, "-+ " * 7, WITHIN),
        (20, "-+-- -=-- --", UNPROVEN),
        (20, "-??? -???", UNPROVEN),
        (20, "- + " * 10, WITHIN),
        (6, "- " * 6, ASK_AGAIN),
        (6, "-- " * 6, WORSE),
    ],
)
def test_under_a_judge_each_example_counts_once(size, asks, expected):
    assert outcome(size, asks, check=JUDGE) is expected


def test_ten_losses_among_as_many_wins_prove_nothing():
    assert outcome(6, LOST + WON, first=20) is WITHIN


def test_a_difference_counts_only_where_the_base_agrees_with_itself():
    assert outcome(10, "- " * 10, 0.25, ALIKE) is ASK_AGAIN
    assert outcome(10, "-- " * 10, 0.25, ALIKE) is WORSE
    varied = group(10, "-= " * 10, 0.25, ALIKE)
    for history in varied.splits:
        history.base_varies = True
    assert ruled(varied)[0].outcome is WITHIN


def test_first_losses_prove_nothing_where_no_gain_could_count():
    assert outcome(100, "- " * 9, may_gain=False) is ASK_AGAIN
    assert outcome(100, "-== " * 9, may_gain=False) is WITHIN
    assert outcome(100, "-- " * 9, may_gain=False) is WORSE


@pytest.mark.parametrize(
    ("asks", "limit", "expected"),
    [("-", 0, WORSE), ("- + +", 0, WORSE), ("+", 0, WITHIN), ("-", 1, WITHIN), ("- -", 1, WORSE)],
)
def test_a_trace_rule_is_an_assertion(asks, limit, expected):
    assert outcome(100, asks, limit, TRACE_RULE) is expected


@pytest.mark.parametrize(
    ("size", "asks", "expected"),
    [
        (2, f"{LOST} {LOST}", WITHIN),
        (3, "- - -", ASK_AGAIN),
        (3, "--- --- ---", WORSE),
        (3, f"{LOST} {LOST} -=========", WITHIN),
        (5, "- " * 5, ASK_AGAIN),
        (6, "--- --- ---", WITHIN),
        (9, "--- " * 5 + "+++", WORSE),
    ],
)
def test_a_tag_fails_when_most_of_it_and_at_least_three_are_proven_worse(size, asks, expected):
    assert outcome(size, asks, scope=Scope.TAG) is expected


@pytest.mark.parametrize(
    ("asks", "check", "may_ask", "expected"),
    [
        ("-", CITES, True, ASK_AGAIN),
        ("-===", CITES, True, WITHIN),
        (f"{LOST} " * 3 + f"{WON} " * 2, CITES, True, WORSE),
        (f"{LOST} " * 3 + f"{WON} " * 3, CITES, True, WITHIN),
        ("-", CITES, False, WORSE),
        ("- +", CITES, False, WITHIN),
        ("-", JUDGE, True, ASK_AGAIN),
        ("--", JUDGE, True, WORSE),
    ],
)
def test_a_diff_mode_counts_the_examples_that_are_confirmed(asks, check, may_ask, expected):
    assert outcome(100, asks, 0, check, options=Options(may_ask, is_diff_mode=True)) is expected


@pytest.mark.parametrize(("moved", "bar"), [(1, 0.005), (2, 0.0025), (5, 0.001), (40, 0.001)])
def test_the_tests_that_moved_share_the_risk(moved, bar):
    groups = [group(6, "-") for _ in range(moved)] + [group(6, ""), group(100, "-")]
    assert {ruling.bar for ruling in ruled(*groups)} == {bar}


def test_a_tag_with_all_of_the_prompts_losses_is_the_same_test():
    whole = group(20, "- - -")
    assert ruled(whole, Group(CITES, 3, 0.05, whole.splits, Scope.TAG))[0].bar == 0.005


@pytest.mark.parametrize(("check", "may_gain"), [(CITES, True), (CITES, False), (ALIKE, False)])
def test_ten_losses_in_a_row_are_proof_however_many_tests_share_the_risk(check, may_gain):
    groups = [group(6, LOST, check=check, may_gain=may_gain) for _ in range(40)]
    assert {ruling.outcome for ruling in ruled(*groups)} == {WORSE}


@pytest.mark.parametrize(
    ("size", "asks", "check", "lengths"),
    [
        (20, "- - +", CITES, [2, 2, 2]),
        (6, "---", CITES, [8]),
        (6, "-=-", CITES, [4]),
        (20, "-", CITES, []),
        (20, "-- -- -- -+", JUDGE, [4]),
    ],
)
def test_how_far_the_next_round_asks(size, asks, check, lengths):
    assert list(rule.next_asks(ruled(group(size, asks, check=check))).values()) == lengths


def test_the_worst_ruling_is_the_broadest_and_of_the_suites_own_check():
    own, tag = group(9, "- " * 9), group(9, "-- " * 9, scope=Scope.TAG)
    groups = group(9, "-"), tag, group(9, "- " * 9, check=WHOLE_ANSWER), own
    assert rule.worst(ruled(*groups)).group is own


@pytest.mark.parametrize(
    ("size", "asks", "scope", "is_in_doubt"),
    [(6, "-", Scope.PROMPT, True), (6, "- +", Scope.PROMPT, False), (4, "- - -", Scope.TAG, True)],
)
def test_unfinished_asking_matters_while_the_drop_is_over_the_limit(size, asks, scope, is_in_doubt):
    (ruling,) = ruled(group(size, asks, scope=scope))
    assert ruling.outcome is ASK_AGAIN
    assert rule.worst([ruling]) is (ruling if is_in_doubt else None)


@pytest.mark.parametrize(
    ("worse", "better", "total", "is_clear"),
    [
        (21, 0, 400, True),
        (20, 0, 400, False),
        (14, 0, 200, True),
        (13, 0, 200, False),
        (45, 24, 400, False),
        (40, 10, 400, True),
    ],
)
def test_an_early_stop_needs_the_whole_suites_limit_and_a_strong_proof(
    worse, better, total, is_clear
):
    (ruling,) = ruled(group(80, "- " * worse + "+ " * better, unasked=total - 80))
    assert rule.is_clear_early(ruling) is is_clear
    assert ruling.outcome is WORSE or not is_clear


@pytest.mark.parametrize(
    ("asks", "expected", "is_chance"),
    [
        ("- - + + + + +", ASK_AGAIN, False),
        ("-== -==", WITHIN, True),
        ("--- --- +++ +++ +++", ASK_AGAIN, False),
        (f"{LOST} {LOST} {WON} {WON}", WITHIN, False),
        ("---== ---== +++++ +++++", WITHIN, True),
        ("------+=== ------+=== ++++++++++ ++++++++++", WITHIN, True),
        ("---- ----", WORSE, False),
    ],
)
def test_a_migrations_loss_is_chance_if_too_few_examples_lose_again(asks, expected, is_chance):
    rulings = ruled(group(50, asks, 0.03), options=MIGRATION)
    assert (rulings[0].outcome, rule.is_chance(rulings)) == (expected, is_chance)


def steady_outcome(size, worse, better, limit):
    """With models that always give the same answer."""
    steady = group(size, "- " * worse + "+ " * better, limit)
    while wanted := rule.next_asks(ruled(steady)):
        for history, length in wanted.items():
            assert length <= rule.MOST_ASKS
            history.asks = history.asks[:1] * length
    return ruled(steady)[0].outcome


@given(st.integers(1, 60), st.integers(0, 8), st.sampled_from([0, 0.03, 0.05, 0.25]))
def test_one_more_broken_example_never_gives_a_better_outcome(size, better, limit):
    outcomes = [steady_outcome(size + better, worse, better, limit) for worse in range(size + 1)]
    assert outcomes == sorted(outcomes)
    assert outcomes[0] is WITHIN


@pytest.mark.parametrize("size", range(1, 20))
def test_with_steady_models_one_broken_example_fails_a_small_suite(size):
    assert steady_outcome(size, 1, 0, 0.05) is WORSE
