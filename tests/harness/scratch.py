"""A copy of the repository for scripts that rewrite it."""

import shutil
import subprocess
import sys

from dev import ROOT
from dev.stand_ins.world import machine_environment

_PARTS = (
    ".github",
    "examples",
    "scripts",
    "tests",
    "action.yml",
    "pyproject.toml",
    "*.md",
    "*.txt",
)
_UNREAD = "__pycache__", "cases"


def copy_repository(target):
    target.mkdir(parents=True, exist_ok=True)
    for path in (path for part in _PARTS for path in ROOT.glob(part)):
        if path.is_dir():
            # With the scripts' bytecode, a run in the copy need not compile them.
            left_out = shutil.ignore_patterns(*() if path.name == "scripts" else _UNREAD)
            shutil.copytree(path, target / path.name, ignore=left_out)
        else:
            shutil.copy(path, target)
    return target


def run_script(root, name, *arguments, **variables):
    command = [sys.executable, "-B", root / "scripts" / name, *arguments]
    environment = machine_environment() | variables
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
