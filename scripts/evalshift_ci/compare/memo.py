"""Values by key, in a file that is only appended to. A damaged line is a miss."""

import json
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

KEPT_SECONDS = 7 * 24 * 3600


class Memo:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, bytes] = {}
        oldest = time.time() - KEPT_SECONDS
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    checksum, entry = line.split(b" ", 1)
                    key, written, _ = entry.split(b" ", 2)
                    if int(checksum) == zlib.crc32(entry) and int(written) > oldest:
                        self._lines[key.decode()] = line

    def __len__(self) -> int:
        return len(self._lines)

    def get(self, key: str) -> Any:
        line = self._lines.get(key)
        return line and json.loads(line.split(b" ", 3)[3])

    def put(self, key: str, value: object) -> None:
        entry = f"{key} {int(time.time())} {json.dumps(value)}\n".encode()
        self._lines[key] = b"%d %b" % (zlib.crc32(entry), entry)
        with suppress(OSError), self.path.open("ab") as file:  # on a full disk, it is asked again
            file.write(self._lines[key])

    def rewrite(self, without: bytes | None = None) -> None:
        """Leaves out what has expired or was damaged, and each line that holds `without`."""
        if without:
            self._lines = {key: line for key, line in self._lines.items() if without not in line}
        self.path.write_bytes(b"".join(self._lines.values()))
