"""A suite's examples, from JSON lines, a JSON list or a YAML list."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalshift_ci.fields import Fields
from evalshift_ci.project.expectations import Expectation, read_expected
from evalshift_ci.project.files import (
    MAX_EXAMPLES,
    YAML_SUFFIXES,
    Mistake,
    Reader,
    noting,
    parse_json,
)

SUITE_SUFFIXES = (".jsonl", ".json", *YAML_SUFFIXES)
TOOL_EXPECTATIONS = (
    "expected_tools",
    "expected_tool_rounds",
    "expected_tool_count",
    "expected_no_tools",
    "expected_parallel",
)

# The first line of JSON lines. An object that is spread over several has its brace alone.
_ONE_OBJECT = re.compile(r"\s*\{[ \t]*\S")


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    """`row` is the example as the CLI takes it, and `expected` is as it was written."""

    id: str
    has_written_id: bool
    place: str
    row: Mapping[str, Any]
    description: str
    expected: object
    expectations: tuple[Expectation, ...]
    reference: Mapping[str, Any]

    @property
    def inputs(self) -> Mapping[str, Any]:
        return Fields(self.row)["inputs"].values

    @property
    def history(self) -> list[Any]:
        return Fields(self.row).sequence("history")

    @property
    def tags(self) -> list[str]:
        return Fields(self.row).strings("tags")

    @property
    def toolset(self) -> str:
        """The name of its toolset's file, if it has one."""
        ref = Fields(self.row).raw("toolset_ref").removeprefix("sha256:")
        return ref and f"{os.path.basename(ref)}.json"

    @property
    def input_values(self) -> tuple[str, ...]:
        """What is asked, whatever the inputs are called."""
        return tuple(sorted(json.dumps(value, sort_keys=True) for value in self.inputs.values()))

    def tool_expectation(self, key: str) -> object:
        return bool(self.row.get(key)) if key == "expected_no_tools" else self.row.get(key)

    @property
    def all_expected(self) -> tuple[object, ...]:
        tools = map(self.tool_expectation, TOOL_EXPECTATIONS)
        return set(self.expectations), self.reference, *tools

    def expects_all_of(self, old: Example) -> bool:
        """Whether it has each expectation of the other's answer, and the same reference data."""
        return {*old.expectations} <= {*self.expectations} and old.reference == self.reference

    @property
    def expects_something(self) -> bool:
        tools = (self.row.get(key) not in (None, False) for key in TOOL_EXPECTATIONS)
        return bool(self.expectations or self.reference) or any(tools)


def read_examples(
    path: Path, reader: Reader, shared: object
) -> tuple[list[Example], list[Mistake]]:
    """The examples that can be read, and a mistake for each other. `shared` holds for them all."""
    mistakes: list[Mistake] = []
    for_all = read_expected(shared)
    examples: dict[str, Example] = {}
    for number, (place, row) in enumerate(_rows(path, reader, mistakes), 1):
        with noting(mistakes, place):
            example = _example(row, number, place, for_all)
            if (first := examples.setdefault(example.id, example)) is not example:
                fix = "Give each example an id of its own."
                raise Mistake(f"the id '{example.id}' is also that of {first.place}", fix)
    if not (examples or mistakes):
        raise Mistake(f"'{path.as_posix()}' has no examples", "Add some.")
    return list(examples.values()), mistakes


def _rows(path: Path, reader: Reader, mistakes: list[Mistake]) -> Iterator[tuple[str, object]]:
    """Each row with its place. The CLI reads JSON lines from a file of any name, and so do we."""
    text, name = reader.text(path), f"'{path.as_posix()}'"
    start = text.lstrip()[:1]
    if path.suffix.lower() in YAML_SUFFIXES and start != "{":
        rows, lines = reader.yaml(path, text)
        if not isinstance(rows, list | None):
            raise Mistake(f"{name} is not a list of examples", "Start each example with a dash.")
        _check_count(name, len(lines))
        yield from zip((f"{name}, line {line}" for line in lines), rows or (), strict=True)
    elif start == "[":
        _check_count(name, len(rows := parse_json(path, text)))
        yield from ((f"{name}, example {number}", row) for number, row in enumerate(rows, 1))
    elif start and not _ONE_OBJECT.match(text):
        fix = "Write a list in JSON or in a .yaml file, or one whole JSON example on each line."
        raise Mistake(f"{name} does not start as a list of examples does", fix)
    else:
        _check_count(name, text.count("\n"))
        for number, line in enumerate(text.split("\n"), 1):
            with noting(mistakes):
                if line.strip():
                    yield f"{name}, line {number}", parse_json(path, line, number)


def _check_count(name: str, examples: int) -> None:
    if examples > MAX_EXAMPLES:
        raise Mistake(f"{name} is over the limit of {MAX_EXAMPLES:,} examples", "Split it.")


def _example(
    written: object, number: int, place: str, shared: tuple[tuple[Expectation, ...], dict[str, Any]]
) -> Example:
    if not isinstance(written, dict):
        raise Mistake("this is not an example", "Write it as a map with inputs and expected.")
    row = dict(written)
    description, expected = row.pop("description", None), row.get("expected")
    expectations, reference = read_expected(expected)
    has_id = row.get("id") is not None
    row["id"] = str(row["id"]) if has_id else f"example-{number}"
    if row.get("tools") is None and row.get("toolset_ref") is None:
        row["tools"] = []
    if not isinstance(expected, dict | None):  # The CLI takes only a map.
        row["expected"] = {"all" if isinstance(expected, list) else "equals": expected}
    return Example(
        id=row["id"],
        has_written_id=has_id,
        place=place,
        row=row,
        description=str(description or ""),
        expected=expected,
        expectations=tuple(dict.fromkeys((*expectations, *shared[0]))),
        reference=shared[1] | reference,
    )
