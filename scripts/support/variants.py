"""Tells apart steps of one job that have the same inputs but measure different things.

Only a retry may replace a step's result. Steps are numbered, because what they differ in can
change on a re-run, and may be a secret.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from support.digest import digest
from support.fields import Fields

# What the runner or launch.sh sets anew, and keys, which do not change what is measured.
_BESIDE_THE_POINT = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|EVALSHIFT_ACTION)_(?!API_BASE).*|LD_LIBRARY_PATH|.*_API_KEY"
)


def claim(records: Path, config: Path) -> int:
    """The number of the step that this one retries, or else the next."""
    given = sorted(item for item in os.environ.items() if not _BESIDE_THE_POINT.fullmatch(item[0]))
    environment = digest(given)
    number = 1
    while earlier := _read(records / str(number)):
        files = earlier["files"].values
        if earlier.raw("environment") == environment and files == _hashes(map(Path, files)):
            return number
        number += 1
    _write(records / str(number), environment, [config])
    return number


def note_files(record: Path, files: Iterable[Path]) -> None:
    """Those that the config names, which are known only once the CLI is there to read it."""
    _write(record, _read(record).raw("environment"), files)


def _hashes(files: Iterable[Path]) -> dict[str, str]:
    hashes = dict.fromkeys(map(str, files), "")
    for name in filter(os.path.isfile, hashes):
        with suppress(OSError), open(name, "rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def _read(record: Path) -> Fields:
    with suppress(OSError, ValueError):
        return Fields(json.loads(record.read_bytes()))
    return Fields(None)


def _write(record: Path, environment: str, files: Iterable[Path]) -> None:
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"environment": environment, "files": _hashes(files)}))
