"""Reads and writes the files of a run."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evalshift_ci.fields import Fields

RUNS = Path(".evalshift", "runs")

# What YAML refuses or folds, even inside quotes.
_NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def read_json(path: Path) -> Fields:
    return Fields(json.loads(path.read_bytes()))


def read_rows(path: Path) -> list[Any]:
    return _parse(path.read_bytes())


def _parse(lines: bytes) -> list[Any]:
    """Parsing many lines as one list takes half the time."""
    return list(json.loads(b"[%b]" % b",".join(filter(None, lines.splitlines()))))


def write_rows(path: Path, rows: Iterable[object]) -> None:
    """In ASCII, as the CLI splits lines at U+2028 too."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_config(folder: Path, config: Mapping[str, object]) -> Path:
    """JSON is YAML, except that YAML does not join an escaped surrogate pair."""
    text = json.dumps(config, ensure_ascii=False)
    path = folder / "evalshift.yaml"
    path.write_text(_NOT_FOR_YAML.sub(lambda c: f"\\u{ord(c[0]):04x}", text), encoding="utf-8")
    return path


class Follower:
    """Follows the one run in a folder as the CLI appends its calls."""

    def __init__(self, runs: Path) -> None:
        self._runs = runs
        self._offset = 0

    def new_calls(self) -> Iterator[Any]:
        for path in self._runs.glob("*/raw.jsonl"):
            with path.open("rb") as file:
                file.seek(self._offset)
                whole, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(whole + newline)
            yield from _parse(whole)


def copy_report(directory: Path, folder: Path, banner: str) -> Path:
    """report.html judges one comparison by the CLI's rules, so the job's verdict goes on top."""
    style = "margin:0;padding:16px 24px;background:#222;color:#fff;font:16px sans-serif"
    notice = f'<p style="{style}">{html.escape(banner)}</p>'
    page = (directory / "report.html").read_text(encoding="utf-8")
    (target := folder / directory.name / "report.html").parent.mkdir(parents=True, exist_ok=True)
    page = re.sub(r"<body[^>]*>", lambda body: body[0] + notice, page, count=1)
    target.write_text(page, encoding="utf-8")
    return target
