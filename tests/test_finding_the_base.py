"""Which commit is the base, and how its files are read."""

import hashlib
import shutil

import pytest

from dev.stand_ins import projects
from dev.stand_ins.github import TOKEN
from dev.stand_ins.repository import GitServer, Repository, git
from dev.stand_ins.server import Reply, Server
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.scenes import BREAK

pytestmark = pytest.mark.git

ROWS = projects.examples(6)
ALL_BROKE = "fail", "worse than the base: pass rate 100% → 0%; 6 of 6 examples broke"


def write(folder, text, **more):
    config = {"defaults": ONE_MODEL, "evaluators": CITES, "prompts": [prompt(text)]}
    projects.write_project(folder, ROWS, **config | more)


def asked(calls):
    return {call.prompt.partition(" question")[0] for call in calls}


def verdict(outcome):
    return outcome.outputs["verdict"], outcome.results[0]["reason"][: len(ALL_BROKE[1])]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_renamed_prompt_file_in_a_subfolder_is_read_and_never_run(job, pull):
    def in_file(name, text):
        entry = {"id": "reply", "detection": "python_string", "path": f"../{name}", "variable": "P"}
        write(job.workspace / "svc", "", prompts=[entry])
        code = f"open('ran', 'w')\nP = 'unused'\nP = '{text} {{q}}'\n"
        (job.workspace / name).write_text(code)

    in_file("old.py", "cite")
    pull.set_base()
    (job.workspace / "old.py").unlink()
    in_file("new.py", "answer")
    pull.push()
    before = snapshot(job.workspace)
    outcome, calls = pull.run(config="svc/evalshift.yaml", suite="svc/golden.jsonl")
    assert (verdict(outcome), asked(calls)) == (ALL_BROKE, {"cite", "answer"})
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
    assert verdict(pull.run()[0]) == ALL_BROKE


IN_A_FILE = [{"id": "reply", "path": "prompts/reply.md"}]


def write_prompt(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "reply.md").write_text(text)


@pytest.mark.parametrize(
    ("link", "target", "config"),
    [
        ("evalshift.yaml", "real/evalshift.yaml", "evalshift.yaml"),
        ("linked", "real", "linked/evalshift.yaml"),
    ],
    ids=["config", "folder"],
)
def test_a_linked_config_reads_the_folder_that_it_is_really_in(job, pull, link, target, config):
    write(job.workspace / "real", "", prompts=IN_A_FILE)
    write_prompt(job.workspace / "prompts", "the wrong folder {q}")
    (job.workspace / "real/prompts").symlink_to("../texts")
    (job.workspace / link).unlink(missing_ok=True)
    (job.workspace / link).symlink_to(target)
    for text, commit in (("cite {q}", pull.set_base), ("answer {q}", pull.push)):
        write_prompt(job.workspace / "texts", text)
        commit()
    outcome, calls = pull.run(config=config, suite="real/golden.jsonl")
    assert (verdict(outcome), asked(calls)) == (ALL_BROKE, {"cite", "answer"})


def test_a_checkout_below_the_workspace_has_a_base(job, pull):
    pull.edit(ROWS, {}, BREAK)
    job.workspace.rename(job.folder / "app")
    job.workspace.mkdir()
    (job.folder / "app").rename(job.workspace / "app")
    assert verdict(pull.run(config="app/evalshift.yaml")[0]) == ALL_BROKE


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_suite_in_git_lfs_has_a_base_only_while_it_is_the_same_file(job, pull, is_edited):
    write(job.workspace, "cite {q}")
    rows = (suite := job.workspace / "golden.jsonl").read_bytes()
    name = hashlib.sha256(rows).hexdigest()
    suite.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 9\n")
    pull.set_base()
    pull.push()
    suite.write_bytes(rows.replace(b"question", b"edited") if is_edited else rows)
    outcome, calls = pull.run()
    expected = ("conditional_pass", 6) if is_edited else ("skipped", 0)
    assert (outcome.outputs["verdict"], len(calls)) == expected
    assert ("is a Git LFS pointer" in job.comment) is is_edited


@pytest.fixture
def server(job):
    with GitServer(job.folder, TOKEN) as serving:
        yield serving


