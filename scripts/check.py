"""Sets up the locked tools in .cache/, then runs every check. Arguments go to pytest."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dev import ROOT
from evalshift_ci.cli.install import check_python
from evalshift_ci.cli.uv import fetch_uv, pinned_cli_version
from evalshift_ci.errors import ActionError

TOOLS_LOCK = ROOT / "scripts" / "dev" / "locks" / "tools.txt"


def tools_folder() -> Path:
    """The folder of programs in an environment made from the lock."""
    setup = TOOLS_LOCK.read_bytes() + f"{sys.version}{sys.base_prefix}{ROOT}".encode()
    environment = ROOT / ".cache" / f"tools-{hashlib.sha256(setup).hexdigest()[:12]}"
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    if not (environment / "complete").exists():
        print("Installing the locked tools", flush=True)
        shutil.rmtree(environment, ignore_errors=True)
        with tempfile.TemporaryDirectory() as work:
            uv = fetch_uv(Path(work), os.environ)
            uv.run("venv", environment)
            uv.pip("install", "--python", environment, "--require-hashes", "-r", TOOLS_LOCK)
        (environment / "complete").touch()
    return programs


def main(pytest_arguments: list[str]) -> int:
    try:
        check_python(pinned_cli_version(), is_local=True)
        os.environ["PATH"] = f"{tools_folder()}{os.pathsep}{os.environ['PATH']}"
    except ActionError as error:
        print(f"error: {error.explanation}", file=sys.stderr)
        return 1
    # Each of the tests' many processes would otherwise compile the tools and the helper anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    checks = [
        ["ruff", "check", "--quiet"],
        ["ruff", "format", "--check", "--quiet"],
        ["mypy"],
        # One more than the cores, as tests also wait on servers.
        ["pytest", f"--numprocesses={min((os.cpu_count() or 1) + 1, 4)}", *pytest_arguments],
    ]
    failed = []
    for name, *arguments in checks:
        print(f"$ {name} {' '.join(arguments)}", flush=True)
        if subprocess.run(
            [shutil.which(name) or name, *arguments], cwd=ROOT, check=False
        ).returncode:
            failed.append(name)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
