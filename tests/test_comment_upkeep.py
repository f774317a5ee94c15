"""One comment, which is never stale and never somebody else's."""

import signal
import threading
import time

import pytest

from dev.stand_ins.github import HEAD, WORKFLOW_BOT
from dev.stand_ins.hosted import error
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import by_keyword
from dev.stand_ins.server import Reply
from evalshift_ci.remote.comments import MARKER
from harness.job import GREEN, RED, wait_until

PERSON = {"login": "a-user", "type": "User"}
NEWER = "b" * 40


@pytest.mark.parametrize(
    "author",
    [
        WORKFLOW_BOT,
        {"login": "an-app[bot]", "type": "Bot"},
        {"login": "token-user", "type": "User"},
    ],
    ids=["workflow", "app", "personal"],
)
def test_ours_is_found_behind_130_others_and_no_other_is_edited(job, author):
    job.github.author = author
    for number in range(127):
        job.github.add_comment(f"comment {number}", PERSON if number else None)
    job.github.add_comment(f"> {MARKER}\n> quoted", author)
    job.github.add_comment(f"The marker is {MARKER}", WORKFLOW_BOT)
    job.github.add_comment(f"{MARKER}\npasted", PERSON)
    others = [dict(comment) for comment in job.github.comments]
    job.run(result=GREEN)
    job.run(result=RED)
    *untouched, ours = job.github.comments
    assert untouched == others
    assert "❌ failed" in ours["body"]


def test_a_comment_from_an_earlier_release_is_taken_over(job):
    job.github.add_comment(f"{MARKER}\n## EvalShift regression check\n`success`", WORKFLOW_BOT)
    job.run(result=GREEN)
    assert job.headline == "## EvalShift regression check: ✅ passed"


def test_a_failed_listing_is_not_an_empty_one(job):
    job.hurry()
    job.github.override("GET .*/comments", Reply(status=500))
    outcome = job.run(result=GREEN)
    assert (outcome.code, job.github.comments, job.status["state"]) == (0, [], "success")
    assert outcome.stderr == "warning: could not upsert PR comment: HTTP 500\n"


@pytest.mark.parametrize("lands", [True, False])
def test_a_post_that_may_have_landed_is_checked_before_it_is_repeated(job, lands):
    job.hurry()
    job.github.override("POST .*/comments", Reply(status=502), times=1, lands=lands)
    job.run(result=GREEN)
    assert len(job.github.comments) == 1
    assert len(job.github.seen("POST .*/comments")) == (1 if lands else 2)


@pytest.mark.parametrize(("result", "code"), [(GREEN, 0), (RED, 1)])
def test_a_read_only_token_changes_nothing_but_the_warnings(job, result, code):
    job.github.override("POST", Reply({"message": "Resource not accessible"}, 403))
    outcome = job.run(result=result)
    assert outcome.code == code
    assert "warning: could not set commit status: HTTP 403" in outcome.stderr
    assert "warning: could not upsert PR comment: HTTP 403" in outcome.stderr
    assert outcome.summary.startswith("## EvalShift regression check")


def test_the_comment_does_not_need_the_status(job):
    job.github.override("/status", Reply(status=422))
    assert job.run(result=GREEN).code == 0
    assert "passed" in job.headline


def test_a_locked_pull_request_is_named(job):
    locked = Reply({"message": "Unable to create comment because issue is locked."}, 403)
    job.github.override("POST .*/comments", locked)
    assert "the pull request is locked" in job.run(result=GREEN).stderr


def test_outputs_and_summary_come_before_github(job):
    job.github.override("/comments", Reply(manner="hang"))
    started = job.start(result=GREEN)
    wait_until(lambda: job.github.seen("/comments"))
    started.process.kill()
    outcome = started.finish()
    assert outcome.outputs["conclusion"] == "success"
    assert "passed" in outcome.summary


def assert_green_is_replaced(job, outcome, reason):
    assert (outcome.code, job.status["state"]) == (1, "error")
    assert "✅" not in job.comment
    assert reason in job.comment


def test_a_preflight_stop_replaces_a_green_comment(job):
    job.run(result=GREEN)
    job.hosted.override("preflight", error(401, "Revoked"))
    assert_green_is_replaced(job, job.run(), "rejected the token")


def test_a_failed_install_replaces_a_green_comment(job):
    job.run(result=GREEN)
    job.cli_environment = None
    outcome = job.run(env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(job.workspace)})
    assert_green_is_replaced(job, outcome, "the install failed")


def test_a_crash_replaces_a_green_comment(job):
    job.run(result=GREEN)
    job.limits = {"evalshift_action.evaluate": None}
    started = job.start()
    assert (started.wait(), job.status["state"]) == (1, "error")
    assert "the action crashed: TypeError" in job.comment


def start_slow_run(job):
    job.write(examples(300), defaults=MODELS | {"concurrency": 1})
    job.provider.script = lambda call: time.sleep(0.05) or by_keyword(call)
    job.provider.calls.clear()
    started = job.start()
    wait_until(lambda: len(job.provider.calls) > 3)
    return started


def assert_spending_has_stopped(job):
    time.sleep(0.5)
    calls = len(job.provider.calls)
    time.sleep(0.5)
    assert len(job.provider.calls) == calls < 600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancel_stops_the_spending_and_replaces_a_green_comment(job, number):
    job.run(result=GREEN)
    started = start_slow_run(job)
    assert job.status["state"] == "pending"
    started.send(number)
    outcome = started.finish()
    assert_green_is_replaced(job, outcome, "the job was cancelled")
    assert float(outcome.outputs["cost_usd"]) > 0
    assert_spending_has_stopped(job)


def test_a_killed_helper_takes_the_cli_with_it_and_the_last_step_reports(job):
    job.run(result=GREEN)
    started = start_slow_run(job)
    started.process.kill()
    assert "reported" not in started.finish().outputs
    assert_spending_has_stopped(job)
    assert_green_is_replaced(job, job.run("abandon"), "ended without a result")


@pytest.mark.parametrize("head_is_known", [True, False])
def test_a_slower_job_for_an_older_commit_leaves_the_comment_alone(job, head_is_known):
    release = threading.Event()
    job.hosted.override("policy-check", lambda _: release.wait() and None, times=1)
    older = job.start()
    wait_until(lambda: job.hosted.seen("policy-check"))
    job.github.head = NEWER
    job.run(result=RED, env={"GITHUB_RUN_ID": "101"})
    if not head_is_known:
        job.github.override("GET .*/pulls/7$", Reply(status=403))
    release.set()
    assert older.finish().code == 0
    assert "❌ failed" in job.headline
    assert "**Commit:** `bbbbbbb`" in job.comment
    assert (job.github.status(HEAD)["state"], job.status["state"]) == ("success", "failure")


def test_a_job_cancelled_by_a_newer_push_still_replaces_an_older_green(job):
    job.run(result=GREEN)
    job.github.head = NEWER
    event = job.world.pull_request()
    job.github.head = "c" * 40
    env = {"GITHUB_RUN_ID": "101", "EVALSHIFT_ACTION_JOB_STATUS": "cancelled"}
    job.run("abandon", event=event, env=env)
    assert "the job was cancelled" in job.comment
