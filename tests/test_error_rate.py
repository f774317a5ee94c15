"""A run that measured too little, on the real CLI."""

import pytest

from dev.stand_ins import projects
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import TARGET, by_keyword, completion, refusal
from harness.pull import obedient
from harness.scenes import JUDGE, OUTAGE, REWORD, ROUTING, TOOL, expect, is_new, number


def expired_target_key(call):
    return refusal("Incorrect API key provided", 401) if call.model == TARGET else by_keyword(call)


def test_errored_calls_are_red_and_never_become_a_baseline(job):
    job.use_case("errored-calls")
    outcome = job.run()
    assert (outcome.code, outcome.outputs["verdict"], job.status["state"]) == (1, "error", "error")
    assert "could not evaluate" in job.headline
    assert "18 of 24 target calls errored, over the max-error-rate of 5%" in job.comment
    assert "commonest cause: the provider refused the request" in job.comment
    assert "this request was refused" in job.comment
    assert "**Fix:** Correct the examples" in job.comment
    assert "`pass`" not in job.comment
    assert job.hosted.seen("POST /runs$") == []


@pytest.mark.parametrize("mode", ["regression", "never"])
def test_an_expired_key_blocks_in_every_mode_but_never(job, mode):
    job.provider.script = expired_target_key
    outcome = job.run(fail_on=mode)
    assert (outcome.code, outcome.outputs["verdict"]) == (int(mode != "never"), "error")
    assert job.status["state"] == ("success" if mode == "never" else "error")
    assert "could not evaluate: 5 of 5 target calls errored" in job.status["description"]
    assert "Replace the provider key" in job.comment
    assert job.hosted.bundles == {}


def test_truncated_outputs_count_against_the_limit(job):
    job.write(examples(6) + examples(2, "TRUNCATE"))
    expect(job.run(), "error", "2 of 8 target calls were cut off")
    assert "Raise defaults.max_tokens" in job.comment


@pytest.mark.parametrize(
    ("blocking", "verdict", "said"),
    [(True, "error", "8 of 8 answers went unscored"), (False, "pass", "the gate passed")],
)
def test_a_failing_judge_counts_only_if_it_blocks(job, blocking, verdict, said):
    judge = {"criterion_name": "tone", "criterion_prompt": "Kinder?", "blocking": blocking}
    evaluators = {
        "structural": [{"type": "length", "min_chars": 5}],
        "llm_judge": [judge | {"judge_model": "openai/gpt-4.1"}],
    }
    job.write(examples(8), evaluators=evaluators)
    # The answers differ, as no judge is asked about equal ones.
    job.provider.script = lambda call: completion(f"This is not a verdict, says {call.model}.")
    expect(job.run(), verdict, said)


@pytest.mark.parametrize(("limit", "verdict"), [("0.05", "pass"), ("0.049", "error")])
def test_the_limit_is_inclusive_and_smaller_counts_are_shown(job, limit, verdict):
    job.write(examples(19) + examples(1, "TRUNCATE"))
    assert job.run(max_error_rate=limit).outputs["verdict"] == verdict
    assert "**No result:** 1 of 20 target calls were cut off" in job.comment


def test_a_long_run_that_can_no_longer_be_judged_is_stopped(job):
    job.limits["evalshift_ci.compare.running.EARLY_STOP_ERRORS"] = 10
    job.write(examples(40))
    job.provider.script = expired_target_key
    expect(job.run(), "error", "target calls errored", "so the run was stopped early")
    assert len(job.provider.calls) < 60


def test_a_suite_stopped_by_the_cap_does_not_stop_the_next(job):
    suites = {"large": examples(200), "small": examples(5, "other")}
    projects.write_suites(job.workspace, suites, defaults=MODELS | {"max_cost_usd": "0.02"})
    assert [entry["verdict"] for entry in job.run(suite_name="*").results] == ["error", "pass"]


TOOLS = {"tools": [TOOL]}


@pytest.mark.parametrize(
    ("with_tools", "refused_has_tools", "evaluators", "verdict"),
    [
        (0, False, ROUTING, "pass"),
        (10, False, ROUTING, "conditional_pass"),
        (10, True, ROUTING, "error"),
        (29, True, ROUTING | {"llm_judge": [JUDGE]}, "conditional_pass"),
    ],
)
def test_an_error_counts_only_against_the_pairs_that_an_evaluator_takes_on(
    job, with_tools, refused_has_tools, evaluators, verdict
):
    rows = [row | TOOLS for row in examples(with_tools, "tools")] + examples(29 - with_tools)
    rows += [row | (TOOLS if refused_has_tools else {}) for row in examples(1, "REFUSE")]
    job.write(rows, evaluators=evaluators | {"structural": [{"type": "length", "max_chars": 99}]})
    job.provider.script = lambda call: (
        refusal("No", 401) if "REFUSE" in call.prompt else by_keyword(call)
    )
    assert job.run().outputs["verdict"] == verdict


@pytest.mark.parametrize(
    ("reply", "verdict", "said"),
    [
        (completion(""), "fail", "2 of 10 examples broke, and broke again each time"),
        (refusal("Filtered"), "fail", "2 of 10 examples broke, and broke again each time"),
        (OUTAGE, "error", "2 of 10 changed calls errored"),
        (refusal("Try later", 503), "error", "2 of 10 changed calls errored"),
    ],
    ids=["empty", "rejected", "outage", "outage-worded-as-a-refusal"],
)
def test_against_a_base_a_lasting_fault_is_worse_and_an_outage_is_an_error(
    job, pull, reply, verdict, said
):
    """Only a judge looks at the answers, and it cannot score a missing one."""
    job.provider.script = lambda call: (
        reply if is_new(call) and number(call) < 2 else obedient(call)
    )
    job.hurry()
    pull.edit(examples(10), {}, REWORD, evaluators={"llm_judge": [JUDGE]})
    expect(pull.run()[0], verdict, said)


def test_an_outage_within_the_error_rate_is_not_worse(job, pull):
    job.provider.script = lambda call: (
        OUTAGE if is_new(call) and number(call) == 0 else obedient(call)
    )
    job.hurry()
    pull.edit(examples(20), {}, REWORD)
    expect(pull.run(max_drop="0")[0], "pass", "0 of 19 examples got worse")
