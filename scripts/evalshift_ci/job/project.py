"""One suite as a commit has it: the prompts, the examples and the evaluators."""

import ast
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from evalshift_ci.fields import Fields
from evalshift_ci.job.config import Config
from evalshift_ci.results import Suite

DEFAULT_MAX_TOKENS = 4096
LFS_POINTER = b"version https://git-lfs"

Read = Callable[[Path], bytes | None]
Row = dict[str, Any]


class Unreadable(Exception):
    """Why a file cannot be used, in words that quote none of it."""


@dataclass(frozen=True)
class Prompt:
    text: str
    max_tokens: object


@dataclass(frozen=True)
class Evaluator:
    """`name` is the one on its scores: the CLI's, numbered where two would share it."""

    name: str
    family: str
    settings: Mapping[str, Any]
    schema: object = None

    @property
    def blocking(self) -> bool:
        # The spellings that the CLI reads as false.
        written = str(self.settings.get("blocking", True)).lower()
        return written not in ("false", "no", "off", "0", "f", "n")

    @property
    def is_absolute(self) -> bool:
        """Whether it scores an answer by itself, where 1 passes."""
        if self.family == "tool_selection":
            return self.settings.get("conformance") != "off"
        if self.family == "tool_arguments":
            return self.settings.get("against") == "expected"
        return self.family in ("structural", "trace_invariants")

    def applies_to(self, prompt: str) -> bool:
        return any(fnmatchcase(prompt, glob) for glob in self.settings.get("applies_to", ["*"]))


@dataclass(frozen=True)
class Project:
    """What could not be read is left out, with the reason under `faults`, by prompt or `SUITE`."""

    config: Config
    prompts: Mapping[str, Prompt]
    examples: Mapping[str, Row]
    evaluators: tuple[Evaluator, ...]
    toolsets: Mapping[str, bytes]
    faults: Mapping[str, str] = field(default_factory=dict)

    @property
    def lacks_suite(self) -> bool:
        """As opposed to having one that cannot be read."""
        return not self.examples and self.faults.get(SUITE, "is missing").endswith("is missing")


SUITE = ""


def read_workspace(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def suite_file(config: Config, suite: Suite) -> Path:
    if not suite.name:
        return Path(suite.path)
    return config.folder / config.suites[suite.name].raw("path")


def read_project(config: Config, suite: Suite, read: Read, toolsets_folder: Path) -> Project:
    prompts, examples, faults = {}, {}, {}
    usual_tokens = config.values["defaults"].values.get("max_tokens", DEFAULT_MAX_TOKENS)
    for entry in config.values.objects("prompts"):
        try:
            text = entry.raw("content") or _python_string(entry, config.folder, read)
            prompts[entry.raw("id")] = Prompt(text, entry.values.get("max_tokens") or usual_tokens)
        except Unreadable as fault:
            faults[entry.raw("id")] = str(fault)
    path = suite_file(config, suite)
    try:
        if not suite.name or suite.name in config.suites:
            examples = read_examples(path, read)
    except Unreadable as fault:
        faults[SUITE] = str(fault)
    folders = toolsets_folder, config.folder / ".evalshift", path.parent
    toolsets = {}
    for name in {toolset_name(row) for row in examples.values()} - {""}:
        found = (read(folder / "toolsets" / name) for folder in folders)
        if content := next(filter(None, found), None):
            toolsets[name] = content
    evaluators = tuple(_evaluators(config, suite, read))
    return Project(config, prompts, examples, evaluators, toolsets, faults)


def names_in(project: Project) -> Iterator[str]:
    """Its ids, tags, paths and models."""
    config = project.config
    yield from (*config.models, config.values.raw("project"), *config.suites.values)
    yield from (*project.prompts, *project.examples, *map(str, config.named_files))
    yield from tags_of(*project.examples.values())
    for evaluator in project.evaluators:
        yield evaluator.name
        yield from map(Fields(evaluator.settings).raw, ("judge_model", "embedding_model"))


def tags_of(*rows: Row) -> set[str]:
    return {tag for row in rows for tag in Fields(row).strings("tags")}


def toolset_name(row: Row) -> str:
    ref = Fields(row).raw("toolset_ref").removeprefix("sha256:")
    return ref and f"{os.path.basename(ref)}.json"


def _text(path: Path, read: Read) -> str:
    content = read(path)
    if content is None:
        raise Unreadable(f"'{path.as_posix()}' is missing")
    if content.startswith(LFS_POINTER):
        raise Unreadable(f"'{path.as_posix()}' is a Git LFS pointer")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable(f"'{path.as_posix()}' is not UTF-8") from None


def read_examples(path: Path, read: Read) -> dict[str, Row]:
    lines = _text(path, read).replace("\r", "\n").split("\n")
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
    except ValueError:
        raise Unreadable(f"'{path.as_posix()}' is not JSON lines") from None
    return {Fields(row).raw("id"): row for row in rows if isinstance(row, dict)}


def _python_string(entry: Fields, folder: Path, read: Read) -> str:
    """As the CLI reads it: parsed, never run, and the last assignment at the top level wins."""
    path, variable = folder / entry.raw("path"), entry.raw("variable")
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(_text(path, read)).body
    except (SyntaxError, ValueError):
        raise Unreadable(f"'{path.as_posix()}' is not valid Python") from None
    for statement in reversed(statements):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == variable:
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    return value.value
                break
    raise Unreadable(f"'{path.as_posix()}' does not set {variable} to a plain string")


def _evaluators(config: Config, suite: Suite, read: Read) -> Iterator[Evaluator]:
    own = config.suites[suite.name]["evaluators"]
    families = Fields({**config.values["evaluators"].values, **own.values})
    seen: Counter[str] = Counter()
    for family in families.values:
        is_single = isinstance(families.values[family], dict)
        for entry in [families[family]] if is_single else families.objects(family):
            name = {
                "structural": f"structural.{entry.raw('type')}",
                "semantic": "semantic.cosine",
                "llm_judge": f"llm_judge.{entry.raw('criterion_name')}",
            }.get(family, entry.raw("name"))
            seen[name] += 1
            numbered = name if seen[name] == 1 else f"{name}#{seen[name]}"
            yield Evaluator(numbered, family, entry.values, _schema(entry, config.folder, read))


def _schema(entry: Fields, folder: Path, read: Read) -> object:
    if not entry.raw("schema_path"):
        return None
    try:
        return json.loads(_text(folder / entry.raw("schema_path"), read))
    except (Unreadable, ValueError):
        return None
