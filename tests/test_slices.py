"""Slice budgets, on the real CLI."""

import json

import pytest

import evalshift_action
from loopback.projects import LOOSE_LATENCY, examples
from support import payloads, run_files
from support.fields import Fields


def with_slice_limit(limit, tag="refunds"):
    return LOOSE_LATENCY | {"slices": {tag: {"max_overall_regression_rate": limit}}}


def rows_of(comment, scope):
    return [line for line in comment.splitlines() if f"| {scope} |" in line]


@pytest.mark.parametrize(("hosted", "whose"), [("true", "hosted"), ("false", "CLI's")])
def test_a_breach_that_the_whole_suite_hides_fails(job, hosted, whose):
    job.use_case("slice-budget")
    outcome = job.run(hosted=hosted)
    assert (outcome.code, job.status["state"]) == (1, "failure")
    assert "regression rate in the refunds slice is 25%, allowed at most 5%" in job.comment
    assert f"This result differs from the {whose} verdict" in job.comment
    assert "| 25% (95% interval 7.1% to 59.1%) | at most 5% | fail |" in job.comment
    assert not any("3.3%" in row for row in rows_of(job.comment, "refunds"))
    assert len(job.provider.calls) == 120
    assert outcome.summary.count("\n## ") == 0, "the CLI must not write to the summary"


def test_the_diff_modes_ignore_slice_budgets(job):
    job.use_case("slice-budget")
    assert job.run(fail_on="regression").code == 0


def test_the_fallback_heeds_them(job):
    job.use_case("slice-budget")
    job.policy_says("")
    assert job.run().code == 1


@pytest.mark.parametrize("hosted", ["true", "false"])
def test_a_fail_stands_and_no_whole_suite_figure_is_pinned_on_a_clean_slice(job, hosted):
    rows = examples(10, tag="refunds") + examples(6, "SHORT", "other") + examples(44, tag="other")
    job.write(rows, migration_policy=with_slice_limit(0.01))
    assert job.run(hosted=hosted).code == 1
    assert "its `fail` stands" in job.comment
    assert rows_of(job.comment, "other") == []
    about_refunds = [line for line in job.comment.splitlines() if "refunds" in line]
    assert about_refunds
    assert not any("10%" in line for line in [*about_refunds, job.status["description"]])


def test_an_unconfirmed_breach_is_undecided(job):
    rows = examples(1, "SHORT", "refunds") + examples(7, tag="refunds") + examples(40)
    job.write(rows, migration_policy=with_slice_limit(0.1))
    outcome = job.run()
    assert (outcome.code, outcome.outputs["verdict"]) == (0, "inconclusive")
    assert "fail (not confident)" in rows_of(job.comment, "refunds")[0]


def test_a_declared_slice_with_no_examples_is_not_a_pass(job):
    job.write(examples(8, tag="refunds"), migration_policy=with_slice_limit(0.1, "refnuds"))
    assert job.run(hosted="false").outputs["verdict"] == "inconclusive"
    assert "the refnuds slice was not measured" in job.comment


def test_the_recount_is_skipped_only_for_figures_that_are_per_slice(job):
    job.use_case("slice-budget")
    job.run(hosted="false")
    (path,) = (job.workspace / run_files.RUNS).glob("*/migration_decision.json")
    decision = json.loads(path.read_text())
    assert not evalshift_action.counts_per_slice(payloads.own_decision(Fields(decision)))
    for row in decision["slices"]["refunds"]["budget_results"]:
        row["denominator"] = row["denominator"] * 8 // 60
    assert evalshift_action.counts_per_slice(payloads.own_decision(Fields(decision)))
