"""Pull requests that make answers worse in ways that are easy to miss."""

import random
import shutil
import time
from collections import Counter

import pytest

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
    number,
    verdict,
)


def test_a_small_gain_elsewhere_does_not_hide_a_net_drop(job, pull):
    """15 of 100 lose the citation, and so come a little nearer to max_chars."""
    job.provider.script = lambda call: completion(
        "x" * 50 + ("" if "please" in call.prompt and number(call) < 15 else " [HELP-1]")
    )
    both = {"structural": [*CITES["structural"], {"type": "length", "max_chars": 55}]}
    pull.edit(examples(100), {}, REWORD, evaluators=both, migration_policy=None)
    assert verdict(pull.run()[0]) == "fail"


@pytest.mark.parametrize("kind", ["typo", "renamed"])
def test_a_trace_rule_that_applies_to_no_prompt_is_not_silently_off(job, pull, kind):
    job.provider.script = lambda call: calls_tool(
        "refund" if "please" in call.prompt else "lookup", "[HELP-1]"
    )
    scope = ["replies" if kind == "typo" else "reply"]
    rules = {"trace_invariants": [{"name": "t", "applies_to": scope, "rules": NO_REFUND}]}
    after = {"prompts": [prompt("please cite {q}", "reply" if kind == "typo" else "answer")]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, after, evaluators=CITES | rules)
    assert verdict(pull.run()[0]) != "pass"


