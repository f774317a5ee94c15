"""Hides from the CLI what it wrongly refuses: a byte order mark, and U+2028 in a suite's string."""

import re
import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evalshift_ci import runner

_LINE_BREAKS = re.compile("\x85|\u2028|\u2029".encode())


@contextmanager
def set_aside(suites: Iterable[Path], others: Iterable[Path]) -> Iterator[None]:
    """In place and put back afterwards: a copy's path would not match the baseline's."""
    with ExitStack() as afterwards:
        for file, is_suite in (dict.fromkeys(others, False) | dict.fromkeys(suites, True)).items():
            with suppress(OSError):  # it is still whole, and the CLI will say why it refuses it
                written = file.read_bytes()
                plain = written.removeprefix(BOM_UTF8)
                if is_suite:
                    plain = _LINE_BREAKS.sub(lambda c: b"\\u%04x" % ord(c[0].decode()), plain)
                if plain != written:
                    afterwards.enter_context(_swapped(file.resolve(), plain))
                if written.startswith(BOM_UTF8):
                    runner.annotate(
                        "notice",
                        f"'{file.as_posix()}' is read without its byte order mark. To run the "
                        "CLI on it yourself, save it as UTF-8 without one.",
                    )
        yield


@contextmanager
def _swapped(file: Path, content: bytes) -> Iterator[None]:
    """Swaps whole files, so that a full disk or a cancel cannot leave half a suite."""
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        original, plain = Path(folder, "original"), Path(folder, "plain")
        shutil.copy2(file, original)
        plain.write_bytes(content)
        try:
            plain.replace(file)
            yield
        finally:
            if file.read_bytes() == content:  # on a laptop, it may have been edited since
                original.replace(file)
