"""The pull request against its base, on the real CLI."""

import json
import shutil
from pathlib import Path

import pytest

from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import SOURCE, TARGET, completion, refusal
from harness.job import CASES
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.reading import unfolded_lines
from harness.scenes import (
    BREAK,
    JUDGE,
    OUTAGE,
    REWORD,
    ROWS,
    TOOL,
    calls_tool,
    ends,
    expect,
    is_new,
    number,
)


def counts(outcome):
    compared = outcome.results[0]["comparisons"]
    return [(c["check"], c["worse"], c["better"], c["compared"]) for c in compared]


@pytest.mark.git
def test_prompt_break(job, pull):
    suite = list(map(json.loads, (CASES / "prompt-break/base/golden.jsonl").open()))

    def script(call):
        answer = next(r for r in suite if r["inputs"]["message"] in call.prompt)["expected"][
            "answer"
        ]
        return completion(
            answer if "help article" in call.prompt else answer.partition(" [HELP")[0]
        )

    job.provider.script = script
    job.keep_responses()
    pull.use_case("prompt-break", rows=10)
    for mode, hosted, paid in (("policy", "false", 40), ("regression", "true", 0)):
        outcome, calls = pull.run(hosted=hosted, fail_on=mode)
        assert (len(calls), len(job.hosted.bundles)) == (paid, hosted == "true")
        assert_prompt_break_is_shown(job, outcome)


def assert_prompt_break_is_shown(job, outcome):
    assert (ends(outcome), outcome.outputs["regression_count"]) == ((1, "fail"), "10")
    shown = unfolded_lines(job.comment)
    assert "worse than the base: pass rate 100% → 0%; 10 of 10 examples broke" in shown[1]
    assert "- End with the help article that applies, as in [HELP-12]." in shown
    assert shown.index(r"Why: it does not match \[HELP-\d+\]") < 13
    report = Path(outcome.outputs["report_path"]).read_text(encoding="utf-8")
    assert "The job&#x27;s verdict: ❌ failed" in report
    assert "Safe to migrate" not in job.comment + outcome.log + report


@pytest.mark.git
@pytest.mark.parametrize("defaults", [ONE_MODEL, MODELS], ids=["one", "two"])
def test_a_harmless_edit_passes_in_ten_lines_and_no_request_is_made_twice(job, pull, defaults):
    pull.edit(ROWS, {}, REWORD, defaults=defaults)
    outcome, calls = pull.run(hosted="true")
    assert ends(outcome) == (0, "pass")
    assert len(calls) == len(set(calls)) == 20 * len(set(defaults.values()))
    assert "0 of 10 examples got worse, 0 better" in job.status["description"]
    assert len(unfolded_lines(job.comment)) <= 10
    assert ("migration" in job.comment.lower()) is (defaults == MODELS)


def test_one_prompt_of_four_broken_on_every_example_is_not_diluted(pull):
    prompts = [prompt(f"cite {name} {{q}}", name) for name in "abcd"]
    pull.edit(ROWS, {"prompts": prompts}, {"prompts": [prompt("a {q}", "a"), *prompts[1:]]})
    outcome, calls = pull.run()
    expect(outcome, "fail", "10 of 10 examples broke")
    assert len(calls) == 20


@pytest.mark.parametrize("broken", [SOURCE, TARGET])
def test_a_break_of_one_model_only(job, pull, broken):
    job.provider.script = lambda call: (
        completion("No.") if call.model == broken and "please" in call.prompt else obedient(call)
    )
    pull.edit(ROWS, {}, REWORD, defaults=MODELS)
    outcome, _ = pull.run()
    changes = [c for c in outcome.results[0]["comparisons"] if c["check"] == "change"]
    assert [c["after_model"] for c in changes if c["verdict"] == "fail"] == [f"openai/{broken}"]
    expect(outcome, "fail", "worse than the base", "10 of 10 examples broke")


@pytest.mark.parametrize("swapped", [["source_model", "target_model"], ["target_model"]], ids=str)
def test_a_model_swap_is_judged_once_against_the_model_that_it_replaces(job, pull, swapped):
    job.provider.script = lambda call: completion("No.") if call.model == TARGET else obedient(call)
    evaluators = CITES | {"llm_judge": [JUDGE]}
    after = {"defaults": ONE_MODEL | dict.fromkeys(swapped, TARGET)}
    pull.edit(ROWS, {}, after, evaluators=evaluators)
    outcome, calls = pull.run()
    expect(outcome, "fail", "worse than the base", "10 of 10 examples broke")
    assert [sum(call.model == model for call in calls) for model in (SOURCE, TARGET)] == [10, 10]
    assert sum(call.model == "gpt-4.1" for call in calls) == 10
    assert job.comment.count("| 10 of 10 (100%) | 0 of 10 (0%) |") == 1


