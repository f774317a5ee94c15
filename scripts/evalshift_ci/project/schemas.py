"""Reads the JSON schema that answers are held to."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from evalshift_ci.fields import Fields
from evalshift_ci.project.files import Mistake, Reader, parse_json

# Providers take a schema inside these keys. Read as a schema, such a wrapper accepts any JSON.
_WRAPPERS = ("json_schema", "schema", "parameters", "input_schema")
_REFERENCE = re.compile(r'(?<!\\)"\$ref": "([^"]*)"')


def read_schema(path: Path, reader: Reader) -> Any:
    schema = parse_json(path, reader.text(path))
    for wrapper in _WRAPPERS:
        if Fields(schema)[wrapper] and "properties" not in schema:
            schema = schema[wrapper]
    # The validator follows a $ref only when it has an answer, which is paid for by then.
    text = json.dumps(schema, ensure_ascii=False)
    for reference in _REFERENCE.findall(text) if text.count('"$id": ') < 2 else ():
        if _leads_nowhere(reference, schema):
            fix = "Put what it means in this file, and refer to that as in #/$defs/name."
            raise Mistake(f"'{path.as_posix()}' has a $ref to {reference}, which is not in it", fix)
    return schema


def _leads_nowhere(reference: str, schema: Any) -> bool:
    file, _, pointer = reference.partition("#")
    if file:  # Without an address, the validator cannot find another file.
        return not ("://" in file or "$id" in schema)
    try:
        for step in unquote(pointer).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            schema = schema[int(key) if isinstance(schema, list) else key]
    except LookupError, TypeError, ValueError:
        return True
    return False
