"""The CLI's process: it loads `engine.py` once, and answers the helper's requests side by side.

Usage: python -I -S host.py ENVIRONMENT

Each line of stdin is `[id, method, arguments]`, and each of stdout `[id, result, error]`. Whatever
the CLI prints goes to stderr. It exits when stdin closes, so that nothing is spent once the helper
is gone.
"""

import asyncio
import inspect
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any, BinaryIO, TextIO

# The folder is on the path only for these imports. It may be a site-packages, which the CLI must
# not see.
sys.path.append(str(Path(__file__).resolve().parents[2]))
from evalshift_ci.cli.startup import load_engine

sys.path.pop()


def take_channel() -> tuple[TextIO, BinaryIO]:
    """Moves stdin and stdout out of the CLI's reach."""
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def encoded(reply: object) -> bytes:
    """Half an emoji, which a model can send, cannot be written to any file. It is replaced."""
    text = json.dumps(reply, ensure_ascii=False, default=str, skipkeys=True) + "\n"
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


async def serve(engine: Any) -> None:
    loop, running = asyncio.get_running_loop(), dict[int, asyncio.Task[None]]()
    requests, replies = take_channel()

    async def answer(number: int, method: str, arguments: dict[str, Any]) -> None:
        try:
            result = getattr(engine, method)(**arguments)
            reply = encoded([number, await result if inspect.isawaitable(result) else result, ""])
        except Exception as error:
            reply = encoded([number, None, f"{type(error).__name__}: {error}"])
        finally:
            del running[number]
        replies.write(reply)
        replies.flush()

    def begin(line: str) -> None:
        number, method, arguments = json.loads(line)
        if method != "cancel":
            running[number] = loop.create_task(answer(number, method, arguments))
        elif number in running:
            running[number].cancel()

    def watch() -> None:
        for line in requests:
            loop.call_soon_threadsafe(begin, line)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    await asyncio.Event().wait()


def main(environment: str) -> None:
    try:
        engine = load_engine(environment)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    asyncio.run(serve(engine))


if __name__ == "__main__":
    main(sys.argv[1])
