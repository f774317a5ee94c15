"""The real CLI without its five-second import: a server that forks it for each job.

The helper finds an environment whose `evalshift` entry point is `app` below, which hands each
command's arguments, environment, folder and output to the fork.
"""

import functools
import gc
import importlib
import json
import os
import queue
import signal
import socket
import ssl
import sys
import threading
from contextlib import suppress
from pathlib import Path


@functools.cache
def connection_to_fork():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(Path(__file__).with_name("address").read_text())
    return connection


def app():
    connection = connection_to_fork()
    socket.send_fds(connection, [b"!"], [1])
    with connection.makefile("rw") as channel:
        print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]), file=channel)
        channel.flush()
        sys.exit(int(channel.readline() or 1))


def take_commands(connection, commands):
    """When the helper kills its CLI process, this one has to go too."""
    with suppress(OSError, ValueError):
        while outputs := socket.recv_fds(connection, 1, 1)[1]:
            commands.put((outputs[0], *json.loads(connection.makefile().readline())))
    os._exit(1)


def run_forked(cli, connection):
    from evalshift_ci.cli.host import run_command

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    commands = queue.SimpleQueue()
    threading.Thread(target=take_commands, args=(connection, commands), daemon=True).start()
    while True:
        output, arguments, environment, folder = commands.get()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        connection.sendall(b"%d\n" % run_command(cli, arguments))


def spare_repeated_work(cli):
    """Half of a small job's time goes to what is the same in every job."""
    import certifi
    from evalshift_cli.hosted.push import _put_with_retries
    from evalshift_cli.models.client import RetryPolicy
    from openai._base_client import BaseClient

    from evalshift_ci.cli.host import run_command

    # A refused call is still tried again, but without the wait.
    RetryPolicy.delay = BaseClient._calculate_retry_timeout = lambda *_, **__: 0
    _put_with_retries.__kwdefaults__["sleep"] = lambda _: None
    usual, create = {"cafile": certifi.where()}, ssl.create_default_context
    trusted = create(**usual)
    ssl.create_default_context = lambda *a, **k: trusted if k == usual else create(*a, **k)
    run_command(cli, ["--version"])


def serve(scripts, environment, address):
    sys.path.append(scripts)
    from evalshift_ci.cli.startup import load_cli

    cli = load_cli(environment, will_fork=True)
    for file in Path(scripts, "evalshift_ci/cli/locks", "cli-imports.txt").read_text().splitlines():
        with suppress(Exception):
            importlib.import_module(file[:-3].removesuffix("/__init__").replace("/", "."))
    importlib.import_module("evalshift_ci.cli.calls")
    spare_repeated_work(cli)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                run_forked(cli, connection)
            finally:
                os._exit(0)
        connection.close()


if __name__ == "__main__":
    serve(*sys.argv[1:])
