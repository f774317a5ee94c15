"""CLI environments for tests, installed once per checkout."""

import fcntl
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from dev import ROOT
from dev.stand_ins.world import machine_environment
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import pinned_cli_version

PIN = pinned_cli_version()
# What the helper asks by itself, and what that imports.
LIBRARIES = (
    "yaml",
    "jsonschema",
    "jsonschema_specifications",
    "referencing",
    "rpds",
    "attr",
    "attrs",
    "typing_extensions.py",
)
OLDER_PINS = ("0.14.0",)


def installed(version=PIN):
    directory = ROOT / ".cache" / "cli" / install.identity(version)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not install.is_complete(directory, version):
            shutil.rmtree(directory, ignore_errors=True)
            command = [sys.executable, ROOT / "scripts" / "dev", "install_cli", directory, version]
            subprocess.run(command, check=True, env=machine_environment())
    return directory


@contextmanager
def warm_environment():
    """An environment whose entry point reaches the real CLI through `warm_cli`."""
    real, script = installed(), Path(__file__).with_name("warm_cli.py")
    with tempfile.TemporaryDirectory() as folder:
        address, directory = f"{folder}/socket", Path(folder, f"cli-{PIN}")
        for library in LIBRARIES:
            copy = shutil.copytree if (real / library).is_dir() else shutil.copy
            copy(real / library, directory / library)
        shutil.copy(script, directory)
        (directory / "address").write_text(address)
        metadata = directory / "warm-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: warm\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[console_scripts]\nevalshift = warm_cli:app\n")
        install.mark_complete(directory, PIN)
        command = [sys.executable, "-I", "-S", "-u", "-X", "utf8", script]
        variables = machine_environment() | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": folder}
        with subprocess.Popen(
            [*command, ROOT / "scripts", real, address], env=variables, stdout=subprocess.PIPE
        ) as server:
            try:
                assert b"ready\n" in iter(server.stdout.readline, b"")
                yield directory
            finally:
                server.kill()