def test_another_spelling_of_the_same_model_changes_nothing(pull):
    pull.edit(ROWS, {}, {"defaults": dict.fromkeys(MODELS, SOURCE)})
    outcome, calls = pull.run()
    assert (ends(outcome), calls) == ((0, "skipped"), [])


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({}, {"generation_config": {"temperature": 1.5}}, "temperature (0 → 1.5) of 6 examples"),
        ({}, {"history": [{"role": "system", "content": "Worse"}]}, "history of 6 examples"),
        ({"tools": [TOOL]}, {"tools": [TOOL | {"description": "Worse"}]}, "tools of 6 examples"),
        ({"tools": [TOOL]}, {"tools": []}, "tools of 6 examples"),
    ],
    ids=["temperature", "history", "description", "no-tools"],
)
def test_what_an_example_sends_is_compared_too(job, pull, before, after, said):
    def is_worse(request):
        sent = request.json
        lost_tools = before and "tools" not in sent
        return (
            completion("No.") if sent["temperature"] or "Worse" in str(sent) or lost_tools else None
        )

    job.provider.override("", is_worse)
    edited, same = examples(6), examples(20, "same")
    evaluators = {"tool_arguments": [{"name": "arguments"}]} if before else CITES
    old, new = ([row | fields for row in edited] + same for fields in (before, after))
    pull.edit(old, {}, {}, new, evaluators=evaluators)
    outcome, _ = pull.run()
    assert (ends(outcome), counts(outcome)) == ((1, "fail"), [("change", 6, 0, 6)])
    assert len(job.provider.requests) <= 12 + 12
    assert said in job.comment


@pytest.mark.parametrize(
    ("fixed", "verdict", "said"),
    [
        (True, "pass", "10 of 10 examples got better, 0 worse"),
        (False, "fail", "10 of 10 examples broke"),
    ],
)
def test_a_fix_is_not_red_under_a_similarity(job, pull, fixed, verdict, said):
    job.provider.script = lambda call: completion(
        None, "lookup" if ("please" in call.prompt) == fixed else "refund", "tool_calls"
    )
    expects = {"tools": [TOOL], "expected_tools": [{"tool_name": "lookup"}]}
    evaluators = {"tool_selection": [{"name": "routing"}]}
    pull.edit([row | expects for row in ROWS], {}, REWORD, evaluators=evaluators)
    expect(pull.run()[0], verdict, said)
    assert ("expected lookup: called refund" in job.comment) is not fixed


@pytest.mark.parametrize(
    ("evaluators", "fields"),
    [
        (
            {
                "trace_invariants": [
                    {"name": "t", "rules": [{"type": "forbidden", "id": "r", "tools": ["refund"]}]}
                ]
            },
            {},
        ),
        ({"tool_trace_structure": [{"name": "shape"}]}, {"expected_tool_count": 2}),
    ],
    ids=["invariant", "count"],
)
def test_a_fault_that_the_base_has_too_is_not_this_pull_requests(job, pull, evaluators, fields):
    job.provider.script = lambda call: completion(
        None, "refund" if call.prompt[-1] < "6" else "lookup", "tool_calls"
    )
    rows = [row | {"tools": [TOOL], **fields} for row in ROWS]
    pull.edit(rows, {}, REWORD, evaluators=evaluators)
    expect(pull.run()[0], "pass", "0 of 10 examples got worse")


def test_a_judge_is_paid_only_for_answers_that_differ(job, pull):
    def script(call):
        if '"winner"' in call.prompt:
            rude_first = call.prompt.index("Go away") < call.prompt.index("Output B")
            return completion(f'{{"winner": "{"B" if rude_first else "A"}"}}')
        is_rude = "please" in call.prompt and call.prompt[-1] < "8"
        return completion(f"{'Go away' if is_rude else 'Welcome'} {call.prompt[-1]}")

    job.provider.script = script
    job.keep_responses()
    pull.edit(ROWS, {}, REWORD, evaluators={"llm_judge": [JUDGE]})
    outcome, calls = pull.run()
    assert (ends(outcome), counts(outcome)) == ((1, "fail"), [("change", 8, 0, 10)])
    assert sum(call.model == "gpt-4.1" for call in calls) == 8
    assert "the judge preferred the other answer: Kinder?" in job.comment
    again, calls = pull.run()
    assert (counts(again), calls) == (counts(outcome), [])


