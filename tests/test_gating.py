"""Each way through the gate, as a whole job. The tables are in test_hosted_verdicts.py."""

import pytest

from dev.stand_ins.hosted import error
from dev.stand_ins.server import Reply
from harness.job import FAILING, PASSING

GATE_OFF = (
    "the gate is off — no migration policy was pushed with this run; "
    "add migration_policy to evalshift.yaml"
)
NOTHING_GATES = (
    "::warning title=EvalShift policy gate::no migration policy was pushed with this run, so "
    "nothing gates this PR; add migration_policy to evalshift.yaml and push again"
)


def assert_ends(job, outcome, state, verdict):
    assert job.status["state"] == state
    assert outcome.outputs["verdict"] == verdict
    assert outcome.code == int(state != "success")
    assert outcome.outputs["conclusion"] == ("success" if state == "success" else "failure")


@pytest.mark.parametrize(
    ("mode", "regressions", "slice_delta", "state"),
    [
        ("never", 3, -0.2, "success"),
        ("regression", 3, 0.0, "failure"),
        ("any-slice-regression", 0, -0.001, "failure"),
    ],
)
def test_diff_modes(job, mode, regressions, slice_delta, state):
    job.diff_says(regressions, [("billing", slice_delta)])
    outcome = job.run(fail_on=mode)
    assert_ends(job, outcome, state, "fail" if state == "failure" else "pass")
    assert outcome.outputs["regression_count"] == str(regressions)
    assert job.status["description"].startswith(f"EvalShift {state}: {regressions} regression(s)")
    assert job.status["target_url"] == outcome.outputs["diff_url"] == f"{job.hosted.url}/diff"
    assert job.hosted.seen("policy-check") == []
    assert ("Policy" in job.comment) is (mode == "never")


def test_a_diff_mode_is_undecided_with_no_baseline_and_says_so(job):
    job.write(FAILING)
    outcome = job.run(fail_on="regression")
    assert_ends(job, outcome, "success", "inconclusive")
    assert (outcome.outputs["diff_url"], outcome.outputs["regression_count"]) == ("", "0")
    assert job.status["target_url"] == outcome.outputs["run_url"]
    assert "No compatible baseline run was found on the base branch." in job.comment


def test_never_reports_a_failing_run_as_failing_without_blocking(job):
    job.write(FAILING)
    assert_ends(job, job.run(fail_on="never"), "success", "fail")
    assert job.headline.endswith("failed, not blocking")


@pytest.mark.parametrize("lost", ["/git/commits/", "/contents/"])
def test_never_does_not_block_on_a_base_that_cannot_be_fetched(job, lost):
    job.github.override(lost, Reply({"message": "Resource not accessible"}, 403))
    assert_ends(job, job.run(fail_on="never"), "success", "error")
    assert "the base could not be fetched" in job.comment


@pytest.mark.parametrize(
    ("status", "state"), [("pass", "success"), ("fail", "failure"), ("inconclusive", "success")]
)
def test_policy_follows_the_server_whatever_the_diff(job, status, state):
    job.diff_says(0 if status == "fail" else 5)
    job.policy_says(status)
    assert_ends(job, job.run(), state, status)
    assert job.status["description"].endswith(": the server's reason")
    assert ("✅" in job.comment) is (status == "pass")


@pytest.mark.parametrize("hosted", ["true", "false"])
def test_no_policy_passes_as_ungated(job, hosted):
    job.write(FAILING, migration_policy=None)
    outcome = job.run(hosted=hosted)
    assert_ends(job, outcome, "success", "inconclusive")
    assert job.status["description"] == f"EvalShift success: {GATE_OFF}"
    assert NOTHING_GATES in outcome.stdout.splitlines()
    assert "> Nothing gates this PR" in job.comment


def test_require_policy_fails_a_run_with_none(job):
    job.write(PASSING, migration_policy=None)
    outcome = job.run(require_policy="true")
    assert_ends(job, outcome, "failure", "fail")
    assert "with this run and require-policy is set; add" in job.status["description"]
    assert NOTHING_GATES in outcome.stdout


def test_a_failing_run_whose_policy_never_reached_the_server_still_fails(job):
    job.write(FAILING)
    job.policy_says("inconclusive", policy_source="none")
    assert_ends(job, job.run(), "failure", "fail")


def test_without_an_account_a_missing_required_policy_is_found_before_paying(job):
    job.write(PASSING, migration_policy=None)
    outcome = job.run(hosted="false", require_policy="true")
    assert_ends(job, outcome, "failure", "fail")
    assert job.provider.calls == []
    assert "require-policy is set" in outcome.annotations("error")


@pytest.mark.parametrize("reply", [Reply(status=500), Reply({"status": " "})], ids=["500", "blank"])
def test_an_unavailable_policy_check_falls_back_and_says_so(job, reply):
    job.hurry()
    job.hosted.override("policy-check", reply)
    outcome = job.run()
    assert_ends(job, outcome, "success", "pass")
    assert outcome.stderr.endswith("; falling back to fail-on: regression\n")
    assert "fail-on: regression" in job.status["description"]
    assert "> The hosted policy check was unavailable" in job.comment


def test_the_fallback_fails_on_the_runs_own_verdict_and_names_the_missing_permission(job):
    job.write(FAILING)
    job.hosted.override("policy-check", error(403, "Permission denied: policy:read"))
    outcome = job.run()
    assert_ends(job, outcome, "failure", "fail")
    assert outcome.stderr.startswith(
        "warning: hosted policy check failed: hosted EvalShift refused the request (HTTP 403): "
        "Permission denied: policy:read. The EvalShift token is missing the 'policy:read' "
    )


@pytest.mark.parametrize("reply", [error(404, "Gone"), Reply({})], ids=["404", "empty"])
def test_a_missing_or_malformed_diff_is_not_zero_regressions(job, reply):
    job.diff_says(reply=reply)
    outcome = job.run(fail_on="regression")
    assert_ends(job, outcome, "error", "error")
    assert outcome.outputs["regression_count"] == ""
    assert "could not evaluate" in job.headline


def test_policy_keeps_its_result_without_the_diff(job):
    job.diff_says(reply=Reply(b"<html>"))
    assert_ends(job, job.run(), "success", "pass")
    assert "The baseline diff was unavailable" in job.comment
    assert "**Regressions:** unknown" in job.comment


def test_the_fallback_cannot_pass_without_the_diff_either(job):
    job.hosted.override("policy-check|baseline", error(404, "Gone"))
    assert_ends(job, job.run(), "error", "error")


@pytest.mark.parametrize(
    ("rows", "mode", "state", "verdict"),
    [
        (PASSING, "policy", "success", "pass"),
        (FAILING, "policy", "failure", "fail"),
        (FAILING, "never", "success", "fail"),
    ],
)
def test_without_an_account_the_clis_verdict_gates(job, rows, mode, state, verdict):
    job.write(rows, project=None)
    outcome = job.run(hosted="false", token="", fail_on=mode)
    assert_ends(job, outcome, state, verdict)
    assert job.hosted.requests == []
    assert [outcome.outputs[name] for name in ("run_url", "diff_url", "run_id")] == ["", "", ""]
    assert "### The migration's limits" in job.comment
