"""Asking again, in whole jobs: chance is cleared, and a lasting drop is proven."""

import time
from collections import Counter

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, MODELS, examples
from dev.stand_ins.provider import SOURCE, TARGET, by_keyword, completion, refusal
from dev.stand_ins.server import Reply
from harness.pull import CITES, ONE_MODEL
from harness.scenes import (
    JUDGE,
    NO_REFUND,
    OUTAGE,
    REWORD,
    ROUTING,
    TOOL,
    calls_tool,
    counting,
    expect,
    is_new,
    number,
)

STRICT = LOOSE_LATENCY | {"max_overall_regression_rate": 0.03}
GOOD, BAD = "It ships. [HELP-1]", "No."


def flaky(job, fails):
    """`fails` takes the call, its example's number and how often it was asked before."""
    job.provider.script = counting(
        lambda call, before: completion(BAD if fails(call, number(call), before) else GOOD)
    )


def test_both_sides_are_asked_again_and_a_later_push_replays_each_ask(job, pull):
    job.keep_responses()
    lost = {True: range(4), False: range(4, 6)}
    flaky(job, lambda call, number, before: number in lost[is_new(call)] and not before)
    pull.edit(examples(30), {}, REWORD, migration_policy=STRICT)
    outcome, calls = pull.run(recheck="false")
    expect(
        outcome, "inconclusive", "4 of 30 examples broke while 2 got better, which may be chance"
    )
    assert len(calls) == 60
    outcome, calls = pull.run()
    cleared = (
        "pass rate 93.3% → 86.7%",
        "0 of 30 examples got worse, 0 better; 4 looked worse at first",
    )
    expect(outcome, "pass", *cleared)
    assert sorted(map(number, calls)) == sorted([*range(6)] * 2 * 3)
    assert "not when asked again:** `question-00`, `question-01`" in job.comment
    outcome, calls = pull.run()
    expect(outcome, "pass", *cleared)
    assert calls == []


@pytest.mark.parametrize(
    ("size", "broken", "verdict", "said", "more_asks"),
    [
        (6, 1, "fail", "1 of 6 examples broke, and broke again each time; at most 5% may", 7),
        (30, 9, "fail", "9 of 30 examples broke, too many to be chance", 0),
        (20, 1, "pass", "1 of 20 examples got worse", 0),
    ],
)
def test_only_a_drop_that_is_in_doubt_costs_more(job, pull, size, broken, verdict, said, more_asks):
    flaky(job, lambda call, number, _: is_new(call) and number < broken)
    pull.edit(examples(size), {}, REWORD)
    outcome, calls = pull.run()
    expect(outcome, verdict, said, "worse: question-00")
    assert len(calls) == 2 * (size + more_asks)


def test_a_drop_that_ten_asks_do_not_prove_is_undecided(job, pull):
    flaky(job, lambda call, number, before: is_new(call) and number == 0 and before % 2 == 0)
    pull.edit(examples(6), {}, REWORD)
    outcome, calls = pull.run()
    expect(outcome, "inconclusive", "may be chance even after asking again", "worse: question-00")
    assert len(calls) == 2 * (5 + 10)


def test_a_sample_is_an_ask(job, pull):
    flaky(job, lambda call, number, _: is_new(call) and number == 0)
    pull.edit(examples(6), {}, REWORD, defaults=ONE_MODEL | {"samples_per_example": 3})
    outcome, calls = pull.run()
    expect(outcome, "fail", "1 of 6 examples broke, and broke again each time")
    assert len(calls) == 2 * (5 * 3 + 8)


def test_a_cap_that_cuts_the_asking_short_is_an_error(job, pull):
    flaky(job, lambda call, number, _: is_new(call) and number < 2)
    defaults = ONE_MODEL | {"max_cost_usd": 0.041, "concurrency": 1}  # The first asks cost 0.040.
    pull.edit(examples(10), {}, REWORD, defaults=defaults)
    said = "asking again did not finish", "max_cost_usd", "2 of 10 examples broke"
    expect(pull.run()[0], "error", *said)


@pytest.mark.parametrize(
    ("reply", "cause"), [(OUTAGE, "could not be reached"), (refusal("Suspended"), "refused")]
)
def test_an_outage_that_cuts_the_asking_short_is_an_error(job, pull, reply, cause):
    def script(call, before):
        if before:
            return reply
        return completion(BAD if is_new(call) and number(call) == 0 else GOOD)

    job.provider.script = counting(script)
    job.hurry()
    pull.edit(examples(6), {}, REWORD)
    said = f"asking again did not finish (the provider {cause}", "worse: question-00"
    expect(pull.run()[0], "error", *said)


def test_a_judge_that_favours_a_position_is_shown_both_orders(job, pull):
    """It prefers the base's answer once, and then keeps to that letter."""
    letters = {}

    def script(call):
        if '"winner"' not in call.prompt:
            return completion(f"{'New' if is_new(call) else 'Old'} answer {number(call)}.")
        example = call.prompt.partition("New answer ")[2].partition(".")[0]
        old = "AB"[call.prompt.index("Old answer") > call.prompt.index("New answer")]
        return completion(f'{{"winner": "{letters.setdefault(example, old)}"}}')

    job.provider.script = script
    pull.edit(examples(6), {}, REWORD, evaluators={"llm_judge": [JUDGE]})
    outcome, calls = pull.run()
    expect(outcome, "pass", "0 of 6 examples got worse, 0 better; 6 looked worse at first")
    assert sum(call.model == "gpt-4.1" for call in calls) == 6 * 2


