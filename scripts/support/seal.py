"""Checksums a folder, so that one which came back damaged from a cache is known to be."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_SEAL = "seal.json"


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def checksums(directory: Path, known: Mapping[str, int] | None = None) -> dict[str, int]:
    """Of every file, reading only those that are not `known`."""
    found = dict(known or {})
    for folder, _, names in os.walk(directory):
        for path in (os.path.join(folder, name) for name in names):
            relative = path[len(str(directory)) + 1 :]
            if relative not in found and relative != _SEAL:
                with suppress(FileNotFoundError):  # Python writes bytecode under a passing name
                    found[relative] = _checksum(path)
    return found


def seal(directory: Path, identity: str, known: Mapping[str, int] | None = None) -> None:
    files = checksums(directory, known)
    lasting = {name: checksum for name, checksum in files.items() if ".pyc." not in name}
    (directory / _SEAL).write_text(json.dumps({identity: lasting}), encoding="utf-8")


def is_sealed(directory: Path) -> bool:
    return (directory / _SEAL).is_file()


def is_intact(directory: Path, identity: str) -> bool:
    try:
        files = json.loads((directory / _SEAL).read_bytes())[identity]
        return all(_checksum(os.path.join(directory, name)) == files[name] for name in files)
    except (OSError, ValueError, LookupError, TypeError):
        return False
