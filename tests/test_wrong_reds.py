"""Pull requests that must be able to merge, and must not pay or leak on the way."""

import json
import re
import shutil

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, MODELS, examples, write_suite
from dev.stand_ins.provider import completion, refusal
from dev.stand_ins.server import Reply
from harness.job import CASES
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.scenes import (
    EXPECTS,
    JUDGE,
    NO_REFUND,
    REWORD,
    ROUTING,
    ROWS,
    TOOL,
    calls_tool,
    counting,
    expect,
    is_new,
    number,
)


def test_editing_four_hard_examples_is_no_broken_harness(job, pull):
    job.provider.script = lambda call: calls_tool("refund" if number(call) < 2 else "lookup")
    rows = [row | EXPECTS for row in examples(40)]
    history = {"history": [{"role": "system", "content": "Be kind"}]}
    pull.edit(rows, {}, {}, [row | history for row in rows[:4]] + rows[4:], evaluators=ROUTING)
    expect(pull.run()[0], "pass", "pass rate 50% → 50%; 0 of 4 examples got worse")


def test_noise_in_a_tool_suite_is_asked_away_beside_a_text_evaluator(job, pull):
    def script(call, before):
        if '"winner"' in call.prompt:
            return completion('{"winner": "tie"}')
        slips = is_new(call) and number(call) < 4 and not before
        return completion("Which order?") if slips else calls_tool("lookup")

    job.provider.script = counting(script)
    pull.edit(
        [row | EXPECTS for row in examples(40)],
        {},
        REWORD,
        evaluators=ROUTING | {"llm_judge": [JUDGE | {"blocking": False}]},
        migration_policy={"max_overall_regression_rate": 0.03},
    )
    expect(pull.run()[0], "pass", "4 looked worse at first, but not when asked again")


def test_the_pull_request_that_mends_a_row_of_the_base_can_merge(pull):
    old = [ROWS[0] | {"history": [{"role": "human", "content": "Hi"}]}, *ROWS[1:]]
    new = [ROWS[0] | {"history": [{"role": "user", "content": "Hi"}]}, *ROWS[1:]]
    pull.edit(old, {}, {}, new)
    expect(pull.run()[0], "conditional_pass", "left out: in the base, 'golden.jsonl', line 1")


def test_an_evaluator_does_not_gate_a_prompt_that_it_does_not_apply_to(pull):
    scoped = [CITES["structural"][0] | {"applies_to": ["a"]}, {"type": "length", "min_chars": 5}]
    a = prompt("cite a {q}", "a")
    before, after = ({"prompts": [a, prompt(text, "b")]} for text in ("cite b {q}", "b {q}"))
    pull.edit(ROWS, before, after, evaluators={"structural": scoped})
    expect(pull.run()[0], "pass", "0 of 10 examples got worse")


def test_sorting_the_suites_keys_costs_nothing(pull):
    old = [row | {"history": [{"role": "system", "content": "Hi"}]} for row in ROWS]
    tighter = {"migration_policy": {"max_latency_increase": 9.0}}
    pull.edit(old, {}, tighter, json.loads(json.dumps(old, sort_keys=True)))
    outcome, calls = pull.run()
    expect(outcome, "skipped", "changes nothing that the suite sends")
    assert calls == []


def test_the_cap_covers_a_judges_calls(job, pull):
    def script(call):
        if '"winner"' not in call.prompt:
            return completion(call.prompt)
        reply = completion('{"winner": "tie"}')
        reply.body["usage"]["prompt_tokens"] = 100_000
        return reply

    job.provider.script = script
    defaults = ONE_MODEL | {"max_cost_usd": 0.1, "concurrency": 1}
    pull.edit(ROWS, {}, REWORD, defaults=defaults, evaluators={"llm_judge": [JUDGE]})
    outcome, _ = pull.run()
    expect(outcome, "error", "over defaults.max_cost_usd of $0.1")
    assert 0.1 < float(outcome.outputs["cost_usd"]) < 0.5


def test_a_recheck_does_not_invent_a_broken_trace_rule(job, pull):
    """The pull request mends example 0's rule. Four first answers lose the citation by chance."""

    def script(call, before):
        slips = is_new(call) and number(call) < 4 and not before
        tool = "refund" if not is_new(call) and number(call) == 0 else "lookup"
        return calls_tool(tool, "No." if slips else "[HELP-1]")

    job.provider.script = counting(script)
    rules = {"trace_invariants": [{"name": "t", "rules": NO_REFUND}]}
    rows = [row | {"tools": [TOOL]} for row in examples(40)]
    policy = {"max_overall_regression_rate": 0.03}
    pull.edit(rows, {}, REWORD, evaluators=CITES | rules, migration_policy=policy)
    expect(pull.run()[0], "pass", "1 of 40 examples got better, 0 worse")


def test_no_suite_text_reaches_a_public_log(job, pull):
    def script(call):
        if '"winner"' in call.prompt:
            return completion("I prefer the one on PRIVATE-ANSWER")
        if call.prompt.endswith(" 9") and "please" in call.prompt:
            return refusal(f"Refused: {call.prompt}")
        return completion(
            json.dumps({"PRIVATE-KEY": call.prompt if "please" in call.prompt else 1})
        )

    job.provider.script = script
    schema = {"additionalProperties": {"type": "integer"}}
    (job.workspace / "schema.json").write_text(json.dumps(schema))
    evaluators = {
        "structural": [{"type": "json_schema", "schema_path": "schema.json"}],
        "llm_judge": [JUDGE | {"blocking": False}],
    }
    pull.edit(examples(30, "PRIVATE-INPUT"), {}, REWORD, evaluators=evaluators)
    outcome, _ = pull.run(repo_private="false")
    expect(outcome, "fail", "30 of 30 examples broke")
    text = "\n".join([outcome.log, outcome.summary, job.comment, str(outcome.outputs)])
    assert set(re.findall(r"PRIVATE-[A-Z]+", text)) == set()


