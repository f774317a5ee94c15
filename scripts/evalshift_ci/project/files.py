"""Reads one side's files as text or data, within the limits, and says what is wrong with one."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

MAX_FILE_BYTES = 100 << 20
MAX_DOCUMENT_BYTES = 10 << 20  # for what is parsed in one piece: a YAML or JSON file, or a line
MAX_DEPTH = 100
MAX_EXAMPLES = 100_000
YAML_SUFFIXES = (".yaml", ".yml")

_LFS_POINTER = b"version https://git-lfs"


class Mistake(Exception):
    """What is wrong in a file and how to mend it, in words that quote no input or prompt."""

    def __init__(self, what: str, fix: str = "Correct it.") -> None:
        super().__init__(what, fix)
        self.what, self.fix = what, fix

    def at(self, place: str) -> Mistake:
        return Mistake(f"{place}: {self.what}", self.fix)


@contextmanager
def noting(mistakes: list[Mistake], place: str = "") -> Iterator[None]:
    """Collects a mistake, so that one job can report them all."""
    try:
        yield
    except Mistake as mistake:
        mistakes.append(mistake.at(place) if place else mistake)


def too_large(path: Path, limit: int, line: int = 0) -> Mistake:
    place = f"'{path.as_posix()}', line {line}," if line else f"'{path.as_posix()}'"
    fix = f"Split it. A suite in JSON lines may have {MAX_FILE_BYTES >> 20} MB."
    return Mistake(f"{place} is over the limit of {limit >> 20} MB", fix)


def repeated_key(key: str) -> Mistake:
    what = f"it repeats the key '{key}', which turns off what the first says"
    return Mistake(what, "Merge the two into one.")


class Files(Protocol):
    """The workspace or the base. Both take a path as the workspace has it."""

    def read(self, path: Path) -> bytes | None: ...

    def real(self, path: Path) -> Path:
        """The path with its links followed."""

    def missing_from_workspace(self) -> Sequence[Path]: ...


class Workspace:
    def read(self, path: Path) -> bytes | None:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise too_large(path, MAX_FILE_BYTES)
            return path.read_bytes() if path.is_file() else None
        except OSError, ValueError:
            return None

    def real(self, path: Path) -> Path:
        return Path(os.path.relpath(os.path.realpath(path)))

    def missing_from_workspace(self) -> Sequence[Path]:
        return ()


@dataclass(frozen=True)
class Reader:
    """`read_yaml` is `yaml_reader.read`, which runs in the CLI's process."""

    files: Files
    read_yaml: Callable[[str, bool], dict[str, Any]]
    advice: Callable[[], str] = str  # for a missing file that the checkout may have left out

    def text(self, path: Path) -> str:
        content, name = self.files.read(path), f"'{path.as_posix()}'"
        if content is None:
            usual = "Paths in the config start from the config's folder."
            raise Mistake(f"{name} is missing", self.advice() or usual)
        if content.startswith(_LFS_POINTER):
            raise Mistake(f"{name} is a Git LFS pointer", "Give actions/checkout lfs: true.")
        # UTF-16 with no byte order mark would decode, with a zero byte beside each letter.
        if b"\0" not in content:
            with suppress(UnicodeDecodeError):
                return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        raise Mistake(f"{name} is not UTF-8 text", "Save it as UTF-8.")

    def yaml(self, path: Path, text: str, is_config: bool = False) -> tuple[Any, list[int]]:
        """The value, and for a list the line of each item."""
        if len(text) > MAX_DOCUMENT_BYTES:
            raise too_large(path, MAX_DOCUMENT_BYTES)
        read = self.read_yaml(text, not is_config)
        if "mistake" in read:
            line = f", line {read['line']}" if read["line"] else ""
            raise Mistake(f"'{path.as_posix()}'{line}: {read['mistake']}", read["fix"])
        return read["value"], read["lines"]


def parse_json(path: Path, text: str, line: int = 0) -> Any:
    """`line` is the text's number, if it is one line of its file."""
    name = f"'{path.as_posix()}'"
    place = f"{name}, line {line}" if line else name
    if len(text) > MAX_DOCUMENT_BYTES:
        raise too_large(path, MAX_DOCUMENT_BYTES, line)
    try:
        value = _DECODER.decode(text)
        if text.count("{") + text.count("[") <= MAX_DEPTH or not _is_too_deep(value):
            return value
    except json.JSONDecodeError as error:
        what = f"{name}, line {line or error.lineno}: not valid JSON at column {error.colno}"
        fix = "JSON has double quotes, no comments, and no comma before a closing bracket."
        raise Mistake(f"{what}: {error.msg.removesuffix(' at')}", fix) from None
    except Mistake as mistake:
        raise mistake.at(place) from None
    except ValueError:
        raise Mistake(f"{place}: a number is too long", "Put it in quotes.") from None
    except RecursionError:
        pass
    raise Mistake(f"{place}: nested over the limit of {MAX_DEPTH} levels", "Flatten it.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = (item for item in level if isinstance(item, dict | list))
        level = [inner for it in holders for inner in (it.values() if isinstance(it, dict) else it)]
    return bool(level)
