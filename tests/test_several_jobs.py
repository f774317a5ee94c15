"""Jobs that share one comment and one required status."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import evalshift_action
from harness.job import FAILING, PASSING
from loopback import projects
from loopback.github import WORKFLOW_BOT, GitHub
from loopback.server import Reply
from support import statuses
from support.board import MARKER, parse_board
from support.context import read_context
from support.results import Findings, Gate, Suite, SuiteResult, Verdict


def matrix(suite):
    return {"suite_name": suite, "env": {"EVALSHIFT_ACTION_MATRIX": json.dumps({"suite": suite})}}


def verdicts(comment):
    sections = parse_board(comment).sections.values()
    return {section.label: section.gate.verdict for section in sections}


@pytest.fixture
def pair(job):
    projects.write_suites(job.workspace, {"good": PASSING, "bad": FAILING})
    job.hurry()
    return job


def test_a_pass_never_overwrites_a_failure_and_a_passing_re_run_clears_it(pair):
    pair.run(**matrix("bad"))
    assert pair.run(**matrix("good")).code == 0
    required = [s["state"] for s in pair.github.statuses if s["context"] == "evalshift/regression"]
    assert "success" not in required
    assert pair.status["state"] == "failure"
    assert pair.status["description"].startswith(
        "EvalShift failure: evalshift (bad): the gate failed"
    )
    assert len(pair.github.latest_statuses()) == 3
    assert verdicts(pair.comment) == {"evalshift (bad)": "fail", "evalshift (good)": "pass"}
    assert pair.comment.count("### Policy budgets") == 2
    assert "❌ failed" in pair.headline

    projects.write_suites(pair.workspace, {"good": PASSING, "bad": PASSING})
    pair.run(**matrix("bad"))
    assert pair.status["state"] == "success"
    assert set(verdicts(pair.comment).values()) == {"pass"}


def test_two_steps_with_different_modes_keep_a_section_each(job):
    job.hurry()
    job.diff_says(2)
    job.run(fail_on="regression")
    job.run(fail_on="any-slice-regression")
    assert sorted(verdicts(job.comment).values()) == ["fail", "pass"]
    assert job.status["state"] == "failure"


def test_a_section_from_an_older_commit_is_not_kept(pair):
    pair.run(**matrix("bad"))
    pair.github.head = "b" * 40
    pair.run(**matrix("good"))
    assert verdicts(pair.comment) == {"evalshift (good)": "pass"}


def test_a_job_still_running_keeps_the_check_pending(pair):
    pair.run("prepare", **matrix("bad"))
    pair.run(**matrix("good"))
    assert pair.status["state"] == "pending"
    assert "still running" in pair.headline


@pytest.mark.parametrize("quiet_first", [True, False])
def test_a_job_with_no_comment_of_its_own_still_turns_the_headline_red(pair, quiet_first):
    steps = [matrix("good"), matrix("bad") | {"comment": "false"}]
    for step in reversed(steps) if quiet_first else steps:
        pair.run(**step)
    assert "❌ failed" in pair.headline
    assert "Worst regressed examples" not in pair.comment


def test_a_pass_is_not_written_blind(pair):
    pair.run(**matrix("bad"))
    pair.github.override("GET .*/status$", Reply(status=500))
    pair.run(**matrix("good"))
    assert pair.status["state"] != "success"


def test_a_lone_job_waits_for_nothing(job):
    job.limits = {"evalshift_action.SETTLE_SECONDS": None}  # any wait would crash
    job.run()
    job.run()
    assert [request.method for request in job.github.seen("comments")] == [
        "GET",
        "POST",
        "GET",
        "PATCH",
    ]


@pytest.mark.parametrize(("others_are_deleting", "deletes"), [(False, 5), (True, 1)])
def test_spare_comments_are_deleted_unless_others_are_at_it(job, others_are_deleting, deletes):
    for _ in range(6):
        job.github.add_comment(MARKER, WORKFLOW_BOT)
    if others_are_deleting:
        job.github.override("DELETE", Reply(status=404))
    job.run()
    assert len(job.github.seen("DELETE")) == deletes
    assert "passed" in job.github.comments[0]["body"]


def test_a_job_reads_the_statuses_again_only_around_a_write(pair):
    pair.run(**matrix("bad"))
    pair.github.requests.clear()
    pair.run(**matrix("good"))
    requests = [f"{r.method} {r.path.split('/')[6]}" for r in pair.github.requests]
    after_writing = requests[requests.index("PATCH issues") + 1 :]
    assert after_writing == ["GET commits", "GET issues", "GET issues"]


def test_real_jobs_that_finish_together(job):
    suites = {f"s{number}": FAILING if number == 2 else PASSING for number in range(4)}
    projects.write_suites(job.workspace, suites)
    for started in [job.start(**matrix(name)) for name in suites]:
        started.finish()
    assert sorted(verdicts(job.comment).values()) == ["fail", "pass", "pass", "pass"]
    assert job.status["state"] == "failure"


@pytest.mark.parametrize("seed", range(50))
def test_eight_racing_jobs(world, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    for name, value in world.job_environment(tmp_path, {}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(evalshift_action.runner, "ignore_cancel", lambda: None)
    monkeypatch.setattr(evalshift_action, "SETTLE_SECONDS", 0.15)

    def slow(request):
        time.sleep(chance.uniform(0, 0.01))
        reply = GitHub.answer(world.github, request)
        time.sleep(chance.uniform(0, 0.01))
        return reply

    world.github.override("", slow)
    failing = chance.sample(range(8), chance.choice([0, 1, 1, 3]))
    starts = [chance.uniform(0, 0.05) for _ in range(8)]

    def finish(number):
        context = replace(read_context(), job_label=f"job {number}", job_id=f"{number:08x}")
        fails = number in failing
        gate = Gate(Verdict.FAIL if fails else Verdict.PASS, fails, f"reason {number}")
        time.sleep(starts[number])
        evalshift_action.publish([SuiteResult(Findings(Suite("s")), gate)], context, True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finish, range(8)))
    (comment,) = world.github.comments
    assert verdicts(comment["body"]) == {
        f"job {number}": "fail" if number in failing else "pass" for number in range(8)
    }
    assert world.github.status()["state"] == ("failure" if failing else "success")
    assert set(world.github.latest_statuses()) > {statuses.REQUIRED_CONTEXT}


def test_a_report_only_failure_does_not_hide_a_job_still_running(pair):
    pair.run("prepare", **matrix("good"))
    pair.run(fail_on="never", **matrix("bad"))
    assert pair.status["state"] == "pending"


def test_another_pull_request_on_the_same_commit_does_not_clear_a_failure(job):
    job.hurry()
    job.policy_says("fail")
    job.run()
    job.hosted.heal()
    event = job.world.pull_request()
    event["number"] = event["pull_request"]["number"] = 8
    assert job.run(event=event).code == 0
    assert job.status["state"] == "failure"


def test_a_section_from_an_earlier_attempt_gives_way_to_the_status(pair):
    pair.run(**matrix("good"))
    pair.run("prepare", **matrix("good"))
    pair.run(fail_on="never", **matrix("bad"))
    assert verdicts(pair.comment)["evalshift (good)"] == "running"


def test_matrix_jobs_without_statuses_still_end_with_one_comment(pair):
    together = threading.Barrier(2)
    pair.github.override("POST .*/statuses/", Reply(status=403))
    pair.github.override("POST .*/comments", lambda _: (together.wait(), None)[1], times=2)
    pair.limits["evalshift_action.SETTLE_SECONDS"] = 0.7
    for started in [pair.start(**matrix(name)) for name in ("good", "bad")]:
        started.finish()
    assert sorted(verdicts(pair.comment).values()) == ["fail", "pass"]


def test_the_one_failing_job_of_many_keeps_its_detail(pair):
    for number in range(30):
        context = f"evalshift/pull_request: other #{number:08x}"
        skipped = {"state": "success", "description": "skipped: why", "sha": pair.github.head}
        pair.github.statuses.append(skipped | {"context": context})
    pair.run(**matrix("bad"))
    assert "**Input:** SHORT 0" in pair.comment
