"""From scores to groups and their limits, and the asking that the rule wants. No job runs here."""

import asyncio
from dataclasses import replace

import pytest

from dev.stand_ins.noisy import luck
from evalshift_ci import rule
from evalshift_ci.compare.counting import RATE, Limits, Run, entries_of, groups_of
from evalshift_ci.compare.pairing import Pair, Request
from evalshift_ci.compare.running import EarlyStop, Runner
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.project.examples import Example
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.results import Purpose, Spend
from evalshift_ci.rule import Options, Outcome, Scope
from evalshift_ci.scores import Answer, Check, Fault, Kind, Note, Score

CITES = Check("cites", "", Kind.PASS_FAIL)
LENGTH = Check("length", "", Kind.PASS_FAIL, excuses_difference=False)
JUDGE = Check("judge", "", Kind.PREFERENCE)
ALIKE = Check("alike", "", Kind.SIMILARITY)
SAME_TOOLS = replace(ALIKE, own_limit="max_tool_divergence")
TRACE_RULE = replace(CITES, own_limit="max_invariant_violations", is_assertion=True)
USUAL = Limits(0.05)
WHOLE, DOWN = Answer({"text": "a"}), Answer({"error": "InternalServerError"}, Fault.OUTAGE)


@pytest.mark.parametrize(
    ("limits", "check", "tag", "limit"),
    [
        (USUAL, CITES, "", 0.05),
        (Limits(0.5), CITES, "", 0.5),
        (Limits(0.05, {RATE: 0.02}), CITES, "", 0.02),
        (Limits(0.05, {RATE: 0.02}), JUDGE, "", 0.02),
        (Limits(0.05, {RATE: 0.4}), CITES, "", 0.05),
        (Limits(0.05, {"min_equivalence_rate": 1}), CITES, "", 0.05),
        (Limits(0.05, {RATE: 0.02}, {"a": {RATE: 0.4}}), CITES, "a", 0.4),
        (Limits(0.05, {}, {"a": {RATE: 0}}), CITES, "a", 0),
        (Limits(0.05, {RATE: 0.02}, {"a": {}}), CITES, "a", 0.02),
        (Limits(0.05, {}, {"overall": {RATE: 0}}), CITES, "", 0.05),
        (USUAL, ALIKE, "", 0.25),
        (USUAL, SAME_TOOLS, "", 0.2),
        (Limits(0.05, {RATE: 0.1}), SAME_TOOLS, "", 0.1),
        (Limits(0.05, {RATE: 0.5, "min_equivalence_rate": 0}), ALIKE, "", 0.5),
        (Limits(0.05, {}, {"a": {"max_tool_divergence": 0}}), SAME_TOOLS, "a", 0),
        (USUAL, TRACE_RULE, "", 0),
        (Limits(0.05, {"max_invariant_violations": 2}), TRACE_RULE, "", 2),
        (Limits(None), CITES, "", 0.25),
        (Limits(None, {RATE: 0.03}), CITES, "", 0.03),
        (Limits(0.5, {RATE: 0.5}, fail_on="regression"), CITES, "", 0),
        (Limits(0.5, fail_on="any-slice-regression"), ALIKE, "a", 0),
        (Limits(0.5, fail_on="never"), CITES, "", 0.5),
    ],
)
def test_the_limit(limits, check, tag, limit):
    assert limits.of(check, tag) == limit


@pytest.mark.parametrize(
    ("limits", "check", "scope"),
    [
        (USUAL, CITES, Scope.TAG),
        (USUAL, JUDGE, Scope.TAG),
        (USUAL, ALIKE, None),
        (USUAL, TRACE_RULE, None),
        (Limits(None), CITES, None),
        (Limits(0.05, slices={"a": {}}), ALIKE, Scope.SLICE),
        (Limits(0.05, slices={"a": {}}, fail_on="regression"), CITES, None),
        (Limits(0.05, fail_on="any-slice-regression"), ALIKE, Scope.SLICE),
    ],
)
def test_what_a_tag_is_held_to(limits, check, scope):
    assert limits.scope_of(check, "a") is scope


def pairs(numbers, prompt="p", tag="", may_gain=True, is_new=False):
    made = []
    for number in numbers:
        example = Example(str(number), True, "", {"tags": tag.split()}, "", None, (), {})
        requests = (Request("m", f"{s} {number}", None, Prompt(prompt, {}), example) for s in "ab")
        made.append(Pair(*requests, example, may_gain, is_new))
    return made


