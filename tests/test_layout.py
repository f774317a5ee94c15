"""Imports point down, and the environment is read at the edge."""

import ast
import sys

from dev import ROOT

SCRIPTS = ROOT / "scripts"
RUNTIME = sorted((SCRIPTS / "evalshift_ci").rglob("*.py"))
OUTSIDE_TESTS = [*SCRIPTS.rglob("*.py"), *ROOT.glob("examples/*.py")]
ENGINE = SCRIPTS / "evalshift_ci" / "cli" / "engine.py"
OF_THE_CLI = {"evalshift_cli", "jsonschema", "litellm", "pydantic", "yaml"}
LAYERS = {"compare": 2, "render": 2, "cli": 1, "remote": 1, "project": 1, "job": 1}


def imported_by(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


def packages_in(path):
    return {name.partition(".")[0] for name in imported_by(path)}


def test_every_folder_of_the_runtime_has_a_layer():
    assert {path.parent.name for path in RUNTIME} == {"evalshift_ci", *LAYERS}


def test_imports_point_down():
    upward = [
        (path.name, name)
        for path in RUNTIME
        for name in imported_by(path)
        if name.startswith("evalshift_ci.")
        and LAYERS.get(name.split(".")[1], 0) > LAYERS.get(path.parent.name, 0)
    ]
    assert upward == []


def test_only_the_engine_imports_more_than_the_standard_library():
    others = {path: packages_in(path) - {"evalshift_ci"} for path in RUNTIME}
    assert {path: names for path, names in others.items() if names} == {ENGINE: OF_THE_CLI}


def test_the_helpers_process_never_imports_the_engine():
    names = {name for path in OUTSIDE_TESTS for name in imported_by(path)}
    assert [name for name in names if name.startswith("evalshift_ci.cli.engine")] == []


def test_no_file_shadows_a_standard_module():
    assert {path.stem for path in RUNTIME} & sys.stdlib_module_names == set()


def test_the_main_module_imports_only_the_runtime():
    assert packages_in(SCRIPTS / "evalshift_action.py") == {"evalshift_ci"}


def test_nothing_outside_the_tests_imports_them():
    packages = {name for path in OUTSIDE_TESTS if path != ENGINE for name in packages_in(path)}
    assert packages <= {"evalshift_action", "evalshift_ci", "dev"}


def test_only_the_clis_own_process_touches_the_environment():
    def reads_it(path):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        return any(getattr(node, "attr", "") in ("environ", "getenv") for node in nodes)

    assert {path.name for path in RUNTIME if reads_it(path)} == {"engine.py"}
