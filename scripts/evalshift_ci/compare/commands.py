"""Runs one of the team's commands in bash, and ends it together with its children."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import IO

from evalshift_ci.fields import Fields
from evalshift_ci.redaction import redact

MAX_OUTPUT_BYTES = 10_000_000
KEPT_ERROR_BYTES = 100_000
SHOWN_ERROR_CHARACTERS = 400
GRACE_SECONDS = 2.0

# A cancel can interrupt the main thread anywhere, so another starts each process and notes it.
_starter = ThreadPoolExecutor(max_workers=1)
_running: set[subprocess.Popen[bytes]] = set()


class CommandFailed(Exception):
    """Its text is one line of ours, and then the end of the command's stderr."""

    def __init__(self, what: str, printed: bytes = b"") -> None:
        # Secrets go before the cut, which could otherwise leave half of one.
        ending = redact(printed.decode(errors="replace")).strip()[-SHOWN_ERROR_CHARACTERS:]
        super().__init__(f"{what}\n{ending}".strip())


class Process:
    """A line of bash. `name` says what it is in an error, as in "the scorer".

    Threads serve its pipes. A service outlives each suite's event loop, and asyncio's own
    subprocesses cannot be cancelled cleanly while they start.
    """

    def __init__(
        self, name: str, line: str, folder: Path, environment: Mapping[str, str], given: str = ""
    ) -> None:
        self.output, self._errors, self._name = bytearray(), bytearray(), name
        try:
            self._process = _starter.submit(_start, line, folder, environment).result()
        except (OSError, ValueError) as error:
            raise CommandFailed(f"{name} could not be started", str(error).encode()) from None
        self._readers = [
            _in_thread(self._read_output, self._process.stdout),
            _in_thread(self._read_errors, self._process.stderr),
        ]
        _in_thread(_write, self._process.stdin, given)
        self._exited = _in_thread(self._process.wait)

    async def raise_if_failed(self) -> None:
        """For a service. A line that starts one in the background ends with status 0."""
        if self._process.returncode:
            await self.finish(GRACE_SECONDS)

    async def finish(self, seconds: float) -> None:
        """Waits for it to succeed. Whatever happens, none of its children is left running."""
        try:
            is_in_time = await _all_done([self._exited], seconds)
        finally:
            _kill(self._process)
        # A child that left the process group can hold the pipes open for ever.
        await _all_done(self._readers, GRACE_SECONDS)
        if len(self.output) > MAX_OUTPUT_BYTES:
            raise self.failure(f"printed more than {MAX_OUTPUT_BYTES // 10**6} MB")
        if not is_in_time:
            raise self.failure(f"took longer than its timeout of {seconds:g} s")
        if status := self._process.returncode:
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            raise self.failure(how)

    def stop(self) -> None:
        """It gets a moment to clean up, as `docker run` needs to stop its container."""
        _signal(self._process, signal.SIGTERM)
        with suppress(TimeoutError):
            self._exited.result(GRACE_SECONDS)
        _kill(self._process)

    def failure(self, what: str) -> CommandFailed:
        return CommandFailed(f"{self._name} {what}", bytes(self._errors))

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := os.read(pipe.fileno(), 1 << 16):
                self.output += block
                if len(self.output) > MAX_OUTPUT_BYTES:
                    _kill(self._process)
                    return

    def _read_errors(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := os.read(pipe.fileno(), 1 << 16):
                self._errors += block
                del self._errors[:-KEPT_ERROR_BYTES]


async def run_command(
    name: str, line: str, given: str, folder: Path, environment: Mapping[str, str], seconds: float
) -> str:
    """What it printed, without the last line break."""
    process = Process(name, line, folder, environment, given)
    await process.finish(seconds)
    printed = process.output.decode("utf-8-sig", errors="replace")
    if not printed.strip():
        raise process.failure("printed nothing")
    return printed.replace("\r\n", "\n").removesuffix("\n")


async def run_scorer(
    line: str, given: str, folder: Path, environment: Mapping[str, str], seconds: float
) -> str:
    """Its verdict, as JSON. A scorer may log first, and the verdict is then its last line."""
    process = Process("the scorer", line, folder, environment, given)
    await process.finish(seconds)
    printed = process.output.decode("utf-8-sig", errors="replace").strip()
    for verdict in (printed, printed.rpartition("\n")[2]):
        with suppress(ValueError, RecursionError):
            if Fields(json.loads(verdict)).flag("pass") is not None:
                return verdict
    raise process.failure('did not print {"pass": true} or {"pass": false}')


def end_all() -> None:
    """Ends what a cancel has left, such as a process that was just starting."""
    for process in _starter.submit(_running.copy).result():
        _kill(process)


def _start(line: str, folder: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [_bash(environment), "--norc", "-eo", "pipefail", "-c", line],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    _running.add(process)
    return process


def _kill(process: subprocess.Popen[bytes]) -> None:
    _signal(process, getattr(signal, "SIGKILL", signal.SIGTERM))
    _running.discard(process)


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    """Sends it to the children too. Windows has no signals, and ends them at once."""
    if os.name != "nt":
        with suppress(OSError):
            os.killpg(process.pid, number)
    elif process.returncode is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)


def _bash(environment: Mapping[str, str]) -> str:
    """On Windows the bash on PATH may be WSL's, so Git's own comes first."""
    path = environment.get("PATH")
    if os.name == "nt" and (git := shutil.which("git", path=path)):
        for folder in Path(git).parents:
            if (bash := folder / "bin" / "bash.exe").is_file():
                return str(bash)
    return shutil.which("bash", path=path) or "bash"


def _write(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError), pipe:  # A command need not read its input.
        pipe.write(text.encode(errors="replace"))


def _in_thread(work: Callable[..., object], *arguments: object) -> Future[object]:
    """The thread does not keep the job from ending, and no waiter can cancel its result."""
    done = Future[object]()
    done.set_running_or_notify_cancel()
    Thread(target=lambda: done.set_result(work(*arguments)), daemon=True).start()
    return done


async def _all_done(works: Iterable[Future[object]], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for work in works:
                await asyncio.wrap_future(work)
        return True
    return False