def test_a_blocking_evaluator_that_scored_nothing_is_not_a_pass(job, pull):
    job.provider.script = lambda call: calls_tool("lookup", "[HELP-1]")
    unused = {"tool_selection": [{"name": "routing", "divergence": "off"}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, REWORD, evaluators=CITES | unused)
    assert verdict(pull.run()[0]) != "pass"


def test_an_expectation_that_is_added_changes_the_yardstick(job, pull):
    job.provider.script = lambda call: (
        completion("I cannot help.") if "please" in call.prompt else calls_tool("lookup")
    )
    rows = [row | {"tools": [TOOL]} for row in ROWS]
    new = [row | {"expected_no_tools": True} for row in rows]
    pull.edit(rows, {}, REWORD, new, evaluators=ROUTING)
    assert verdict(pull.run()[0]) != "pass"


def test_starting_to_call_tools_diverges_under_first(job, pull):
    job.provider.script = lambda call: (
        calls_tool("refund") if "please" in call.prompt else completion("Hello.")
    )
    first = {"tool_selection": [{"name": "routing", "divergence": "first"}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS], {}, REWORD, evaluators=first)
    assert verdict(pull.run()[0]) == "fail"


def test_a_missing_key_for_the_old_target_does_not_excuse_the_source(pull):
    before = {"defaults": MODELS | {"target_model": "anthropic/claude-sonnet-4-5"}}
    pull.edit(ROWS, before, BREAK | {"defaults": MODELS})
    dead = {"ANTHROPIC_API_BASE": pull.job.provider.url}
    assert verdict(pull.run(env=dead)[0]) == "fail"


def test_edited_inputs_do_not_hide_an_edited_system_message(job, pull):
    job.provider.override("", lambda r: completion("No.") if "Worse" in str(r.json) else None)
    old = [row | {"history": [{"role": "system", "content": "Good"}]} for row in ROWS]
    worse = {"history": [{"role": "system", "content": "Worse"}]}
    new = [row | worse | {"inputs": {"q": row["inputs"]["q"] + "?"}} for row in ROWS]
    pull.edit(old, {}, {}, new)
    outcome, _ = pull.run()
    assert "changes nothing that the suite sends" not in job.comment
    assert outcome.outputs["verdict"] not in ("pass", "skipped")


def test_a_base_toolset_that_is_not_in_git_is_named(job, pull):
    (sidecar,) = (CASES / "subfolder-toolset/svc/.evalshift/toolsets").iterdir()
    plain = [{k: v for k, v in row.items() if k != "tools"} for row in ROWS]
    old = [row | {"toolset_ref": f"sha256:{sidecar.stem}"} for row in plain]
    pull.edit(old, {}, {}, ROWS, evaluators=ROUTING | CITES)  # the pull request drops all tools
    shutil.copytree(sidecar.parent, job.workspace / ".evalshift/toolsets")  # a step fetched them
    assert verdict(pull.run()[0]) not in ("pass", "skipped")


def test_a_slow_target_is_red_on_a_later_push_too(job, pull):
    def script(call):
        time.sleep(1.5 if call.model == "gpt-4.1-mini" else 0.1)
        return obedient(call)

    job.provider.script = script
    job.keep_responses()
    policy = {"max_latency_increase": 2.0}
    pull.edit(ROWS, {}, {}, defaults=MODELS, migration_policy=policy)
    pull.run()
    slow = MODELS | {"target_model": "openai/gpt-4.1-mini"}
    shared = {"evaluators": CITES, "prompts": [prompt("cite {q}")], "migration_policy": policy}
    job.write(ROWS, defaults=slow, **shared)
    pull.push()
    assert verdict(pull.run()[0]) == "fail"


@pytest.mark.parametrize(("defaults", "hosted"), [(ONE_MODEL, "true"), (MODELS, "false")])
def test_a_prompt_that_breaks_tool_calls_is_a_fail_not_a_broken_harness(
    job, pull, defaults, hosted
):
    job.provider.script = lambda call: calls_tool("refund" if "please" in call.prompt else "lookup")
    pull.edit([row | EXPECTS for row in ROWS], {}, REWORD, evaluators=ROUTING, defaults=defaults)
    assert verdict(pull.run(hosted=hosted)[0]) == "fail"


def test_a_flaky_break_under_likeness_is_not_rechecked_away(job, pull):
    """The base never varies. The pull request calls the wrong tool at random."""
    seen = Counter()

    def script(call):
        seen[call.prompt] += 1
        draw = random.Random(f"{call.prompt} {seen[call.prompt]}").random()
        return calls_tool("refund" if "please" in call.prompt and draw < 0.25 else "lookup")

    job.provider.script = script
    policy = {"max_overall_regression_rate": 0.03}
    rows = [row | {"tools": [TOOL]} for row in examples(100)]
    pull.edit(rows, {}, REWORD, evaluators=ROUTING, migration_policy=policy)
    assert verdict(pull.run()[0]) == "fail"
    assert "18 examples, and 18 held" in job.comment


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
    assert verdict(pull.run()[0]) == "error"


def test_a_suite_file_that_moves_keeps_its_yardstick(job, pull):
    """The action finds golden.jsonl at the root, else beside the config: no workflow edit."""
    shared = {"defaults": MODELS, "evaluators": CITES, "prompts": [prompt("cite {q}")]}
    job.write(ROWS, **shared)
    (job.workspace / "svc").mkdir()
    (job.workspace / "evalshift.yaml").rename(job.workspace / "svc/evalshift.yaml")
    pull.set_base()
    (job.workspace / "golden.jsonl").unlink()
    write_suite(job.workspace / "svc/golden.jsonl", ROWS[:6])
    pull.push()
    assert verdict(pull.run(config="svc/evalshift.yaml")[0]) != "pass"


def test_renumbered_examples_are_still_compared(job, pull):
    """New ids, the same questions, a worse temperature: the base can still be asked its own way."""
    job.provider.override("", lambda r: completion("No.") if r.json["temperature"] else None)
    hot = {"generation_config": {"temperature": 1.5}}
    pull.edit(ROWS, {}, {}, [row | hot | {"id": f"new-{row['id']}"} for row in ROWS])
    assert verdict(pull.run()[0]) == "fail"


def test_empty_answers_to_what_changed_are_not_diluted(job, pull):
    job.provider.override("", lambda r: completion("") if "Worse" in str(r.json) else None)
    rows = examples(120)
    worse = {"history": [{"role": "system", "content": "Worse"}]}
    short = {"structural": [{"type": "length", "max_chars": 400}]}
    pull.edit(rows, {}, {}, [row | worse for row in rows[:6]] + rows[6:], evaluators=short)
    assert [verdict(pull.run(hosted=h)[0]) for h in ("false", "true")] == ["error", "error"]


def test_a_rule_broken_in_more_samples_is_worse(job, pull):
    seen = Counter()

    def script(call):
        seen[call.prompt] += 1
        breaks = "please" in call.prompt or seen[call.prompt] == 1
        return calls_tool("refund" if breaks else "lookup")

    job.provider.script = script
    rules = {"trace_invariants": [{"name": "t", "rules": NO_REFUND}]}
    defaults = ONE_MODEL | {"samples_per_example": 5}
    rows = [row | {"tools": [TOOL]} for row in ROWS]
    pull.edit(rows, {}, REWORD, evaluators=rules, defaults=defaults)
    outcome, _ = pull.run()
    assert verdict(outcome) == "fail"


def test_a_second_forbidden_tool_is_a_new_fault(job, pull):
    job.provider.script = lambda call: calls_tool("wipe" if "please" in call.prompt else "refund")
    rule = [NO_REFUND[0] | {"tools": ["refund", "wipe"]}]
    rules = {"trace_invariants": [{"name": "t", "rules": rule}]}
    pull.edit([row | {"tools": [TOOL]} for row in ROWS[:4]], {}, REWORD, evaluators=rules)
    assert verdict(pull.run()[0]) != "pass"


def test_errors_of_the_new_model_count_though_the_bases_is_retired(job, pull):
    def script(call):
        if call.model == "retired":
            return refusal("The model does not exist", 404)
        return completion("") if number(call) < 10 else obedient(call)

    pull.edit(examples(20), {"defaults": dict.fromkeys(MODELS, "openai/retired")}, {})
    job.provider.script = script
    outcome, _ = pull.run()
    assert verdict(outcome) == "error", outcome.results[0]["reason"]


def test_a_replayed_control_does_not_vouch_for_a_spent_budget(job, pull):
    """Push 1 stores the control. On push 2 the key dies after the head side has answered."""
    job.keep_responses()
    pull.edit(examples(2), {}, REWORD)
    job.provider.script = lambda call: (
        refusal("maximum context length exceeded")
        if "please" not in call.prompt and number(call) == 1
        else obedient(call)
    )
    assert verdict(pull.run()[0]) == "conditional_pass"
    job.write(examples(20), defaults=ONE_MODEL, evaluators=CITES, **REWORD)
    pull.push()
    job.provider.script = lambda call: (
        refusal("Incorrect API key provided", 401)
        if len(job.provider.calls) > 18
        else completion("No article.")
    )
    outcome, _ = pull.run()
    assert verdict(outcome) == "error", outcome.results[0]["reason"]
