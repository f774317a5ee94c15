"""The real engine without its import: a server that forks it for each job.

The helper finds an environment with a .pth file that imports `hand_over`. A forked helper starts
that file in place of host.py, whose imports it would only throw away.
"""

import marshal
import os
import socket
import sys
from pathlib import Path


def run_forked(engine, connection):
    import asyncio
    import signal
    import threading

    from evalshift_ci.cli.host import serve

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    environment, folder = marshal.load(connection.makefile("rb"))
    os.environ.clear()
    os.environb.update(environment)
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

    import pydantic
    import typer.main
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
    importlib.import_module("httpx").create_ssl_context()
    typer.main.get_command = cache(typer.main.get_command)
    ours = sys.modules[type(engine).__module__]
    ours.entry_points = cache(ours.entry_points)
    engine.command(["--version"])
    # pydantic builds each model when it is first used.
    models = pydantic.BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("evalshift_cli"):
            model.model_rebuild()
    rehearse_calls(engine)


def rehearse_calls(engine):
    """A process's first call costs as much as ten later ones."""
    import asyncio

    from litellm import in_memory_llm_clients_cache
    from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER
    from litellm.litellm_core_utils.thread_pool_executor import executor

    async def ask():
        tool = {"name": "lookup", "description": "Finds it", "input_schema": {"type": "object"}}
        for tools in [[], [tool]] * 5:
            reply = await engine.ask("", "openai/gpt-4o", {"text": "Why?", "row": {"tools": tools}})
            assert not reply["record"]["error"]
        await GLOBAL_LOGGING_WORKER.flush()

    asyncio.run(ask())
    # A fork has its own folder, and none of these connections and threads.
    del engine._toolset_folders
    in_memory_llm_clients_cache.flush_cache()
    executor.shutdown()
    executor.__init__(executor._max_workers, executor._max_pending_tasks)


def listen(scripts, environment):
    """Its stdin is the listening socket."""
    import gc
    import signal

    sys.path.append(scripts)
    from evalshift_ci.cli.host import load_engine

    engine = load_engine(environment)
    spare_repeated_work(engine, scripts)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=0)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                run_forked(engine, connection)
            finally:
                os._exit(0)
        connection.close()


if __name__ == "__main__":
    listen(*sys.argv[1:])
