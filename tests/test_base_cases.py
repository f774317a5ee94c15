"""Nothing passes because it was not compared, and no fault of the base's blocks its own cure."""

import json
import shutil

import pytest

from dev.stand_ins.projects import examples
from dev.stand_ins.provider import SOURCE, completion, refusal
from harness.job import CASES
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.scenes import BREAK, EXPECTS, ROUTING, ROWS, TOOL

ALL_BROKE = "worse than the base: pass rate 100% → 0%; 10 of 10 examples broke"
NO_BASE = "has no base to compare with; only 0 of 10 answers of openai/gpt-4o-mini pass"
SAME = "changes nothing that the suite sends"


def good_unless_broken(call):
    if call.model == "gpt-4-0314":
        return refusal("The model `gpt-4-0314` does not exist", 404)
    is_bad = any(word in json.dumps(call.body) for word in ("BREAK", "Grunt"))
    return completion("No." if is_bad else "It ships today. [HELP-12]")


def result(outcome):
    return outcome.code, outcome.outputs["verdict"], outcome.results[0]["reason"]


@pytest.mark.git
@pytest.mark.parametrize(
    ("case", "inputs", "reason", "shown"),
    [
        ("prompt-in-rows", {}, ALL_BROKE, "Give it a new `id` to make it a new example."),
        ("renamed-variable", {}, ALL_BROKE, "prompt 'support'"),
        ("moved-config", {"config": "evals/evalshift.yaml"}, ALL_BROKE, "prompt 'support'"),
        ("moved-suite", {"suite": "evals/s.jsonl"}, ALL_BROKE, "history of 10 examples"),
        ("no-target", {}, ALL_BROKE, "prompt 'reply'"),
        ("replaced-examples", {}, f"prompt 'support' {NO_BASE}", "min-pass-rate: 0"),
        ("renamed-prompts", {}, f"prompt 'a2' {NO_BASE}", "prompt 'b2' is new"),
        ("outdated-base", {}, f"prompt 'support' {NO_BASE}", "the base's config does not load"),
    ],
)
def test_a_pull_request_that_breaks_every_answer_is_red(job, pull, case, inputs, reason, shown):
    job.provider.script = good_unless_broken
    pull.use_case(case, rows=10)
    code, verdict, said = result(pull.run(**inputs)[0])
    assert (code, verdict, said[: len(reason)]) == (1, "fail", reason)
    assert shown in job.comment
    assert SAME not in job.comment
    assert ("new `id`" in job.comment) is (case == "prompt-in-rows")


def test_the_model_that_replaces_a_retired_one_must_stand_by_itself(job, pull):
    job.provider.script = lambda call: (
        completion("No.") if call.model == "gpt-4o-mini" else good_unless_broken(call)
    )
    pull.use_case("retired-model", rows=10)
    outcome, calls = pull.run()
    assert result(outcome)[:2] == (1, "fail")
    assert NO_BASE in result(outcome)[2]
    assert "the provider does not know the model" in job.comment
    assert sum(call.model == "gpt-4o-mini" for call in calls) == 10


def test_a_call_to_gemini_leaves_the_other_models_tool_schema_whole(job, pull):
    job.provider.script = good_unless_broken
    pull.use_case("edited-schema")
    _, calls = pull.run(env=job.provider.as_other_providers())
    (tool,) = json.loads((job.workspace / "golden.jsonl").read_text().splitlines()[0])["tools"]
    assert {call.model for call in calls} == {"gemini-2.5-flash", "gpt-4o", "gpt-4o-mini"}
    for call in (call for call in calls if call.model.startswith("gpt")):
        assert call.body["tools"][0]["function"]["parameters"] == tool["input_schema"]


def test_a_tool_call_whose_arguments_are_not_json_is_worse(job, pull):
    def script(call):
        reply = completion(None, "lookup", "tool_calls")
        if "cite" not in call.prompt:
            reply.body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = "{oops"
        return reply

    job.provider.script = script
    pull.edit([row | EXPECTS for row in ROWS], {}, BREAK, evaluators=ROUTING)
    _, verdict, reason = result(pull.run()[0])
    assert (verdict, "10 of 10 examples broke" in reason) == ("fail", True)


def test_a_renamed_tool_does_not_make_the_base_look_as_bad_as_a_break(job, pull):
    job.provider.script = lambda call: completion(
        None, "lookup" if "cite" in call.prompt else "refund", "tool_calls"
    )
    renamed = {"tools": [TOOL | {"name": "find"}], "expected_tools": [{"tool_name": "find"}]}
    old, new = ([row | tools for row in ROWS] for tools in (EXPECTS, renamed))
    routing = {"tool_selection": [{"name": "routing", "divergence": "off"}]}
    pull.edit(old, {}, BREAK, new, evaluators=routing)
    _, verdict, reason = result(pull.run()[0])
    assert (verdict, "10 of 10 examples broke" in reason) == ("fail", True)


NEW_PROMPT = {"prompts": [prompt("cite {q}"), prompt("{q}", "more")]}


@pytest.mark.parametrize(
    ("citing", "inputs", "verdict", "said"),
    [
        (4, {}, "fail", "; only 4 of 10 answers"),
        (0, {"min_pass_rate": "0"}, "conditional_pass", "and 0% must"),
    ],
)
def test_a_new_prompt_must_reach_the_floor_or_one_half(job, pull, citing, inputs, verdict, said):
    job.provider.script = lambda call: (
        completion("[HELP-1]") if int(call.prompt.split()[-1]) < citing else obedient(call)
    )
    pull.edit(ROWS, {}, NEW_PROMPT)
    code, found, reason = result(pull.run(**inputs)[0])
    assert (code, found) == (int(verdict == "fail"), verdict)
    assert said in reason


