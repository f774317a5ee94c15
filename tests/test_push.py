import os

import pytest

from dev.stand_ins.hosted import error
from dev.stand_ins.server import Reply
from harness.job import FAILING


def test_the_outputs_name_the_run_that_the_server_minted(job):
    outputs = job.run().outputs
    (run,) = job.hosted.bundles
    assert (outputs["run_id"], outputs["run_url"]) == (run, job.hosted.view_url(run))
    assert job.hosted.seen(f"GET /runs/{run}/policy-check")


def test_the_run_that_is_pushed_is_this_steps_not_the_newest(job):
    job.run(hosted="false")
    (earlier,) = (job.workspace / ".evalshift" / "runs").iterdir()
    os.utime(earlier, (4e9, 4e9))
    job.write(FAILING)
    assert job.run().code == 1
    assert job.bundle["manifest"]["run_id"] != earlier.name


def test_a_push_that_prints_no_url_is_an_error(job):
    job.hosted.override("finalize", Reply({"view_url": "nowhere"}))
    assert "evalshift push did not print a hosted run URL" in job.run().annotations("error")


@pytest.mark.parametrize("request_", ["POST /runs$", "finalize"])
def test_a_push_lost_in_transit_is_sent_again_and_the_run_is_not(job, request_):
    job.hurry()
    job.hosted.override(request_, Reply(manner="reset"), times=2, lands=True)
    assert job.run().code == 0
    assert (len(job.hosted.bundles), len(job.provider.calls)) == (1, 10)


def test_a_push_that_fails_for_good_fails_the_job_and_keeps_the_verdict(job):
    job.hurry()
    job.write(FAILING)
    job.hosted.override("POST /runs$", Reply(status=503))
    outcome = job.run(fail_on="never")
    assert (outcome.code, job.status["state"]) == (1, "error")
    assert "the run's own verdict is fail, but command failed (1): evalshift push" in job.comment
    assert "**Why:** it has 2 characters, and a good answer has at least 5" in job.comment
    assert os.path.isfile(outcome.outputs["report_path"])
    assert len(job.provider.calls) == 16


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(402, "Quota", upgrade_url="https://x.test/up"), "(HTTP 402)"),
        (error(403, "Account suspended", "account_suspended"), "the account is suspended"),
        (error(403, "Permission denied: run:create"), "missing the 'run:create' permission"),
        (error(404, "No project"), "auto-creation is disabled"),
        (error(401, "Invalid token"), "the token was rejected"),
    ],
    ids=["402", "suspended", "403", "404", "401"],
)
def test_a_refused_push_has_its_own_message_and_is_not_repeated(job, reply, message):
    job.hosted.override("POST /runs$", reply)
    outcome = job.run(create_project="false")
    assert outcome.code == 1
    assert message in outcome.annotations("error")
    assert len(job.hosted.seen("POST /runs$")) == 1
    assert "**The run's own verdict:** `pass`" in job.comment


def test_a_rate_limit_is_waited_out_for_longer_than_other_faults(job):
    job.hurry()
    job.hosted.override("POST /runs$", Reply(status=429), times=4)
    assert job.run().code == 0
