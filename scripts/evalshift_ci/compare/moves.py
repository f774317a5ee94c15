"""Reads the base's suite, wherever the pull request has moved it, and matches it to the new one."""

import json
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from evalshift_ci.job.inputs import DEFAULT_SUITE
from evalshift_ci.project.config import Config, read_config
from evalshift_ci.project.examples import SUITE_SUFFIXES, Example
from evalshift_ci.project.files import Files, Mistake, Reader, Workspace
from evalshift_ci.project.project import Project, read_project
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.results import Suite

# As in git, a file that is gone was renamed if at least half of it is in the new one.
LEAST_SIMILARITY = 0.5
MOST_CANDIDATES = 20
# Several examples can have the same values, as "from A to B" and "from B to A" do. The one that
# has the most else in common is taken.
_TIE_BREAKS = (
    ("expected", "inputs", "id"),
    ("expected", "inputs"),
    ("expected", "id"),
    ("expected",),
    ("inputs",),
    (),
)


def read_base(head: Project, reader: Reader, toolsets: Path) -> Project | None:
    """None if the base has no such config. Raises a Mistake if its config cannot be read."""
    files, path = reader.files, Path(head.config.path)
    if files.read(path) is None:
        moved = _most_similar(path, _gone(files, path), files)
        if moved is None:
            return None
        path = moved
    config = read_config(path.as_posix(), reader)
    suite = _base_suite(head, config, files)
    return read_project(config, suite, reader, toolsets, like=head.examples)


def _base_suite(head: Project, config: Config, files: Files) -> Suite:
    """The base's suite of the same key, or else the one in the same file, wherever that was."""
    if head.suite.name in config.suites:
        return head.suite
    # The file of each key that the pull request has removed or renamed.
    lost_keys = {
        _plain(config.suite_file(Suite(name))): Suite(name)
        for name in config.suites.values
        if name not in head.config.suites
    }
    path = _plain(head.config.suite_file(head.suite))
    if not _has(files, path):
        # Through the API there is no list of files, so the default places are tried by name.
        usual = (Path(DEFAULT_SUITE), config.folder / DEFAULT_SUITE)
        candidates = [*lost_keys, *(it for it in usual if not it.exists()), *_gone(files, path)]
        path = _most_similar(path, candidates, files) or path
    return lost_keys.get(path, Suite(path=path.as_posix()))


def _plain(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _has(files: Files, path: Path) -> bool:
    try:
        return files.read(path) is not None
    except Mistake:
        return True


def _gone(files: Files, like: Path) -> list[Path]:
    """The base's files that the workspace lacks. Those with a path like this one come first."""
    suffixes, parts = (like.suffix, *SUITE_SUFFIXES), set(like.parts)
    gone = (it for it in files.missing_from_workspace() if it.suffix in suffixes)
    return sorted(gone, key=lambda it: (it.stem != like.stem, -len(parts & set(it.parts))))


def _most_similar(path: Path, candidates: Sequence[Path], files: Files) -> Path | None:
    """By their words, so that an edit to every line, or a change of format, hides no move."""

    def words(content: bytes | None) -> Counter[bytes]:
        return Counter(re.findall(rb"[\w\x80-\xff]+", (content or b"")[: 1 << 20]))

    new, similarity = words(Workspace().read(path)), {}
    for candidate in list(dict.fromkeys(candidates))[:MOST_CANDIDATES]:
        with suppress(Mistake):
            old = words(files.read(candidate))
            similarity[candidate] = 2 * (old & new).total() / max(old.total() + new.total(), 1)
    best = max(similarity, key=similarity.__getitem__, default=None)
    return best if best and similarity[best] >= LEAST_SIMILARITY else None


def match_examples(old: Sequence[Example], new: Sequence[Example]) -> dict[Example, Example]:
    """The base's example for each new one that has one."""
    traits = {example: _traits(example) for example in (*old, *new)}

    def by(*names: str) -> Callable[[Example], Hashable]:
        return lambda example: tuple(traits[example][name] for name in names)

    return _match(
        old,
        new,
        [
            *(by("values", "history", *tie_break) for tie_break in _TIE_BREAKS),
            lambda example: example.id if example.has_written_id else None,
            *(by("values", *tie_break) for tie_break in _TIE_BREAKS),
        ],
    )


def _traits(example: Example) -> dict[str, Hashable]:
    return {
        "id": example.id,
        "values": example.input_values,
        "inputs": json.dumps(example.inputs, sort_keys=True),
        "history": json.dumps(example.history, sort_keys=True),
        "expected": json.dumps(example.expected, sort_keys=True),
    }


def match_prompts(base: Project, head: Project) -> dict[str, str]:
    """The base's id for each prompt that has one. One gone and one added is a replacement."""
    old = [(name, base.prompts.get(name)) for name in (*base.prompts, *base.unread_prompts)]
    new = [(name, head.prompts.get(name)) for name in head.prompts]
    keys: list[Callable[[tuple[str, Prompt | None]], Hashable]] = [
        lambda entry: entry[0],
        lambda entry: entry[1] and entry[1].text,
        lambda entry: entry[1] and (entry[1].source or None),
    ]
    names = {entry[0]: match[0] for entry, match in _match(old, new, keys).items()}
    gone = [name for name, _ in old if name not in names.values()]
    added = [name for name in head.prompts if name not in names]
    return names | ({added[0]: gone[0]} if len(added) == len(gone) == 1 else {})


def _match[Item](
    old: Sequence[Item], new: Sequence[Item], keys: Sequence[Callable[[Item], Hashable]]
) -> dict[Item, Item]:
    """One to one. Each key in turn matches what the earlier ones have left."""
    matches: dict[Item, Item] = {}
    for key in keys:
        if len(matches) == min(len(old), len(new)):
            break
        taken, waiting = set(matches.values()), defaultdict[Hashable, deque[Item]](deque)
        for item in (item for item in old if item not in taken):
            waiting[key(item)].append(item)
        waiting.pop(None, None)
        for item in (item for item in new if item not in matches):
            if alike := waiting.get(key(item)):
                matches[item] = alike.popleft()
    return matches
