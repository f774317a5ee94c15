"""Keeps two commands on one machine from writing the same folder at once."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalshift_ci import runner

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def locked(folder: Path, holder: str) -> Iterator[None]:
    """The system frees the lock when its process ends, however it ends."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.busy").open("ab") as file:
        is_announced = False
        while True:
            try:
                _take(file.fileno())
                break
            except BlockingIOError, PermissionError:
                if not is_announced:
                    runner.log(f"Waiting for {holder}")
                is_announced = True
                time.sleep(0.1)
        yield
