"""Reads files of the base commit with git, and changes nothing in the checkout."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from evalshift_ci.errors import Stop
from evalshift_ci.job.git import Git, GitError
from evalshift_ci.job.project import Read
from evalshift_ci.remote.transport import origin


@dataclass(frozen=True)
class Base:
    """`read` takes a path as the workspace has it. Without it, `why_not` gives the reason."""

    commit: str
    read: Read | None = field(default=None, repr=False)
    why_not: str = ""


def in_repository(path: Path, root: Path) -> str | None:
    """Links are not resolved, since the base may have had them point elsewhere."""
    relative = Path(os.path.relpath(os.path.abspath(path), root))
    if relative.parts[:1] == ("..",):  # such as a root that was reached through a link
        relative = Path(os.path.relpath(path.parent.resolve() / path.name, root.resolve()))
    return None if relative.parts[:1] == ("..",) else relative.as_posix()


def reader(git: Git, commit: str, root: Path) -> Read:
    @cache
    def read(path: Path) -> bytes | None:
        name = in_repository(path, root)
        if name is None or "\n" in name:
            return None
        shown = git.run("cat-file", "--batch", "--follow-symlinks", given=f"{commit}:{name}\n")
        header, _, content = shown.partition(b"\n")
        if header.split()[1:2] == [b"blob"]:
            return content[:-1]
        # An object that could not be fetched is "missing" too, and must not pass for a new file.
        if header.endswith(b" missing") and git.run("ls-tree", commit, "--", name).startswith(
            b"10"
        ):
            raise GitError(f"could not read {name}")
        return None

    return read


def local_base(git: Git, root: Path | None, name: str) -> Base:
    """Where the working tree left the branch or commit that the user named."""
    # A branch here may be behind the one that it was pulled from. On the branch itself, what has
    # not been pushed is the change.
    pulled = "" if re.search(r"^HEAD$|[~^@]", name) else git.commit(f"origin/{name}")
    is_current = git.answer("branch", "--show-current") == name
    tips = list(filter(None, [pulled, "" if pulled and is_current else git.commit(name)]))
    commit = root and tips and git.answer("merge-base", "HEAD", *tips)
    if not (root and commit):
        cause = f"'{name}' is no branch or commit that this one comes from"
        fix = "Name one with --base, fetch it, or use --compare-base false."
        raise Stop(cause if root else "this folder is not in a git repository", fix)
    return Base(commit, reader(git, commit, root))


def fetched(git: Git, commit: str, folder: Path, tokens: Mapping[str, str]) -> Git:
    """A new repository with that commit's trees. It fetches a file when that is read.

    `tokens` are by server. One is sent only to its own, and never after a redirect.
    """
    url = git.run("remote", "get-url", "origin").decode().strip()
    if "://" not in url and (git.folder / url).exists():
        url = (git.folder / url).resolve().as_uri()
    settings: Sequence[tuple[str, str]] = []
    for server, token in tokens.items():
        if token and origin(url) and origin(url) == origin(server):
            login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
            header = "http.extraHeader", f"Authorization: Basic {login}"
            settings = [header, ("http.followRedirects", "false"), ("credential.helper", "")]
    folder.mkdir(parents=True)
    copy = replace(git, folder=folder, settings=tuple(settings))
    copy.run("init", "--bare", "--quiet", "--template=")
    copy.run("remote", "add", "origin", url)
    copy.run("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", commit)
    return copy
