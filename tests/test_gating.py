"""Each row of the gate's table."""

import math

import pytest

from dev.stand_ins import projects
from dev.stand_ins.hosted import error
from dev.stand_ins.server import Reply
from harness.job import FAILING, PASSING

# Too lopsided for a recheck, which is not the point here.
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
        ("regression", 0, -0.2, "success"),
        ("any-slice-regression", 3, 0.0, "success"),
        ("any-slice-regression", 0, -0.001, "failure"),
        ("any-slice-regression", 0, None, "success"),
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


@pytest.mark.parametrize("mode", ["regression", "any-slice-regression"])
def test_diff_modes_are_undecided_with_no_baseline_and_say_so(job, mode):
    job.write(FAILING)
    outcome = job.run(fail_on=mode)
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
    ("status", "state", "verdict", "said"),
    [
        ("pass", "success", "pass", "the gate passed: the server's reason"),
        ("fail", "failure", "fail", "the gate failed: the server's reason"),
        ("conditional_pass", "success", "conditional_pass", "the gate passed, with caveats: the"),
        ("inconclusive", "success", "inconclusive", "the gate could not decide: the server's"),
        ("brand_new", "success", "inconclusive", "unrecognized policy status 'brand_new'"),
    ],
)
def test_policy_follows_the_server_whatever_the_diff(job, status, state, verdict, said):
    job.diff_says(0 if status == "fail" else 5)
    job.policy_says(status)
    outcome = job.run()
    assert_ends(job, outcome, state, verdict)
    assert said in job.status["description"]
    assert f"**Policy decision:** `{status}` (from `run_policy`)" in job.comment
    assert "**Why:** the server's reason" in job.comment
    undecided = verdict == "inconclusive"
    assert ("not a pass" in outcome.annotations("warning")) is undecided
    assert ("This is not a pass" in job.comment) is undecided
    assert ("✅" in job.comment) is (state == "success" and not undecided)


@pytest.mark.parametrize(
    ("status", "state"),
    [("inconclusive", "failure"), ("brand_new", "failure"), ("conditional_pass", "success")],
)
def test_require_verdict_blocks_only_the_undecided(job, status, state):
    job.policy_says(status)
    assert job.run(require_verdict="true").outputs["conclusion"] == state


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


def test_require_policy_leaves_other_undecided_runs_alone(job):
    job.policy_says("inconclusive")
    assert job.run(require_policy="true").code == 0


def test_without_an_account_a_missing_required_policy_is_found_before_paying(job):
    job.write(PASSING, migration_policy=None)
    outcome = job.run(hosted="false", require_policy="true")
    assert_ends(job, outcome, "failure", "fail")
    assert job.provider.calls == []
    assert "require-policy is set" in outcome.annotations("error")


@pytest.mark.parametrize(
    "reply",
    [Reply(status=500), error(404, "No decision"), Reply({"status": " "}), Reply([])],
    ids=["500", "404", "blank", "list"],
)
def test_an_unavailable_policy_check_falls_back_and_says_so(job, reply):
    job.hurry()
    job.hosted.override("policy-check", reply)
    outcome = job.run()
    assert_ends(job, outcome, "success", "pass")
    assert outcome.stderr.endswith("; falling back to fail-on: regression\n")
    assert "fail-on: regression" in job.status["description"]
    assert "> The hosted policy check was unavailable" in job.comment


@pytest.mark.parametrize(
    ("rows", "config", "regressions", "inputs"),
    [
        (PASSING, {}, 2, {}),
        (FAILING, {}, None, {}),
        (PASSING, {"migration_policy": None}, None, {"require_policy": "true"}),
        (projects.examples(2), {}, None, {"require_verdict": "true"}),
    ],
    ids=["diff", "own-verdict", "require-policy", "require-verdict"],
)
def test_the_fallback_fails_on(job, rows, config, regressions, inputs):
    job.write(rows, **config)
    job.hosted.override("policy-check", error(403, "Permission denied: policy:read"))
    if regressions:
        job.diff_says(regressions)
    outcome = job.run(**inputs)
    assert (outcome.code, job.status["state"]) == (1, "failure")
    assert outcome.stderr.startswith(
        "warning: hosted policy check failed: hosted EvalShift refused the request (HTTP 403): "
        "Permission denied: policy:read. The EvalShift token is missing the 'policy:read' "
    )


@pytest.mark.parametrize(
    "reply",
    [
        error(404, "Gone"),
        Reply({}),
        Reply({"aggregate_delta": {"regressions": None}}),
        Reply({"aggregate_delta": {"regressions": "3"}}),
        Reply({"aggregate_delta": {"regressions": -1}}),
        Reply({"aggregate_delta": {"regressions": math.nan}}),
    ],
    ids=["404", "empty", "null", "string", "negative", "nan"],
)
def test_a_missing_or_malformed_diff_is_not_zero_regressions(job, reply):
    job.diff_says(reply=reply)
    outcome = job.run(fail_on="regression")
    assert_ends(job, outcome, "error", "error")
    assert outcome.outputs["regression_count"] == ""
    assert "could not evaluate" in job.headline


@pytest.mark.parametrize("baseline", [{}, {"baseline_run": {"id": "a"}, "api_diff_url": None}])
def test_a_baseline_reply_with_no_diff_link_is_not_an_absent_baseline(job, baseline):
    job.hosted.override("baseline-compatible", Reply(baseline))
    assert_ends(job, job.run(fail_on="regression"), "error", "error")


@pytest.mark.parametrize("delta", ["-0.5", math.nan])
def test_an_unreadable_slice_is_not_a_flat_one(job, delta):
    job.diff_says(0, [("billing", delta)])
    assert_ends(job, job.run(fail_on="any-slice-regression"), "error", "error")


@pytest.mark.parametrize("mode", ["policy", "never"])
def test_other_modes_keep_their_result_without_the_diff(job, mode):
    job.diff_says(reply=Reply(b"<html>"))
    assert_ends(job, job.run(fail_on=mode), "success", "pass")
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
