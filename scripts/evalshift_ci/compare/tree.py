"""Names the workspace's files, so that an application's answers are replayed only for the same."""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci.compare.commits import GitFiles
from evalshift_ci.digest import digest
from evalshift_ci.job.git import Git

_LEFT_BY_RUNS = ("/.evalshift/runs/", "/__pycache__/")


@dataclass(frozen=True)
class Tree:
    """`name` is the same only for the very same files, apart from those that git ignores."""

    name: str
    changed: tuple[str, ...] | None  # against the base, or None if that is not known


def read_tree(git: Git | None, base: GitFiles | None) -> Tree:
    if git is None:
        return Tree(secrets.token_hex(), None)
    listed = (entry.partition("\t") for entry in git.names("ls-files", "--stage", "-z"))
    staged = {name: tuple(about.split()[:2]) for about, _, name in listed}
    edited = {name: _fingerprint(git.folder / name) for name in _unstaged(git)}
    name = digest([staged, edited])
    if base is None:
        return Tree(name, None)
    changed = {path for path, _ in staged.items() ^ base.entries.items()}
    # What the job itself has written or installed comes after what the pull request changed.
    return Tree(name, (*sorted(changed), *sorted(edited.keys() - changed)))


def _unstaged(git: Git) -> list[str]:
    """The files that are edited, deleted or new."""
    options = "--untracked-files=all", "--no-renames", "--ignore-submodules=none"
    entries = git.names("status", "--porcelain", "-z", *options)
    names = (entry[3:] for entry in entries if entry[1] != " ")
    return [name for name in names if not any(left in f"/{name}" for left in _LEFT_BY_RUNS)]


def _fingerprint(path: Path) -> str:
    """What cannot be read as a file, such as an edited submodule, never looks the same twice."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    if path.is_symlink():
        return os.readlink(path)
    return secrets.token_hex() if path.exists() else ""
