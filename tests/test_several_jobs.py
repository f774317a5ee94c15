"""Jobs that share one comment and one required status."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalshift_action
from dev.stand_ins import projects
from dev.stand_ins.github import WORKFLOW_BOT, GitHub
from dev.stand_ins.server import Reply
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs
from evalshift_ci.remote import comments, statuses
from evalshift_ci.remote.comments import MARKER
from evalshift_ci.results import Findings, Gate, Suite, SuiteResult, Verdict
from harness.job import DETAIL, FAILING, GREEN, PASSING, RED
from harness.reading import job_rows

ONE_RUN = {"GITHUB_RUN_ID": "500"}
EXAMPLE = "**Input:** SHORT 0"


def matrix(suite, **env):
    return {
        "suite_name": suite,
        "env": {"EVALSHIFT_ACTION_MATRIX": json.dumps({"s": suite}), **env},
    }


def judged(suite, **env):
    """That job of the matrix, with its result at hand."""
    return matrix(suite, **env) | {"result": {"good": GREEN, "bad": RED}[suite]}


@pytest.fixture
def pair(job):
    projects.write_suites(job.workspace, {"good": PASSING, "bad": FAILING})
    job.hurry()
    return job


def test_a_pass_never_overwrites_a_failure_and_a_passing_re_run_clears_it(pair):
    pair.run(**matrix("bad", GITHUB_SERVER_URL="https://x.test"))
    assert pair.run(**matrix("good")).code == 0
    required = [s["state"] for s in pair.github.statuses if s["context"] == "evalshift/regression"]
    assert "success" not in required
    assert pair.status["description"].startswith(
        "EvalShift failure: evalshift (bad): the gate failed"
    )
    assert job_rows(pair.comment) == {"evalshift (bad)": "failed", "evalshift (good)": "passed"}
    assert "[summary](https://x.test/acme/agent/actions/runs/100)" in pair.comment
    assert (pair.comment.count("The migration's limits"), pair.comment.count(EXAMPLE)) == (1, 1)
    assert "❌ failed" in pair.headline

    projects.write_suites(pair.workspace, {"good": PASSING, "bad": PASSING})
    pair.run(**matrix("bad", GITHUB_RUN_ID="100", GITHUB_RUN_ATTEMPT="2"))
    assert pair.status["state"] == "success"
    assert set(job_rows(pair.comment).values()) == {"passed"}
    assert EXAMPLE not in pair.comment


@pytest.mark.parametrize("quiet", [None, GREEN, RED], ids=["none", "pass", "failure"])
@pytest.mark.parametrize("order", [1, -1])
def test_within_an_attempt_the_worst_result_of_one_identity_stands(job, order, quiet):
    for result in [RED, GREEN][::order]:
        job.run(result=result, env=ONE_RUN, comment=str(result is not quiet))
    assert [s["state"] for s in job.github.latest_statuses().values()] == ["failure"] * 2
    assert "❌ failed" in job.headline
    assert (DETAIL in job.comment) is (quiet is not RED)
    assert "| Job |" not in job.comment


def test_a_mended_input_clears_its_error(job):
    job.run(fail_on="polcy", env=ONE_RUN)
    job.run(max_error_rate="0.1", env=ONE_RUN | {"GITHUB_RUN_ATTEMPT": "2", "NEW": "variable"})
    assert [s["state"] for s in job.github.latest_statuses().values()] == ["success"] * 2


def test_an_earlier_run_that_ends_late_leaves_the_later_ones_result(job):
    job.run(result=GREEN, env={"GITHUB_RUN_ID": "501"})
    job.run("abandon", env=ONE_RUN | {"EVALSHIFT_ACTION_JOB_STATUS": "cancelled"})
    assert (job.status["state"], "✅" in job.headline) == ("success", True)


@pytest.mark.parametrize(
    ("change", "jobs"),
    [
        ({"name": "other"}, 2),
        ({"env": {"GITHUB_WORKFLOW_REF": "acme/agent/.github/workflows/b.yml@refs/pull/7"}}, 2),
        ({"env": {"GITHUB_JOB": "other"}}, 2),
        ({"env": {"EVALSHIFT_ACTION_MATRIX": '{"os": {"name": "a"}}'}}, 2),
        ({"suite_name": "good"}, 2),
        ({"suite_name": "bad\ngood", "config": "./evalshift.yaml"}, 1),
        ({"fail_on": "never", "hosted": "false", "env": {"GITHUB_WORKFLOW": "renamed"}}, 1),
    ],
    ids=str,
)
def test_what_tells_jobs_apart(pair, change, jobs):
    env = {"GITHUB_WORKFLOW_REF": "acme/agent/.github/workflows/a.yml@refs/pull/7/merge"}
    pair.run("prepare", suite_name="good,bad", env=env)
    pair.run("prepare", **{"suite_name": "good,bad", **change, "env": env | change.get("env", {})})
    assert len(pair.github.latest_statuses()) == jobs + 1


def test_a_job_of_an_older_commit_has_no_row(pair):
    pair.run(**judged("bad"))
    pair.github.head = "b" * 40
    pair.run(**judged("good"))
    assert "bad" not in pair.comment.split("<!-- evalshift:report")[0]
    assert "✅ passed" in pair.headline


@pytest.mark.parametrize("mode", ["policy", "never"])
def test_a_job_still_running_keeps_the_check_pending(pair, mode):
    pair.run("prepare", **matrix("good"))
    pair.run(fail_on=mode, **matrix("bad") if mode == "never" else {"suite_name": "good"})
    assert pair.status["state"] == "pending"
    assert "still running" in pair.headline


@pytest.mark.parametrize("quiet_first", [True, False])
def test_a_job_with_no_comment_of_its_own_still_turns_the_headline_red(pair, quiet_first):
    steps = [judged("good"), judged("bad") | {"comment": "false"}]
    for step in reversed(steps) if quiet_first else steps:
        pair.run(**step)
    assert "❌ failed" in pair.headline
    assert DETAIL not in pair.comment


def test_a_pass_is_not_written_blind(pair):
    pair.run(**judged("bad", **ONE_RUN))
    pair.github.override("GET .*/status$", Reply(status=500))
    pair.run(**judged("good", **ONE_RUN))
    assert pair.status["state"] == "failure"
    assert "❌ failed" in pair.headline


def test_a_lone_job_waits_for_nothing_and_keeps_to_its_requests(job):
    job.limits = {"evalshift_ci.remote.comments.STAGGER_SECONDS": None}  # any wait would crash
    for _ in range(2):
        job.github.requests.clear()
        job.run()
        assert len(job.github.seen("status|comments|pulls")) <= 14
        assert len(job.github.seen("POST|PATCH|DELETE")) <= 6


@pytest.mark.parametrize(("others_are_deleting", "deletes"), [(False, 5), (True, 1)])
def test_spare_comments_are_deleted_unless_others_are_at_it(job, others_are_deleting, deletes):
    for _ in range(6):
        job.github.add_comment(MARKER, WORKFLOW_BOT)
    if others_are_deleting:
        job.github.override("DELETE", Reply(status=404))
    job.run(result=GREEN)
    assert len(job.github.seen("DELETE")) == deletes
    assert "passed" in job.github.comments[0]["body"]


def test_real_jobs_that_finish_together(job):
    suites = {f"s{number}": FAILING if number == 2 else PASSING for number in range(4)}
    projects.write_suites(job.workspace, suites)
    for started in [job.start(**matrix(name)) for name in suites]:
        started.finish()
    assert sorted(job_rows(job.comment).values()) == ["failed", "passed", "passed", "passed"]
    assert job.status["state"] == "failure"


@pytest.fixture
def race(world, tmp_path, monkeypatch):
    """Jobs as threads that start, then finish together, against a GitHub that takes its time."""
    monkeypatch.setattr(evalshift_action.runner, "ignore_cancel", lambda: None)
    monkeypatch.setattr(comments, "STAGGER_SECONDS", 0.01)
    variables = world.job_environment(tmp_path, {})

    def run(names, failing, chance):
        def slow(request):
            time.sleep(chance.uniform(0, 0.01))
            reply = GitHub.answer(world.github, request)
            time.sleep(chance.uniform(0, 0.01))
            return reply

        world.github.override("", slow)
        together = threading.Barrier(len(names))

        def job(number):
            context = read_context(
                variables, read_inputs(variables | {"INPUT_NAME": names[number]})
            )
            running = statuses.own_result(context, evalshift_action.RUNNING)
            statuses.set_statuses(evalshift_action.github_api(context, 60), context, running)
            together.wait()
            time.sleep(chance.uniform(0, 0.03))
            fails = number in failing
            gate = Gate(Verdict.FAIL if fails else Verdict.PASS, fails, f"reason {number}")
            evalshift_action.publish([SuiteResult(Findings(Suite("s")), gate)], context, True)

        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(job, range(len(names))))
        (comment,) = world.github.comments
        assert world.github.status()["state"] == ("failure" if failing else "success")
        return comment["body"]

    return run


@pytest.mark.parametrize("seed", range(50))
def test_eight_racing_jobs(race, seed):
    chance = random.Random(seed)
    failing = chance.sample(range(8), chance.choice([0, 1, 1, 3]))
    assert job_rows(race([f"n{n}" for n in range(8)], failing, chance)) == {
        f"evalshift (n{n})": "failed" if n in failing else "passed" for n in range(8)
    }


@pytest.mark.parametrize("seed", range(10))
def test_racing_jobs_of_one_identity_keep_the_failure(race, world, seed):
    assert "❌ failed" in race([""] * 4, [seed % 4], random.Random(seed)).splitlines()[1]
    assert {s["state"] for s in world.github.latest_statuses().values()} == {"failure"}


@pytest.mark.parametrize("failing", [0, 3, 24])
def test_24_jobs_keep_to_14_requests_and_6_writes_each(race, world, failing, monkeypatch):
    monkeypatch.setattr(comments, "STAGGER_SECONDS", 0.15)
    assert len(job_rows(race([f"n{n}" for n in range(24)], range(failing), random.Random(1)))) == 24
    assert len(world.github.requests) <= 14 * 24
    assert len(world.github.seen("POST|PATCH|DELETE")) <= 6 * 24


def test_another_pull_requests_job_counts_for_the_commit_but_has_no_row(job):
    job.hurry()
    job.run(result=RED, comment="false")
    event = job.world.pull_request()
    event["number"] = event["pull_request"]["number"] = 8
    assert job.run(result=GREEN, event=event).code == 0
    assert job.status["state"] == "failure"
    assert "❌" not in job.comment


def test_matrix_jobs_without_statuses_end_with_one_comment_that_shows_the_failure(pair):
    together = threading.Barrier(2)
    pair.github.override("POST .*/statuses/", Reply(status=403))
    pair.github.override("POST .*/comments", lambda _: (together.wait(), None)[1], times=2)
    for started in [pair.start(**judged(name, **ONE_RUN)) for name in ("good", "bad")]:
        started.finish()
    assert "❌ failed" in pair.headline


def add_status(job, context, state, description):
    status = {"context": context, "state": state, "description": description}
    job.github.statuses.append(status | {"sha": job.github.head})


def test_the_one_failing_job_of_many_keeps_its_detail(pair):
    for number in range(130):
        add_status(pair, f"evalshift/pr-7: a #{number:08x}", "success", "skipped: why · run 1/1")
    pair.run(**judged("bad"))
    assert DETAIL in pair.comment
    assert pair.comment.count("skipped") == 130


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["comment-v1.md", "comment-v2.md"])
def test_what_a_release_left_is_replaced_and_holds_nothing_red(job, name, ending):
    stored = (Path(__file__).parent / "stored" / name).read_text(encoding="utf-8")
    job.github.head = "a" * 40
    left = job.github.add_comment(stored.replace("\n", ending), WORKFLOW_BOT)
    add_status(job, "evalshift/pull_request: evalshift #0123abcd", "failure", "fail: why")
    add_status(job, "evalshift/regression", "failure", "EvalShift failure: why")
    job.run(result=GREEN)
    assert (job.github.comments, job.status["state"]) == ([left], "success")
    assert "❌" not in job.comment


def test_giteas_replies(pair):
    """No `user.type`, `status` for `state`, and short pages with a total but no link."""

    def as_gitea(request):
        if request.path.endswith("/user"):
            return Reply(pair.github.author)
        if request.path.endswith("/status"):
            rows = list(pair.github.latest_statuses().values())[::-1]
            page = rows[int(request.query.get("page", 1)) - 1 :][:1]
            renamed = [{**row, "status": row["state"], "state": None} for row in page]
            return Reply({"statuses": renamed or None, "total_count": len(rows)})
        return None

    pair.github.author = {"login": "gitea-actions"}
    pair.github.override("", as_gitea)
    for suite in ("bad", "good", "good"):
        pair.run(**judged(suite))
    assert job_rows(pair.comment) == {"evalshift (bad)": "failed", "evalshift (good)": "passed"}
    assert pair.status["state"] == "failure"
