"""From the replies of hosted EvalShift to the verdict and the report. No job runs here."""

import math

import pytest

from evalshift_action import hosted_run
from evalshift_ci.errors import ActionError
from evalshift_ci.fields import Fields
from evalshift_ci.remote import hosted
from evalshift_ci.remote.transport import RequestError
from evalshift_ci.render.annotations import announce
from evalshift_ci.render.comment import headline
from evalshift_ci.render.job_report import job_report, outputs
from evalshift_ci.results import NO_POLICY, Comparison, Decision, Migration, Purpose
from harness.judging import gate, judged

PASSED = Decision("pass", "run_policy")
MIGRATION = Comparison(Purpose.MIGRATION, ("a", "b"), 8, migration=Migration(PASSED, PASSED))


def diff(regressions, slice_delta=0.0):
    reply = {
        "aggregate_delta": {"regressions": regressions, "pass_rate_delta": -0.2},
        "per_slice_deltas": [{"slice": "billing", "pass_rate_delta": slice_delta}],
    }
    return hosted.diff(Fields(reply), "https://x.test/diff")


def policy(status):
    reply = {"status": status, "reason": "the server's reason", "policy_source": "run_policy"}
    return hosted.hosted_decision(Fields(reply))


def report(result):
    return job_report([result], True, 60_000)


@pytest.mark.parametrize(
    ("mode", "regressions", "slice_delta", "blocks"),
    [
        ("regression", 3, 0.0, True),
        ("regression", 0, -0.2, False),
        ("any-slice-regression", 3, 0.0, False),
        ("any-slice-regression", 0, -0.001, True),
        ("any-slice-regression", 0, None, False),
    ],
)
def test_diff_modes(mode, regressions, slice_delta, blocks):
    result = judged(MIGRATION, found={"diff": diff(regressions, slice_delta)}, fail_on=mode)
    assert (result.gate.verdict, result.gate.blocks) == ("fail" if blocks else "pass", blocks)
    assert result.gate.reason.startswith(f"{regressions} regression(s)")
    assert outputs(result.gate, [result])["regression_count"] == str(regressions)
    assert "Policy" not in report(result)


@pytest.mark.parametrize("mode", ["regression", "any-slice-regression"])
def test_diff_modes_are_undecided_with_no_baseline(mode):
    reason = "the gate could not decide: the answers have no baseline and no min-pass-rate to meet"
    assert gate(MIGRATION, fail_on=mode) == ("inconclusive", False, reason)


@pytest.mark.parametrize("count", [None, "3", -1, math.nan])
def test_a_malformed_count_is_not_zero_regressions(count):
    with pytest.raises(RequestError, match="the diff has no regression count"):
        diff(count)


@pytest.mark.parametrize("delta", ["-0.5", math.nan])
def test_an_unreadable_slice_is_not_a_flat_one(delta):
    reason = "could not evaluate: the baseline diff was unavailable for some slices"
    found = {"diff": diff(0, delta)}
    assert gate(MIGRATION, found=found, fail_on="any-slice-regression") == ("error", True, reason)


@pytest.mark.parametrize("baseline", [{}, {"baseline_run": {"id": "a"}, "api_diff_url": None}])
def test_a_baseline_reply_with_no_diff_link_is_not_an_absent_baseline(baseline):
    with pytest.raises(RequestError, match="the baseline reply has no link to a diff"):
        hosted.diff_link(Fields(baseline))


@pytest.mark.parametrize("mode", ["policy", "never"])
def test_other_modes_keep_their_result_without_the_diff(mode):
    result = judged(MIGRATION, found={"decision": PASSED, "diff_error": "HTTP 500"}, fail_on=mode)
    assert (result.gate.verdict, result.gate.blocks) == ("pass", False)
    assert "The baseline diff was unavailable" in report(result)


