"""Builds the CLI's private environment: a plain folder of packages, which can be moved."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.cli.process import Cli
from evalshift_ci.cli.uv import CLI_LOCK, CLI_REQUIREMENT, LOCKS, Uv, fetch_uv, pinned_cli_version
from evalshift_ci.digest import digest
from evalshift_ci.errors import ActionError, Stop
from evalshift_ci.job.lock import locked

IMPORTED_FILES = LOCKS / "cli-imports.txt"
COMPLETE = "complete"
NO_SOLUTION = "No solution found"
MAX_COMPILERS = 8
COMPILE_BATCH = 300
# A quarter of what a cache would have to carry: test suites, a web interface, and the descriptions
# of AWS services that neither serve models or captures nor sign a user in.
NEVER_IMPORTED = ("numpy/**/tests", "scipy/**/tests", "litellm/proxy/_experimental/out")
AWS_SERVICES_IN_USE = ("bedrock", "sagemaker", "s3", "signin", "sso", "sts")
# A fifth of the rest. Another release might use them, so only the locked one goes without.
UNUSED_BY_LOCKED = (
    *(f"scipy/{part}" for part in ("cluster", "datasets", "fftpack", "io", "odr", "signal")),
    "litellm/proxy/swagger",
)
# Optional accelerators: litellm and huggingface_hub each do without theirs.
RUST_BRIDGE = "litellm/rust_bridge/_native.*"
XET_REQUIREMENT = re.compile(r"^hf-xet==.*\n(?:\s+--hash.*\n)*", re.MULTILINE)
# tiktoken names each file by the SHA-1 of its address.
TOKENIZER_FILES = "litellm/litellm_core_utils/tokenizers/" + "[0-9a-f]" * 40
# Raise this when the same lock is to give a different environment.
LAYOUT = 2
# The locked litellm requires a Python below 3.15, and fastuuid has no wheels beyond it.
NEWEST_PYTHON = (3, 14)

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_LIMIT = r"(?:[<>]=?|[=!~]=) *[0-9][A-Za-z0-9.*+!]*"
_REQUIREMENT = re.compile(
    rf"(?P<name>{_NAME})(?:\[{_NAME}(?:, *{_NAME})*\])? *(?:{_LIMIT}(?: *, *{_LIMIT})*)?"
)
_ARCHIVE = re.compile(r".*\.(whl|zip|tar|t[gbxl]z|gz|bz2|xz|lz|lzma|zst)", re.IGNORECASE)


def check_python(version: str, is_local: bool = False) -> None:
    """Stops where the lock has no wheels. Another `version` of the CLI may find its own."""
    if version != pinned_cli_version():
        return
    newest = ".".join(map(str, NEWEST_PYTHON))
    if sysconfig.get_platform() == "win-arm64":
        raise Stop(
            f"evalshift {version} needs packages that have no wheels for Windows on ARM",
            "Run this job on Linux, on macOS, or on Windows for x64.",
        )
    if sys.implementation.name != "cpython":
        found = sys.implementation.name
    elif sysconfig.get_config_var("Py_GIL_DISABLED"):
        found = "a free-threaded Python"
    elif sys.version_info[:2] > NEWEST_PYTHON:
        found = f"Python {sys.version_info[0]}.{sys.version_info[1]}"
    else:
        return
    in_job = f"Remove 'python-version', or set it to {newest}. A container needs that python3."
    here = f"Use that Python, as uv tool install --python {newest} does."
    raise Stop(
        f"evalshift {version} cannot be installed on {found}: it needs CPython {newest}",
        here if is_local else in_job,
    )


def check_extras(extras: Sequence[str]) -> None:
    """Only names from the index: an option, a path or a URL would get round the install's rules."""
    for position, extra in enumerate(extras, 1):
        match = _REQUIREMENT.fullmatch(extra)
        if not match or _ARCHIVE.fullmatch(match["name"]):
            raise Stop(  # by position, because a URL can hold a password
                f"entry {position} of 'extra-packages' is not the name of a package",
                "Write each as google-auth or google-auth==2.40.0, with no option, path or URL.",
            )


def identity(version: str, extras: Sequence[str] = ()) -> str:
    """Names an environment by all that would make it unusable elsewhere."""
    python = sys.implementation.cache_tag, sysconfig.get_config_var("EXT_SUFFIX")
    system = sysconfig.get_platform(), platform.libc_ver(), platform.mac_ver()[0]
    contents = CLI_LOCK.read_text(encoding="utf-8"), sorted(set(extras)), LAYOUT
    return f"{version}-{digest([contents, python, system])}"


def _inventory(directory: Path, version: str, extras: Sequence[str]) -> str:
    """Tells a whole environment from one that a cache unpacked in part. Archives have checksums."""
    sizes = [
        os.path.getsize(os.path.join(folder, name))
        for folder, _, names in os.walk(directory)
        if not folder.endswith("__pycache__")
        for name in names
        if name != COMPLETE
    ]
    return f"{identity(version, extras)} {len(sizes)} {sum(sizes)}"


def mark_complete(directory: Path, version: str, extras: Sequence[str] = ()) -> None:
    (directory / COMPLETE).write_text(_inventory(directory, version, extras), encoding="utf-8")


def is_complete(directory: Path, version: str, extras: Sequence[str] = ()) -> bool:
    try:
        return (directory / COMPLETE).read_bytes() == _inventory(
            directory, version, extras
        ).encode()
    except OSError:
        return False


def _uv_folder(directory: Path) -> Path:
    """Beside the environment, so that uv links files where it would otherwise copy them."""
    return directory.with_name(f"{directory.name}.uv")