def test_a_difference_does_not_count_where_the_base_disagrees_with_itself(job, pull):
    job.provider.script = counting(lambda call, before: calls_tool(f"t{before}{is_new(call)}"))
    pull.edit([row | {"tools": [TOOL]} for row in examples(10)], {}, REWORD, evaluators=ROUTING)
    outcome, calls = pull.run()
    expect(outcome, "pass", "0 of 10 examples got worse")
    assert len(calls) == 40


def test_a_failed_embedding_does_not_clear_a_difference(job, pull):
    def embed(request):
        (text,) = request.json["input"]
        if not text.endswith(" 0"):
            return refusal("Suspended")
        vector = [1.0, 0.0] if text.startswith("True") else [0.0, 1.0]
        return Reply({"object": "list", "data": [{"embedding": vector, "index": 0}], "usage": {}})

    job.provider.override("embeddings", embed)
    job.provider.script = counting(lambda call, before: completion(f"{is_new(call)} {before}"))
    semantic = {"semantic": {"embedding_model": "openai/text-embedding-3-small"}}
    pull.edit(examples(3), {}, REWORD, evaluators=semantic)
    expect(pull.run()[0], "error", "asking again did not finish", "3 of 3 examples")


def test_an_embedding_in_an_outage_is_sent_as_often_as_any_call(job, pull):
    job.hurry()
    job.provider.override("embeddings", OUTAGE)
    job.provider.script = lambda call: completion(str(is_new(call)))
    semantic = {"semantic": {"embedding_model": "openai/text-embedding-3-small"}}
    pull.edit(examples(1), {}, REWORD, evaluators=semantic)
    expect(pull.run()[0], "error", "could not be reached or failed")
    sent = Counter(request.json["input"][0] for request in job.provider.seen("embeddings"))
    assert sent == {"True": 4, "False": 4}


def test_a_broken_trace_rule_is_not_asked_again(job, pull):
    job.provider.script = counting(
        lambda call, before: calls_tool(
            "refund" if is_new(call) and number(call) == 0 and not before else "lookup"
        )
    )
    rules = {"trace_invariants": [{"name": "rules", "rules": NO_REFUND}]}
    pull.edit([row | {"tools": [TOOL]} for row in examples(30)], {}, REWORD, evaluators=rules)
    outcome, calls = pull.run()
    expect(outcome, "fail", "1 of 30 examples broke a trace rule that the base kept; none may")
    assert len(calls) == 60


@pytest.mark.parametrize(
    ("mode", "lasts", "recheck", "verdict", "said"),
    [
        ("regression", True, "true", "fail", "the example a-question-00 broke, and broke again"),
        ("regression", False, "true", "pass", "1 looked worse at first, but not when asked again"),
        ("regression", False, "false", "fail", "the example a-question-00 broke; none may"),
        ("any-slice-regression", True, "true", "fail", "1 of 2 examples tagged 'a' broke"),
    ],
)
def test_a_diff_mode_fails_on_a_confirmed_loss_whatever_else_got_better(
    job, pull, mode, lasts, recheck, verdict, said
):
    def fails(call, number, before):
        if " a " in call.prompt:
            return is_new(call) and number == 0 and (lasts or not before)
        return not is_new(call) and number < 3

    flaky(job, fails)
    pull.edit(examples(2, tag="a") + examples(4, tag="b"), {}, REWORD)
    expect(pull.run(fail_on=mode, recheck=recheck)[0], verdict, said)


@pytest.mark.parametrize(
    ("lasts", "event", "verdict", "said"),
    [
        (False, "pull_request", "conditional_pass", "that did not hold when asked again"),
        (True, "pull_request", "fail", "the gate failed"),
        (False, "push", "fail", "the gate failed"),
    ],
)
def test_a_migration_is_asked_again_for_a_merge_and_pushed_with_its_first_answers(
    job, lasts, event, verdict, said
):
    flaky(job, lambda call, n, before: call.model == TARGET and n < 4 and (lasts or not before))
    job.write(examples(30), evaluators=CITES, migration_policy=STRICT)
    outcome = job.run(env={"GITHUB_EVENT_NAME": event})
    expect(outcome, verdict, said, *["worse: question-00"] * lasts)
    assert "13.3%" in outcome.summary
    assert sum(not example["passed"] for example in job.bundle["examples"]) == 4
    assert job.bundle["decision"]["verdict"] == "fail"


def test_a_migration_that_breaks_a_slice_with_a_limit_of_zero_is_not_asked_again(job):
    flaky(job, lambda call, number, before: call.model == TARGET and number == 0 and not before)
    policy = LOOSE_LATENCY | {"slices": {"safety": {"max_overall_regression_rate": 0}}}
    job.write(examples(10, tag="safety"), evaluators=CITES, migration_policy=policy)
    outcome, calls = job.paid(hosted="false")
    expect(outcome, "fail", "in the safety slice is 10%, allowed at most 0%")
    assert len(calls) == 20


def test_a_replayed_source_is_timed_again_beside_a_new_target(job):
    """The source was slow on the day that its answers were stored, which must hide nothing."""

    def slow(model, seconds):
        return lambda call: time.sleep(seconds * (call.model == model)) or by_keyword(call)

    job.keep_responses()
    policy = {"max_latency_increase": 0}
    job.write(examples(5), migration_policy=policy)
    job.provider.script = slow(SOURCE, 1.5)
    job.run(hosted="false")
    defaults = MODELS | {"target_model": "openai/gpt-4.1-mini"}
    job.write(examples(5), migration_policy=policy, defaults=defaults)
    job.provider.script = slow("gpt-4.1-mini", 1)
    outcome, calls = job.paid(hosted="false")
    expect(outcome, "fail", "the latency increase is")
    assert sum(call.model == SOURCE for call in calls) == 5
