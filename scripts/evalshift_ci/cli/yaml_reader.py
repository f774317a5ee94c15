"""Reads YAML with the CLI's own PyYAML, within the limits. It runs in the CLI's process."""

import re
from collections.abc import Iterator
from typing import Any

from evalshift_ci.project.expectations import TEXT_KEYS
from evalshift_ci.project.files import MAX_DEPTH, MAX_EXAMPLES, MAX_FILE_BYTES, repeated_key

MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-05 as text, though every other format and the CLI take it for a number.
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")
_PLAIN_IN_JSON = re.compile(r"true|false|null|~||-?(0|[1-9]\d*)(\.\d+)?")
_GLUED_COMMENT = re.compile(r" +#\w")
# These hold text, though YAML would make `no` false, and `007` seven. The first few may be null.
_OPTIONAL_TEXTS = ("id", "tags", "description", "expected", "defaults.expected")
_TEXTS = (
    *("content", "messages.content", "history.content"),
    *(f"{owner}.{key}" for owner in ("expected", "defaults.expected") for key in TEXT_KEYS),
)


class _Refused(Exception):
    """Its arguments are the mistake, the fix and the place."""


def read(yaml: Any, text: str, is_data: bool) -> dict[str, Any]:
    """The value and its items' lines, or else a mistake.

    A config is read as the CLI reads it. Data, which is a suite or a chat, is read by libyaml:
    that is faster, and accepts a question mark in `{message: Why?}`.
    """
    loader = yaml.CSafeLoader if is_data else yaml.SafeLoader
    try:
        _check_size(yaml, yaml.parse(text, loader))
        root = yaml.compose(text, loader)
        if root is None:
            return {"value": None, "lines": []}
        for node in _nodes(root):
            if node.id == "mapping":
                _check_keys(node, text)
            elif node.id == "scalar" and is_data:
                _check_whole(node, text)
        _set_types(root)
        value = yaml.constructor.SafeConstructor().construct_document(root)
        rows = root.value if root.id == "sequence" else []
        return {"value": value, "lines": [row.start_mark.line + 1 for row in rows]}
    except _Refused as refusal:
        mistake, fix, mark = refusal.args
    except (yaml.YAMLError, ValueError) as error:
        said = (getattr(error, name, None) for name in ("context", "problem"))
        mistake = f"not valid YAML: {', '.join(filter(None, said)) or error}".splitlines()[0]
        fix = "Put quotes round a text that has any of : ? # * { [, and indent with plain spaces."
        mark = getattr(error, "problem_mark", None)
    return {"mistake": mistake, "fix": fix, "line": mark and mark.line + 1}


def _check_size(yaml: Any, events: Iterator[Any]) -> None:
    """Counts what the aliases would expand to, without expanding them."""
    values = characters = rows = 0
    sizes: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str, int, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            rows += len(opened) == 1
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
            what, fix = f"nested over the limit of {MAX_DEPTH} levels", "Flatten it."
        elif rows > MAX_EXAMPLES:
            what, fix = f"it is over the limit of {MAX_EXAMPLES:,} examples", "Split it."
        elif values > MAX_VALUES or characters > MAX_FILE_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_FILE_BYTES >> 20} MB"
            what, fix = f"it expands past the limit of {limit}", "Split it, or use fewer aliases."
        else:
            continue
        raise _Refused(what, fix, event.start_mark)


def _nodes(root: Any) -> Iterator[Any]:
    """A node and each value within it, in the file's order. An alias does not repeat one."""
    waiting, seen = [root], set[int]()
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            if node.id == "mapping":
                waiting += (value for _, value in reversed(node.value))
            elif node.id == "sequence":
                waiting += reversed(node.value)


def _check_keys(mapping: Any, text: str) -> None:
    keys = set()
    for key, value in mapping.value:
        if key.id != "scalar":
            fix = "Put quotes round a text that starts with a brace, such as {{ name }}."
            raise _Refused("a key is not a text", fix, key.start_mark)
        if key.value in keys and key.value != "<<":
            raise _Refused(*repeated_key(key.value).args, key.start_mark)
        keys.add(key.value)
        # In {message: Hello, there}, YAML takes `there` for a key with no value.
        is_empty = mapping.flow_style and value.value == "" and not value.style
        if is_empty and ":" not in text[key.end_mark.index : value.start_mark.index]:
            fix = "Put quotes round a text that has a comma."
            raise _Refused("between braces, a comma ends a text", fix, key.start_mark)


def _check_whole(scalar: Any, text: str) -> None:
    """In `Where is order #12?`, YAML takes the number for a comment."""
    if not scalar.style and _GLUED_COMMENT.match(text, scalar.end_mark.index):
        fix = "Put quotes round the whole text. If it is a comment, put a space after the #."
        raise _Refused("a # cuts a text short", fix, scalar.end_mark)


def _set_types(root: Any) -> None:
    """Reads each value as its author meant it, where YAML 1.1 would not."""
    texts: list[Any] = []
    for node in _nodes(root):
        if node.id == "mapping":
            texts += (key for key, _ in node.value if key.value != "<<")
        elif node.tag == f"{_TAG}timestamp":
            texts.append(node)
        elif node.id == "scalar" and not node.style and _EXPONENT.fullmatch(node.value):
            node.tag = f"{_TAG}float"
    texts += (it for path in _TEXTS for it in _at(root, path) if it.value)
    texts += (it for path in _OPTIONAL_TEXTS for it in _at(root, path) if it.tag != f"{_TAG}null")
    inputs = (it for top in _at(root, "inputs") for it in _nodes(top) if it.id == "scalar")
    texts += (it for it in inputs if not _PLAIN_IN_JSON.fullmatch(it.value))
    for node in (node for node in texts if node.id == "scalar"):
        node.tag = f"{_TAG}str"


def _at(node: Any, path: str) -> Iterator[Any]:
    """The values at a dotted path of keys. It leads through lists, and into what `<<` merges."""
    if node.id == "sequence":
        for item in node.value:
            yield from _at(item, path)
    elif not path:
        yield node
    elif node.id == "mapping":
        first, _, rest = path.partition(".")
        for key, value in node.value:
            if key.value in (first, "<<"):
                yield from _at(value, rest if key.value == first else path)