def remove_uv(directory: Path) -> None:
    shutil.rmtree(_uv_folder(directory), ignore_errors=True)


def install(
    directory: Path, version: str, variables: Mapping[str, str], extras: Sequence[str] = ()
) -> None:
    check_extras(extras)
    runner.log(f"Installing {', '.join([f'evalshift {version}', *extras])}")
    shutil.rmtree(directory, ignore_errors=True)
    remove_uv(directory)
    uv = fetch_uv(_uv_folder(directory), variables)
    target = f"--target={directory.resolve()}"
    lock = CLI_LOCK.read_text(encoding="utf-8")
    requirement = f"evalshift=={version}"
    limits = f"{requirement}\n{CLI_REQUIREMENT.sub('', lock)}"
    within_lock = ["--constraints", _hand_to(uv, "limits.txt", limits)]
    if version == pinned_cli_version():
        wanted = _hand_to(uv, "wanted.txt", XET_REQUIREMENT.sub("", lock))
        uv.pip("install", target, "--require-hashes", "--no-deps", "-r", wanted)
        # Before the CLI starts, so that the first job runs the same code as later ones.
        for file in directory.glob(RUST_BRIDGE):
            file.unlink()
    elif not _resolves(uv, target, requirement, *within_lock):
        _install_unlocked(uv, target, requirement)
        within_lock = [requirement]
    if extras:
        _install_extras(uv, target, *within_lock, *extras)
    repair_tokenizers(directory)


def _hand_to(uv: Uv, name: str, text: str) -> str:
    """Returns a bare name, because uv splits the value of `--constraints` at spaces."""
    (uv.folder / name).write_text(text, encoding="utf-8")
    return name


def _install_unlocked(uv: Uv, target: str, requirement: str) -> None:
    if not _resolves(uv, target, requirement):
        raise ActionError(
            f"the package index has no {requirement} with wheels for Python "
            f"{platform.python_version()}",
            "Check 'evalshift-version', and leave 'python-version' out.",
        )
    runner.annotate(
        "notice",
        f"{requirement} does not fit the locked dependencies, so it resolved its own; "
        "they are not checked against the lock's hashes",
    )


def _install_extras(uv: Uv, *arguments: str) -> None:
    try:
        uv.pip("install", *arguments)
    except ActionError as error:
        if NO_SOLUTION not in error.evidence:
            raise
        raise ActionError(
            "'extra-packages' has no wheels that fit this Python and the CLI's dependencies",
            "Check each name, and loosen or remove its version.",
            error.evidence,
        ) from error


def repair_tokenizers(directory: Path) -> None:
    """In litellm's Windows wheel they have CRLF, so tiktoken would delete and download them."""
    for file in directory.glob(TOKENIZER_FILES):
        content = file.read_bytes()
        if b"\r\n" in content:
            file.write_bytes(content.replace(b"\r\n", b"\n"))


def _resolves(uv: Uv, *arguments: str) -> bool:
    """Installs, unless the versions conflict. A bad hash or a network fault is an error."""
    try:
        uv.pip("install", *arguments)
    except ActionError as error:
        if NO_SOLUTION not in error.evidence:
            raise
        return False
    return True


def _start_compilers(directory: Path) -> list[subprocess.Popen[bytes]]:
    """Compiles the files that the CLI imports, ahead of it, on the other cores.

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


def _unused_folders(directory: Path, version: str) -> Iterator[Path]:
    for pattern in NEVER_IMPORTED + (UNUSED_BY_LOCKED if version == pinned_cli_version() else ()):
        yield from directory.glob(pattern)
    for service in directory.glob("botocore/data/*"):
        if service.is_dir() and not service.name.startswith(AWS_SERVICES_IN_USE):
            yield service


@contextmanager
def finishing(
    directory: Path,
    version: str,
    extras: Sequence[str] = (),
    lock: ExitStack | None = None,
    will_be_saved: bool = True,
) -> Iterator[None]:
    """Compiles and trims a new environment while the caller is using it, then closes `lock`.

    Only an environment that goes into a cache is worth waiting for until all of it is compiled.
    """
    compilers, is_over = _start_compilers(directory), threading.Event()

    def finish() -> None:
        with lock or ExitStack():
            for compiler in compilers:
                compiler.wait()
            for folder in list(_unused_folders(directory, version)):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # An environment that is not marked is only not cached.
                if not is_over.is_set():
                    mark_complete(directory, version, extras)
                    runner.set_outputs({"built-cli": "true"})
        # No job waits for this: the runner empties its temporary folder of what is left.
        threading.Thread(target=remove_uv, args=(directory,), daemon=True).start()

    finisher = threading.Thread(target=finish, daemon=True)
    finisher.start()
    try:
        yield
        for compiler in () if will_be_saved else compilers:
            compiler.kill()
        finisher.join()
    finally:
        is_over.set()
        for compiler in compilers:
            compiler.kill()


def start_cli(
    cli: Cli,
    version: str,
    variables: Mapping[str, str],
    afterwards: ExitStack,
    extras: Sequence[str] = (),
    will_be_saved: bool = True,
) -> None:
    """Takes the environment that a cache restored, or else builds one."""
    with ExitStack() as lock:
        lock.enter_context(locked(cli.directory, "another command's install"))
        if (cli.directory / COMPLETE).is_file():
            cli.start()  # Its import takes longer than the check beside it.
        if not is_complete(cli.directory, version, extras):
            cli.stop()
            install(cli.directory, version, variables, extras)
            finish = finishing(cli.directory, version, extras, lock.pop_all(), will_be_saved)
            afterwards.enter_context(finish)
            cli.start()
