import os
import subprocess
import sys

import pytest

from dev import ROOT
from dev.stand_ins.server import Reply, Server
from dev.stand_ins.world import machine_environment


class Releases(Server):
    def __init__(self):
        super().__init__()
        self.created = {}

    def answer(self, request):
        assert request.headers["authorization"] == "Bearer ghs_release"
        match str(request).replace("/repos/acme/action", "").split("/"):
            case ["GET ", "releases", "tags", tag] if tag in self.created:
                return Reply(self.created[tag])
            case ["POST ", "releases", "generate-notes"]:
                return Reply({"body": f"since {request.json.get('previous_tag_name')}"})
            case ["POST ", "releases"]:
                self.created[request.json["tag_name"]] = request.json
                return Reply(request.json, 201)
        return super().answer(request)


class Repository:
    """A bare origin, a maintainer's clone, and a fresh clone for each job."""

    def __init__(self, folder, github):
        self.folder, self.github = folder, github
        self.origin, self.work = folder / "origin.git", folder / "work"
        self.environment = {
            **{k: v for k, v in machine_environment().items() if not k.startswith("GIT_")},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": "acme/action",
            "GITHUB_TOKEN": "ghs_release",
            "NO_PROXY": "127.0.0.1",
        }
        self.git(folder, "init", "--bare", "--initial-branch=main", self.origin)
        self.git(folder, "clone", self.origin, self.work)

    def git(self, folder, *arguments):
        command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.test", *arguments]
        return subprocess.check_output(command, cwd=folder, env=self.environment, text=True).strip()

    def merge(self, version):
        (self.work / "pyproject.toml").write_text(f'[project]\nversion = "{version}"\n')
        self.git(self.work, "add", "pyproject.toml")
        self.git(self.work, "commit", "--allow-empty", "--message", "Change something")
        self.git(self.work, "push", "origin", "HEAD:main")
        return self.git(self.work, "rev-parse", "HEAD")

    def release(self, commit="main"):
        job = self.folder / f"job-{len(os.listdir(self.folder))}"
        self.git(self.folder, "clone", self.origin, job)
        self.git(job, "checkout", commit)
        command = [sys.executable, "-S", ROOT / "scripts" / "dev", "release"]
        done = subprocess.run(
            command, cwd=job, env=self.environment, capture_output=True, text=True
        )
        assert done.stderr == ""
        return done

    def tags(self):
        names = self.git(self.origin, "tag").split()
        return {name: self.git(self.origin, "rev-parse", f"{name}^{{commit}}") for name in names}


@pytest.fixture
def repository(tmp_path):
    with Releases() as github:
        yield Repository(tmp_path, github)


def test_a_first_release_tags_the_merge_and_publishes_notes(repository):
    merge = repository.merge("0.7.0")
    assert repository.release().returncode == 0
    assert repository.tags() == {"v0": merge, "v0.7.0": merge}
    assert repository.git(repository.origin, "cat-file", "-t", "v0.7.0") == "tag"
    assert repository.github.created["v0.7.0"] == {
        "tag_name": "v0.7.0",
        "name": "v0.7.0",
        "body": "since None",
        "make_latest": "true",
    }


def test_a_merge_without_a_new_version_changes_nothing(repository):
    released = repository.merge("0.7.0")
    repository.release()
    repository.merge("0.7.0")
    done = repository.release()
    assert (done.returncode, done.stdout) == (0, "v0.7.0 is released already.\n")
    assert repository.tags() == {"v0": released, "v0.7.0": released}
    assert len(repository.github.seen("POST .*/releases$")) == 1


def test_each_release_moves_v0_and_has_notes_since_the_one_before(repository):
    merges = {}
    for version in ("0.9.0", "0.10.0", "0.10.1"):
        merges[f"v{version}"] = repository.merge(version)
        assert repository.release().returncode == 0
    assert repository.tags() == merges | {"v0": merges["v0.10.1"]}
    assert repository.github.created["v0.10.1"]["body"] == "since v0.10.0"


def test_a_release_that_broke_before_v0_moved_resumes_on_its_own_commit(repository):
    tagged = repository.merge("0.7.0")
    hook = repository.origin / "hooks" / "update"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\ntest "$1" != refs/tags/v0\n')
    hook.chmod(0o755)
    done = repository.release()
    assert done.returncode == 1
    assert "may push tags" in done.stdout
    assert (repository.tags(), repository.github.created) == ({"v0.7.0": tagged}, {})

    hook.unlink()
    repository.merge("0.7.0")
    assert repository.release().returncode == 0
    assert repository.tags() == {"v0": tagged, "v0.7.0": tagged}
    assert list(repository.github.created) == ["v0.7.0"]


def test_finishing_an_old_release_late_leaves_users_on_the_newest(repository):
    old = repository.merge("0.7.0")
    repository.github.override("POST .*/releases$", Reply({"message": "No access"}, 403), times=1)
    done = repository.release()
    assert done.returncode == 1
    assert "'contents: write'" in done.stdout
    new = repository.merge("0.7.1")
    repository.release()

    assert repository.release(old).returncode == 0
    assert repository.tags() == {"v0": new, "v0.7.0": old, "v0.7.1": new}
    assert repository.github.created["v0.7.0"]["make_latest"] == "false"


@pytest.mark.parametrize("version", ["1.0.0", "0.8.0rc1", "0.8"])
def test_only_a_final_version_of_major_0_is_released(repository, version):
    repository.merge(version)
    done = repository.release()
    assert done.returncode == 1
    assert f"is {version}, and only 0.MINOR.PATCH" in done.stdout
    assert (repository.tags(), repository.github.requests) == ({}, [])


def test_without_a_token_nothing_is_tagged(repository):
    repository.merge("0.7.0")
    del repository.environment["GITHUB_TOKEN"]
    done = repository.release()
    assert done.returncode == 1
    assert "GITHUB_TOKEN" in done.stdout
    assert repository.tags() == {}
