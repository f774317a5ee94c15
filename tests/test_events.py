"""Which commit, branch and baseline each event means."""

import subprocess
from contextlib import nullcontext

import pytest

from dev.stand_ins.github import HEAD
from evalshift_ci.errors import Stop
from evalshift_ci.job.event import check_may_run_commands, read_context
from evalshift_ci.job.inputs import read_inputs

QUEUED = "9" * 40
REPOSITORY = {"repository": {"default_branch": "trunk"}}


def on(event_name, ref, **more):
    name = ref.split("/", 2)[-1]
    return {"GITHUB_EVENT_NAME": event_name, "GITHUB_REF": ref, "GITHUB_REF_NAME": name, **more}


@pytest.mark.parametrize(
    ("env", "event", "branch", "base", "commit"),
    [
        (on("push", "refs/heads/main"), REPOSITORY, "main", "main", "e" * 40),
        (on("push", "refs/tags/v1", GITHUB_REF_TYPE="tag"), REPOSITORY, "v1", "trunk", "e" * 40),
        (
            on("merge_group", "refs/heads/gh-readonly-queue/rel/1/pr-7"),
            {"merge_group": {"base_ref": "refs/heads/rel/1", "head_sha": QUEUED}},
            "gh-readonly-queue/rel/1/pr-7",
            "rel/1",
            QUEUED,
        ),
    ],
    ids=["push", "tag", "merge_group"],
)
def test_events_without_a_pull_request(job, env, event, branch, base, commit):
    outcome = job.run(env=env, event=event)
    assert job.bundle["manifest"]["branch"] == branch
    assert job.hosted.seen("baseline")[0].query == {"branch": base}
    assert job.github.status(commit)["state"] == "success"
    assert job.github.seen("comments") == []
    assert "the migration is within every limit" in outcome.summary


def test_a_review_finds_its_pull_request(job):
    event = job.world.pull_request()
    del event["number"]
    job.run(env=on("pull_request_review", "refs/pull/7/merge"), event=event)
    assert job.bundle["manifest"]["branch"] == "feature"
    assert job.hosted.seen("baseline")[0].query == {"branch": "main"}
    assert job.github.seen("POST .*/issues/7/comments")
    assert job.github.status(HEAD)["state"] == "success"


@pytest.mark.parametrize(
    ("name", "may_run"),
    [
        *((name, True) for name in ("pull_request", "merge_group", "push", "schedule")),
        *((name, False) for name in ("pull_request_target", "pull_request_review", "")),
        *((name, False) for name in ("issue_comment", "workflow_run", "repository_dispatch")),
        ("workflow_dispatch", True),
    ],
)
def test_commands_run_only_on_some_events(tmp_path, name, may_run):
    variables = {"GITHUB_EVENT_NAME": name, "RUNNER_TEMP": str(tmp_path)}
    with nullcontext() if may_run else pytest.raises(Stop, match=f"is not run on {name}: there"):
        check_may_run_commands(read_context(variables, read_inputs(variables)))


def test_an_unreadable_event_and_no_base_branch_skip_the_lookup(job):
    outcome = job.run(env={"GITHUB_EVENT_PATH": "gone.json"}, fail_on="regression")
    assert outcome.code == 0
    assert job.hosted.seen("baseline") == []


def test_a_forks_main_never_becomes_our_baseline(job):
    event = job.world.pull_request()
    head = {"ref": "main", "label": "someone:main", "repo": {"full_name": "someone/agent"}}
    event["pull_request"]["head"] |= head
    job.run(event=event)
    assert job.bundle["manifest"]["branch"] == "someone:main"


@pytest.mark.parametrize(
    ("checked_out", "runs"), [("base", False), ("head", True), ("merge", True)]
)
def test_pull_request_target_needs_the_head_in_the_checkout(job, checked_out, runs):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=job.workspace, text=True).strip()

    git("init", "--quiet")
    tree = git("write-tree")
    commits = {"base": git("commit-tree", tree, "-m", "base")}
    job.github.head = commits["head"] = git(
        "commit-tree", tree, "-p", commits["base"], "-m", "head"
    )
    parents = ["-p", commits["base"], "-p", commits["head"]]
    commits["merge"] = git("commit-tree", tree, *parents, "-m", "merge")
    git("update-ref", "HEAD", commits[checked_out])

    outcome = job.run(env=on("pull_request_target", "refs/heads/main"))
    assert (outcome.code, bool(job.provider.calls)) == (int(not runs), runs)
    if runs:
        assert job.bundle["manifest"]["git_sha"] == commits["head"]
    else:
        assert "does not hold the pull request's head" in outcome.annotations("error")
