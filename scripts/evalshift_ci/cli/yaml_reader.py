"""Reads YAML with the CLI's own PyYAML, within the limits. It runs in the CLI's process."""

import re
from collections.abc import Iterator
from typing import Any

from evalshift_ci.project.expectations import TEXT_KEYS
from evalshift_ci.project.files import MAX_DEPTH, MAX_FILE_BYTES

MAX_VALUES = 2_000_000

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-05 as text, though every other format and the CLI take it for a number.
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")
_PLAIN_IN_JSON = re.compile(r"true|false|null|~||-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


class _Refused(Exception):
    """Its arguments are the mistake, the fix and the place."""


def read(yaml: Any, text: str, is_suite: bool) -> dict[str, Any]:
    """The value and its items' lines, or else a mistake. A config is read as the CLI reads it."""
    loader = yaml.CSafeLoader if is_suite else yaml.SafeLoader
    try:
        _check_size(yaml, yaml.parse(text, loader))
        root = yaml.compose(text, loader)
        if root is None:
            return {"value": None, "lines": []}
        rows = root.value if root.id == "sequence" else []
        _check_nodes(root, set())
        for row in rows if is_suite else ():
            _keep_as_typed(row)
        for expected in _under(root, "defaults", "expected"):
            _keep_expected_as_typed(expected)
        value = yaml.constructor.SafeConstructor().construct_document(root)
        return {"value": value, "lines": [row.start_mark.line + 1 for row in rows]}
    except _Refused as refusal:
        mistake, fix, mark = refusal.args
    except (yaml.YAMLError, ValueError) as error:
        mistake = f"not valid YAML: {getattr(error, 'problem', None) or error}".splitlines()[0]
        fix = "Put quotes round a text that has a colon or starts with a brace; indent with spaces."
        mark = getattr(error, "problem_mark", None)
    return {"mistake": mistake, "fix": fix, "line": mark and mark.line + 1}


def _check_size(yaml: Any, events: Iterator[Any]) -> None:
    """Counts what the aliases would expand to, without expanding them."""
    values = characters = 0
    sizes: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str, int, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            sizes[event.anchor] = MAX_VALUES, 0  # An alias inside its own anchor never ends.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            sizes[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = 1, len(event.value)
            more = sizes.get(event.anchor, (0, 0))
            values, characters = values + more[0], characters + more[1]
        if len(opened) > MAX_DEPTH:
            raise _Refused(
                f"nested over the limit of {MAX_DEPTH} levels", "Flatten it.", event.start_mark
            )
        if values > MAX_VALUES or characters > MAX_FILE_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_FILE_BYTES >> 20} MB"
            raise _Refused(
                f"it expands past the limit of {limit}", "Use fewer aliases.", event.start_mark
            )


def _check_nodes(node: Any, seen: set[int]) -> None:
    if node.id == "scalar":
        if not node.style and _EXPONENT.fullmatch(node.value):
            node.tag = f"{_TAG}float"
        elif node.tag == f"{_TAG}timestamp":
            node.tag = f"{_TAG}str"
    elif id(node) not in seen:
        seen.add(id(node))
        keys = set()
        for key, _ in node.value if node.id == "mapping" else ():
            if key.id != "scalar":
                fix = "Put quotes round a text that starts with a brace, such as {{ name }}."
                raise _Refused("a key is not a text", fix, key.start_mark)
            if key.value in keys and key.value != "<<":
                mistake = f"it repeats the key '{key.value}', which turns off what the first says"
                raise _Refused(mistake, "Merge the two into one.", key.start_mark)
            keys.add(key.value)
        for child in _children(node):
            _check_nodes(child, seen)


def _children(node: Any) -> list[Any]:
    return [value for _, value in node.value] if node.id == "mapping" else list(node.value)


def _under(node: Any, *path: str) -> Iterator[Any]:
    """The values at a path of keys, those that `<<` merges in included."""
    if not path:
        yield node
    for key, value in node.value if path and node.id == "mapping" else ():
        if key.value == path[0]:
            yield from _under(value, *path[1:])
        for merged in _items(value) if key.value == "<<" else ():
            yield from _under(merged, *path)


def _items(node: Any) -> list[Any]:
    return list(node.value) if node.id == "sequence" else [node]


def _as_text(node: Any) -> None:
    for item in _items(node):
        if item.id == "scalar" and item.value:
            item.tag = f"{_TAG}str"


def _keep_as_typed(row: Any) -> None:
    """YAML would make `no` false, and `007` seven."""
    for node in (node for key in ("id", "tags") for node in _under(row, key)):
        _as_text(node)
    for expected in _under(row, "expected"):
        _keep_expected_as_typed(expected)
    waiting = list(_under(row, "inputs"))
    while waiting:
        node = waiting.pop()
        if node.id != "scalar":
            waiting += _children(node)
        elif not _PLAIN_IN_JSON.fullmatch(node.value):
            _as_text(node)


def _keep_expected_as_typed(expected: Any) -> None:
    _as_text(expected)
    for entry in _items(expected):
        for node in (node for key in TEXT_KEYS for node in _under(entry, key)):
            _as_text(node)
