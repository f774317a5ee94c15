"""Runs one of the team's commands in bash, and ends it together with its children."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalshift_ci.redaction import redact

MAX_OUTPUT_BYTES = 10_000_000
KEPT_ERROR_CHARACTERS = 400


class CommandFailed(Exception):
    """Its text is one line of ours, and then the end of the command's stderr."""

    def __init__(self, what: str, printed: bytes = b"") -> None:
        # Secrets go before the cut, which could otherwise leave half of one.
        ending = redact(printed[-100_000:].decode(errors="replace")).strip()
        super().__init__(f"{what}\n{ending[-KEPT_ERROR_CHARACTERS:]}".strip())


def in_bash(command: str, environment: Mapping[str, str]) -> list[str]:
    """On Windows the bash on PATH may be WSL's, so Git's own comes first."""
    path = environment.get("PATH")
    git = shutil.which("git", path=path) if os.name == "nt" else None
    beside_git = (folder / "bin/bash.exe" for folder in Path(git).parents) if git else ()
    bash = next(filter(Path.is_file, beside_git), None) or shutil.which("bash", path=path)
    return [str(bash or "bash"), "-eo", "pipefail", "-c", command]


def end_with_children(process_id: int) -> None:
    """The process must have been started as a new session."""
    if os.name == "nt":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process_id)], capture_output=True)
        return
    with suppress(OSError):
        os.killpg(process_id, signal.SIGKILL)


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.is_too_long = False
        self.ended, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.is_too_long:
            self.streams[fd] += data
        if sum(map(len, self.streams.values())) > MAX_OUTPUT_BYTES:
            self.is_too_long = True
            self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_command(
    name: str,
    command: str,
    given: str,
    folder: Path,
    environment: Mapping[str, str],
    seconds: float,
) -> str:
    """What it printed. `name` says what it is in an error, as in "the scorer"."""
    try:
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            *in_bash(command, environment),
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise CommandFailed(f"{name} could not be started", str(error).encode()) from None
    try:
        stdin: Any = transport.get_pipe_transport(0)
        stdin.write(given.encode(errors="replace"))
        stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(output.ended.wait(), seconds)
        is_late = not output.ended.is_set()
    finally:
        end_with_children(transport.get_pid())
        with suppress(TimeoutError):  # A child that left the session can hold the pipes open.
            await asyncio.wait_for(output.closed.wait(), 1)
        transport.close()
    printed, errors = (bytes(output.streams[number]) for number in (1, 2))
    if output.is_too_long:
        raise CommandFailed(f"{name} printed more than {MAX_OUTPUT_BYTES // 10**6} MB", errors)
    if is_late:
        raise CommandFailed(f"{name} took longer than its timeout of {seconds:g} s", errors)
    if code := transport.get_returncode():
        raise CommandFailed(f"{name} exited with status {code}", errors)
    return printed.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n")
