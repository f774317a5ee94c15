"""Starts and stops the CLI's process, and sends it requests."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from evalshift_ci import runner
from evalshift_ci.errors import ActionError
from evalshift_ci.redaction import redact

HOST = Path(__file__).resolve().with_name("host.py")

_WARNING = re.compile(r"⚠|model \S+ |\S+ will not receive ")
_OTHER_VERSION = "If 'evalshift-version' is set, leave it out. Otherwise re-run the job."


class Cli:
    """One process for the whole job. Each method of `engine.Engine` can be called by its name."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self.directory = directory
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._numbers = count()
        self._waiting: dict[int, tuple[bytes, Future[Any]]] = {}
        self._opening = b""  # A new process has to be told the project again.
        self._has_crashed = False
        self._warned: set[str] = set()

    def start(self) -> None:
        """Returns at once, so that other work overlaps the import."""
        with self._lock:
            if self._process:
                return
            process = self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-u", "-X", "utf8", HOST, self.directory],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            threading.Thread(target=self._read_replies, args=(process,), daemon=True).start()
            self._write(self._opening)

    def call(self, method: str, seconds: float | None = None, /, **arguments: object) -> Any:
        """Waits for the result. After `seconds` it stops the CLI and raises TimeoutError."""
        try:
            return self.send(method, **arguments)[1].result(seconds)
        except TimeoutError:
            self.stop()
            raise

    async def later(self, method: str, /, **arguments: object) -> Any:
        number, reply = self.send(method, **arguments)
        try:
            return await asyncio.wrap_future(reply)
        except asyncio.CancelledError:
            with self._lock:
                self._waiting.pop(number, None)
                self._write(_line(number, "cancel", {}))
            raise

    def command(self, arguments: Sequence[str], seconds: float) -> tuple[bool, list[str]]:
        """Runs an `evalshift` command and logs its output. Returns whether it failed, and that."""
        try:
            done = self.call("command", seconds, arguments=arguments)
        except TimeoutError:
            return True, [f"timed out after {seconds:g} s"]
        for line in filter(str.strip, done["lines"]):
            runner.log(line.rstrip())
        return bool(done["code"]), done["lines"]

    def send(self, method: str, /, **arguments: object) -> tuple[int, Future[Any]]:
        number, reply = next(self._numbers), Future[Any]()
        line = _line(number, method, arguments)
        with self._lock:
            self.start()
            self._waiting[number] = line, reply
            self._opening = line if method == "open" else self._opening
            self._write(line)
        return number, reply

    def stop(self) -> None:
        """Kills it. Every answer that has arrived is already stored."""
        with self._lock:
            process, self._process = self._process, None
            self._waiting.clear()
        if process:
            process.kill()
            process.wait()

    def _write(self, line: bytes) -> None:
        with suppress(OSError):  # It has died, which the reading thread will report.
            if self._process and self._process.stdin:
                self._process.stdin.write(line)
                self._process.stdin.flush()

    def _read_replies(self, process: subprocess.Popen[bytes]) -> None:
        printed: deque[str] = deque(maxlen=3)
        relay = threading.Thread(target=self._relay, args=(process.stderr, printed), daemon=True)
        relay.start()
        for line in process.stdout or ():
            with suppress(ValueError, KeyError, InvalidStateError):  # It was cut or cancelled.
                number, result, error = json.loads(line)
                request, reply = self._waiting.pop(number)
                if error:
                    cause = f"the CLI failed to {json.loads(request)[1].replace('_', ' ')}"
                    reply.set_exception(ActionError(cause, _OTHER_VERSION, redact(error)[:1500]))
                else:
                    reply.set_result(result)
        relay.join(1)
        with self._lock:
            if self._process is process:
                self._recover(redact("\n".join(printed)))

    def _recover(self, last_words: str) -> None:
        waiting = dict(self._waiting)
        self.stop()
        if self._has_crashed:
            for _, reply in waiting.values():
                with suppress(InvalidStateError):
                    reply.set_exception(ActionError("the CLI crashed", _OTHER_VERSION, last_words))
        elif waiting:
            self._has_crashed = True
            runner.warn("the CLI crashed; asking again for what is missing")
            self._waiting.update(waiting)
            self.start()
            self._write(b"".join(line for line, _ in waiting.values() if line != self._opening))

    def _relay(self, stream: IO[bytes], printed: deque[str]) -> None:
        """The log gets each kind of the CLI's warnings once."""
        for line in (line.decode(errors="replace").rstrip() for line in stream):
            printed.append(line)
            kind = re.sub(r"[\d.]+", "", line)
            if _WARNING.match(line) and kind not in self._warned:
                self._warned.add(kind)
                runner.log(line)


def _line(number: int, method: str, arguments: Mapping[str, object]) -> bytes:
    return f"{json.dumps([number, method, arguments])}\n".encode()
