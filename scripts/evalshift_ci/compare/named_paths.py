"""Leads the paths in the job's variables into the base's copy, so that the sides share no file."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalshift_ci.job.git import Git, GitError

_FILE_URL = re.compile(r"sqlite[\w+]*:///|file://")


@dataclass(frozen=True)
class NamedPaths:
    workspace: Path
    copy: Path
    variables: Mapping[str, str] = field(repr=False)

    def for_the_base(self) -> dict[str, str]:
        moved = {}
        for name, value in self.variables.items():
            start, paths = _split(value)
            moved[name] = start + os.pathsep.join(map(self._in_copy, paths))
        return moved

    def copy_data(self) -> None:
        """Copies what they name and git does not track, before either side has written on it."""
        values = (value for name, value in self.variables.items() if not name.endswith("PWD"))
        named = {self._inner(path) for value in values for path in _split(value)[1]}
        for inner in (it for it in named if it and not self._is_shared(it)):
            source = self.workspace / inner
            if (folder := source if source.is_dir() else source.parent).is_dir():
                (self.copy / folder.relative_to(self.workspace)).mkdir(parents=True, exist_ok=True)
            with suppress(GitError):
                git = Git(self.workspace, self.variables)
                for name in git.names("ls-files", "--others", "-z", "--", str(inner)):
                    _copy(self.workspace / name, self.copy / name)

    def _in_copy(self, path: str) -> str:
        inner = self._inner(path)
        if inner and (os.path.exists(self.copy / inner) or not self._is_shared(inner)):
            return str(self.copy / inner)
        return path

    def _inner(self, path: str) -> Path | None:
        """From the workspace's root, if it is in the workspace."""
        real = Path(os.path.realpath(path))
        is_inside = os.path.isabs(path) and real.is_relative_to(self.workspace)
        return real.relative_to(self.workspace) if is_inside else None

    def _is_shared(self, inner: Path) -> bool:
        """The root, a socket and installed programs, such as a virtual environment, stay put."""
        fixed = str(self.copy), *self.variables.get("PATH", "").split(os.pathsep)
        if any(it and it.is_relative_to(inner) for it in map(self._inner, fixed)):
            return True
        path = self.workspace / inner
        is_installed = any(os.path.exists(it / "pyvenv.cfg") for it in (path, *path.parents))
        return is_installed or path == self.workspace or path.is_socket()


def _split(value: str) -> tuple[str, list[str]]:
    """The start of a URL, if it is one, and the paths that follow."""
    start = url[0] if (url := _FILE_URL.match(value)) else ""
    if "://" in value and not start:
        return value, []
    return start, value.removeprefix(start).split(os.pathsep)


def _copy(source: Path, copied: Path) -> None:
    """If this fails, the base's own error says what it lacks."""
    with suppress(OSError):
        copied.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():  # git lists a link to a folder, and another repository, as one entry.
            shutil.copytree(source, copied, dirs_exist_ok=True)
        else:
            shutil.copy2(source, copied)