@pytest.mark.parametrize(
    ("status", "verdict", "said"),
    [
        ("pass", "pass", "the gate passed"),
        ("fail", "fail", "the gate failed"),
        ("conditional_pass", "conditional_pass", "the gate passed, with caveats"),
        ("inconclusive", "inconclusive", "the gate could not decide"),
        (
            "brand_new",
            "inconclusive",
            "the gate could not decide: unrecognized policy status 'brand_new'",
        ),
    ],
)
def test_policy_follows_the_server_whatever_the_diff(status, verdict, said, capsys):
    found = {"decision": policy(status), "diff": diff(0 if status == "fail" else 5)}
    reason = f"{said}: the server's reason"
    assert gate(MIGRATION, found=found) == (verdict, status == "fail", reason)
    announce([result := judged(MIGRATION, found=found)], True)
    assert f"**Policy decision:** `{status}` (from `run_policy`)" in report(result)
    assert "**Why:** the server's reason" in report(result)
    is_undecided = verdict == "inconclusive"
    assert ("::not a pass" in capsys.readouterr().out) is is_undecided
    assert ("This is not a pass" in report(result)) is is_undecided
    assert ("✅" in headline(result.gate, "")) is (status in ("pass", "conditional_pass"))


@pytest.mark.parametrize(
    ("status", "blocks"), [("inconclusive", True), ("brand_new", True), ("conditional_pass", False)]
)
def test_require_verdict_blocks_only_the_undecided(status, blocks):
    assert gate(MIGRATION, found={"decision": policy(status)}, require_verdict="true")[1] is blocks


def test_require_policy_leaves_other_undecided_runs_alone():
    found = {"decision": policy("inconclusive")}
    assert gate(MIGRATION, found=found, require_policy="true")[:2] == ("inconclusive", False)


@pytest.mark.parametrize("reply", [{"status": " "}, []], ids=["blank", "list"])
def test_a_reply_with_no_status_is_no_decision(reply):
    with pytest.raises(RequestError, match="the reply holds no decision"):
        hosted.hosted_decision(Fields(reply))


@pytest.mark.parametrize(
    ("own", "found", "inputs", "verdict"),
    [
        (PASSED, {"diff": diff(2)}, {}, "fail"),
        (policy("fail"), {"diff": diff(0)}, {}, "fail"),
        (NO_POLICY, {}, {"require_policy": "true"}, "fail"),
        (policy("inconclusive"), {}, {"require_verdict": "true"}, "inconclusive"),
        (PASSED, {"diff_error": "HTTP 404"}, {}, "error"),
    ],
    ids=["diff", "own-verdict", "require-policy", "require-verdict", "no-diff"],
)
def test_without_the_policy_check_the_merge_is_blocked_by(own, found, inputs, verdict):
    found |= {"decision": own, "policy_error": "HTTP 403"}
    given, blocks, reason = gate(MIGRATION, found=found, **inputs)
    assert (given, blocks) == (verdict, True)
    assert reason.startswith("policy check unavailable, fell back to fail-on: regression; ")


RUN = "0b1c2d3e-0000-4000-8000-0123456789ab"
DECOY = "ffffffff-0000-4000-8000-0123456789ab"


@pytest.mark.parametrize(
    "path",
    [
        f"/base/app/acme/agent/runs/{RUN}",
        f"/app/runs/{DECOY}/runs/{RUN}",
        f"/app/acme/agent/runs/{RUN}/diff/{DECOY}",
    ],
)
def test_the_run_id_is_read_from_the_one_url_shape(path):
    url = f"https://x.test{path}"
    assert hosted_run(["Pushed.", url]) == {"run_url": url, "run_id": RUN}


@pytest.mark.parametrize(
    "path", [f"/app/acme/projects/{DECOY}", "/app/acme/agent/runs/r_20260101_golden_ab12cd"]
)
def test_no_run_id_is_read_from_another_shape(path):
    with pytest.raises(ActionError, match="could not read a server run id"):
        hosted_run([f"https://x.test{path}"])
