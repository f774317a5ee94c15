"""Talks to the Actions runner: the log, annotations, masks, outputs and the job summary."""

import re
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

from evalshift_ci.errors import Cancelled
from evalshift_ci.redaction import learn_secrets, redact

SUMMARY_LIMIT = 1_000_000
PROGRESS_SECONDS = 10.0

_OUTPUTS, _SUMMARY = "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f]")
_CLEAR_LINE = "\r\x1b[K"
_CANCELS = [signal.SIGINT, signal.SIGTERM]
# Closing a terminal would otherwise leave an application's service running. nohup is respected.
if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
    _CANCELS.append(signal.SIGHUP)
_files: dict[str, str] = {}
_in_terminal = False


def connect(variables: Mapping[str, str], in_terminal: bool = False) -> None:
    """Called once, where a program starts. A terminal gets plain lines, all on stderr."""
    global _in_terminal
    _in_terminal = in_terminal
    learn_secrets(variables)
    _files.update({name: variables.get(name, "") for name in (_OUTPUTS, _SUMMARY)})


def harmless(text: str) -> str:
    """Text with no secret in it and nothing that the runner reads as a command."""
    lines = redact(_TERMINAL_CODES.sub("", text)).replace("##[", "## [").splitlines()
    return "\n".join(re.sub(r"^(\W*?):(?=:)", r"\1: ", line) for line in lines)


def log(text: str) -> None:
    stream = sys.stderr if _in_terminal else sys.stdout
    print(_CLEAR_LINE * _has_bar() + harmless(text), file=stream, flush=True)


def _has_bar() -> bool:
    return _in_terminal and sys.stderr.isatty()


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yields what to call after each item, with the dollars spent. A terminal gets a bar."""
    done, last_shown, has_bar = 0, time.monotonic(), _has_bar()

    def show(spent: float) -> None:
        said = f"{title}: {done:,} of {total:,} done" + (f", ${spent:.4f} spent" if spent else "")
        if has_bar:
            filled = "█" * (20 * done // max(total, 1))
            print(f"{_CLEAR_LINE}{filled:░<20} {said}", end="", file=sys.stderr, flush=True)
        else:
            log(said)

    def advance(spent: float) -> None:
        nonlocal done, last_shown
        done += 1
        if done == total or time.monotonic() - last_shown >= (0.1 if has_bar else PROGRESS_SECONDS):
            last_shown = time.monotonic()
            show(spent)

    if has_bar:
        show(0)
    try:
        yield advance
    finally:
        print(_CLEAR_LINE * has_bar, end="", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    print(harmless(f"warning: {text}"), file=sys.stderr, flush=True)


def _escape(data: str) -> str:
    return data.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def annotate(level: str, message: str, title: str = "EvalShift") -> None:
    if _in_terminal:
        log(f"{level}: {message}")
        return
    title = _escape(title).replace(":", "%3A").replace(",", "%2C")
    print(f"::{level} title={title}::{_escape(harmless(message))}", flush=True)


def mask(secret: str) -> None:
    for line in secret.splitlines():
        if line.strip():
            print(f"::add-mask::{_escape(line.strip())}", flush=True)


def _append(variable: str, text: str) -> None:
    if path := _files.get(variable):
        try:
            with open(path, "a", encoding="utf-8", errors="replace", newline="\n") as file:
                file.write(text)
        except OSError as error:  # a full disk must not cost the verdict
            warn(f"could not write {variable}: {error.strerror}")


def set_outputs(outputs: Mapping[str, str]) -> None:
    entries = []
    for name, value in outputs.items():
        if re.search(r"[\r\n]", value):
            delimiter = secrets.token_hex(16)
            entries.append(f"{name}<<{delimiter}\n{value}\n{delimiter}\n")
        else:
            entries.append(f"{name}={value}\n")
    _append(_OUTPUTS, "".join(entries))


def add_summary(markdown: str) -> None:
    _append(_SUMMARY, markdown + "\n")


def raise_on_cancel() -> None:
    """Turn the runner's first signal into `Cancelled`, and let the report outlive the second."""

    def cancel(_number: int, _frame: FrameType | None) -> None:
        ignore_cancel()
        raise Cancelled

    for number in _CANCELS:
        signal.signal(number, cancel)


def ignore_cancel() -> None:
    for number in _CANCELS:
        signal.signal(number, signal.SIG_IGN)
