"""A real git history with a pull request, checked out as actions/checkout does it."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from dev.stand_ins.world import machine_environment


def git(folder: Path, *arguments: str | Path) -> str:
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {k: v for k, v in machine_environment().items() if not k.startswith("GIT_")}
    command = ["git", *who, "-c", "commit.gpgsign=false", "-c", "core.autocrlf=false", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return done.stdout.decode().strip()


@dataclass(frozen=True)
class Repository:
    folder: Path

    def commit(self, files: Path, branch: str = "main") -> str:
        """Commits that folder as the whole tree. A new branch starts from main."""
        if not self.folder.exists():
            self.folder.mkdir(parents=True)
            git(self.folder, "init", "--quiet", "--initial-branch=main")
            for allowed in ("allowAnySHA1InWant", "allowFilter"):
                git(self.folder, "config", f"uploadpack.{allowed}", "true")
        elif git(self.folder, "branch", "--list", branch):
            git(self.folder, "switch", "--quiet", branch)
        else:
            git(self.folder, "switch", "--quiet", "--create", branch, "main")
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
        workspace.mkdir(parents=True)
        git(workspace, "init", "--quiet")
        git(workspace, "remote", "add", "origin", self.folder.as_uri())
        git(workspace, "fetch", "--quiet", "--depth=1", "origin", commit)
        git(workspace, "checkout", "--quiet", "--detach", commit)
