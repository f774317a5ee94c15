"""The inputs and outputs of action.yml, which owns their names, defaults and descriptions.

This reads only the layout that action.yml keeps to. A test holds it equal to PyYAML's reading.
"""

import re
from functools import cache
from pathlib import Path

_ENTRY = re.compile(r"^  ([\w-]+):\n((?:    .*\n)+)", re.MULTILINE)
_FIELD = re.compile(r"^    (\w+): (?:>-\n((?:      .*\n)+)|\"?(.*?)\"?\n)", re.MULTILINE)


def read_manifest() -> dict[str, dict[str, dict[str, str]]]:
    here = Path(__file__).resolve()
    in_wheel, in_checkout = here.with_name("action.yml"), here.parents[3] / "action.yml"
    text = (in_wheel if in_wheel.exists() else in_checkout).read_text(encoding="utf-8")
    sections = re.findall(r"^(inputs|outputs):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {
        section: {
            name: {
                key: " ".join(folded.split()) or plain
                for key, folded, plain in _FIELD.findall(fields)
            }
            for name, fields in _ENTRY.findall(entries)
        }
        for section, entries in sections
    }


@cache
def defaults() -> dict[str, str]:
    """Empty where only a runner could work the default out."""
    written = {name: entry["default"] for name, entry in read_manifest()["inputs"].items()}
    return {name: "" if "${{" in value else value for name, value in written.items()}
