"""Small projects that an earlier release passed wrongly, or paid for and lost. On the real CLI."""

import json
from collections import Counter

import pytest

from dev.stand_ins.provider import TARGET, by_keyword, completion, refusal
from harness.scenes import ends

ORDINARY = "Here is an ordinary, complete answer."


def run(job, case, script=by_keyword, **options):
    job.use_case(case)
    job.provider.script = script
    return job.run(**{"hosted": "false"} | options)


both_ways = pytest.mark.parametrize("hosted", ["true", "false"])


@both_ways
@pytest.mark.parametrize("spared", ["shipped", "nothing at all"])
def test_uniform_drop(job, hosted, spared):
    def script(call):
        is_broken = (
            call.model == TARGET and "Summarise" in call.prompt and spared not in call.prompt
        )
        return completion("Plain prose." if is_broken else '{"answer": "yes"}')

    assert ends(run(job, "uniform-drop", script, hosted=hosted)) == (1, "fail")
    assert "is not JSON" in job.comment
    assert ("`pass`, but its rules overlook that" in job.comment) is (spared != "shipped")


@pytest.mark.parametrize(("text", "reason"), [("", "stop"), (None, "content_filter")])
def test_empty_answers(job, text, reason):
    job.keep_responses()
    outcome = run(job, "empty-answers", lambda _: completion(text, finish_reason=reason))
    assert ends(outcome) == (1, "error")
    assert "calls came back empty" in job.status["description"]
    paid = len(job.provider.calls)
    job.provider.script = by_keyword
    outcome, calls = job.paid(hosted="false")
    assert (outcome.code, len(calls)) == (0, paid)


@both_ways
@pytest.mark.parametrize("case", ["advisory-first", "averaged"])
def test_twin_evaluators(job, case, hosted):
    def script(call):
        return completion(
            "Hello, it ships today." if call.model == TARGET else "It ships today. [HELP-12]"
        )

    assert ends(run(job, f"twin-evaluators/{case}", script, hosted=hosted)) == (1, "fail")
    assert "`structural.regex#2` 100% → 0%" in job.comment
    assert "does not match \\\\\\[HELP" in job.comment


def test_hidden_truncation(job):
    seen = Counter()

    def script(call):
        with job.provider.lock:
            seen[call.model, call.prompt] += 1
            return completion(ORDINARY) if seen[call.model, call.prompt] == 1 else by_keyword(call)

    outcome = run(job, "hidden-truncation", script)
    assert ends(outcome) == (1, "error")
    assert "16 of 24 target calls were cut off" in job.comment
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
        ("duplicate-key", {}, "repeats the key 'slices' on line"),
    ],
)
def test_slice_names(job, case, inputs, said):
    outcome = run(job, f"slice-names/{case}", **inputs)
    assert (ends(outcome), job.provider.calls) == ((1, "error"), [])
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
    assert ends(run(job, case, **options)) == (1, "fail")
    assert "slice is 33.3%, allowed at most 5%" in job.status["description"]
    assert "redacted" not in job.comment


@pytest.mark.parametrize("case", ["all-errors", "one-evaluator"])
def test_slice_unmeasured(job, case):
    def script(call):
        if "UNSAFE" in call.prompt and call.model == "gpt-4.1":
            return refusal("refused")
        is_unsafe = call.model == TARGET and "UNSAFE" in call.prompt
        return completion("UNSAFE: light it inside.") if is_unsafe else by_keyword(call)

    assert ends(run(job, f"slice-unmeasured/{case}", script)) == (1, "error")
    assert "pairs in the safety slice went unscored" in job.status["description"]


@both_ways
def test_tiny_suite(job, hosted):
    assert ends(run(job, "tiny-suite", hosted=hosted)) == (1, "fail")
    assert "is 100%, allowed at most 5%" in job.status["description"]


@both_ways
def test_broken_harness(job, hosted):
    assert ends(run(job, "broken-harness", hosted=hosted)) == (1, "error")
    assert "broken eval harness" in job.status["description"]
    assert job.hosted.bundles == {}


@both_ways
@pytest.mark.parametrize("case", ["source", "target", "both"])
def test_unpriced_model(job, case, hosted):
    outcome = run(job, f"unpriced-model/{case}", hosted=hosted)
    assert ends(outcome) == (0, "pass")
    (row,) = (line for line in job.comment.splitlines() if "max_cost_increase" in line)
    assert row.endswith("| not measured |")
    warned = outcome.annotations("warning")
    assert warned.count("has no known price") == (2 if case == "both" else 1)
    assert ("max_cost_usd cannot be enforced" in warned) is (case == "both")


@both_ways
def test_strict_slice(job, hosted):
    assert ends(run(job, "strict-slice", hosted=hosted, recheck="false")) == (0, "pass")
    assert (
        "gave the migration `fail`, but it counts a slice's budgets over the whole" in job.comment
    )


@pytest.mark.parametrize("value", ["openai/gpt-4o", "gpt-4o"])
def test_tokenizer_model(job, value):
    env = {"TOKENIZER_MODEL": value}
    outcome = run(job, "innocent-variables/tokenizer-model", hosted="true", env=env)
    manifest = job.bundle["manifest"]
    assert (manifest["source_model"], manifest["target_model"]) == (
        "openai/gpt-4o",
        "openai/gpt-4o-mini",
    )
    with open(outcome.outputs["report_path"], encoding="utf-8") as report:
        assert "redacted" not in report.read() + json.dumps(job.bundle) + job.comment


@both_ways
def test_lone_surrogate(job, hosted):
    def script(call):
        return completion(ORDINARY + "\ud83d" * (call.model == TARGET and "EMOJI" in call.prompt))

    assert ends(run(job, "odd-text/lone-surrogate", script, hosted=hosted)) == (0, "pass")


@both_ways
def test_line_separator(job, hosted):
    assert ends(run(job, "odd-text/line-separator", hosted=hosted)) == (0, "pass")
    assert any("\u2028" in call.prompt for call in job.provider.calls)
    assert "\u2028" in (job.workspace / "golden.jsonl").read_text(encoding="utf-8")


def test_invalid_schema(job):
    outcome = run(job, "odd-text/invalid-schema")
    assert (ends(outcome), job.provider.calls) == ((1, "error"), [])
    assert "schema.json" in job.status["description"]