@pytest.mark.parametrize(("is_fair", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_judge_excuses_a_difference_only_if_it_prefers_it_in_both_orders(
    job, pull, is_fair, verdict
):
    def script(call):
        if '"winner"' not in call.prompt:
            return calls_tool("refund", "Kind") if is_new(call) else calls_tool("lookup", "Curt")
        is_second = call.prompt.rindex("Curt") < call.prompt.index("Output B")
        return completion(f'{{"winner": "{"B" if is_fair and is_second else "A"}"}}')

    job.provider.script = script
    policy = {
        "max_tool_divergence": 0.9,
        "max_overall_regression_rate": 1,
        "min_equivalence_rate": 0,
    }
    evaluators = {"llm_judge": [JUDGE], "tool_selection": [{"name": "a", "conformance": "off"}]}
    rows = [row | {"tools": [TOOL]} for row in ROWS]
    pull.edit(rows, {}, REWORD, evaluators=evaluators, migration_policy=policy)
    said = "10 of 10 examples got " + ("better" if is_fair else "an answer unlike the base's")
    expect(pull.run()[0], verdict, said)


def test_samples_are_paired_one_by_one(pull):
    pull.edit(ROWS, {}, BREAK | {"defaults": ONE_MODEL | {"samples_per_example": 3}})
    outcome, calls = pull.run()
    assert (ends(outcome), len(calls)) == ((1, "fail"), 60)
    (passes,) = outcome.results[0]["comparisons"][0]["passes"].values()
    assert passes == {"before": 30, "after": 0, "total": 30}


def test_max_drop_is_the_limit_and_a_proven_drop_within_it_is_a_caveat(job, pull):
    def script(call):
        fails = number(call) < 17 if is_new(call) else 17 <= number(call) < 21
        return completion("No." if fails else "[HELP-1]")

    job.provider.script = script
    job.keep_responses()
    # The CLI's own analysis would fail both runs on this limit.
    pull.edit(examples(60), {}, REWORD, migration_policy={"min_equivalence_rate": 1})
    said = "17 of 60 examples broke while 4 got better"
    expect(pull.run()[0], "fail", said, "at most 5% may")
    expect(pull.run(max_drop="0.25")[0], "conditional_pass", said, "within the limit of 25%")


def test_slice_budgets_hold_and_cost_does_not(job, pull):
    def script(call):
        is_new = "please" in call.prompt
        reply = completion("No.") if is_new and "refunds 0" in call.prompt else obedient(call)
        reply.body["usage"]["completion_tokens"] *= 50 if is_new else 1
        return reply

    job.provider.script = script
    job.keep_responses()
    rows = examples(3, tag="refunds") + examples(30)
    pull.edit(rows, {}, REWORD)
    expect(pull.run()[0], "pass", "1 of 33 examples got worse", "worse: refunds-question-00")
    assert "cost $0.002000 → $0.051000" in job.comment
    policy = {"slices": {"refunds": {"max_overall_regression_rate": 0}}}
    pull.edit(rows, {}, REWORD, migration_policy=policy)
    expect(pull.run()[0], "fail", "1 of 3 examples tagged 'refunds' broke", "none may")


@pytest.mark.parametrize(
    ("defaults", "verdict", "paid"), [(ONE_MODEL, "skipped", 0), (MODELS, "pass", 20)]
)
def test_when_nothing_that_is_sent_changes_one_line_says_so(job, pull, defaults, verdict, paid):
    pull.edit(ROWS, {}, {}, defaults=defaults)
    outcome, calls = pull.run()
    assert (ends(outcome), len(calls)) == ((0, verdict), paid)
    assert "changes nothing that the suite sends" in job.comment
    assert "safe" not in job.comment.lower()


@pytest.mark.git
def test_a_new_suite_runs_and_is_said_to_be_new(job, pull):
    shutil.rmtree(job.workspace)
    job.workspace.mkdir()
    pull.set_base()
    job.write(ROWS, defaults=ONE_MODEL, evaluators=CITES, prompts=[prompt("cite {q}")])
    pull.push()
    outcome, calls = pull.run()
    expect(outcome, "conditional_pass", "prompt 'reply' has no base", "10 of 10 answers")
    assert len(calls) == 10
    assert "the suite is new" in job.comment


def test_the_base_is_asked_its_own_question_and_the_new_ones(pull):
    rows = [ROWS[0] | {"inputs": {"q": "edited"}}, *ROWS[1:], *examples(1, "added")]
    pull.edit(ROWS, {}, BREAK, rows)
    outcome, calls = pull.run()
    assert counts(outcome) == [("change", 11, 0, 11), ("alone", 0, 0, 1)]
    assert {"cite question  0", "answer edited", "cite added  0"} <= {c.prompt for c in calls}


IN_A_FILE = {"id": "reply", "detection": "python_string", "path": "made.py", "variable": "P"}


@pytest.mark.git
@pytest.mark.parametrize(
    ("before", "said"),
    [
        ({"defaults": dict.fromkeys(MODELS, "openai/retired")}, "does not know the model"),
        ({"prompts": [prompt("TRUNCATE {q}")]}, "cut off at the token cap"),
        ({"prompts": [prompt("cite {query}")]}, "needs the input 'query'"),
        ({"prompts": [IN_A_FILE]}, "'made.py' is missing"),
    ],
    ids=["retired", "cut-off", "variable", "not-in-git"],
)
def test_the_pull_request_that_mends_the_base_can_merge(job, pull, before, said):
    def script(call):
        if call.model == "retired":
            return refusal("The model does not exist", 404)
        return (
            completion("Cut", finish_reason="length")
            if "TRUNCATE" in call.prompt
            else obedient(call)
        )

    job.provider.script = script
    pull.edit(ROWS[:3], before, {})
    expect(pull.run(require_verdict="true")[0], "conditional_pass", "has no base to compare with")
    assert said in job.comment


def test_a_base_in_an_outage_is_not_left_out(job, pull):
    job.provider.script = lambda call: OUTAGE if "cite" in call.prompt else obedient(call)
    job.hurry()
    pull.edit(examples(2), {}, BREAK)
    expect(pull.run()[0], "error", "2 of 2 base calls errored", "could not be reached or failed")


def test_compare_base_can_be_turned_off(pull):
    pull.edit(ROWS, {}, REWORD, defaults=MODELS)
    outcome, calls = pull.run(compare_base="false")
    assert (counts(outcome), len(calls)) == ([("migration", 0, 0, 10)], 20)


@pytest.mark.parametrize(
    ("event", "floor", "verdict"),
    [("pull_request", "0.8", "pass"), ("pull_request", "0.81", "fail"), ("push", "0.81", "fail")],
)
def test_the_floor_holds_on_every_event(job, pull, event, floor, verdict):
    rows = examples(8, "cite") + examples(2)
    pull.edit(rows, {}, {}, prompts=[prompt("{q}")])
    outcome, calls = pull.run(min_pass_rate=floor, env={"GITHUB_EVENT_NAME": event})
    expect(outcome, verdict, "8 of 10 answers of openai/gpt-4o pass the check 'matches")
    assert len(calls) == 10
    assert "`question-00`" in outcome.summary


def test_a_floor_with_nothing_to_hold_stops_before_any_call(pull):
    pull.edit(ROWS, {}, {}, evaluators={"llm_judge": [JUDGE]})
    outcome, calls = pull.run(min_pass_rate="0.9")
    expect(outcome, "error", "min-pass-rate")
    assert calls == []


def test_an_evaluator_that_nothing_passes_gates_nothing(job, pull):
    pull.edit(ROWS, BREAK, {"prompts": [prompt("reply to {q}")]})
    expect(pull.run()[0], "inconclusive", "no answer on either side passes the check 'matches")


def test_a_schemas_field_is_named(job, pull):
    job.provider.script = lambda call: completion(
        '{"a": 1}' if "cite" in call.prompt else '{"a": "1"}'
    )
    (job.workspace / "s.json").write_text('{"properties": {"a": {"type": "integer"}}}')
    evaluators = {"structural": [{"type": "json_schema", "schema_path": "s.json"}]}
    pull.edit(ROWS, {}, BREAK, evaluators=evaluators)
    pull.run()
    assert 'Why: it breaks s.json: at $.a, it fails type: "integer"' in unfolded_lines(job.comment)


def test_an_answer_nested_past_pythons_recursion_limit_is_only_a_wrong_one(job, pull):
    nested = "[" * 5000 + "]" * 5000
    job.provider.script = lambda call: completion("{}" if "cite" in call.prompt else nested)
    (job.workspace / "s.json").write_text('{"type": "object"}')
    evaluators = {"structural": [{"type": "json_schema", "schema_path": "s.json"}]}
    pull.edit(ROWS[:2], {}, BREAK, evaluators=evaluators)
    expect(pull.run(hosted="true")[0], "fail", "2 of 2 examples broke")
