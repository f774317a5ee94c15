"""Moves the CLI pin: its lock, each place that states it, the docs and the action's patch version.

It runs none of the CLI's code, so it is safe beside a token that can write. What needs that
code comes afterwards: `cli_contract.sh`, and `scripts/dev update_locks imports`.
"""

import argparse
import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zlib
from pathlib import Path

from dev import ROOT, build_docs, update_locks
from evalshift_ci import runner
from evalshift_ci.cli.install import IMPORTED_FILES
from evalshift_ci.cli.uv import CLI_LOCK
from evalshift_ci.errors import ActionError
from evalshift_ci.fields import Fields
from evalshift_ci.job.manifest import read_manifest
from evalshift_ci.redaction import redact

PYPROJECT = ROOT / "pyproject.toml"
# The ways to state the pin. The changelog and the tests name other releases on purpose.
PIN_SITES = re.compile(
    r"""(\bevalshift==|evalshift-version: ["']?v?|\| `evalshift-version` \| `"""
    r"""|evalshift-version:\n(?: {4}.*\n)*? {4}default: ["']?)(\d+(?:\.\w+)+)"""
)
PIN_FILES = ("action.yml", "README.md", "DOCS.md", "examples/**/*.y*ml", ".github/**/*.yml")
MAX_IMPORTS_BYTES = 2 << 20

_FINAL_RELEASE = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?(?:\.post(\d+))?", re.ASCII)
_MODULE_FILES = re.compile(rb"(?:(?:\w[\w-]*/)*\w[\w-]*\.py\n)+")


def default_of(name: str) -> str:
    return read_manifest()["inputs"][name]["default"]


def pin_files() -> list[Path]:
    return [path for pattern in PIN_FILES for path in sorted(ROOT.glob(pattern))]


def rank(version: str) -> tuple[int, ...]:
    found = _FINAL_RELEASE.fullmatch(version)
    if not found:
        raise ActionError(
            f"{version!r} is not a final release's version",
            f"Write it as in {default_of('evalshift-version')}, or leave it out for the newest.",
        )
    return tuple(map(int, found.groups("0")))


def _dry_install(requirement: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Wheels only, as reading a source archive's metadata would run its code."""
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", "--disable-pip-version-check", "--report=-", *options]
    with tempfile.TemporaryDirectory() as unused:
        command += ["--target", unused, requirement]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def look_up(version: str) -> Fields:
    """The metadata of that release, or of the newest, whichever Python it asks for."""
    requirement = f"evalshift=={version}" if version else "evalshift"
    done = _dry_install(requirement, "--ignore-requires-python")
    if done.returncode:
        raise ActionError(
            f"pip found no wheel for {requirement}",
            "Check the version, and that pip reaches its index. A new release can take minutes.",
            redact(done.stderr.strip()),
        )
    return Fields(json.loads(done.stdout)).objects("install")[0]["metadata"]


def check_python(release: Fields) -> None:
    version, python = release.raw("version"), default_of("python-version")
    done = _dry_install(f"evalshift=={version}", f"--python-version={python}")
    if done.returncode:
        raise ActionError(
            f"evalshift {version} requires Python {release.raw('requires_python')}, and pip "
            f"cannot install it on {python}",
            "Raise the default of 'python-version' and .python-version by hand, then bump again.",
            redact(done.stderr.strip()),
        )


def choose(asked: str, pin: str, allow_downgrade: bool) -> str:
    """The version to move to, or nothing when the pin should stay."""
    if asked:
        rank(asked)  # before pip sees it
    release = look_up(asked)
    version = release.raw("version")
    if rank(version) == rank(pin):
        runner.log(f"The pin is {pin} already.")
        return ""
    if rank(version) < rank(pin) and not (asked and allow_downgrade):
        runner.log(f"Keeping {pin}. To go back, name {version} and add --allow-downgrade.")
        return ""
    check_python(release)
    return version


def pack_imports() -> str:
    return base64.b64encode(zlib.compress(IMPORTED_FILES.read_bytes())).decode()


def unpack_imports(packed: str) -> bytes:
    """This comes from a job that ran the new CLI, so only names of module files get through."""
    inflater = zlib.decompressobj()
    try:
        listing = inflater.decompress(base64.b64decode(packed, validate=True), MAX_IMPORTS_BYTES)
    except ValueError, zlib.error:
        listing = b""
    if not (inflater.eof and _MODULE_FILES.fullmatch(listing)):
        raise ActionError(
            "the list of imports is not a packed list of relative .py paths",
            "Run scripts/dev update_locks imports on the new pin, and see what it wrote.",
        )
    return listing


def write_lock(version: str, expected_digest: str | None) -> str:
    before = CLI_LOCK.read_bytes()
    update_locks.update(["cli"], version)
    digest = hashlib.sha256(CLI_LOCK.read_bytes()).hexdigest()
    if expected_digest not in (None, digest):
        CLI_LOCK.write_bytes(before)
        raise ActionError(
            "the lock is not the one that the first job resolved",
            "A dependency was published meanwhile. Run the whole workflow again.",
        )
    return digest


def _rewrite(path: Path, pattern: re.Pattern[str], replacement: str) -> None:
    text = pattern.sub(replacement, path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8", newline="\n")


def raise_patch_version() -> str:
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    series, _, patch = project["version"].rpartition(".")
    raised = f"{series}.{int(patch) + 1}"
    _rewrite(PYPROJECT, re.compile(r'^version = ".*"', re.MULTILINE), f'version = "{raised}"')
    return raised


def bump(asked: str, allow_downgrade: bool, lock: str | None, packed_imports: str | None) -> None:
    imports = None if packed_imports is None else unpack_imports(packed_imports)
    old = default_of("evalshift-version")
    new = choose(asked.strip().removeprefix("v"), old, allow_downgrade)
    if not new:
        return
    digest = write_lock(new, lock)
    for path in pin_files():
        _rewrite(path, PIN_SITES, rf"\g<1>{new}")
    if imports:
        IMPORTED_FILES.write_bytes(imports)
    action_version = raise_patch_version()
    build_docs.main()
    runner.set_outputs({"old": old, "new": new, "lock": digest})
    runner.log(f"Moved the pin from {old} to {new}. The action is now {action_version}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default="", help="the newest if left out")
    parser.add_argument("--allow-downgrade", action="store_true", help="accept an older VERSION")
    jobs = parser.add_argument_group("for workflows, whose jobs share no files")
    jobs.add_argument("--lock", metavar="SHA256", help="fail unless the new lock has this digest")
    jobs.add_argument("--pack-imports", action="store_true", help="only output cli-imports.txt")
    jobs.add_argument("--imports", metavar="PACKED", help="write that output to cli-imports.txt")
    arguments = parser.parse_args()
    runner.connect(os.environ)
    try:
        if arguments.pack_imports:
            runner.set_outputs({"imports": pack_imports()})
        else:
            bump(arguments.version, arguments.allow_downgrade, arguments.lock, arguments.imports)
    except ActionError as error:
        runner.annotate("error", error.explanation)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
