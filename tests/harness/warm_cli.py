"""The real engine without its import: a server that forks it for each job.

The helper finds an environment with a .pth file that calls `hand_over`, which gives the fork the
new process's streams, environment and folder. A forked helper starts this file in place of host.py,
whose imports it would only throw away.
"""

import json
import os
import socket
import sys
from pathlib import Path


def hand_over():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(Path(__file__).with_name("address").read_text())
    socket.send_fds(connection, [b"!"], [0, 1, 2])
    connection.sendall(json.dumps([dict(os.environ), os.getcwd()]).encode() + b"\n")
    connection.recv(1)
    os._exit(1)


def run_forked(engine, connection):
    import asyncio
    import signal
    import threading

    from evalshift_ci.cli.host import serve

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    environment, folder = json.loads(connection.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    # When the helper kills its CLI process, this one has to go too.
    threading.Thread(target=lambda: (connection.recv(1), os._exit(1)), daemon=True).start()
    asyncio.run(serve(engine))


def spare_repeated_work(engine, scripts):
    """Half of a small job's time goes to what is the same in every job."""
    import importlib
    import ssl
    from contextlib import suppress
    from functools import cache

    import certifi
    import httpx
    from evalshift_cli.analysis.statistics import stats
    from evalshift_cli.hosted.push import _put_with_retries

    engine.price("openai/gpt-4o")
    assert stats.wilcoxon
    for file in Path(scripts, "evalshift_ci/cli/locks", "cli-imports.txt").read_text().splitlines():
        with suppress(Exception):
            importlib.import_module(file[:-3].removesuffix("/__init__").replace("/", "."))
    # A refused upload is still tried again, but without the wait.
    _put_with_retries.__kwdefaults__["sleep"] = lambda _: None
    ssl.create_default_context = cache(ssl.create_default_context)
    httpx.create_ssl_context()
    ssl.create_default_context(cafile=certifi.where())
    # pydantic builds each model when it is first used.
    litellm = sys.modules["litellm"]
    litellm.ModelResponse(usage=litellm.Usage()).model_dump()
    importlib.import_module("openai.types.chat").ChatCompletion.model_rebuild()
    engine.command(["--version"])
    engine.check({"prompts": []}, [{"id": "a", "tools": []}])


def listen(scripts, environment, address):
    import gc
    import signal

    sys.path.append(scripts)
    from evalshift_ci.cli.host import load_engine

    engine = load_engine(environment)
    spare_repeated_work(engine, scripts)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                run_forked(engine, connection)
            finally:
                os._exit(0)
        connection.close()


if __name__ == "__main__":
    if sys.argv[2:]:
        listen(*sys.argv[1:])
    hand_over()
