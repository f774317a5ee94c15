"""Typed access to parsed JSON or YAML. A missing or mistyped field reads as empty."""

import sys
from collections.abc import Mapping

from evalshift_ci.redaction import redact, redact_name


class Fields:
    def __init__(self, value: object) -> None:
        self.values: Mapping[str, object] = value if isinstance(value, dict) else {}

    def __bool__(self) -> bool:
        return bool(self.values)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __getitem__(self, key: str) -> Fields:
        return Fields(self.values.get(key))

    def raw(self, key: str) -> str:
        """A string that the program compares or follows."""
        value = self.values.get(key)
        # JSON can spell a lone surrogate, which no file or request can hold.
        return value.encode(errors="replace").decode() if isinstance(value, str) else ""

    def text(self, key: str) -> str:
        """A string that a person will read."""
        return redact(self.raw(key))

    def name(self, key: str) -> str:
        """A string that the program compares and a person will read."""
        return redact_name(self.raw(key))

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return float(value) if abs(value) <= sys.float_info.max else None  # false for NaN too

    def count(self, key: str) -> int | None:
        value = self.number(key)
        return int(value) if value is not None and value >= 0 and value.is_integer() else None

    def flag(self, key: str) -> bool | None:
        value = self.values.get(key)
        return value if isinstance(value, bool) else None

    def sequence(self, key: str) -> list[object]:
        value = self.values.get(key)
        return value if isinstance(value, list) else []

    def objects(self, key: str) -> list[Fields]:
        return [Fields(item) for item in self.sequence(key)]

    def strings(self, key: str) -> list[str]:
        return [item for item in self.sequence(key) if isinstance(item, str)]
