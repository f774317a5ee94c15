"""The team's own program on one side: its files, its environment and its service."""

import asyncio
import hashlib
import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from evalshift_ci.compare.commands import CommandFailed, end_with_children, in_bash, run_command
from evalshift_ci.compare.commits import GitFiles
from evalshift_ci.digest import digest
from evalshift_ci.job.git import Git, GitError
from evalshift_ci.project.prompts import Command

SETUP_SECONDS = 1800.0
_LEFT_BY_RUNS = ("/.evalshift/runs/", "/__pycache__/")


@dataclass(frozen=True)
class Tree:
    """The workspace's files. `name` is the same only for the very same tree."""

    name: str
    changed: tuple[str, ...] | None  # against the base, or None if that is not known


def read_tree(git: Git | None, base: GitFiles | None) -> Tree:
    if git is None:
        return Tree(secrets.token_hex(), None)
    listed = (entry.partition("\t") for entry in git.names("ls-files", "--stage", "-z"))
    staged = {name: tuple(about.split()[:2]) for about, _, name in listed}
    status = git.names("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    edited = {
        entry[3:]: _fingerprint(git.folder / entry[3:])
        for entry in status
        if entry[1] != " " and not any(folder in f"/{entry[3:]}" for folder in _LEFT_BY_RUNS)
    }
    name = digest([staged, edited])
    if base is None:
        return Tree(name, None)
    changed = {path for path, _ in staged.items() ^ base.entries.items()}
    return Tree(name, tuple(sorted(changed | {*edited})))


def _fingerprint(path: Path) -> str:
    """What cannot be read as a file, such as an edited submodule, never looks the same twice."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return secrets.token_hex() if os.path.lexists(path) else ""


class Application:
    """With `copy`, this is the base: that function writes its tree to `root` when it is needed."""

    def __init__(
        self,
        workspace: Path,
        environment: Mapping[str, str],
        afterwards: ExitStack,
        root: Path | None = None,
        copy: Callable[[Path], None] | None = None,
    ) -> None:
        self._workspace, self._root = workspace.resolve(), (root or workspace).resolve()
        self._environment, self._afterwards, self._copy = environment, afterwards, copy
        self._steps: dict[Hashable, asyncio.Future[Any]] = {}

    async def prepare(
        self, command: Command, config_folder: Path
    ) -> Callable[[object], Awaitable[str]]:
        """Sets the side up and starts its service, each once. Returns a way to ask it."""
        folder = self._root / os.path.relpath(config_folder.resolve(), self._workspace)
        if self._copy:
            await self._once("copy", lambda: asyncio.to_thread(self._write_copy))
        environment = self.environment(folder)
        if self._copy and command.base_setup:
            # Its output only matters when it fails, and must not count as an answer's.
            line = f"{{ {command.base_setup}\n}} 2>&1 | tail -n 50 >&2"
            setup = partial(run_command, "base_setup", line, "", folder, environment, SETUP_SECONDS)
            await self._once(("setup", command.base_setup, folder), setup)
        if command.serve:
            serve = partial(self._serve, command, folder, environment)
            environment["PORT"] = await self._once(("serve", command.serve, folder), serve)
        return lambda given: run_command(
            "the command", command.run, as_input(given), folder, environment, command.seconds
        )

    def environment(self, folder: Path) -> dict[str, str]:
        """Its own code leads PYTHONPATH, or an installed package would answer for both sides."""
        inner = (it for it in reversed([folder, *folder.parents]) if self._root in it.parents)
        packages = (
            it for it in inner if any((it / f).exists() for f in ("pyproject.toml", "setup.py"))
        )
        own = [str(path) for it in (self._root, *packages) for path in (it, it / "src")]
        given = filter(None, self._environment.get("PYTHONPATH", "").split(os.pathsep))
        variables = {"PYTHONPATH": os.pathsep.join([*own, *map(self._moved, given)])}
        if workspace := self._environment.get("GITHUB_WORKSPACE"):
            variables["GITHUB_WORKSPACE"] = self._moved(workspace)
        return {**self._environment, **variables, "PWD": str(folder)}

    def _moved(self, path: str) -> str:
        """A path into the workspace, as this side has it."""
        if os.path.isabs(path) and Path(path).resolve().is_relative_to(self._workspace):
            return str(self._root / Path(path).resolve().relative_to(self._workspace))
        return path

    def _once(self, key: Hashable, step: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        if key not in self._steps or self._steps[key].cancelled():
            self._steps[key] = asyncio.ensure_future(step())
        return self._steps[key]

    def _write_copy(self) -> None:
        assert self._copy
        try:
            self._copy(self._root)
        except (GitError, OSError) as error:
            raise CommandFailed("its files could not be copied", str(error).encode()) from None

    async def _serve(self, command: Command, folder: Path, environment: Mapping[str, str]) -> str:
        port = _free_port()
        log = self._afterwards.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        service = subprocess.Popen(
            in_bash(command.serve, environment),
            cwd=folder,
            env={**environment, "PORT": str(port)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self._afterwards.callback(service.wait)
        self._afterwards.callback(end_with_children, service.pid)
        deadline = time.monotonic() + command.seconds
        # A line that starts the service in the background ends with status 0.
        while not service.poll() and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("localhost", port), timeout=1):
                return str(port)
            await asyncio.sleep(0.02)
        log.seek(0)
        late = f"did not answer on $PORT within {command.seconds:g} s"
        what = f"exited with status {service.returncode}" if service.returncode else late
        raise CommandFailed(f"the service {what}", log.read())


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def as_input(given: object) -> str:
    return json.dumps(given, ensure_ascii=False) + "\n"
