"""Hides the byte order marks that Windows editors write, which the CLI refuses."""

import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evalshift_ci import runner


@contextmanager
def set_aside(files: Iterable[Path]) -> Iterator[None]:
    """In place and put back afterwards: a copy's path would not match the baseline's."""
    with ExitStack() as afterwards:
        for file in files:
            with suppress(OSError):  # it is still whole, and the CLI will say why it refuses it
                if _is_marked(file):
                    afterwards.enter_context(_unmarked(file.resolve()))
                    runner.annotate(
                        "notice",
                        f"'{file.as_posix()}' is read without its byte order mark. To run the "
                        "CLI on it yourself, save it as UTF-8 without one.",
                    )
        yield


@contextmanager
def _unmarked(file: Path) -> Iterator[None]:
    """Swaps whole files, so that a full disk or a cancel cannot leave half a suite."""
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        original, plain = Path(folder, "original"), Path(folder, "plain")
        shutil.copy2(file, original)
        plain.write_bytes(file.read_bytes().removeprefix(BOM_UTF8))
        try:
            plain.replace(file)
            yield
        finally:
            original.replace(file)


def _is_marked(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(BOM_UTF8)) == BOM_UTF8
