"""Which commit and branch a run is recorded under, and which baseline it meets."""

import pytest

from dev.stand_ins.projects import examples
from dev.stand_ins.provider import TARGET, by_keyword, completion
from dev.stand_ins.server import Reply
from harness.pull import prompt

pytestmark = pytest.mark.git


def on_main(commit, event="push", **more):
    env = {"GITHUB_EVENT_NAME": event, "GITHUB_SHA": commit, "GITHUB_REF_NAME": "main"}
    return {"env": env | {"GITHUB_REF": "refs/heads/main", **more}, "event": {"ref": "main"}}


@pytest.mark.parametrize("event", ["issue_comment", "workflow_run", "workflow_dispatch"])
def test_a_pull_request_checked_out_under_another_event_is_not_the_default_branch(job, pull, event):
    pull.edit(examples(5), {}, {"prompts": [prompt("please cite {q}")]})
    pull.repository.check_out(job.github.head, job.workspace)
    job.run(**on_main(pull.base, event))
    manifest = job.bundle["manifest"]
    assert (manifest["git_sha"], manifest["branch"]) == (
        job.github.head,
        f"commit:{job.github.head[:12]}",
    )
    assert {status["sha"] for status in job.github.statuses} == {job.github.head}


@pytest.mark.parametrize(
    "repository", [{"full_name": "someone/agent"}, None], ids=["fork", "deleted"]
)
def test_a_forks_branch_never_takes_the_name_of_one_of_ours(job, repository):
    event = job.world.pull_request()
    event["pull_request"]["head"] |= {
        "ref": "release",
        "label": "someone:release",
        "repo": repository,
    }
    job.run(event=event)
    assert job.bundle["manifest"]["branch"] == "someone:release"


@pytest.mark.parametrize(("token", "verdict"), [({}, "fail"), ({"github_token": ""}, "error")])
def test_a_re_run_of_a_red_push_is_not_compared_with_its_own_first_attempt(job, token, verdict):
    assert (
        job.run(fail_on="regression", **on_main("a" * 40), **token).outputs["verdict"]
        == "inconclusive"
    )
    job.provider.script = lambda call: (
        completion("no") if call.model == TARGET else by_keyword(call)
    )
    assert job.run(fail_on="regression", **on_main("b" * 40), **token).outputs["verdict"] == "fail"
    again = job.run(fail_on="regression", **on_main("b" * 40, GITHUB_RUN_ATTEMPT="2"), **token)
    assert (again.code, again.outputs["verdict"]) == (1, verdict)


@pytest.mark.parametrize(("broken", "verdict"), [("POST /runs$", "pass"), ("baseline", "error")])
def test_a_re_run_is_compared_if_the_first_attempt_cannot_have_become_the_baseline(
    job, broken, verdict
):
    job.hurry()
    job.run(fail_on="regression", **on_main("a" * 40))
    job.hosted.override(broken, Reply(status=500))
    assert job.run(fail_on="regression", **on_main("b" * 40)).outputs["verdict"] == "error"
    job.hosted.heal()
    again = job.run(fail_on="regression", **on_main("b" * 40, GITHUB_RUN_ATTEMPT="2"))
    assert again.outputs["verdict"] == verdict


def test_a_nightly_run_with_no_statuses_permission_still_gates(job):
    nightly = {"GITHUB_EVENT_NAME": "schedule", "GITHUB_REF": "refs/heads/main"}
    nightly |= {"GITHUB_REF_NAME": "main", "GITHUB_HEAD_REF": "", "GITHUB_BASE_REF": ""}
    options = {"env": nightly, "event": {"schedule": "0 0 * * *"}, "fail_on": "regression"}
    job.run(github_token="", **options)
    job.diff_says()
    last_night = {"id": "a", "git_sha": job.bundle["manifest"]["git_sha"]}
    reply = {"baseline_run": last_night, "api_diff_url": "/runs/a/diff/b"}
    job.hosted.override("baseline-compatible", Reply(reply))
    outcome = job.run(github_token="", **options)
    assert outcome.code == 0, outcome.results[0]["reason"]