class Scripted:
    """Stands for a `Scorer`. The script takes the example's number, the ask and the check."""

    spend = Spend()

    def __init__(self, script, concurrency):
        self.asker, self.script, self.concurrency, self.asked = self, script, concurrency, []

    async def finish(self):
        pass

    async def ask(self, pair, ask, checks):
        self.asked.append(number := int(pair.example.id))
        await asyncio.sleep(0)
        ways = {check: self.script(number, ask, check) for check in checks}
        if None in ways.values():
            return Scored(pair, ask, (WHOLE, DOWN), (), ())
        scores = [Score(check, way <= 0, way >= 0, way) for check, way in ways.items()]
        return Scored(pair, ask, (WHOLE, WHOLE), scores, ())


def decided(suite, script, checks=(CITES,), limits=USUAL, samples=1, early=False, may_ask=True):
    """The run, its worst outcome, and the examples that were asked, once for each ask."""
    run, scorer = Run(Purpose.CHANGE, ("m", "m"), suite), Scripted(script, 10)
    runner, options = Runner(scorer, checks, samples), Options(may_ask)
    asyncio.run(runner.ask_first([run], 0.05, EarlyStop(limits, options) if early else None))
    asyncio.run(runner.decide([run], limits, options))
    worst = rule.worst(run.rulings)
    return run, worst.outcome if worst else Outcome.WITHIN, scorer.asked


def breaks(count, only=None):
    return lambda number, ask, check: -(number < count and only in (None, check))


def test_each_check_on_each_prompt_is_counted_by_itself():
    def script(number, ask, check):
        return -1 if check is CITES and number < 2 else int(number >= 20 or check is LENGTH)

    suite = pairs(range(20)) + pairs(range(20, 40), "other")
    run, outcome, _ = decided(suite, script, (CITES, LENGTH))
    assert outcome is Outcome.WORSE
    assert [(it.group.prompt, it.group.check, it.counts.net) for it in run.rulings] == [
        ("p", CITES, 2),
        ("p", LENGTH, -20),
        ("other", CITES, -20),
        ("other", LENGTH, -20),
    ]


def test_an_advisory_check_decides_nothing():
    advisory = replace(LENGTH, blocking=False)
    _, outcome, asked = decided(pairs(range(20)), breaks(20, advisory), (CITES, advisory))
    assert (outcome, len(asked)) == (Outcome.WITHIN, 20)


def test_identical_rows_count_once_and_under_the_tags_of_all():
    suite = pairs([0], tag="a") + pairs([0] * 9, tag="b") + pairs(range(1, 20))
    run, outcome, _ = decided(suite, breaks(1))
    counted = [(it.group.tag, it.group.size, it.counts.worse) for it in run.rulings]
    assert (outcome, counted) == (Outcome.WITHIN, [("", 20, 1), ("a", 1, 1), ("b", 1, 1)])


