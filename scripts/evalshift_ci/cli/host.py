"""Runs `evalshift` commands through its published entry point, importing it only once.

Usage: python -I -S host.py ENVIRONMENT [ARGUMENT ...]

With arguments it is the `evalshift` command. Without, it reads one request per line of stdin,
`{"arguments": [...], "cwd": "...", "variables": {...}, "end": "word"}`, and ends each command's
output with that word and the exit code. It exits when stdin closes, so that nothing is spent once
the helper is gone.
"""

import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

# Only for these imports: the folder may be a site-packages, which the CLI must not see.
sys.path.append(str(Path(__file__).resolve().parents[2]))
from evalshift_ci.cli import call_rules
from evalshift_ci.cli.startup import load_cli

sys.path.pop()


def rules_in_force() -> AbstractContextManager[None]:
    written, litellm = os.environ.get(call_rules.VARIABLE), sys.modules.get("litellm")
    if not (written and litellm):
        return nullcontext()
    from evalshift_ci.cli import calls  # after the CLI, which has imported what it needs

    return calls.held_to(call_rules.Rules(**json.loads(written)), litellm)


def run_command(cli: Callable[[], object], arguments: list[str]) -> int:
    sys.argv = ["evalshift", *arguments]
    try:
        with rules_in_force():
            sys.exit(cli())  # type: ignore[arg-type]
    except call_rules.FirstCall:
        return 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except Exception as error:
        # The last line names the cause; frames inside the CLI are no help in a job's log.
        sys.stderr.writelines(traceback.format_exception_only(error))
        return 1


def take_requests() -> "queue.SimpleQueue[str]":
    """Moves stdin out of the CLI's reach and watches it."""
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    channel = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        for line in channel:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    return requests


def serve(environment: str) -> None:
    requests = take_requests()
    cli = load_cli(environment)
    # A probe leaves an unhooked release's cache threads with a closed event loop to complain of.
    threading.excepthook = lambda _: None
    while True:
        request = json.loads(requests.get())
        os.chdir(request["cwd"])
        os.environ.update(request["variables"])
        code = run_command(cli, request["arguments"])
        for name in request["variables"]:
            del os.environ[name]
        sys.stderr.flush()
        os.write(1, f"{request['end']} {code}\n".encode())  # in one piece, whatever else writes


def main(environment: str, arguments: list[str]) -> None:
    if arguments:
        sys.exit(run_command(load_cli(environment), arguments))
    serve(environment)


if __name__ == "__main__":
    # CPython maps and unmaps 16 KiB of frames whenever a call crosses the end of a block: 30,000
    # times in the CLI's import. One oversized frame gets a block with room for all below it.
    main.__code__ = main.__code__.replace(co_stacksize=1 << 16)
    main(sys.argv[1], sys.argv[2:])
