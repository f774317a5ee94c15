"""Usage: python -I -S inside.py ENVIRONMENT SOURCE ...

Runs in the CLI's environment, and prints as JSON what it finds there: the names and arguments that
each source file uses and the release lacks, and the fields and defaults of its models.
"""

import ast
import gc
import inspect
import json
import os
import pkgutil
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

PACKAGES = ("evalshift_cli", "litellm")
MODELS = {
    "config.models": "EvalShiftConfig Defaults PromptDefinition SuiteSource MigrationPolicy "
    "LLMJudgeConfig SemanticEvaluatorConfig",
    "suite.models": "SuiteExample",
    "runner.models": "RunState",
}
FUNCTIONS = {"runner.orchestrator": "WorkItem _execute"}


def full_name(node: ast.AST, imported: dict[str, str]) -> str:
    """The dotted name of the CLI's or litellm's that this expression is, if it is one."""
    match node:
        case ast.Name(id=name):
            return imported.get(name, "")
        case ast.Attribute(value=owner, attr=name) if found := full_name(owner, imported):
            return f"{found}.{name}"
        case ast.Constant(value=str(text)) if text.startswith(tuple(f"{it}." for it in PACKAGES)):
            return text.rstrip(".")
    return ""


def imports(tree: ast.AST) -> dict[str, str]:
    names = {"litellm": "litellm"}  # One file is given it as an argument.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {it.asname or it.name: package + it.name for it in node.names}
    return {name: full for name, full in names.items() if full.startswith(PACKAGES)}


def lacking(source: str) -> Iterator[str]:
    imported = imports(tree := ast.parse(Path(source).read_bytes()))
    for node in ast.walk(tree):
        if name := full_name(node.func if isinstance(node, ast.Call) else node, imported):
            try:
                found = pkgutil.resolve_name(name)
            except AttributeError, ImportError:
                yield name
            else:
                yield from wrong_arguments(name, found, node) if isinstance(node, ast.Call) else ()


def wrong_arguments(name: str, function: Any, call: ast.Call) -> Iterator[str]:
    keywords = [keyword.arg for keyword in call.keywords]
    signature = inspect.signature(function)
    bind = signature.bind_partial if None in keywords else signature.bind
    try:
        bind(*call.args, **dict.fromkeys(filter(None, keywords)))
    except TypeError as error:
        yield f"{name}: {error}"


def defaults(name: str) -> dict[str, Any]:
    """Each field or parameter, with its default if that is a number or a text."""
    found = pkgutil.resolve_name(name)
    fields = getattr(found, "model_fields", None) or inspect.signature(found).parameters
    return {
        name: field.default if isinstance(field.default, int | float | str) else None
        for name, field in fields.items()
    }


def main(environment: str, *sources: str) -> None:
    gc.disable()
    site.addsitedir(environment)
    fields = {}
    for module, names in (MODELS | FUNCTIONS).items():
        for name in names.split():
            with suppress(AttributeError, ImportError):  # The contract reports it as missing.
                fields[name] = defaults(f"evalshift_cli.{module}.{name}")
    missing = sorted({name for source in sources for name in lacking(source)})
    print(json.dumps({"lacking": missing, "fields": fields}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Freeing all that was imported would take seconds.