def test_an_edited_expectation_offsets_no_loss_and_is_not_asked_again():
    suite = pairs(range(3)) + pairs(range(3, 6), may_gain=False)
    run, outcome, asked = decided(suite, lambda number, *_: -1 if number == 0 else number // 3)
    assert (outcome, run.rulings[0].counts.better) == (Outcome.WORSE, 0)
    assert asked[6:] == [0] * 7


@pytest.mark.parametrize("new_way", [0, 1], ids=["tied", "better"])
def test_new_examples_neither_thin_out_a_break_nor_make_up_for_it(new_way):
    suite = pairs(range(6)) + pairs(range(6, 40), is_new=True)
    run, outcome, _ = decided(suite, lambda n, *_: new_way if n >= 6 else -(n == 0))
    group = rule.worst(run.rulings).group
    assert (outcome, group.scope, group.size) == (Outcome.WORSE, Scope.KEPT, 6)


def test_a_new_example_makes_up_for_no_break_in_a_slice():
    suite = pairs(range(3), tag="a") + pairs(range(3, 40)) + pairs([40], tag="a", is_new=True)
    strict = Limits(0.05, slices={"a": {RATE: 0}})
    assert decided(suite, lambda n, *_: (n == 40) - (n == 0), limits=strict)[1] is Outcome.WORSE


def counted(*scored):
    """Worse minus better in each group, by prompt."""
    run = Run(Purpose.CHANGE, ("m", "m"), [it.pair for it in scored], list(scored))
    run.entries = entries_of(run)
    return [(it.prompt, rule.count(it, True).net) for it in groups_of(run, USUAL)]


def scored(pair, before, after, answers=(WHOLE, WHOLE)):
    return Scored(pair, 0, answers, [Score.of(CITES, before, after, Note())], ())


@pytest.mark.parametrize(("after", "nets"), [(0.5, [0, 1]), (1, [0])], ids=["less-wrong", "right"])
def test_only_an_answer_that_now_passes_makes_up_for_a_broken_one(after, nets):
    broken, other = pairs(range(2))
    assert counted(scored(broken, 1, 0), scored(other, 0, after)) == [("p", net) for net in nets]


def test_a_base_with_no_answer_makes_up_only_for_a_lost_answer_of_the_same_prompt():
    empty = Answer({"text": ""}, Fault.EMPTY)
    (lost,), (broken, won) = pairs([0], "other"), pairs([1, 2])
    asks = scored(lost, 1, 0, (WHOLE, empty)), scored(won, 0, 1, (empty, WHOLE))
    assert counted(*asks, scored(broken, 1, 0)) == [("other", 1), ("p", 1)]


def test_noise_is_not_red_where_every_expectation_was_edited():
    def script(number, ask, check):
        return 0 if ask or number >= 18 else (-1, 1)[number % 2]

    assert decided(pairs(range(100), may_gain=False), script)[1] is Outcome.WITHIN


@pytest.mark.parametrize(
    ("better_under", "may_gain", "outcome"),
    [
        (CITES, True, Outcome.WITHIN),
        (JUDGE, True, Outcome.WITHIN),
        (LENGTH, True, Outcome.WORSE),
        (CITES, False, Outcome.WORSE),
    ],
)
def test_an_answer_that_is_found_better_may_be_unlike_the_bases(better_under, may_gain, outcome):
    def script(number, ask, check):
        return -1 if check is ALIKE else 1

    suite = pairs(range(10), may_gain=may_gain)
    assert decided(suite, script, (ALIKE, better_under), may_ask=False)[1] is outcome


@pytest.mark.parametrize(("broken", "asks"), [(1, 10), (3, 2)])
def test_an_outage_while_asking_again_clears_no_drop(broken, asks):
    run, outcome, asked = decided(pairs(range(6)), lambda n, ask, _: None if ask else -(n < broken))
    assert outcome in (Outcome.UNPROVEN, Outcome.ASK_AGAIN)
    assert run.cut_short.cause == "the provider could not be reached or failed"
    assert asked.count(0) == asks


def test_one_lost_ask_does_not_spoil_a_proof():
    run, outcome, _ = decided(pairs(range(6)), lambda n, ask, _: None if ask == 1 else -(n == 0))
    assert (outcome, run.cut_short) == (Outcome.WORSE, None)


@pytest.mark.parametrize("seed", range(12))
def test_a_break_of_three_calls_in_ten_is_not_asked_away(seed):
    def script(number, ask, check):
        return -(luck(f"{seed} {number} {ask}") < 0.3)

    assert decided(pairs(range(20)), script)[1] is Outcome.WORSE


def test_a_declared_slice_is_held_to_its_own_limit():
    suite = pairs(range(10), tag="a") + pairs(range(10, 100))
    outcomes = [
        decided(suite, breaks(1), limits=Limits(0.05, slices=slices))[1]
        for slices in ({}, {"a": {RATE: 0.1}}, {"a": {RATE: 0.09}})
    ]
    assert outcomes == [Outcome.WITHIN, Outcome.WITHIN, Outcome.WORSE]


@pytest.mark.parametrize("is_broken", [lambda n: n < 200, lambda n: n >= 200, lambda n: n % 2])
def test_half_of_400_broken_is_clear_within_80_pairs_wherever_that_half_is(is_broken):
    run, outcome, asked = decided(pairs(range(400)), lambda n, *_: -is_broken(n), early=True)
    assert (outcome, run.is_stopped_early) == (Outcome.WORSE, True)
    assert len(asked) <= 80
    assert decided(pairs(range(400)), lambda n, *_: -is_broken(n), early=True)[2] == asked


def test_a_sorted_suite_whose_start_is_broken_is_not_stopped():
    run, outcome, _ = decided(pairs(range(400)), lambda n, *_: -(n < 40) + (n >= 360), early=True)
    assert (outcome, run.is_stopped_early) == (Outcome.WITHIN, False)


def test_a_lost_sample_is_not_a_lost_example_for_the_early_stop():
    def script(number, ask, check):
        return -(number < 45 and ask == 0)

    run, outcome, _ = decided(pairs(range(400)), script, samples=3, early=True)
    assert (outcome, run.is_stopped_early) == (Outcome.SMALL_DROP, False)


def test_asking_goes_on_if_the_calls_in_flight_undo_the_early_stop():
    ways = iter([-1] * 14 + [1] * 14 + [0] * 172)
    run, outcome, asked = decided(pairs(range(200)), lambda *_: next(ways, 0), early=True)
    assert (outcome, run.is_stopped_early) == (Outcome.WITHIN, False)
    assert set(asked) == set(range(200))
