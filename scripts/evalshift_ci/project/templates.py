"""Fills an example's inputs into a prompt's text."""

import json
import re
import string
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from evalshift_ci.project.files import Mistake

MAX_CHARACTERS = 10_000_000

_NAME = r"[^\W\d][\w-]*"
_PLACEHOLDER = re.compile(rf"\{{\{{\s*({_NAME})\s*\}}\}}|\{{({_NAME})\}}")
# Any other tag of Jinja or Handlebars. With a colon, {{name: 1}} is an example of an object.
_LOGIC = re.compile(r"\{%[^%]*%\}|\{\{[-~#/^>&\s]*+[^\W\d][\w-]*+(?!\s*:)")
# This is what str.format leaves of {{ name }}, or of {{ name | filter }}.
_DOUBLED = re.compile(rf"\{{\s*({_NAME})\s*[}}.|\[]")
_FORMAT = re.compile(r"(.?[<>=^])?[-+ ]?z?#?\d*[,_]?(\.\d+)?[bcdeEfFgGnosxX%]?", re.DOTALL)
_NESTED = re.compile(r"\{([^{}]*)\}")
_FORMATTER = string.Formatter()


class Template:
    """`names` are the inputs that the suite has. They decide how the braces are read."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self.text = text
        self._format = _as_format(text, names)
        if self._format is None and _LOGIC.search(_PLACEHOLDER.sub("", text)):
            raise Mistake(
                "its template has logic, such as a condition, a loop or a filter",
                "Only {name} and {{ name }} are filled in. To build a prompt with code, use "
                "command: instead.",
            )
        self._pieces = _PLACEHOLDER.split(text) if self._format is None else []

    def fill(self, inputs: Mapping[str, Any]) -> str:
        pieces, length = [], 0
        fill = self._replaced if self._format is None else self._formatted
        try:
            for piece in fill(inputs):
                _check_length(length := length + len(piece))
                pieces.append(piece)
        except LookupError, ValueError, AttributeError, TypeError, OverflowError:
            fix = "Check each {name.field}, {name[0]} and {name:format} against the example."
            raise Mistake("a placeholder does not fit its input", fix) from None
        return "".join(pieces)

    def _replaced(self, inputs: Mapping[str, Any]) -> Iterator[str]:
        # Splitting gave a text, then the pattern's two groups, of which one is a name, and so on.
        for index, piece in enumerate(self._pieces):
            if index % 3 == 0:
                yield piece
            elif piece:
                yield as_text(_input(piece, inputs))

    def _formatted(self, inputs: Mapping[str, Any]) -> Iterator[str]:
        for literal, field, spec, conversion in self._format or ():
            yield literal
            if field is not None:
                _input(_root(field), inputs)
                value, _ = _FORMATTER.get_field(field, (), inputs)
                yield format(_FORMATTER.convert_field(value, conversion), _checked(spec, inputs))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _input(name: str, inputs: Mapping[str, Any]) -> object:
    if name not in inputs:
        raise lacks_input(name)
    return inputs[name]


def lacks_input(name: str) -> Mistake:
    fix = "Add it under the example's inputs, or correct the placeholder in the prompt."
    return Mistake(f"it needs the input '{name}'", fix)


def _check_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        what = f"the filled-in text is over the limit of {MAX_CHARACTERS:,} characters"
        raise Mistake(what, "Shorten the prompt, the input or the placeholder's width.")


def _root(field: str) -> str:
    return re.split(r"[.\[]", field, maxsplit=1)[0]


def _checked(spec: str, inputs: Mapping[str, Any]) -> str:
    """A format can ask for any width, and can take that width from an input."""
    filled = _NESTED.sub(lambda name: str(_input(name[1], inputs)), spec)
    for number in re.findall(r"\d+", filled):
        _check_length(int(number))
    return filled


def _as_format(text: str, names: Collection[str]) -> list[Any] | None:
    """The parts of a text that str.format accepts, unless a {{ name }} in it names an input."""
    try:
        parts = list(_FORMATTER.parse(text))
    except ValueError:
        return None
    for _, field, spec, _ in parts:
        is_format = _FORMAT.fullmatch(_NESTED.sub("1", spec or ""))
        if field is not None and not (_root(field) in names and is_format):
            return None
    literal = "".join(part[0] + "\0" * (part[1] is not None) for part in parts)
    return None if any(name in names for name in _DOUBLED.findall(literal)) else parts
