"""Asks git about a checkout."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

GIT_SECONDS = 120.0


class GitError(Exception):
    pass


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(repr=False)
    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    may_fetch: bool = False  # A partial clone would fetch whatever a command finds missing.

    def run(self, *arguments: str) -> bytes:
        # In the environment, where no process list shows a token. GIT_DIR and the like are
        # left out: under a git hook they would point every command at the user's repository.
        own = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
        variables = {name: value for name, value in self.variables.items() if name not in own}
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        settings = [("safe.directory", "*"), *self.settings]
        for number, (key, value) in enumerate(settings, first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables |= {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_TERMINAL_PROMPT": "0"}
        variables["GIT_OPTIONAL_LOCKS"] = "0"  # Otherwise `git status` rewrites the index.
        if not self.may_fetch:
            variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
        try:
            done = subprocess.run(
                ["git", "--literal-pathspecs", *arguments],
                cwd=self.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=GIT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(str(error)) from None
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def answer(self, *arguments: str) -> str:
        """Empty where git has none."""
        try:
            return self.run(*arguments).decode(errors="replace").strip()
        except GitError:
            return ""

    def names(self, *arguments: str) -> list[str]:
        """The entries of a command that was given -z."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def root(self) -> Path | None:
        found = self.answer("rev-parse", "--show-toplevel")
        return Path(found) if found else None

    def commit(self, name: str) -> str:
        return self.answer("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def parents(self, commit: str) -> list[str]:
        """From the commit itself, which names them in a shallow clone too."""
        header = self.answer("cat-file", "commit", commit).partition("\n\n")[0]
        return [line[7:] for line in header.splitlines() if line.startswith("parent ")]


def sparse_advice(variables: Mapping[str, str]) -> str:
    """What to do about a missing file, if the checkout leaves files out."""
    is_sparse = Git(Path(), variables).answer("config", "--bool", "core.sparseCheckout") == "true"
    return "This checkout is sparse. Add the file's folder to sparse-checkout." if is_sparse else ""
