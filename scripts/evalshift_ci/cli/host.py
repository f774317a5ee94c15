"""Runs `evalshift` commands through its published entry point, importing it only once.

Usage: python -I -S host.py ENVIRONMENT [ARGUMENT ...]

With arguments it is the `evalshift` command. Without, it reads one request per line of stdin,
`{"arguments": [...], "end": "word"}`, and ends each command's output with that word and the
exit code. It exits when stdin closes, so that nothing is spent once the helper is gone.
"""

import gc
import json
import os
import queue
import site
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.metadata import entry_points


def load_cli(environment: str) -> Callable[[], object]:
    site.addsitedir(environment)
    # The import makes a million lasting objects; collecting among them is a third of its time.
    gc.disable()
    (entry_point,) = entry_points(group="console_scripts", name="evalshift")
    cli: Callable[[], object] = entry_point.load()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return cli


def run_command(cli: Callable[[], object], arguments: list[str]) -> int:
    sys.argv = ["evalshift", *arguments]
    try:
        sys.exit(cli())  # type: ignore[arg-type]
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
    while True:
        request = json.loads(requests.get())
        code = run_command(cli, request["arguments"])
        sys.stderr.flush()
        print(f"{request['end']} {code}", flush=True)


def main(environment: str, arguments: list[str]) -> None:
    if arguments:
        sys.exit(run_command(load_cli(environment), arguments))
    serve(environment)


if __name__ == "__main__":
    # CPython maps and unmaps 16 KiB of frames whenever a call crosses the end of a block: 30,000
    # times in the CLI's import. One oversized frame gets a block with room for all below it.
    main.__code__ = main.__code__.replace(co_stacksize=1 << 16)
    main(sys.argv[1], sys.argv[2:])
