"""The pull requests in tests/cases whose suites or prompts were once misread."""

import json
import re

import pytest

from dev.stand_ins.provider import completion
from harness.scenes import ends

CITED, UNCITED = "It ships today. [HELP-12]", "It ships today."


def cites(call):
    return CITED if "help article" in call.prompt else UNCITED


def outputs_shown(call):
    """The two answers in a pairwise judge's question. Any other call has none."""
    return re.findall(r'(?s)Output [AB]:\n"""\n(.*?)\n"""', call.prompt)


def vote(winner):
    return json.dumps({"winner": winner, "reason": "It is right."})


def vote_for(wanted, call):
    first, second = (wanted in output for output in outputs_shown(call))
    return vote("tie" if first == second else "AB"[second])


def run_case(pull, name, model=cites, judge=None):
    def script(call):
        return completion(judge(call) if outputs_shown(call) else model(call))

    pull.job.provider.script = script
    pull.use_case(name, rows=12)
    return pull.run()


def assert_red(outcome, reason):
    assert ends(outcome) == (1, "fail")
    assert outcome.annotations("error").startswith(f"worse than the base: {reason}")


def test_labels_that_fit_the_regex_but_are_wrong(job, pull):
    def model(call):
        is_positive = re.search("love|Best|Warm|BREAK", call.prompt)
        return "positive" if is_positive else "negative"

    outcome, _ = run_case(pull, "labels", model)
    assert_red(outcome, "pass rate 100% → 50%; 3 of 6 examples broke")
    assert "| is what the example expects | 6 of 6 (100%) | 3 of 6 (50%) |" in job.comment
    assert 'expected to be "negative"' in job.comment
    assert "| negative | positive |" in job.comment


def test_the_judge_sees_the_question_and_the_reference_data(job, pull):
    def total(call):
        return sum(map(int, re.findall(r"(\d+) plus (\d+)", call.prompt)[0]))

    def model(call):
        return f"It is {total(call) + ('carefully' not in call.prompt)}."

    def judge(call):
        return vote_for(f"It is {total(call)}.", call)

    outcome, calls = run_case(pull, "blind-judge", model, judge)
    assert_red(outcome, "12 of 12 examples got worse in the judge's view")
    assert all(f'{{"answer": "{total(it)}"}}' in it.prompt for it in filter(outputs_shown, calls))
    assert "the judge preferred the other answer: It is right." in job.comment


def test_a_judge_that_corrects_itself_means_its_last_verdict(pull):
    def judge(call):
        wrong = "AB"["HELP" in outputs_shown(call)[0]]
        return f"{vote(wrong)} No, I take that back. {vote_for('HELP', call)}"

    outcome, _ = run_case(pull, "judge-corrects-itself", judge=judge)
    assert_red(outcome, "12 of 12 examples got worse in the judge's view")


def test_the_judge_sees_long_japanese_inputs_whole(pull):
    def parcel(call):
        return re.findall(r"荷物 #(\d+)", call.prompt)[0]

    def model(call):
        return f"Parcel {parcel(call) if 'exactly' in call.prompt else 999} is here."

    def judge(call):
        return vote_for(f"Parcel {parcel(call)} ", call)

    outcome, _ = run_case(pull, "japanese-inputs", model, judge)
    assert_red(outcome, "12 of 12 examples got worse in the judge's view")


def test_the_default_judge_is_the_one_in_the_config(pull):
    outcome, calls = run_case(pull, "default-judge", judge=lambda call: vote_for("HELP", call))
    assert_red(outcome, "12 of 12 examples got worse in the judge's view")
    assert {call.model for call in filter(outputs_shown, calls)} == {"gpt-4.1"}


def test_examples_with_the_same_two_answers_do_not_share_a_verdict(pull):
    def model(call):
        label = ("Yes", "No")[int(call.prompt.split()[-1]) % 2]
        return label.lower() if "Hello" in call.prompt else label

    outcome, calls = run_case(pull, "shared-verdict", model, lambda _: vote("A"))
    assert ends(outcome) == (0, "pass")
    judged = {re.findall(r"question \d+", it.prompt)[0] for it in filter(outputs_shown, calls)}
    assert len(judged) == 12


def test_a_citation_in_the_thinking_does_not_count(job, pull):
    def model(call):
        return f"\n<think>Should I add [HELP-7]?</think>{cites(call)}"

    outcome, _ = run_case(pull, "thinking", model)
    assert_red(outcome, "pass rate 100% → 0%; 12 of 12 examples broke")
    assert "Should I add" not in job.comment


def test_double_braces_send_what_single_ones_did(pull):
    pull.job.provider.script = lambda call: completion(CITED)
    pull.use_case("double-braces", rows=12)
    outcome, calls = pull.run(min_pass_rate="1")
    assert ends(outcome) == (0, "pass")
    asked = sorted(call.prompt.splitlines()[-1] for call in calls)
    assert asked == sorted(f"Customer: Where is parcel #{number}?" for number in range(12))


def test_json_in_a_prompt_is_sent_as_written(pull):
    outcome, calls = run_case(pull, "json-in-prompt")
    assert ends(outcome) == (0, "pass")
    assert sum('like {"answer": "text", "article": "[HELP-12]"},' in c.prompt for c in calls) == 12


def test_a_setting_that_the_cli_drops_costs_nothing_and_is_named(job, pull):
    outcome, calls = run_case(pull, "unsent-parameter")
    assert (ends(outcome), calls) == ((0, "skipped"), [])
    assert "not tested: reasoning_effort in generation_config is never sent" in outcome.log


def as_json(call):
    article = {"article": "HELP-12"} if "help article" in call.prompt else {}
    return json.dumps({"reply": "Today.", **article})


def test_a_wrapped_schema_is_unwrapped(job, pull):
    outcome, _ = run_case(pull, "wrapped-schema", as_json)
    assert_red(outcome, "pass rate 100% → 0%; 12 of 12 examples broke")
    assert "'article' is a required property" in job.comment


def test_when_no_answer_passes_one_is_shown_with_the_reason(job, pull):
    outcome, _ = run_case(pull, "fenced-json", lambda call: f"```json\n{as_json(call)}\n```")
    assert ends(outcome) == (0, "inconclusive")
    assert "it is in a code fence, so it is not plain JSON" in job.comment
    assert '{"reply": "Today."}' in job.comment


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("extended-string", "'p.py', line 2: P is extended with +=, and the file is never run"),
        ("alias-bomb", "'evalshift.yaml', line 19: it expands past the limit of"),
        (
            "format-width",
            "line 1 and 4 more examples, prompt 'support': the filled-in text is over the limit of",
        ),
        ("out-of-scope", "applies_to of structural.regex has 'support', which matches no prompt"),
        ("model-alias", "would ask openai/gpt-4o in place of gpt-5\nWrite openai/gpt-5."),
    ],
)
def test_stopped_before_any_call(pull, name, said):
    outcome, calls = run_case(pull, name)
    assert (ends(outcome), calls) == ((1, "error"), [])
    assert said in outcome.annotations("error")
