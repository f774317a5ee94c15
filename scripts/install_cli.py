"""Builds the CLI's private environment: a plain folder of packages, which can be moved.

Usage: install_cli.py DIRECTORY [VERSION]
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import runner
from support.context import digest
from support.results import ActionError
from support.seal import seal
from support.uv import CLI_LOCK, CLI_REQUIREMENT, LOCKS, Uv, fetch_uv, pinned_cli_version

IMPORTED_FILES = LOCKS / "cli-imports.txt"
MAX_COMPILERS = 8


def identity(version: str) -> str:
    """Names an environment by all that would make it unusable elsewhere."""
    python = sys.implementation.cache_tag, sysconfig.get_config_var("EXT_SUFFIX")
    system = sysconfig.get_platform(), platform.libc_ver(), platform.mac_ver()[0]
    return f"{version}-{digest([CLI_LOCK.read_text(encoding='utf-8'), python, system])}"


def install(directory: Path, version: str) -> None:
    runner.log(f"Installing evalshift {version}")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that uv links files where it would otherwise copy them.
    with tempfile.TemporaryDirectory(dir=directory.parent, ignore_cleanup_errors=True) as work:
        uv = fetch_uv(Path(work))
        target = f"--target={directory.resolve()}"
        if version == pinned_cli_version():
            uv.pip("install", target, "--require-hashes", "--no-deps", "-r", CLI_LOCK)
        else:
            _install_other_version(uv, target, version)


def _install_other_version(uv: Uv, target: str, version: str) -> None:
    requirement = f"evalshift=={version}"
    dependencies = uv.program.with_name("dependencies.txt")
    lock = CLI_LOCK.read_text(encoding="utf-8")
    dependencies.write_text(CLI_REQUIREMENT.sub("", lock), encoding="utf-8")
    # A bare name, because uv splits this option's value at spaces.
    if _resolves(uv, target, requirement, "--constraints", dependencies.name):
        return
    if not _resolves(uv, target, requirement):
        raise ActionError(
            f"the package index has no {requirement} with wheels for Python "
            f"{platform.python_version()}",
            "Check 'evalshift-version', and that 'python-version' is one that release supports.",
        )
    runner.annotate(
        "notice",
        f"{requirement} does not fit the locked dependencies, so it resolved its own; "
        "they are not checked against the lock's hashes",
    )


def _resolves(uv: Uv, *arguments: str) -> bool:
    """Installs, unless the versions conflict. A bad hash or a network fault is an error."""
    try:
        uv.pip("install", *arguments)
    except ActionError as error:
        if "No solution found" not in error.evidence:
            raise
        return False
    return True


@contextmanager
def compiling(directory: Path) -> Iterator[None]:
    """Compiles the files that the CLI imports, in its order, while it starts.

    They are a third of the environment. Their bytecode ignores timestamps, which a cache may move.
    """
    files = IMPORTED_FILES.read_text(encoding="utf-8").splitlines(keepends=True)
    count = min(os.cpu_count() or 1, MAX_COMPILERS)
    command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-i", "-"]
    command += ["--invalidation-mode", "unchecked-hash"]
    compilers = []
    try:
        for index in range(count):
            with tempfile.TemporaryFile("w+", encoding="utf-8") as share:
                share.writelines(files[index::count])
                share.seek(0)
                compilers.append(
                    subprocess.Popen(command, cwd=directory, stdin=share, stderr=subprocess.DEVNULL)
                )
        yield
        for compiler in compilers:
            compiler.wait()
    finally:
        for compiler in compilers:
            compiler.kill()
            compiler.wait()


def main(directory: str, version: str = "") -> int:
    version = version or pinned_cli_version()
    if os.path.exists(directory) and os.listdir(directory):
        print(f"error: {directory} is not empty; name a new folder", file=sys.stderr)
        return 1
    try:
        install(Path(directory), version)
    except ActionError as error:
        runner.log(f"error: {error.cause}\n{error.evidence}\n{error.fix}")
        return 1
    with compiling(Path(directory)):
        runner.log("Compiling")
    seal(Path(directory), identity(version))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
