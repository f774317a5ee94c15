"""The inputs and outputs of action.yml, for scripts that run where PyYAML is not installed.

This reads only the layout that action.yml keeps to. A test holds it equal to PyYAML's reading.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_ENTRY = re.compile(r"^  ([\w-]+):\n((?:    .*\n)+)", re.MULTILINE)
_FIELD = re.compile(r"^    (\w+): (?:>-\n((?:      .*\n)+)|\"?(.*?)\"?\n)", re.MULTILINE)


def read_manifest() -> dict[str, dict[str, dict[str, str]]]:
    text = (ROOT / "action.yml").read_text(encoding="utf-8")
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
