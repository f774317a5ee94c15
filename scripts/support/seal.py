"""Checksums a folder, so that one which came back damaged from a cache is known to be."""

import json
import os
import zlib
from pathlib import Path

_SEAL = "seal.json"


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def seal(directory: Path, identity: str) -> None:
    start = len(str(directory)) + 1
    paths = (
        os.path.join(folder, name) for folder, _, names in os.walk(directory) for name in names
    )
    files = {path[start:]: _checksum(path) for path in paths if path[start:] != _SEAL}
    (directory / _SEAL).write_text(json.dumps({identity: files}), encoding="utf-8")


def is_sealed(directory: Path) -> bool:
    return (directory / _SEAL).is_file()


def is_intact(directory: Path, identity: str) -> bool:
    try:
        files = json.loads((directory / _SEAL).read_bytes())[identity]
        return all(_checksum(os.path.join(directory, name)) == files[name] for name in files)
    except (OSError, ValueError, LookupError, TypeError):
        return False
