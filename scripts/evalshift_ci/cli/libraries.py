"""Asks the CLI's own PyYAML and jsonschema, so that the helper reads what the CLI reads."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

_PRELUDE = "import json, sys; sys.path.append(sys.argv[1])\n"
_READ_YAML = """
import yaml

def repeated(node, seen):
    if id(node) in seen or isinstance(node, yaml.ScalarNode):
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        first = {key.value: key for key in reversed(keys)}
        for key in keys:
            if first[key.value] is not key and key.value != "<<":
                yield [key.value, key.start_mark.line + 1]
    for child in node.value:
        yield from repeated(child[1] if isinstance(child, tuple) else child, seen)

try:
    loader = yaml.SafeLoader(sys.stdin.buffer.read().decode("utf-8"))
    node = loader.get_single_node()
    repeats = list(repeated(node, set())) if node else []
    values = node and loader.construct_document(node)
    json.dump([values, repeats], sys.stdout, default=str, skipkeys=True)
except (yaml.YAMLError, ValueError) as error:
    sys.exit(str(error))
"""
_EXPLAIN_SCHEMA = """
from jsonschema import Draft7Validator, exceptions

def explain(schema, answer):
    error = exceptions.best_match(Draft7Validator(schema).iter_errors(answer))
    if error is None:
        return ""
    path = "$"
    for step in error.absolute_path:
        is_named = isinstance(step, int) or json.dumps(step) in json.dumps(schema)
        path += f".{step}" if is_named else ".*"
    if error.validator == "required":
        return f"at {path}, {error.message}"
    return f"at {path}, it fails {error.validator}: {json.dumps(error.validator_value)}"

json.dump(explain(*json.load(sys.stdin)), sys.stdout)
"""


def _ask(script: str, cli_directory: Path, given: bytes) -> Any:
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _PRELUDE + script]
    done = subprocess.run(
        [*command, str(cli_directory)], input=given, capture_output=True, check=False
    )
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip())
    return json.loads(done.stdout)


def read_yaml(content: bytes, cli_directory: Path) -> tuple[object, list[tuple[str, int]]]:
    """The value, and each key that repeats an earlier one, with its line."""
    value, repeats = _ask(_READ_YAML, cli_directory, content)
    return value, [(key, line) for key, line in repeats]


def schema_fault(schema: object, answer: object, cli_directory: Path) -> str:
    """The field and the rule that an answer breaks. It quotes nothing of the answer."""
    return str(_ask(_EXPLAIN_SCHEMA, cli_directory, json.dumps([schema, answer]).encode()))
