"""Finds the job's secrets and removes them from text and from run files."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

REDACTED = "<redacted>"

_SECRET_NAME = re.compile(r"TOKEN|SECRET|API_KEY$")
# These names also hold ordinary words (CACHE_KEY=main), so they need a longer value.
_LIKELY_SECRET_NAME = re.compile(r"PASSW|CREDENTIAL|API_?KEY|_KEY(_ID)?$|_(PAT|JWT|AUTH|HEADERS)$")
_SETTING = re.compile(r"true|false|none|null|\d{1,7}", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]{8,})@")
_FOLDABLE_LENGTH = 200
_PIECE_LENGTH = 20
_LONG_WORD = 12

_NAME_KEY = re.compile(
    r".*_(ids?|name|path|at|model)|source|target|role|kind|name|scope|severity|status|verdict|test"
)


# Each secret as it can appear in output, longest first.
_forms: list[str] = []


def learn_secrets(variables: Mapping[str, str]) -> None:
    secrets = set()
    for name, value in variables.items():
        secrets.update(_URL_PASSWORD.findall(value))
        value = value.strip()
        shortest = 4 if _SECRET_NAME.search(name.upper()) else 8
        is_secret = shortest == 4 or _LIKELY_SECRET_NAME.search(name.upper())
        if not is_secret or len(value) < shortest or _SETTING.fullmatch(value):
            continue
        secrets.add(value)
        secrets.update(line.strip() for line in value.splitlines() if len(line.strip()) >= 8)
        # The CLI folds a long word over several lines.
        if len(value) >= _FOLDABLE_LENGTH and not re.search(r"\s|://", value):
            starts = range(0, len(value) - _PIECE_LENGTH + 1, _PIECE_LENGTH)
            secrets.update(value[start : start + _PIECE_LENGTH] for start in starts)
    forms: set[str] = set()
    for secret in secrets:
        in_html = html.escape(secret).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")
        in_url = quote(secret, safe="", errors="replace")
        forms.update((secret, json.dumps(secret)[1:-1], in_html, in_url))
    _forms[:] = sorted(forms, key=len, reverse=True)


def spare(names: Iterable[str]) -> None:
    """A value that is part of the project's own ids, paths, tags or models is no secret."""
    known = "\n".join(names)
    _forms[:] = [form for form in _forms if form not in known]


def redact(text: str, shortest: int = 0) -> str:
    for form in _forms:
        if len(form) >= shortest:
            text = text.replace(form, REDACTED)
    return text


def holds_secret(text: str) -> bool:
    """A short word such as `password` may be a variable's value, but any answer can use it."""
    return any(form in text for form in _forms if len(form) >= _LONG_WORD or not form.isalpha())


def redact_name(name: str) -> str:
    """For a value that decides something. A short secret such as `fail` must not rewrite it."""
    return redact(name, shortest=_LONG_WORD)


def scrub_directory(directory: Path) -> None:
    """Rewrite the run files that hold a secret, before anything is bundled or published."""
    for path in directory.iterdir():
        if path.suffix in (".json", ".jsonl", ".html") and _file_holds_secret(path):
            _scrub_file(path)


def _file_holds_secret(path: Path) -> bool:
    needles = [form.encode(errors="replace") for form in _forms]
    with path.open("rb") as file:
        while block := file.read(1 << 20) + file.readline():
            if any(needle in block for needle in needles):
                return True
    return False


def _scrub_file(path: Path) -> None:
    scrubbed = path.with_name(path.name + ".scrubbed")
    with path.open(encoding="utf-8") as source, scrubbed.open("w", encoding="utf-8") as target:
        if path.suffix == ".json":
            target.write(_scrub_json(source.read()))
        elif path.suffix == ".jsonl":
            target.writelines(_scrub_json(line) for line in source)
        else:
            target.writelines(
                redact(line).replace(REDACTED, html.escape(REDACTED)) for line in source
            )
    scrubbed.replace(path)


def _scrub_json(text: str) -> str:
    plain = redact(text)
    if plain == text:
        return text
    try:
        return json.dumps(_scrub_value(json.loads(text))) + "\n"
    except ValueError:  # the half-written last line of a stopped run
        return plain


def _scrub_value(value: object) -> object:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list):
        return [_scrub_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _scrub_field(key, item) for key, item in value.items()}
    return value


def _scrub_field(key: str, value: object) -> object:
    if isinstance(value, str) and _NAME_KEY.fullmatch(key):
        return redact_name(value)
    return _scrub_value(value)
