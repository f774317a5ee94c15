"""Builds the CLI's private environment: a plain folder of packages, which can be moved."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.cli.process import Cli
from evalshift_ci.cli.uv import CLI_LOCK, CLI_REQUIREMENT, LOCKS, Uv, fetch_uv, pinned_cli_version
from evalshift_ci.digest import digest
from evalshift_ci.errors import ActionError

IMPORTED_FILES = LOCKS / "cli-imports.txt"
COMPLETE = "complete"
MAX_COMPILERS = 8
COMPILE_BATCH = 300
# A quarter of what a cache would have to carry: test suites, a web interface, and the descriptions
# of AWS services that neither serve models or captures nor sign a user in.
NEVER_IMPORTED = ("numpy/**/tests", "scipy/**/tests", "litellm/proxy/_experimental/out")
AWS_SERVICES_IN_USE = ("bedrock", "sagemaker", "s3", "signin", "sso", "sts")


def identity(version: str) -> str:
    """Names an environment by all that would make it unusable elsewhere."""
    python = sys.implementation.cache_tag, sysconfig.get_config_var("EXT_SUFFIX")
    system = sysconfig.get_platform(), platform.libc_ver(), platform.mac_ver()[0]
    return f"{version}-{digest([CLI_LOCK.read_text(encoding='utf-8'), python, system])}"


def _inventory(directory: Path, version: str) -> str:
    """Tells a whole environment from one that a cache unpacked in part. Archives have checksums."""
    sizes = [
        os.path.getsize(os.path.join(folder, name))
        for folder, _, names in os.walk(directory)
        if not folder.endswith("__pycache__")
        for name in names
        if name != COMPLETE
    ]
    return f"{identity(version)} {len(sizes)} {sum(sizes)}"


def mark_complete(directory: Path, version: str) -> None:
    (directory / COMPLETE).write_text(_inventory(directory, version), encoding="utf-8")


def is_complete(directory: Path, version: str) -> bool:
    try:
        return (directory / COMPLETE).read_bytes() == _inventory(directory, version).encode()
    except OSError:
        return False


def _uv_folder(directory: Path) -> Path:
    """Beside the environment, so that uv links files where it would otherwise copy them."""
    return directory.with_name(f"{directory.name}.uv")


def remove_uv(directory: Path) -> None:
    shutil.rmtree(_uv_folder(directory), ignore_errors=True)


def install(directory: Path, version: str, variables: Mapping[str, str]) -> None:
    runner.log(f"Installing evalshift {version}")
    shutil.rmtree(directory, ignore_errors=True)
    remove_uv(directory)
    uv = fetch_uv(_uv_folder(directory), variables)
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


def _start_compilers(directory: Path) -> list["subprocess.Popen[bytes]"]:
    """Compiles the third of the files that the CLI imports, ahead of it, on the other cores.

    Each batch goes backwards. An import that has caught up then meets the compilers once, where
    it would otherwise compile every file beside them.
    """
    in_order = IMPORTED_FILES.read_text(encoding="utf-8").splitlines(keepends=True)
    batches = (
        in_order[start : start + COMPILE_BATCH] for start in range(0, len(in_order), COMPILE_BATCH)
    )
    files = [file for batch in batches for file in reversed(batch)]
    count = min(max((os.cpu_count() or 1) - 1, 1), MAX_COMPILERS)
    command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-i", "-"]
    command += ["--invalidation-mode", "timestamp"]  # the one mode that skips what is compiled
    compilers = []
    for share in (files[first::count] for first in range(count)):
        with tempfile.TemporaryFile("w+", encoding="utf-8") as listing:
            listing.writelines(share)
            listing.seek(0)
            compilers.append(
                subprocess.Popen(command, cwd=directory, stdin=listing, stderr=subprocess.DEVNULL)
            )
    return compilers


def _unused_folders(directory: Path) -> Iterator[Path]:
    for pattern in NEVER_IMPORTED:
        yield from directory.glob(pattern)
    for service in directory.glob("botocore/data/*"):
        if service.is_dir() and not service.name.startswith(AWS_SERVICES_IN_USE):
            yield service


@contextmanager
def finishing(directory: Path, version: str) -> Iterator[None]:
    """Compiles and trims a new environment while the caller is already using it."""
    compilers = _start_compilers(directory)

    def finish() -> None:
        for compiler in compilers:
            compiler.wait()
        for folder in list(_unused_folders(directory)):
            shutil.rmtree(folder, ignore_errors=True)
        # No job waits for this: the runner empties its temporary folder of what is left.
        threading.Thread(target=remove_uv, args=(directory,), daemon=True).start()

    finisher = threading.Thread(target=finish, daemon=True)
    finisher.start()
    try:
        yield
        finisher.join()
        with suppress(OSError):  # an environment that is not marked is only not cached
            mark_complete(directory, version)
            runner.set_outputs({"built-cli": "true"})
    finally:
        for compiler in compilers:
            compiler.kill()


def start_cli(cli: Cli, version: str, variables: Mapping[str, str], afterwards: ExitStack) -> None:
    """Starts the CLI from the environment that a cache restored, or else from a new one."""
    if (cli.directory / COMPLETE).is_file():
        cli.start()  # its import takes longer than the check beside it
    if not is_complete(cli.directory, version):
        cli.stop()
        install(cli.directory, version, variables)
        afterwards.enter_context(finishing(cli.directory, version))
        cli.start()