def check_out_from(server, pull, *fetch, sparse=(), keeps_login=False):
    """As actions/checkout does. The pull request's files are all that it fetches for itself."""
    workspace, header = pull.job.workspace, f"AUTHORIZATION: basic {server.login}"
    shutil.rmtree(workspace)
    workspace.mkdir()
    git(workspace, "init", "--quiet")
    git(workspace, "remote", "add", "origin", f"{server.url}/origin")
    git(workspace, "config", login := f"http.{server.url}/.extraheader", header)
    git(workspace, "fetch", "--quiet", "--no-tags", *fetch, "origin", pull.merge)
    if sparse:
        git(workspace, "sparse-checkout", "set", *sparse)
    git(workspace, "checkout", "--quiet", "--detach", pull.merge)
    git(workspace, "submodule", "--quiet", "init")
    git(workspace, "-c", f"{login}={header}", "submodule", "--quiet", "update", "--depth=1")
    if not keeps_login:
        git(workspace, "config", "--unset", login)
    server.requests.clear()


def edit_a_prompt_beside_a_large_file(job, pull):
    write(job.workspace, "", prompts=IN_A_FILE)
    for text, commit in (("cite {q}", pull.set_base), ("answer {q}", pull.push)):
        write_prompt(job.workspace / "prompts", text)
        write_prompt(job.workspace / "large", f"never needed {text}")
        commit()
    return git(pull.repository.folder, "rev-parse", f"{pull.base}:large/reply.md")


@pytest.mark.parametrize(
    ("fetch", "sparse", "keeps_login", "token"),
    [
        (["--depth=1"], [], False, TOKEN),
        (["--depth=1", "--filter=blob:none"], ["prompts"], False, TOKEN),
        (["--depth=2", "--filter=blob:none"], ["prompts"], True, TOKEN),
        (["--filter=blob:none"], [], False, TOKEN),
        (["--filter=tree:0"], ["prompts"], True, ""),
    ],
    ids=["shallow", "sparse", "sparse-with-parents", "no-blobs", "no-trees-and-its-own-login"],
)
def test_a_partial_checkout_gets_its_base_and_stays_as_it_was(
    job, pull, server, fetch, sparse, keeps_login, token
):
    unneeded = edit_a_prompt_beside_a_large_file(job, pull)
    check_out_from(server, pull, *fetch, sparse=sparse, keeps_login=keeps_login)
    before = snapshot(job.workspace)
    outcome, _ = pull.run(env={"GITHUB_SERVER_URL": server.url}, github_token=token)
    assert verdict(outcome) == ALL_BROKE
    assert snapshot(job.workspace) == before
    assert job.github.seen("/contents/") == []
    assert not any(unneeded.encode() in request.content for request in server.requests)


def test_a_file_that_a_sparse_checkout_leaves_out_is_named_with_the_cure(job, pull, server):
    edit_a_prompt_beside_a_large_file(job, pull)
    check_out_from(server, pull, "--depth=1", "--filter=blob:none", sparse=["large"])
    outcome, calls = pull.run(env={"GITHUB_SERVER_URL": server.url})
    assert (outcome.outputs["verdict"], calls) == ("error", [])
    assert "'prompts/reply.md' is missing\nThis checkout is sparse." in outcome.annotations("error")


def test_a_prompt_in_a_submodule_is_read_at_the_bases_commit(job, pull, server):
    prompts, origin = Repository(job.folder / "prompts"), pull.repository.folder
    write(job.workspace, "", prompts=IN_A_FILE)
    listed = f'[submodule "prompts"]\npath = prompts\nurl = {server.url}/prompts\n'
    (job.workspace / ".gitmodules").write_text(listed)
    commits = []
    for text, branch in (("cite {q}", "main"), ("answer {q}", "feature")):
        write_prompt(job.folder / "texts", text)
        entry = f"160000,{prompts.commit(job.folder / 'texts')},prompts"
        pull.repository.commit(job.workspace, branch)
        git(origin, "update-index", "--add", "--cacheinfo", entry)
        git(origin, "commit", "--quiet", "--message", "Pin the prompts")
        commits.append(git(origin, "rev-parse", "HEAD"))
    (pull.base, job.github.head), pull.merge = commits, pull.repository.merge("feature")
    check_out_from(server, pull, "--depth=1")
    before = snapshot(job.workspace)
    assert verdict(pull.run(env={"GITHUB_SERVER_URL": server.url})[0]) == ALL_BROKE
    assert snapshot(job.workspace) == before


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
    assert verdict(job.run(hosted="false")) == ALL_BROKE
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
