"""Imports point down, and the environment is read at the edge."""

import ast
import sys

import pytest

from dev import ROOT

SCRIPTS = ROOT / "scripts"
RUNTIME = sorted((SCRIPTS / "evalshift_ci").rglob("*.py"))
LAYERS = {"compare": 2, "render": 2, "cli": 1, "remote": 1, "job": 1}


def imported_by(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


@pytest.mark.parametrize("path", RUNTIME, ids=lambda path: str(path.relative_to(SCRIPTS)))
def test_the_runtime_imports_only_the_standard_library_and_what_is_below_it(path):
    for package, part, *_ in (name.split(".") for name in imported_by(path)):
        assert package == "evalshift_ci"
        assert LAYERS.get(part, 0) <= LAYERS.get(path.parent.name, 0)
    assert path.stem not in sys.stdlib_module_names


def test_the_main_module_imports_only_the_runtime():
    names = imported_by(SCRIPTS / "evalshift_action.py")
    assert {name.partition(".")[0] for name in names} == {"evalshift_ci"}


def test_nothing_outside_the_tests_imports_them():
    paths = [*SCRIPTS.rglob("*.py"), *ROOT.glob("examples/*.py")]
    packages = {name.partition(".")[0] for path in paths for name in imported_by(path)}
    assert packages <= {"evalshift_action", "evalshift_ci", "dev"}


def test_only_the_clis_own_process_touches_the_environment():
    def reads_it(path):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        return any(getattr(node, "attr", "") in ("environ", "getenv") for node in nodes)

    assert {path.name for path in RUNTIME if reads_it(path)} == {"host.py"}
