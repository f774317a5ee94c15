"""Hides the byte order marks that Windows editors write, which the CLI refuses."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support import runner


@contextmanager
def set_aside(files: Iterable[Path]) -> Iterator[None]:
    """In place and put back afterwards: a copy's path would not match the baseline's."""
    with ExitStack() as afterwards:
        for file in files:
            with suppress(OSError):  # the CLI will name a file that it cannot use
                if _is_marked(file):
                    original = file.read_bytes()
                    file.write_bytes(original.removeprefix(BOM_UTF8))
                    afterwards.callback(file.write_bytes, original)
                    runner.annotate(
                        "notice",
                        f"'{file.as_posix()}' is read without its byte order mark. To run the "
                        "CLI on it yourself, save it as UTF-8 without one.",
                    )
        yield


def _is_marked(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(BOM_UTF8)) == BOM_UTF8
