"""A real git history with a pull request, checked out as actions/checkout does it."""

import base64
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from dev.stand_ins.server import Reply, Request, Server
from dev.stand_ins.world import machine_environment


def _environment() -> dict[str, str]:
    return {k: v for k, v in machine_environment().items() if not k.startswith("GIT_")}


def git(folder: Path, *arguments: str | Path) -> str:
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    settings = "commit.gpgsign=false", "core.autocrlf=false", "maintenance.auto=false"
    command = ["git", *who, *(part for it in settings for part in ("-c", it)), *arguments]
    done = subprocess.run(command, cwd=folder, env=_environment(), capture_output=True, check=True)
    return done.stdout.decode().strip()


def _init(folder: Path, settings: str) -> None:
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    with open(folder / ".git" / "config", "a", encoding="utf-8") as config:
        print(settings, file=config)


@dataclass(frozen=True)
class Repository:
    folder: Path

    def commit(self, files: Path, branch: str = "main") -> str:
        """Commits that folder as the whole tree. A new branch starts from main."""
        if not self.folder.exists():
            _init(self.folder, "[uploadpack]\nallowAnySHA1InWant\nallowFilter")
        else:
            is_known = git(self.folder, "branch", "--list", branch)
            start = [branch] if is_known else ["--create", branch, "main"]
            git(self.folder, "switch", "--quiet", *start)
            git(self.folder, "rm", "-r", "--quiet", "--ignore-unmatch", ".")
        ignore = shutil.ignore_patterns(".git", "runs")
        shutil.copytree(files, self.folder, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        git(self.folder, "add", "--all")
        git(self.folder, "commit", "--quiet", "--allow-empty", "--message", f"Edit {branch}")
        return git(self.folder, "rev-parse", "HEAD")

    def merge(self, branch: str) -> str:
        """GitHub's test merge of a branch into main."""
        git(self.folder, "switch", "--quiet", "--force-create", "merge", "main")
        git(self.folder, "merge", "--quiet", "--no-ff", "--no-edit", branch)
        return git(self.folder, "rev-parse", "HEAD")

    def check_out(self, commit: str, workspace: Path) -> None:
        shutil.rmtree(workspace, ignore_errors=True)
        branches = "+refs/heads/*:refs/remotes/origin/*"
        _init(workspace, f'[remote "origin"]\nurl = {self.folder.as_uri()}\nfetch = {branches}')
        git(workspace, "fetch", "--quiet", "--depth=1", "origin", commit)
        git(workspace, "checkout", "--quiet", "--detach", commit)


class GitServer(Server):
    """Serves the repositories in a folder with git's own backend, to those who send the token."""

    def __init__(self, folder: Path, token: str) -> None:
        super().__init__()
        self._folder = folder
        self.login = base64.b64encode(f"x-access-token:{token}".encode()).decode()

    def answer(self, request: Request) -> Reply:
        if request.headers.get("authorization", "").split()[-1:] != [self.login]:
            return Reply(b"", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "GIT_PROJECT_ROOT": str(self._folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": urlencode(request.query),
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        printed = subprocess.run(
            ["git", "http-backend"],
            input=request.content,
            env=_environment() | variables,
            capture_output=True,
        ).stdout
        head, _, body = printed.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(body, int(headers.pop("Status", "200").split()[0]), headers)
