"""Reads the files of a commit, with git or through GitHub's API. The checkout is never changed."""

import base64
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from evalshift_ci.job.git import Git, GitError
from evalshift_ci.project.files import MAX_FILE_BYTES, Workspace, too_large
from evalshift_ci.remote.github import file_content
from evalshift_ci.remote.transport import Api, RequestError, origin

_LINK, _SUBMODULE = "120000", "160000"
_MAX_LINKS = 40
_LFS_POINTER = re.compile(rb"version https://git-lfs\S*\s+oid sha256:(\w+)")


def _parts_from(root: Path, path: Path) -> list[str]:
    """The way from the root to a path. Links are not followed, as the base's may differ."""
    root, start, rest = root.resolve(), Path(path.anchor).resolve(), list(path.parts)
    del rest[: bool(path.anchor)]
    while rest and not start.is_relative_to(root):  # The checkout may be below the workspace.
        start = (start / rest.pop(0)).resolve()
    return [*Path(os.path.relpath(start, root)).parts, *rest]


def _behind_pointer(content: bytes | None, path: Path) -> bytes | None:
    """A commit holds only the hash of a file in Git LFS. The workspace may have that very file."""
    if pointer := _LFS_POINTER.match(content or b""):
        held = Workspace().read(path)
        if held and hashlib.sha256(held).hexdigest() == pointer[1].decode():
            return held
    return content


class GitFiles:
    """Reads in a repository of its own, so that nothing is fetched into the user's.

    `tokens` are by server. One is sent only to its own, and never after a redirect.
    """

    def __init__(self, checkout: Git, commit: str, folder: Path, tokens: Mapping[str, str]) -> None:
        self._checkout, self._commit, self._tokens = checkout, commit, tokens
        folder.mkdir(parents=True)
        settings = _remote_settings(checkout, tokens)
        git = self._git = replace(checkout, folder=folder, settings=settings, may_fetch=True)
        hashes = "sha1" if len(commit) == 40 else "sha256"
        git.run("init", "--bare", "--quiet", "--template=", f"--object-format={hashes}")
        if checkout.commit(commit):
            objects = checkout.folder / checkout.answer("rev-parse", "--git-path", "objects")
            (folder / "objects/info/alternates").write_bytes(os.fsencode(objects.resolve()) + b"\n")
        else:
            shallow = "--quiet", "--no-tags", "--depth=1", "--filter=blob:none"
            git.run("fetch", *shallow, "origin", commit)
        listed = (entry.partition("\t") for entry in git.names("ls-tree", "-r", "-z", commit))
        # Each name has its mode and its object.
        self.entries = {name: tuple(about.split()[::2]) for about, _, name in listed}
        self._blob, self._submodule = cache(self._read_blob), cache(self._open_submodule)

    def read(self, path: Path) -> bytes | None:
        return _behind_pointer(self._read(_parts_from(self._checkout.folder, path), path), path)

    def real(self, path: Path) -> Path:
        root = self._checkout.folder
        name, rest = self._follow(_parts_from(root, path))
        return Path(os.path.relpath(root.resolve().joinpath(name, *rest))) if name else path

    def missing_from_workspace(self) -> Sequence[Path]:
        """A file that a sparse checkout leaves out is not missing."""
        root, listed = self._checkout.folder, self._checkout.names("ls-files", "-t", "-z")
        left_out = {entry[2:] for entry in listed if entry.startswith("S")}
        gone = (root / name for name in self.entries if name not in left_out)
        return [Path(os.path.relpath(path)) for path in gone if not os.path.lexists(path)]

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._git.run(f"--work-tree={folder}", "read-tree", "--reset", "-u", self._commit)
        for name in (name for name, (mode, _) in self.entries.items() if mode == _SUBMODULE):
            if submodule := self._submodule(name):
                submodule.copy_to(folder / name)

    def _read(self, parts: list[str], path: Path) -> bytes | None:
        name, rest = self._follow(parts)
        mode, sha = self.entries.get(name, ("", ""))
        if mode == _SUBMODULE:
            submodule = self._submodule(name)
            return submodule._read(rest, path) if submodule else None
        if mode and int(self._git.run("cat-file", "-s", sha)) > MAX_FILE_BYTES:
            raise too_large(path, MAX_FILE_BYTES)
        return self._blob(sha) if mode else None

    def _follow(self, parts: list[str]) -> tuple[str, list[str]]:
        """Where the way leads, and what is left of it if it enters a submodule."""
        here, ahead, links = list[str](), list(parts), 0
        while ahead:
            if (part := ahead.pop(0)) == "..":
                if not here:
                    return "", []
                here.pop()
                continue
            mode, sha = self.entries.get("/".join([*here, part]), ("", ""))
            if mode != _LINK:
                here.append(part)
            elif (links := links + 1) > _MAX_LINKS:
                return "", []
            else:
                ahead[:0] = PurePosixPath(os.fsdecode(self._blob(sha))).parts
            if mode == _SUBMODULE:
                break
        return "/".join(here), ahead

    def _read_blob(self, sha: str) -> bytes:
        return self._git.run("cat-file", "blob", sha)

    def _open_submodule(self, name: str) -> GitFiles | None:
        """None for one that is not checked out here, or whose old commit is out of reach."""
        checkout = replace(self._checkout, folder=self._checkout.folder / name)
        folder = self._git.folder / "modules" / name
        with suppress(GitError):
            if (checkout.folder / ".git").exists():
                return GitFiles(checkout, self.entries[name][1], folder, self._tokens)
        return None


