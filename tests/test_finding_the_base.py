"""Which commit is the base, and how its files are read."""

import shutil

import pytest

from dev.stand_ins import projects
from dev.stand_ins.repository import git
from dev.stand_ins.server import Reply, Server
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.scenes import BREAK

ROWS = projects.examples(6)


def write(folder, text, **more):
    config = {"defaults": ONE_MODEL, "evaluators": CITES, "prompts": [prompt(text)]}
    projects.write_project(folder, ROWS, **config | more)


def asked(calls):
    return {call.prompt.partition(" question")[0] for call in calls}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_renamed_prompt_file_in_a_subfolder_is_read_and_never_run(job, pull):
    def in_file(name, text):
        entry = {"id": "reply", "detection": "python_string", "path": f"../{name}", "variable": "P"}
        write(job.workspace / "svc", "", prompts=[entry])
        code = f"open('ran', 'w')\nP = 'unused'\nP = '{text} {{q}}'\nP += 'unseen'\n"
        (job.workspace / name).write_text(code)

    in_file("old.py", "cite")
    pull.set_base()
    (job.workspace / "old.py").unlink()
    in_file("new.py", "answer")
    pull.push()
    before = snapshot(job.workspace)
    outcome, calls = pull.run(config="svc/evalshift.yaml", suite="svc/golden.jsonl")
    assert (outcome.outputs["verdict"], asked(calls)) == ("fail", {"cite", "answer"})
    assert snapshot(job.workspace) == before


def test_a_link_that_is_pointed_at_another_prompt_is_a_change(job, pull):
    entry = {"id": "reply", "detection": "python_string", "path": "live.py", "variable": "P"}
    write(job.workspace, "", prompts=[entry])
    for name in ("cite", "answer"):
        (job.workspace / f"{name}.py").write_text(f"P = '{name} {{q}}'")
    (link := job.workspace / "live.py").symlink_to("cite.py")
    pull.set_base()
    link.unlink()
    link.symlink_to("answer.py")
    pull.push()
    assert pull.run()[0].outputs["verdict"] == "fail"


def test_a_renamed_prompt_is_still_compared(pull):
    pull.edit(ROWS, {}, {"prompts": [prompt("answer {q}", "renamed")]})
    assert pull.run()[0].outputs["verdict"] == "fail"


@pytest.fixture
def moved_on(job, pull):
    """The branch edits only a README. After the event's base, main changes the prompt."""
    write(job.workspace, "cite {q}")
    pull.set_base()
    (job.workspace / "README").write_text("new")
    job.github.head = pull.repository.commit(job.workspace, "feature")
    (job.workspace / "README").unlink()
    write(job.workspace, "answer {q}")
    return pull.repository.commit(job.workspace)


def test_a_base_that_has_moved_on_is_the_merges_parent(job, pull, moved_on):
    pull.check_out()
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], calls) == ("skipped", [])


def test_a_checkout_of_the_head_is_compared_with_the_fork_point(job, pull, moved_on):
    fork_point, pull.base = pull.base, moved_on
    job.github.override("/compare/", Reply({"merge_base_commit": {"sha": fork_point}}))
    pull.check_out()
    pull.repository.check_out(job.github.head, job.workspace)
    assert pull.run()[0].outputs["verdict"] == "skipped"
    git(job.workspace, "fetch", "--quiet", "--unshallow", "origin")
    assert pull.run(github_token="")[0].outputs["verdict"] == "skipped"


def test_a_merge_queue_is_compared_with_the_commit_ahead_of_it(job, pull):
    pull.edit(ROWS, {}, BREAK)
    group = {"head_sha": pull.merge, "base_sha": pull.base, "base_ref": "refs/heads/main"}
    outcome, _ = pull.run(event={"merge_group": group}, env={"GITHUB_EVENT_NAME": "merge_group"})
    assert (outcome.code, job.github.status(pull.merge)["state"]) == (1, "failure")


def test_a_base_that_cannot_be_fetched_could_not_be_evaluated(job, pull):
    pull.edit(ROWS, {}, BREAK)
    shutil.rmtree(pull.repository.folder)
    job.github.override("/git/commits/", Reply({"message": "Not Found"}, 404))
    outcome, calls = pull.run()
    assert (outcome.code, outcome.outputs["verdict"], calls) == (1, "error", [])
    assert "the base could not be fetched" in job.status["description"]
    assert "contents: read" in job.comment


def test_without_git_the_base_is_read_through_the_api_however_large(job):
    job.provider.script = obedient
    write(job.workspace, "cite {q}")
    projects.write_suite(
        job.workspace / "golden.jsonl", [ROWS[0] | {"expected": {"a": "b" * (1 << 20)}}, *ROWS[1:]]
    )
    job.branch_off()
    projects.write_config(job.workspace, defaults=ONE_MODEL, evaluators=CITES, **BREAK)
    assert job.run(hosted="false").outputs["verdict"] == "fail"
    assert len(job.github.seen("/git/blobs/")) == 1


@pytest.mark.parametrize("is_our_server", [True, False])
def test_git_sends_the_token_only_to_the_workflows_own_server(job, pull, is_our_server):
    pull.edit(ROWS, {}, BREAK)
    with Server() as remote, Server() as elsewhere:
        remote.override("", Reply(status=302, headers={"Location": f"{elsewhere.url}/a.git"}))
        git(job.workspace, "remote", "set-url", "origin", f"{remote.url}/acme/agent")
        pull.run(env={"GITHUB_SERVER_URL": remote.url if is_our_server else job.github.url})
    assert {"authorization" in request.headers for request in remote.requests} == {is_our_server}
    assert not any("authorization" in request.headers for request in elsewhere.requests)
