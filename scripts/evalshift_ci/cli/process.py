"""Starts, relays and stops the CLI."""

import json
import math
import os
import queue
import re
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from evalshift_ci import runner

HOST = Path(__file__).resolve().with_name("host.py")
WATCH_SECONDS = 0.05
KEPT_LINES = 400

# The runner's command files, our credentials, and switches that would colour piped output.
_WITHHELD = re.compile(
    r"INPUT_.*|GITHUB_(OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)|ACTIONS_RUNTIME_TOKEN"
    r"|EVALSHIFT_(TOKEN|HOST|ACTION_.*)|FORCE_COLOR|TTY_COMPATIBLE"
)
_NAMES_A_FILE = re.compile(r".*(CREDENTIALS|_FILE|_BUNDLE|_CERTIFICATE|_CERT_DIR)")
_WARNING = re.compile(r"⚠|model \S+ |\S+ will not receive ")


@dataclass(frozen=True)
class Finished:
    """`lines` are the end of the output, not yet redacted."""

    code: int
    lines: Sequence[str]


def job_environment(variables: Mapping[str, str], github_token: str) -> dict[str, str]:
    """The job's environment, less what is the action's own."""

    def holds_github_token(name: str, value: str) -> bool:
        # A job may hand that token to a model provider on purpose, as GITHUB_API_KEY.
        return bool(github_token) and value.strip() == github_token and "API_KEY" not in name

    def as_passed(name: str, value: str) -> str:
        if name.endswith("API_KEY") and value != value.strip():
            runner.warn(f"{name} has a line break or a space around it, which is left out")
            return value.strip()
        # Some commands run in another folder.
        is_path = _NAMES_A_FILE.fullmatch(name) and os.path.exists(value)
        return os.path.abspath(value) if is_path else value

    return {
        name: as_passed(name, value)
        for name, value in variables.items()
        if not _WITHHELD.fullmatch(name) and not holds_github_token(name, value)
    }


class Cli:
    """One CLI process for all commands, started again only after it was stopped."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self.directory = directory
        self._environment = environment
        self._process: subprocess.Popen[str] | None = None
        self._warned: set[str] = set()
        self._output: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def start(self) -> "subprocess.Popen[str]":
        """Returns at once, so that other work overlaps the import."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-u", "-X", "utf8", HOST, self.directory],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            self._output = queue.SimpleQueue()
            reader = threading.Thread(target=_read, args=(self._process.stdout, self._output))
            reader.daemon = True
            reader.start()
        return self._process

    def run(
        self,
        arguments: Sequence[str],
        *,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
        watch: Callable[[], None] = lambda: None,
        relay: bool = False,
        seconds: float = math.inf,
    ) -> Finished:
        """Runs one command. If `watch` raises or the job is cancelled, the CLI is killed.

        The log gets its warnings, each once, or with `relay` all of its output.
        """
        process = self.start()
        end = secrets.token_hex(16)
        lines: deque[str] = deque(maxlen=KEPT_LINES)
        deadline = time.monotonic() + seconds
        folder = str(cwd or Path.cwd())
        request = {"arguments": arguments, "cwd": folder, "variables": variables or {}, "end": end}
        try:
            with suppress(OSError):  # it died while starting, and its output says why
                print(json.dumps(request), file=process.stdin, flush=True)
            while time.monotonic() < deadline:
                watch()
                try:
                    line = self._output.get(timeout=WATCH_SECONDS)
                except queue.Empty:
                    continue
                if line is None:
                    return Finished(self.stop(), lines)
                text, ended, code = line.partition(end)
                if text := text.rstrip():
                    lines.append(text)
                    if relay or self._is_new_warning(text):
                        runner.log(text)
                if ended:
                    return Finished(int(code.split()[0]), lines)
            return Finished(self.stop(), [*lines, f"timed out after {seconds:g} s"])
        except BaseException:
            self.stop()
            raise

    def _is_new_warning(self, line: str) -> bool:
        kind = re.sub(r"[\d.]+", "", line)
        if not _WARNING.match(line) or kind in self._warned:
            return False
        self._warned.add(kind)
        return True

    def stop(self) -> int:
        """Kills it: every paid response is already on disk. Returns an exit code, never 0."""
        if self._process is None:
            return 1
        process, self._process = self._process, None
        process.kill()
        with suppress(OSError):
            if process.stdin:
                process.stdin.close()
        return process.wait() or 1


def _read(stream: IO[str], output: "queue.SimpleQueue[str | None]") -> None:
    with stream:
        for line in stream:
            output.put(line)
    output.put(None)
