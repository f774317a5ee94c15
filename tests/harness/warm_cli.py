"""The real CLI without its five-second import: a server that forks it for each command.

The helper finds an environment whose `evalshift` entry point is `app` below, which hands the
arguments, environment, folder and output to the fork.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path


def app():
    address = Path(__file__).with_name("address").read_text()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"!"], [1])
        with connection.makefile("rw") as channel:
            print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]), file=channel)
            channel.flush()
            sys.exit(int(channel.readline() or 1))


def run_forked(cli, connection):
    from evalshift_ci.cli.host import run_command

    _, (output,), _, _ = socket.recv_fds(connection, 1, 1)
    os.dup2(output, 1)
    os.dup2(output, 2)
    arguments, environment, folder = json.loads(connection.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    # When the helper kills its CLI process, this one has to go too.
    threading.Thread(target=lambda: (connection.recv(1), os._exit(1)), daemon=True).start()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.sendall(b"%d\n" % run_command(cli, arguments))


def serve(scripts, environment, address):
    sys.path.append(scripts)
    from evalshift_ci.cli.startup import load_cli

    cli = load_cli(environment, will_fork=True)
    for file in Path(scripts, "evalshift_ci/cli/locks", "cli-imports.txt").read_text().splitlines():
        with suppress(Exception):
            importlib.import_module(file[:-3].removesuffix("/__init__").replace("/", "."))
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
