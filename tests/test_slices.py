"""Slice budgets, on the real CLI."""

import re

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, examples, write_suites
from dev.stand_ins.provider import TARGET, by_keyword
from harness.scenes import expect

BREACH = "got worse in the refunds slice is 25%, allowed at most 5%"


def with_slice_limit(limit, tag="refunds"):
    return LOOSE_LATENCY | {"slices": {tag: {"max_overall_regression_rate": limit}}}


def rows_of(comment, scope):
    return [line for line in comment.splitlines() if f"| {scope} |" in line]


def test_a_breach_that_the_whole_suite_hides_fails(job):
    job.keep_responses()
    job.use_case("slice-budget")
    for hosted, whose in (("true", "Hosted EvalShift"), ("false", "The CLI")):
        outcome = job.run(hosted=hosted)
        expect(outcome, "fail", BREACH)
        assert re.search(f"{whose} gave the migration `\\w+`, but it counts a slice's", job.comment)
        assert "| 25% (95% interval 7.1% to 59.1%) | at most 5% | fail |" in job.comment
        assert not any("3.3%" in row for row in rows_of(job.comment, "refunds"))
        assert len(job.provider.calls) == 120 + 2 * 2 * 3, "two examples are asked 3 more times"
        assert outcome.summary.count("\n## ") == 0, "the CLI must not write to the summary"


def test_the_fallback_and_a_report_only_job_heed_slice_budgets_and_a_diff_mode_does_not(job):
    job.keep_responses()
    job.use_case("slice-budget")
    expect(job.run(fail_on="regression"), "inconclusive", "the answers have no baseline")

    outcome = job.run(fail_on="never", recheck="false")
    assert (outcome.code, outcome.outputs["verdict"]) == (0, "fail")
    assert BREACH in outcome.results[0]["reason"]

    job.policy_says("")
    expect(job.run(recheck="false"), "fail", "policy check unavailable", BREACH)


@pytest.mark.parametrize("hosted", ["true", "false"])
def test_no_whole_suite_figure_is_pinned_on_a_clean_slice(job, hosted):
    rows = examples(10, tag="refunds") + examples(2, "SHORT", "other") + examples(8, tag="other")
    job.write(rows, migration_policy=with_slice_limit(0.01))
    expect(job.run(hosted=hosted, recheck="false"), "pass", "the gate passed")
    assert rows_of(job.comment, "other") == []
    about_refunds = [line for line in job.comment.splitlines() if "refunds" in line]
    assert about_refunds
    assert not any("10%" in line for line in [*about_refunds, job.status["description"]])


def test_an_unconfirmed_breach_is_undecided(job):
    rows = examples(1, "SHORT", "refunds") + examples(7, tag="refunds") + examples(40)
    job.write(rows, migration_policy=with_slice_limit(0.1))
    expect(job.run(), "inconclusive", "in the refunds slice is 12.5%", "too few examples")
    assert "fail (not confident)" in rows_of(job.comment, "refunds")[0]


def test_a_slice_that_went_mostly_unscored_has_no_verdict_beside_other_suites(job):
    rows = examples(58) + examples(2, "TRUNCATE", "refunds") + examples(1, tag="refunds")
    suites = {"a": rows, "b": examples(1)}
    write_suites(job.workspace, suites, migration_policy=with_slice_limit(0.1))
    expect(job.run(suite_name="a"), "error", "2 of 3 answers in the refunds slice went unscored")


@pytest.mark.parametrize(
    ("limits", "verdict", "said"),
    [
        ({}, "pass", "the gate passed"),
        ({"max_cost_increase": 0.3}, "fail", "the cost increase in the refunds slice"),
    ],
)
def test_a_slice_has_a_cost_or_latency_limit_only_if_it_sets_one(job, limits, verdict, said):
    def wordy_on_refunds(call):
        reply = by_keyword(call)
        if call.model == TARGET and "refunds" in call.prompt:
            reply.body["usage"]["completion_tokens"] = 10_000
        return reply

    job.provider.script = wordy_on_refunds
    policy = LOOSE_LATENCY | {"slices": {"refunds": limits}}
    job.write(examples(2, tag="refunds") + examples(30), migration_policy=policy)
    expect(job.run(), verdict, said)


def test_any_suite_that_the_cli_reads_can_be_sliced(job):
    rows = examples(2, "SHORT", "refunds") + examples(10)
    job.write(rows, migration_policy=with_slice_limit(0.2))
    suite = job.workspace / "golden.jsonl"
    lines = zip(suite.read_text().splitlines(), ["\r", "\r\n", "\n\u00a0\n"] * 4, strict=True)
    suite.write_bytes("".join(line + ending for line, ending in lines).encode())
    expect(job.run(recheck="false"), "fail", "in the refunds slice is 100%")