def _remote_settings(checkout: Git, tokens: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """With these, git fetches a file from the checkout's origin when it is first read."""
    if not (url := checkout.answer("remote", "get-url", "origin")):
        return ()
    if "://" not in url and (checkout.folder / url).exists():
        url = (checkout.folder / url).resolve().as_uri()
    remote = {"url": url, "promisor": "true", "partialclonefilter": "blob:none"}
    settings = [(f"remote.origin.{key}", value) for key, value in remote.items()]
    if ssh := checkout.answer("config", "core.sshCommand"):
        settings.append(("core.sshCommand", ssh))
    if login := _login(checkout, url, tokens):
        # The empty value drops the machine's own headers, as a server refuses two logins.
        settings += [("http.extraHeader", ""), ("http.extraHeader", login)]
        settings += [("http.followRedirects", "false"), ("credential.helper", "")]
    return tuple(settings)


def _login(checkout: Git, url: str, tokens: Mapping[str, str]) -> str:
    """The one that actions/checkout has left, which may reach further, or else the job's token."""
    left = checkout.answer("config", "--get-urlmatch", "http.extraHeader", url)
    if left.lower().startswith("authorization:"):
        return left
    for server, token in tokens.items():
        if token and origin(url) and origin(url) == origin(server):
            login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
            return f"Authorization: Basic {login}"
    return ""


class ApiFiles:
    """For a job in which git cannot fetch. The API follows no linked folder, so ours are used."""

    def __init__(self, github: Api, repository: str, commit: str, root: Path) -> None:
        self._github, self._repository, self._commit, self._root = github, repository, commit, root
        # A token that may not read the files gets 404 for each, as if they were new.
        if not github.get(f"{repository}/git/commits/{commit}").raw("sha"):
            raise RequestError("the reply names no commit")
        self._content = cache(self._fetch)

    def read(self, path: Path) -> bytes | None:
        ways = (_parts_from(self._root, spelling) for spelling in (path, self.real(path)))
        names = (Path(os.path.normpath("/".join(way))).as_posix() for way in ways)
        found = (self._content(name) for name in names if not name.startswith("../"))
        return _behind_pointer(next((it for it in found if it is not None), None), path)

    def real(self, path: Path) -> Path:
        return Path(os.path.relpath(os.path.realpath(path)))

    def missing_from_workspace(self) -> Sequence[Path]:
        return ()

    def _fetch(self, name: str) -> bytes | None:
        try:
            entry = self._github.get(
                f"{self._repository}/contents/{quote(name)}?ref={self._commit}"
            )
        except RequestError as error:
            if error.status != 404:
                raise
            return None
        if entry.raw("type") == "submodule" or not entry:  # A folder is answered with a list.
            return None
        if (content := file_content(entry)) is None:
            blob = self._github.get(f"{self._repository}/git/blobs/{entry.raw('sha')}")
            content = file_content(blob)
        if content is None:
            raise RequestError(f"the reply does not hold {name}")
        return content
