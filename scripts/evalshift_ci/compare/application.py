"""The team's own program on one side: its files, its environment and its service."""

import asyncio
import json
import os
import random
import socket
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from evalshift_ci.compare.commands import CommandFailed, Process, run_command
from evalshift_ci.compare.named_paths import NamedPaths
from evalshift_ci.compare.python_path import import_folders
from evalshift_ci.job.git import GitError
from evalshift_ci.project.prompts import Command

SETUP_SECONDS = 1800.0
PORT_POLL_SECONDS = 0.02
# The system gives higher ports to any socket, which could take one before its service listens.
PORTS = range(20_000, 30_000)

Ask = Callable[[object], Awaitable[str]]

# A port is free until its service has started, so the other side could be given it too.
_given_ports: set[int] = set()


@dataclass(frozen=True)
class Application:
    """The pull request's side, which runs in the workspace."""

    workspace: Path
    variables: Mapping[str, str] = field(repr=False)
    afterwards: ExitStack
    _steps: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict, init=False)

    @property
    def root(self) -> Path:
        return self.workspace

    async def prepare(self, command: Command, config_folder: Path) -> Ask:
        """Sets the side up and starts its service, each once. Returns a way to ask it."""
        start = partial(self._start, command, config_folder)
        return await self._once((command, config_folder), start)

    def environment(self, folder: Path) -> dict[str, str]:
        """Its own code leads PYTHONPATH, or an installed package would answer for both sides."""
        own = map(
            str, import_folders(self.workspace, self.root, folder, self.variables.get("PATH", ""))
        )
        variables = self._own_variables()
        searched = os.pathsep.join(filter(None, [*own, variables.get("PYTHONPATH")]))
        return {**variables, "PYTHONPATH": searched, "PWD": str(folder)}

    def _own_variables(self) -> Mapping[str, str]:
        return self.variables

    async def _set_up(self, command: Command, config_folder: Path) -> Path:
        """Returns the folder that the command runs in."""
        return config_folder.resolve()

    async def _start(self, command: Command, config_folder: Path) -> Ask:
        folder = await self._set_up(command, config_folder)
        environment, service = self.environment(folder), None
        if command.serve:
            serve = partial(self._serve, command, folder)
            service, environment["PORT"] = await self._once(("serve", command.serve, folder), serve)

        async def ask(given: object) -> str:
            try:
                return await run_command(
                    "the command",
                    command.run,
                    as_input(given),
                    folder,
                    environment,
                    command.seconds,
                )
            except CommandFailed:
                if service:  # Its last words say more than a refused connection does.
                    await service.raise_if_failed()
                raise

        return ask

    async def _serve(self, command: Command, folder: Path) -> tuple[Process, str]:
        port = _free_port()
        environment = self.environment(folder) | {"PORT": str(port)}
        service = Process("the service", _as_log(command.serve), folder, environment)
        self.afterwards.callback(service.stop)
        with suppress(TimeoutError):
            async with asyncio.timeout(command.seconds):
                while not await _answers(port):
                    await service.raise_if_failed()
                    await asyncio.sleep(PORT_POLL_SECONDS)
            return service, str(port)
        raise service.failure(f"did not answer on $PORT within {command.seconds:g} s")

    def _once[Result](
        self, key: Hashable, step: Callable[[], Awaitable[Result]]
    ) -> Awaitable[Result]:
        if key not in self._steps or self._steps[key].cancelled():
            self._steps[key] = asyncio.ensure_future(step())
        return self._steps[key]


@dataclass(frozen=True)
class BaseApplication(Application):
    """The base's side. `copy` writes its tree under `work`, when an answer is first needed."""

    work: Path
    copy: Callable[[Path], None]

    @property
    def root(self) -> Path:
        return self.work / "copy" / self.workspace.name

    @property
    def named_paths(self) -> NamedPaths:
        return NamedPaths(self.workspace, self.root, self.variables)

    def _own_variables(self) -> Mapping[str, str]:
        return self.named_paths.for_the_base()

    async def _set_up(self, command: Command, config_folder: Path) -> Path:
        # The workspace's links are not followed, as the base may have had a folder there.
        folder = self.root / os.path.relpath(Path.cwd().resolve() / config_folder, self.workspace)
        try:
            await self._once("copy", partial(asyncio.to_thread, self.copy, self.root))
        except (GitError, OSError) as error:
            raise CommandFailed("its files could not be copied", str(error).encode()) from None
        if line := command.base_setup:
            await self._once(("base_setup", line, folder), partial(self._run_setup, line, folder))
        return folder

    async def _run_setup(self, line: str, folder: Path) -> None:
        setup = Process("base_setup", _as_log(line), folder, self.environment(folder))
        await setup.finish(SETUP_SECONDS)


def as_input(given: object) -> str:
    return json.dumps(given, ensure_ascii=False) + "\n"


def _as_log(line: str) -> str:
    """All that it prints goes to stderr, which has no limit, and whose end an error shows."""
    return f"exec >&2; {line}"


def _free_port() -> int:
    for port in random.sample(PORTS, len(PORTS)):
        if port not in _given_ports:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _given_ports.add(port)
                return port
    raise CommandFailed("no port is free for the service")


async def _answers(port: int) -> bool:
    with suppress(OSError):
        _, connection = await asyncio.open_connection("localhost", port)
        connection.close()
        return True
    return False
