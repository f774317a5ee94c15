"""Reads one side's files as text or data, within the limits, and says what is wrong with one."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

MAX_FILE_BYTES = 100 << 20
MAX_YAML_BYTES = 10 << 20
MAX_DEPTH = 100
YAML_SUFFIXES = (".yaml", ".yml")

_LFS_POINTER = b"version https://git-lfs"


class Mistake(Exception):
    """What is wrong in a file and how to mend it, in words that quote no input or prompt."""

    def __init__(self, what: str, fix: str = "Correct it.") -> None:
        super().__init__(what)
        self.what, self.fix = what, fix

    def at(self, place: str) -> "Mistake":
        return Mistake(f"{place}: {self.what}", self.fix)


@contextmanager
def noting(mistakes: list[Mistake], place: str = "") -> Iterator[None]:
    """Collects a mistake, so that one job can report them all."""
    try:
        yield
    except Mistake as mistake:
        mistakes.append(mistake.at(place) if place else mistake)


def too_large(path: Path, limit: int) -> Mistake:
    fix = "Split it. A large suite is best kept as JSON lines."
    return Mistake(f"'{path.as_posix()}' is over the limit of {limit >> 20} MB", fix)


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
        except (OSError, ValueError):
            return None

    def real(self, path: Path) -> Path:
        return Path(os.path.relpath(os.path.realpath(path)))

    def missing_from_workspace(self) -> Sequence[Path]:
        return ()


@dataclass(frozen=True)
class Reader:
    """`read_yaml` takes a text and whether it is a suite. It is PyYAML, in the CLI's process."""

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
        try:
            return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            raise Mistake(f"{name} is not UTF-8", "Save it as UTF-8.") from None

    def yaml(self, path: Path, text: str, is_suite: bool = False) -> tuple[Any, list[int]]:
        """The value, and for a list the line of each item."""
        if len(text) > MAX_YAML_BYTES:
            raise too_large(path, MAX_YAML_BYTES)
        read = self.read_yaml(text, is_suite)
        if "mistake" in read:
            line = f", line {read['line']}" if read["line"] else ""
            raise Mistake(f"'{path.as_posix()}'{line}: {read['mistake']}", read["fix"])
        return read["value"], read["lines"]


def parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        value = json.loads(text)
        if text.count("{") + text.count("[") <= MAX_DEPTH or not _is_too_deep(value):
            return value
    except json.JSONDecodeError as error:
        place = f"'{path.as_posix()}', line {first_line + error.lineno - 1}"
        raise Mistake(f"{place}: not valid JSON at column {error.colno}: {error.msg}") from None
    except ValueError:
        raise Mistake(f"'{path.as_posix()}', line {first_line}: a number is too long") from None
    except RecursionError:
        pass
    what = f"'{path.as_posix()}', line {first_line}: nested over the limit of {MAX_DEPTH} levels"
    raise Mistake(what, "Flatten it.")


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = (item for item in level if isinstance(item, dict | list))
        level = [inner for it in holders for inner in (it.values() if isinstance(it, dict) else it)]
    return bool(level)
