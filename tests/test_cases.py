"""Small projects that an earlier release passed wrongly, or paid for and lost. On the real CLI."""

import json
from collections import Counter

import pytest

from dev.stand_ins.provider import TARGET, by_keyword, completion, refusal
from harness.scenes import expect

ORDINARY = "Here is an ordinary, complete answer."


def run(job, case, script=by_keyword, rows=None, **options):
    job.use_case(case, rows)
    job.provider.script = script
    return job.run(**{"hosted": "false"} | options)


@pytest.mark.parametrize(
    ("spared", "hosted"), [("shipped", ["false"]), ("nothing at all", ["false", "true"])]
)
def test_uniform_drop(job, hosted, spared):
    def script(call):
        is_broken = (
            call.model == TARGET and "Summarise" in call.prompt and spared not in call.prompt
        )
        return completion("Plain prose." if is_broken else '{"answer": "yes"}')

    job.keep_responses()
    for each in hosted:
        expect(
            run(job, "uniform-drop", script, 20, hosted=each), "fail", "got worse under the check"
        )
        assert "is not JSON" in job.comment
        assert ("`pass`, but its rules overlook that" in job.comment) is (spared != "shipped")


@pytest.mark.parametrize(("text", "reason"), [("", "stop"), (None, "content_filter")])
def test_empty_answers(job, text, reason):
    job.keep_responses()
    outcome = run(job, "empty-answers", lambda _: completion(text, finish_reason=reason))
    expect(outcome, "error", "calls came back empty")
    paid = len(job.provider.calls)
    job.provider.script = by_keyword
    outcome, calls = job.paid(hosted="false")
    assert (outcome.code, len(calls)) == (0, paid)


@pytest.mark.parametrize(("case", "hosted"), [("advisory-first", "true"), ("averaged", "false")])
def test_two_evaluators_of_one_type(job, case, hosted):
    def script(call):
        return completion(
            "Hello, it ships today." if call.model == TARGET else "It ships today. [HELP-12]"
        )

    outcome = run(job, f"two-of-one-type/{case}", script, hosted=hosted)
    expect(outcome, "fail", "the gate failed", "is 50%, allowed at least 75%")
    passes = outcome.results[0]["comparisons"][0]["passes"]["structural.regex#2"]
    assert (passes["before"], passes["after"]) == (passes["total"], 0)
    assert "does not match \\\\\\[HELP" in job.comment


def test_hidden_truncation(job):
    seen = Counter()

    def script(call):
        with job.provider.lock:
            seen[call.model, call.prompt] += 1
            return completion(ORDINARY) if seen[call.model, call.prompt] == 1 else by_keyword(call)

    outcome = run(job, "hidden-truncation", script)
    expect(outcome, "error", "16 of 24 target calls were cut off")
    assert "errored" not in job.comment
    assert outcome.log.count("truncated at the token cap") == 1


@pytest.mark.parametrize(
    ("case", "inputs", "said"),
    [
        (
            "wrong-case",
            {},
            "limits 'Refunds', but no example has that tag; the nearest tag is 'refunds'",
        ),
        ("typo", {}, "limits 'refund', but no example has that tag; the nearest tag is 'refunds'"),
        ("typo-two-suites", {"suite_name": "*"}, "the nearest tag is 'refunds'"),
        ("duplicate-key", {}, "line 14: it repeats the key 'slices'"),
    ],
)
def test_slice_names(job, case, inputs, said):
    outcome = run(job, f"slice-names/{case}", **inputs)
    assert (outcome.code, outcome.outputs["verdict"], job.provider.calls) == (1, "error", [])
    assert said in outcome.annotations("error")


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("slice-names/named-all", {}),
        (
            "innocent-variables/project-key",
            {
                "config": "support-agent/evalshift.yaml",
                "env": {"SONAR_PROJECT_KEY": "support-agent"},
            },
        ),
    ],
)
def test_a_slices_limit_holds(job, case, options):
    expect(run(job, case, **options), "fail", "slice is 33.3%, allowed at most 5%")
    assert "redacted" not in job.comment


@pytest.mark.parametrize("case", ["all-errors", "one-evaluator"])
def test_slice_unmeasured(job, case):
    def script(call):
        if "UNSAFE" in call.prompt and call.model == "gpt-4.1":
            return refusal("refused")
        is_unsafe = call.model == TARGET and "UNSAFE" in call.prompt
        return completion("UNSAFE: light it inside.") if is_unsafe else by_keyword(call)

    outcome = run(job, f"slice-unmeasured/{case}", script)
    expect(outcome, "error", "2 of 2 answers in the safety slice went unscored")


def test_tiny_suite(job):
    expect(run(job, "tiny-suite", hosted="true"), "fail", "is 100%, allowed at most 5%")


def test_broken_harness(job):
    expect(run(job, "broken-harness", hosted="true"), "error", "broken eval harness")
    assert job.hosted.bundles == {}


@pytest.mark.parametrize(
    ("case", "hosted"), [("source", "true"), ("target", "false"), ("both", "false")]
)
def test_unpriced_model(job, case, hosted):
    outcome = run(job, f"unpriced-model/{case}", hosted=hosted)
    expect(outcome, "pass", "the gate passed")
    assert "max_cost_increase" not in job.comment
    warned = outcome.annotations("warning")
    assert warned.count("so its cost is not measured, and not capped") == (
        2 if case == "both" else 1
    )


@pytest.mark.parametrize("hosted", ["true", "false"])
def test_strict_slice(job, hosted):
    expect(run(job, "strict-slice", hosted=hosted, recheck="false"), "pass", "the gate passed")
    assert "gave the migration `fail`, but it counts a slice's limits over the whole" in job.comment


def test_tokenizer_model(job):
    env = {"TOKENIZER_MODEL": "openai/gpt-4o", "OTHER_TOKENIZER": "gpt-4o"}
    outcome = run(job, "innocent-variables/tokenizer-model", hosted="true", env=env)
    manifest = job.bundle["manifest"]
    assert (manifest["source_model"], manifest["target_model"]) == (
        "openai/gpt-4o",
        "openai/gpt-4o-mini",
    )
    with open(outcome.outputs["report_path"], encoding="utf-8") as report:
        assert "redacted" not in report.read() + json.dumps(job.bundle) + job.comment


def test_lone_surrogate(job):
    def script(call):
        return completion(ORDINARY + "\ud83d" * (call.model == TARGET and "EMOJI" in call.prompt))

    expect(run(job, "odd-text/lone-surrogate", script, hosted="true"), "pass", "the gate passed")


def test_line_separator(job):
    expect(run(job, "odd-text/line-separator", hosted="true"), "pass", "the gate passed")
    assert any("\u2028" in call.prompt for call in job.provider.calls)
    assert "\u2028" in (job.workspace / "golden.jsonl").read_text(encoding="utf-8")


def test_invalid_schema(job):
    outcome = run(job, "odd-text/invalid-schema")
    expect(outcome, "error", "schema.json")
    assert job.provider.calls == []
