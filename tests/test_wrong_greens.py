"""Pull requests that make answers worse in ways that are easy to miss."""

import shutil

import pytest

from dev.stand_ins.noisy import luck
from dev.stand_ins.projects import MODELS, examples, write_suite
from dev.stand_ins.provider import completion, refusal
from harness.job import CASES
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.scenes import (
    BREAK,
    EXPECTS,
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


def test_a_small_gain_elsewhere_does_not_hide_a_net_drop(job, pull):
    """10 of 30 lose the citation, and so come a little nearer to max_chars."""
    job.provider.script = lambda call: completion(
        "x" * 50 + ("" if "please" in call.prompt and number(call) < 10 else " [HELP-1]")
    )
    both = {"structural": [*CITES["structural"], {"type": "length", "max_chars": 55}]}
    pull.edit(examples(30), {}, REWORD, evaluators=both, migration_policy=None)
    expect(pull.run()[0], "fail", "10 of 30 examples broke, too many to be chance")


@pytest.mark.parametrize("kind", ["typo", "renamed"])
def test_a_trace_rule_that_applies_to_no_prompt_is_not_silently_off(job, pull, kind):
    job.provider.script = lambda call: calls_tool(
        "refund" if "please" in call.prompt else "lookup", "[HELP-1]"
    )
    scope = ["replies" if kind == "typo" else "reply"]
    rules = {"trace_invariants": [{"name": "t", "applies_to": scope, "rules": NO_REFUND}]}
    after = {"prompts": [prompt("please cite {q}", "reply" if kind == "typo" else "answer")]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, after, evaluators=CITES | rules)
    outcome, calls = pull.run()
    expect(outcome, "error", "applies_to", scope[0])
    assert calls == []


def test_a_blocking_evaluator_that_scored_nothing_is_not_a_pass(job, pull):
    job.provider.script = lambda call: calls_tool("lookup", "[HELP-1]")
    unused = {"tool_selection": [{"name": "routing", "divergence": "off"}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, REWORD, evaluators=CITES | unused)
    expect(pull.run()[0], "conditional_pass", "'calls the expected tools' scored nothing")


def test_an_expectation_that_is_added_makes_no_example_better(job, pull):
    job.provider.script = lambda call: (
        completion("I cannot help.") if "please" in call.prompt else calls_tool("lookup")
    )
    rows = [row | {"tools": [TOOL]} for row in ROWS]
    new = [row | {"expected_no_tools": True} for row in rows]
    pull.edit(rows, {}, REWORD, new, evaluators=ROUTING)
    expect(pull.run()[0], "fail", "10 of 10 examples got an answer unlike the base's")


def test_starting_to_call_tools_diverges_under_first(job, pull):
    job.provider.script = lambda call: (
        calls_tool("refund") if "please" in call.prompt else completion("Hello.")
    )
    first = {"tool_selection": [{"name": "routing", "divergence": "first"}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, REWORD, evaluators=first)
    expect(pull.run()[0], "fail", "10 of 10 examples got an answer unlike the base's")


def test_a_missing_key_for_the_old_target_does_not_excuse_the_source(pull):
    before = {"defaults": MODELS | {"target_model": "anthropic/claude-sonnet-4-5"}}
    pull.edit(ROWS, before, BREAK | {"defaults": MODELS})
    dead = {"ANTHROPIC_API_BASE": pull.job.provider.url}
    expect(pull.run(env=dead)[0], "fail", "worse than the base", "10 of 10 examples broke")


def test_edited_inputs_do_not_hide_an_edited_system_message(job, pull):
    job.provider.override("", lambda r: completion("No.") if "Worse" in str(r.json) else None)
    old = [row | {"history": [{"role": "system", "content": "Good"}]} for row in ROWS]
    worse = {"history": [{"role": "system", "content": "Worse"}]}
    new = [row | worse | {"inputs": {"q": row["inputs"]["q"] + "?"}} for row in ROWS]
    pull.edit(old, {}, {}, new)
    outcome, _ = pull.run()
    assert "changes nothing that the suite sends" not in job.comment
    expect(outcome, "fail", "10 of 10 examples broke")


@pytest.mark.git
def test_a_base_toolset_that_is_not_in_git_is_named(job, pull):
    (sidecar,) = (CASES / "subfolder-toolset/svc/.evalshift/toolsets").iterdir()
    plain = [{k: v for k, v in row.items() if k != "tools"} for row in ROWS]
    old = [row | {"toolset_ref": f"sha256:{sidecar.stem}"} for row in plain]
    pull.edit(old, {}, {}, ROWS, evaluators=ROUTING | CITES)  # the pull request drops all tools
    shutil.copytree(sidecar.parent, job.workspace / ".evalshift/toolsets")  # a step fetched them
    expect(pull.run()[0], "conditional_pass", "has no base to compare with")
    assert "its toolset is not in git" in job.comment


@pytest.mark.parametrize(("defaults", "hosted"), [(ONE_MODEL, "true"), (MODELS, "false")])
def test_a_prompt_that_breaks_tool_calls_is_a_fail_not_a_broken_harness(
    job, pull, defaults, hosted
):
    job.provider.script = lambda call: calls_tool("refund" if "please" in call.prompt else "lookup")
    pull.edit([row | EXPECTS for row in ROWS], {}, REWORD, evaluators=ROUTING, defaults=defaults)
    expect(pull.run(hosted=hosted)[0], "fail", "worse than the base", "10 of 10 examples broke")


def test_a_flaky_break_under_a_similarity_is_not_asked_away(job, pull):
    """The base never varies. The pull request calls the wrong tool at random."""

    def script(call, before):
        is_wrong = is_new(call) and luck(f"{call.prompt} {before}") < 0.25
        return calls_tool("refund" if is_wrong else "lookup")

    job.provider.script = counting(script)
    policy = {"max_overall_regression_rate": 0.03}
    rows = [row | {"tools": [TOOL]} for row in examples(30)]
    pull.edit(rows, {}, REWORD, evaluators=ROUTING, migration_policy=policy)
    expect(
        pull.run()[0], "fail", "unlike the base's, and asking again showed that this is not chance"
    )


@pytest.mark.parametrize(
    "said",
    ["You have reached your specified API usage limits.", "Budget has been exceeded! Max: 10"],
    ids=["usage", "budget"],
)
def test_a_spending_limit_on_the_base_side_is_not_a_lasting_fault(job, pull, said):
    job.provider.script = lambda call: (
        refusal(said) if len(job.provider.calls) > 10 else obedient(call)
    )
    pull.edit(ROWS, {}, BREAK)
    expect(pull.run()[0], "error", "the provider's quota for openai/gpt-4o is used up")


@pytest.mark.git
def test_a_suite_file_that_moves_is_still_watched_for_deleted_examples(job, pull):
    """The action finds golden.jsonl at the root, else beside the config: no workflow edit."""
    shared = {"defaults": MODELS, "evaluators": CITES, "prompts": [prompt("cite {q}")]}
    job.write(ROWS, **shared)
    (job.workspace / "svc").mkdir()
    (job.workspace / "evalshift.yaml").rename(job.workspace / "svc/evalshift.yaml")
    pull.set_base()
    (job.workspace / "golden.jsonl").unlink()
    write_suite(job.workspace / "svc/golden.jsonl", ROWS[:6])
    pull.push()
    outcome, _ = pull.run(config="svc/evalshift.yaml")
    expect(outcome, "conditional_pass", "the suite was edited", "4 ")


def test_renumbered_examples_are_still_compared(job, pull):
    """New ids, the same questions, a worse temperature: the base can still be asked its own way."""
    job.provider.override("", lambda r: completion("No.") if r.json["temperature"] else None)
    hot = {"generation_config": {"temperature": 1.5}}
    pull.edit(ROWS, {}, {}, [row | hot | {"id": f"new-{row['id']}"} for row in ROWS])
    expect(pull.run()[0], "fail", "10 of 10 examples broke")


def test_empty_answers_to_what_changed_are_not_diluted(job, pull):
    job.provider.override("", lambda r: completion("") if "Worse" in str(r.json) else None)
    rows = examples(120)
    worse = {"history": [{"role": "system", "content": "Worse"}]}
    short = {"structural": [{"type": "length", "max_chars": 400}]}
    pull.edit(rows, {}, {}, [row | worse for row in rows[:6]] + rows[6:], evaluators=short)
    for hosted in ("false", "true"):
        expect(pull.run(hosted=hosted)[0], "fail", "6 of 6 examples broke")


def test_a_rule_broken_in_more_samples_is_worse(job, pull):
    job.provider.script = counting(
        lambda call, before: calls_tool("refund" if is_new(call) or not before else "lookup")
    )
    rules = {"trace_invariants": [{"name": "t", "rules": NO_REFUND}]}
    defaults = ONE_MODEL | {"samples_per_example": 5}
    rows = [row | {"tools": [TOOL]} for row in ROWS]
    pull.edit(rows, {}, REWORD, evaluators=rules, defaults=defaults)
    expect(pull.run()[0], "fail", "10 of 10 examples broke a trace rule")


def test_a_second_forbidden_tool_is_a_new_fault(job, pull):
    job.provider.script = lambda call: calls_tool("wipe" if "please" in call.prompt else "refund")
    rule = [NO_REFUND[0] | {"tools": ["refund", "wipe"]}]
    rules = {"trace_invariants": [{"name": "t", "rules": rule}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS[:4]], {}, REWORD, evaluators=rules)
    expect(pull.run()[0], "fail", "4 of 4 examples broke a trace rule")


def test_errors_of_the_new_model_count_though_the_bases_is_retired(job, pull):
    def script(call):
        if call.model == "retired":
            return refusal("The model does not exist", 404)
        return completion("") if number(call) < 10 else obedient(call)

    pull.edit(examples(20), {"defaults": dict.fromkeys(MODELS, "openai/retired")}, {})
    job.provider.script = script
    expect(pull.run()[0], "error", "10 of 20 openai/gpt-4o calls came back empty")


def test_a_replayed_answer_does_not_vouch_for_a_dead_key(job, pull):
    """The first push stores a good answer of the base. During the second, the key dies."""
    job.keep_responses()
    pull.edit(examples(2), {}, REWORD)
    job.provider.script = lambda call: (
        refusal("maximum context length exceeded")
        if "please" not in call.prompt and number(call) == 1
        else obedient(call)
    )
    expect(pull.run()[0], "conditional_pass", "some answers were left out")
    job.write(examples(20), defaults=ONE_MODEL, evaluators=CITES, **REWORD)
    pull.push()
    job.provider.script = lambda call: (
        refusal("Incorrect API key provided", 401)
        if len(job.provider.calls) > 18
        else completion("No article.")
    )
    expect(pull.run()[0], "error", "the provider rejected the API key")


def test_a_tool_call_whose_arguments_are_not_json_is_no_right_call(job, pull):
    def script(call):
        reply = calls_tool("lookup")
        if is_new(call):
            reply.body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"or'
        return reply

    job.provider.script = script
    pull.edit([row | EXPECTS for row in ROWS], {}, REWORD, evaluators=ROUTING)
    expect(pull.run()[0], "fail", "pass rate 100% → 0%; 10 of 10 examples broke")
    assert "its tool call has arguments that are not JSON" in job.comment
