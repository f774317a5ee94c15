"""CLI environments for tests, installed once per checkout."""

import fcntl
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from dev import ROOT
from dev.stand_ins.world import machine_environment, open_world
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import pinned_cli_version
from harness.scratch import replace_in

PIN = pinned_cli_version()
OLDER_PINS = ("0.14.0",)


def installed(version=PIN, extras=()):
    directory = ROOT / ".cache" / "cli" / install.identity(version, extras)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not install.is_complete(directory, version, extras):
            shutil.rmtree(directory, ignore_errors=True)
            command = [sys.executable, ROOT / "scripts" / "dev", "install_cli", directory, version]
            subprocess.run([*command, *extras], check=True, env=machine_environment())
    return directory


def altered(directory, forbidden=(), edits=()):
    """The pinned CLI, with each (file, old, new) edit. Importing a forbidden package ends it."""
    directory.mkdir()
    for part in installed().iterdir():
        if part.name not in (*forbidden, "evalshift_cli", install.COMPLETE):
            (directory / part.name).symlink_to(part)
    for package in forbidden:
        (directory / f"{package}.py").write_text("import os; os._exit(1)")
    source = shutil.copytree(installed() / "evalshift_cli", directory / "evalshift_cli")
    for file, old, new in edits:
        replace_in(source / file, old, new)
    install.mark_complete(directory, PIN)
    return directory


@contextmanager
def warm_environment():
    """An environment that reaches the real CLI through `warm_cli`. Jobs queue until it is ready."""
    real, script = installed(), Path(__file__).with_name("warm_cli.py")
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener,
        open_world() as rehearsal,
    ):
        (directory := Path(folder, f"cli-{PIN}")).mkdir()
        shutil.copy(script.with_name("hand_over.py"), directory)
        (directory / "address").write_text(listener.getsockname())
        (directory / "warm.pth").write_text("import hand_over\n")
        install.mark_complete(directory, PIN)
        command = [sys.executable, "-I", "-S", "-u", "-X", "utf8", script, ROOT / "scripts", real]
        variables = machine_environment() | rehearsal.endpoints() | {"HOME": folder}
        with subprocess.Popen(command, env=variables, stdin=listener) as server:
            listener.close()  # If the server ends, jobs fail and do not hang.
            try:
                yield directory
            finally:
                server.kill()


def cache_environment(act, directory):
    """Puts it in the Actions cache, as an earlier job would have."""
    act.cache.mkdir(parents=True)
    with tarfile.open(act.cache / f"evalshift-cli-{install.identity(PIN)}-0", "w") as entry:
        entry.add(directory, directory.name)