@pytest.mark.git
def test_many_real_shapes_at_once(job, pull):
    (sidecar,) = (CASES / "subfolder-toolset/svc/.evalshift/toolsets").iterdir()
    vector = {"object": "list", "data": [{"embedding": [1.0, 0.0], "index": 0}], "usage": {}}
    job.provider.override("embeddings", Reply(vector))

    def script(request):
        sent = request.json["messages"]
        if '"winner"' in str(sent):
            reply = completion('{"winner": "tie"}')
        elif sent[-1]["role"] == "tool":
            reply = completion("Gr\u00fc\u00dfe \U0001f600 " + sent[0]["content"])
        else:
            text = sent[0]["content"]
            reply = calls_tool("refund" if "bitte" in text and text[-1] < "9" else "lookup")
        reply.body["model"] = request.json["model"]
        return reply

    job.provider.override("chat/completions", script)
    call = {"tool_name": "lookup", "arguments": {"order": "A-1"}}
    rows = [
        {
            "id": f"\u00e9-{n}",
            "inputs": {"q": f"\u65e5\u672c {n}"},
            "tags": ["r\u00fcck"],
            "toolset_ref": f"sha256:{sidecar.stem}",
            "expected_tools": [call],
            "expected_tool_rounds": [[call]],
            "tool_result_fixtures": [[{"tool_name": "lookup", "result": {"ok": 1}}]],
        }
        for n in range(10)
    ]
    own = ROUTING | {
        "structural": None,
        "semantic": {"embedding_model": "openai/text-embedding-3-small"},
        "llm_judge": [JUDGE],
        "tool_arguments": [{"name": "routing", "against": "expected"}, {"name": "same"}],
        "tool_trace_structure": [{"name": "shape"}],
    }
    shutil.rmtree(job.workspace)
    folder = job.workspace / "sv\u00e7"
    write_suite(folder / "s/golden.jsonl", rows)
    suite = folder / "s/golden.jsonl"
    suite.write_bytes(b"\xef\xbb\xbf" + suite.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copytree(sidecar.parent, folder / ".evalshift/toolsets")
    config = {
        "project": "acme/agent",
        "prompts": [{"id": "p", "detection": "python_string", "path": "p.py", "variable": "P"}],
        "defaults": MODELS | {"samples_per_example": 2},
        "evaluators": CITES,
        "suites": {"agent": {"path": "s/golden.jsonl", "evaluators": own}},
        "migration_policy": LOOSE_LATENCY
        | {"slices": {"r\u00fcck": {"max_overall_regression_rate": 0.05}}},
    }
    (folder / "evalshift.yaml").write_text(json.dumps(config))
    for word, commit in (("", pull.set_base), ("bitte", pull.push)):
        (folder / "p.py").write_bytes(f'\ufeffP = """a\r\n{word} {{q}}"""\r\n'.encode())
        commit()
    job.keep_responses()
    options = {"config": "sv\u00e7/evalshift.yaml", "suite_name": "agent", "hosted": "true"}
    outcome, _ = pull.run(**options)
    expect(outcome, "fail", "9 of 10 examples broke")
    asked = len(job.provider.requests)
    expect(pull.run(**options)[0], "fail", "9 of 10 examples broke")
    assert len(job.provider.requests) == asked


def test_one_example_that_both_sides_refuse_is_not_this_pull_requests(job, pull):
    job.provider.script = lambda call: refusal("Filtered") if number(call) == 0 else obedient(call)
    rows = examples(100)
    history = {"history": [{"role": "system", "content": "Be kind"}]}
    pull.edit(rows, {}, {}, [row | history for row in rows[:10]] + rows[10:])
    expect(pull.run()[0], "conditional_pass", "0 of 9 examples got worse", "were left out")


def test_one_model_pays_for_no_embedding_to_compare_an_answer_with_itself(job, pull):
    vector = {"object": "list", "data": [{"embedding": [1.0, 0.0], "index": 0}], "usage": {}}
    job.provider.override("embeddings", Reply(vector))
    job.provider.script = lambda call: completion(f"[HELP-1] {call.prompt}")
    semantic = {"semantic": {"embedding_model": "openai/text-embedding-3-small"}}
    pull.edit(ROWS, {}, {}, evaluators=CITES | semantic)
    expect(pull.run(min_pass_rate="0.5")[0], "pass", "the min-pass-rate of 50% is met")
    assert len(job.provider.seen("embeddings")) == 0


def test_a_harmless_edit_passes_without_expected_tools(job, pull):
    job.provider.script = lambda call: calls_tool("lookup")
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, REWORD, evaluators=ROUTING)
    expect(pull.run()[0], "pass", "within the limits against the base: 0 of 10 examples got worse")


@pytest.mark.git
def test_a_base_suite_in_git_lfs_is_not_taken_for_a_new_one(job, pull):
    """The checkout has `lfs: true`, so the workspace has the rows and git has a pointer."""
    usual = {"defaults": MODELS, "evaluators": CITES, "prompts": [prompt("cite {q}")]}
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n"
    job.write(ROWS, **usual)
    (job.workspace / "golden.jsonl").write_text(pointer.format("a" * 64))
    pull.set_base()
    (job.workspace / "golden.jsonl").write_text(pointer.format("b" * 64))
    pull.push()
    job.write(ROWS[:6], **usual)
    outcome, _ = pull.run()
    expect(outcome, "conditional_pass", "prompt 'reply' has no base to compare with")
    assert "is a Git LFS pointer" in job.comment
    assert "the suite is new" not in job.comment