def test_a_new_prompt_with_no_pass_fail_check_is_undecided(pull):
    judge = {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    pull.edit(ROWS, {}, NEW_PROMPT, evaluators={"llm_judge": [judge]})
    outcome, calls = pull.run()
    code, verdict, reason = result(outcome)
    assert (code, verdict, len(calls)) == (0, "inconclusive", 10)
    assert reason.endswith("has no base to compare with, and no pass/fail check")


def test_new_examples_are_asked_and_shown_and_need_no_floor(job, pull):
    job.provider.script = lambda call: completion("No.")
    pull.edit(examples(1), {}, {}, examples(1) + examples(3, "hard"))
    outcome, calls = pull.run()
    reason = "0 of 3 new examples passed; failing: hard-00, hard-01, hard-02"
    assert (result(outcome), len(calls)) == ((0, "pass", reason), 3)
    assert SAME not in job.comment


def test_the_base_answers_an_edited_question_by_its_own_row(job, pull):
    job.provider.script = lambda call: completion(call.prompt.split()[-1])
    old, new = (
        [
            {"id": f"e{n}", "inputs": {"q": f"say {n + first}"}, "expected": str(n + first)}
            for n in range(5)
        ]
        for first in (0, 100)
    )
    pull.edit(old, {}, {}, new, evaluators=None)
    _, verdict, reason = result(pull.run()[0])
    assert verdict == "conditional_pass"
    assert "pass rate 100% → 100%; 0 of 5 examples got worse, 0 better" in reason


def _models(name):
    return {"defaults": {"source_model": name}}


IN_A_FILE = {"prompts": [{"id": "reply", "path": "reply.md"}]}
FAULTS = {
    "not-yaml": ({}, {"evalshift.yaml": b"a: [1"}, "the base's config does not load"),
    "odd-types": (
        {
            "prompts": [3, {"id": []}],
            "suites": [1],
            "evaluators": "x",
            "defaults": {"max_tokens": "inf"},
        },
        {},
        "the base's config does not load",
    ),
    "endless-tokens": (
        {"prompts": [prompt("cite {q}", max_tokens="inf")]},
        {},
        "the base's config does not load",
    ),
    "no-model": ({"defaults": None}, {}, "no model is named"),
    "alias": (_models("gpt-5"), {}, "the CLI would ask openai/gpt-4o in place of gpt-5"),
    "no-key": (_models("gemini/gemini-2.5-flash"), {}, "has no API key"),
    "dead-key": (_models("anthropic/claude-haiku-4-5"), {}, "the provider rejected the API key"),
    "no-credit": (_models("anthropic/claude-sonnet-4-5"), {}, "the provider's quota is used up"),
    "not-utf-8": (IN_A_FILE, {"reply.md": b"\xff{q}"}, "'reply.md' is not UTF-8"),
    "too-wide": ({"prompts": [prompt("{q:>999999999}")]}, {}, "over the limit of 10,000"),
    "not-json": ({}, {"golden.jsonl": b"{\n{\n"}, "'golden.jsonl' does not start as"),
    "refused-rows": (
        {},
        {"golden.jsonl": b'{"inputs": 3, "history": 4, "tool_result_fixtures": 5}\n'},
        "'golden.jsonl', line 1",
    ),
}


@pytest.mark.parametrize(("config", "files", "said"), FAULTS.values(), ids=FAULTS)
def test_the_pull_request_that_mends_the_base_can_merge(job, pull, config, files, said):
    refusals = {
        "claude-haiku-4-5": refusal("invalid x-api-key", 401),
        "claude-sonnet-4-5": refusal("Your credit balance is too low to access the API."),
    }
    job.provider.script = lambda call: refusals.get(call.model) or obedient(call)
    mended = {"defaults": ONE_MODEL, "evaluators": CITES, "prompts": [prompt("cite {q}")]}
    job.write(ROWS[:3], **mended | config)
    for name, content in files.items():
        (job.workspace / name).write_bytes(content)
    pull.set_base()
    job.write(ROWS[:3], **mended)
    pull.push()
    variables = job.provider.as_other_providers() | {"GEMINI_API_KEY": ""}
    outcome, calls = pull.run(require_verdict="true", env=variables)
    code, verdict, reason = result(outcome)
    assert (code, verdict) == (0, "conditional_pass"), reason
    assert reason.startswith("prompt 'reply' has no base to compare with; 3 of 3 answers")
    assert sum(call.model == SOURCE for call in calls) == 3
    assert said in job.comment
    assert SAME not in job.comment


@pytest.mark.git
def test_the_pull_request_that_mends_a_toolsets_file_can_merge(job, pull):
    toolsets = CASES / "subfolder-toolset/svc/.evalshift/toolsets"
    (whole,) = toolsets.iterdir()
    rows = [row | {"tools": None, "toolset_ref": f"sha256:{whole.stem}"} for row in ROWS]
    usual = {"defaults": ONE_MODEL, "evaluators": CITES}
    job.write(rows, **usual)
    shutil.copytree(toolsets, job.workspace / ".evalshift/toolsets")
    (job.workspace / ".evalshift/toolsets" / whole.name).write_text("{")
    pull.set_base()
    job.write(rows, **usual, **BREAK)
    shutil.copy(whole, job.workspace / ".evalshift/toolsets")
    pull.push()
    job.provider.script = lambda _: completion("[HELP-1]")
    code, verdict, reason = result(pull.run(hosted="true")[0])
    assert (code, verdict, "0 of 10 examples got worse" in reason) == (0, "pass", True)
