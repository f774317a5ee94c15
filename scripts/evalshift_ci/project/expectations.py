"""What an example expects of its answer: reading `expected`, and holding an answer to it."""

import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evalshift_ci.project.files import Mistake
from evalshift_ci.project.templates import as_text

RUBRIC = "rubric"
# Each key, and how the report says it. A list under the first two is one expectation.
_WORDS = {
    "equals": "to be",
    "contains_any": "to contain",
    "contains": "to contain",
    "excludes": "not to contain",
    "regex": "to match",
    "excludes_regex": "not to match",
    RUBRIC: "to meet the rubric",
    "json": "to be JSON with",
}
TEXT_KEYS = tuple(key for key in _WORDS if key != "json")
# Captured examples have this key, which nobody has reviewed.
CAPTURED = "final_output"

_FENCE = re.compile(r"```(?:[^\n`]*\n|json)?(.*)```", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Expectation:
    """`values` has one text, or several of which one will do. For `json` it is the JSON text."""

    key: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        if self == Expectation("json", ("{}",)):
            return "to be JSON"
        is_quoted = self.key not in ("json", "regex", "excludes_regex")
        values = (f'"{value}"' if is_quoted else value for value in self.values)
        return f"{_WORDS[self.key]} {' or '.join(values)}"

    def holds(self, answer: str) -> bool:
        """For every key but the rubric, which needs a judge."""
        if self.key == "json":
            return _holds_json(json.loads(self.values[0]), answer)
        if self.key.endswith("regex"):
            return bool(re.search(self.values[0], answer)) is (self.key == "regex")
        plain, wanted = _plain(answer), map(_plain, self.values)
        if self.key == "equals":
            return plain in wanted
        return any(value in plain for value in wanted) is (self.key != "excludes")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


def without_fence(answer: str) -> str:
    fenced = _FENCE.fullmatch(answer.strip())
    return fenced[1].strip() if fenced else answer


def _holds_json(wanted: object, answer: str) -> bool:
    try:
        value = json.loads(without_fence(answer), parse_constant=int)  # NaN is not JSON.
    except ValueError, RecursionError:
        return False
    return wanted == {} or _matches(wanted, value)


def _matches(wanted: object, value: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            key in value and _matches(inner, value[key]) for key, inner in wanted.items()
        )
    if isinstance(wanted, list):
        if not isinstance(value, list) or len(value) != len(wanted):
            return False
        return all(map(_matches, wanted, value, strict=True))
    return wanted == value and isinstance(wanted, bool) is isinstance(value, bool)


def read_expected(written: object) -> tuple[tuple[Expectation, ...], dict[str, Any]]:
    """The expectations, and the other keys, which are reference data."""
    if written is None:
        return (), {}
    if not isinstance(written, dict | list):
        written = {"equals": written}
    expectations: list[Expectation] = []
    reference = {}
    for entry in written if isinstance(written, list) else [written]:
        if not isinstance(entry, dict):
            fix = "For one of several answers write equals: [a, b], and for all contains: [a, b]."
            raise Mistake("expected is a list, but not of maps", fix)
        for key, value in entry.items():
            if key in _WORDS:
                expectations += _expectations(key, value)
            elif meant := _nearest_key(key):
                fix = f"Write {meant}. If it is reference data, give it another name."
                raise Mistake(f"expected has the key '{key}', which nothing would check", fix)
            else:
                reference[key] = value
    return tuple(expectations), reference


def _expectations(key: str, value: object) -> Iterator[Expectation]:
    if key == "json":
        if value is None:
            raise Mistake("expected's json is empty", "For any JSON, write json: {}.")
        yield Expectation(key, (json.dumps(value, ensure_ascii=False, sort_keys=True),))
        return
    listed = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in listed):
        fix = "Put the text in quotes. To compare JSON, use the key json."
        raise Mistake(f"expected's {key} is neither a text nor a list of texts", fix)
    texts = tuple(map(as_text, listed))
    if None in listed or not texts or not all(text.strip() for text in texts):
        raise Mistake(f"expected's {key} is empty", "Give it a text, or remove it.")
    for text in texts if key.endswith("regex") else ():
        check_regex(text, f"expected's {key}")
    if key in ("equals", "contains_any"):
        yield Expectation(key, texts)
    else:
        yield from (Expectation(key, (text,)) for text in texts)


def check_regex(pattern: str, whose: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # They would print a line of our source.
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise Mistake(f"{whose} is not a valid regex: {error}", "Correct the pattern.") from None


@lru_cache(1024)
def _nearest_key(written: str) -> str:
    return next((key for key in _WORDS if _is_one_slip(written.lower(), key)), "")


def _is_one_slip(one: str, other: str) -> bool:
    """Whether at most one letter is added, lost or changed, or two neighbours are swapped."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    is_swap = one[:2] == other[1::-1] and one[2:] == other[2:]
    return is_swap or one[1:] in (other, other[1:]) or one == other[1:]
