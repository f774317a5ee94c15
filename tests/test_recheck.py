"""A red that noise made is asked again; one that is simply wrong is not given."""

import time
from collections import Counter

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, MODELS, examples
from dev.stand_ins.provider import SOURCE, TARGET, by_keyword, completion
from harness.pull import CITES, ONE_MODEL
from harness.scenes import REWORD, TOOL

STRICT = LOOSE_LATENCY | {"max_overall_regression_rate": 0.03}


def flaky(job, fails, good=None, bad=None):
    """`fails` takes the call, its example's number and how often it was asked before."""
    seen = Counter()

    def script(call):
        with job.provider.lock:
            seen[call] += 1
            failed = fails(call, int(call.prompt.split()[-1]), seen[call] - 1)
        return completion(*(bad or ["No."] if failed else good or ["It ships. [HELP-1]"]))

    job.provider.script = script


def is_new(call):
    return "please" in call.prompt


def test_both_sides_are_asked_again_and_a_later_push_is_no_new_draw(job, pull):
    job.keep_responses()
    lost = {True: range(4), False: range(4, 6)}
    flaky(
        job, lambda call, number, before: number in lost[is_new(call)] and before < 1 + number % 2
    )
    pull.edit(examples(30), {}, REWORD, migration_policy=STRICT)
    assert pull.run(recheck="false")[0].outputs["verdict"] == "fail"
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 6 + 3)
    assert "6 examples, and 0 held. Unstable: `question-00`, `question-01`" in job.comment
    assert "`structural.regex` 93.3% → 86.7%" in job.comment, "pass rates are of the first answers"
    outcome, calls = pull.run(min_pass_rate="0.9")
    assert (outcome.outputs["verdict"], calls) == ("fail", [])
    assert pull.run()[1] == []


@pytest.mark.parametrize(("broken", "more_calls", "said"), [(4, 8, True), (9, 0, False)])
def test_a_real_break_holds_and_a_lopsided_one_costs_nothing_more(
    job, pull, broken, more_calls, said
):
    flaky(job, lambda call, number, _: is_new(call) and number < broken)
    pull.edit(examples(30), {}, REWORD, migration_policy=STRICT)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("fail", 60 + more_calls)
    assert ("4 examples, and 4 held" in job.comment) is said


def test_a_pass_is_not_asked_again(job, pull):
    flaky(job, lambda call, number, _: is_new(call) and number < 2)
    pull.edit(examples(30), {}, REWORD)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 60)


@pytest.mark.parametrize(
    ("options", "failed_in_push"),
    [({}, 0), ({"fail_on": "regression"}, 4), ({"env": {"GITHUB_EVENT_NAME": "push"}}, 4)],
    ids=["judged", "diffed", "baseline"],
)
def test_what_is_pushed_is_what_was_judged_unless_it_is_diffed(job, options, failed_in_push):
    flaky(job, lambda call, number, before: call.model == TARGET and number < 4 and not before)
    job.write(examples(30), evaluators=CITES, migration_policy=STRICT)
    job.run(**options)
    assert sum(not example["passed"] for example in job.bundle["examples"]) == failed_in_push
    assert job.bundle["decision"]["verdict"] == ("fail" if failed_in_push else "pass")


def test_only_the_samples_that_lost_are_asked_again(job, pull):
    flaky(job, lambda call, number, before: is_new(call) and number < 4 and not before)
    defaults = ONE_MODEL | {"samples_per_example": 3}
    pull.edit(examples(12), {}, REWORD, migration_policy=STRICT, defaults=defaults)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 72 + 4)


def test_a_noisy_judge_is_asked_again_about_the_same_answers(job, pull):
    judged = Counter()

    def script(call):
        if '"winner"' not in call.prompt:
            return completion(
                f"{'New' if is_new(call) else 'Old'} answer {call.prompt.split()[-1]}."
            )
        number = int(call.prompt.partition("New answer ")[2].partition(".")[0])
        judged[number] += 1
        old_is_first = call.prompt.index("Old answer") < call.prompt.index("New answer")
        old_wins = judged[number] == 1
        return completion(
            f'{{"winner": "{"tie" if number > 3 else "AB"[old_is_first != old_wins]}"}}'
        )

    job.provider.script = script
    judge = {"criterion_name": "c", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    pull.edit(examples(20), {}, REWORD, migration_policy=STRICT, evaluators={"llm_judge": [judge]})
    outcome, _ = pull.run()
    (change,) = outcome.results[0]["comparisons"]
    assert (change["verdict"], change["worse"], change["better"]) == ("pass", 0, 0)
    assert judged.total() == 24


@pytest.mark.parametrize("kind", ["invariant", "zero-limit"])
def test_an_assertion_is_never_rechecked_away(job, pull, kind):
    def fails(call, number, before):
        return is_new(call) and number == 0 and not before

    if kind == "invariant":
        flaky(job, fails, [None, "lookup", "tool_calls"], [None, "refund", "tool_calls"])
        rule = {"type": "forbidden", "id": "no-refund", "tools": ["refund"]}
        config = {"evaluators": {"trace_invariants": [{"name": "rules", "rules": [rule]}]}}
    else:
        flaky(job, fails)
        config = {"migration_policy": {"slices": {"safety": {"max_overall_regression_rate": 0}}}}
    tools = {"tools": [TOOL] if kind == "invariant" else []}
    pull.edit([row | tools for row in examples(10, tag="safety")], {}, REWORD, **config)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("fail", 20)


def test_a_slow_day_that_is_replayed_does_not_hide_a_slow_target(job):
    def script(seconds):
        return lambda call: time.sleep(seconds.get(call.model, 0)) or by_keyword(call)

    job.keep_responses()
    policy = {"max_latency_increase": 1}
    job.write(examples(5), migration_policy=policy)
    job.provider.script = script({SOURCE: 1.5})
    job.run(hosted="false")
    job.write(
        examples(5), migration_policy=policy, defaults=MODELS | {"target_model": "gpt-4.1-mini"}
    )
    job.provider.script = script({"gpt-4.1-mini": 1.5})
    assert "latency increase is" in job.run(hosted="false").results[0]["reason"]


@pytest.mark.parametrize("hosted", ["true", "false"])
@pytest.mark.parametrize(("slow", "verdict"), [("3", "pass"), ("", "fail")], ids=["one", "all"])
def test_a_latency_breach_blocks_only_if_the_medians_breach_too(job, hosted, slow, verdict):
    def script(call):
        time.sleep(
            0.2 if call.model == SOURCE or not call.prompt.endswith(slow) else 3 if slow else 1.5
        )
        return by_keyword(call)

    job.provider.script = script
    policy = {"max_latency_increase": 0.6}
    job.write(examples(5), defaults=MODELS | {"concurrency": 4}, migration_policy=policy)
    assert job.run(hosted=hosted).outputs["verdict"] == verdict
