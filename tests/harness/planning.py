"""Plans a pull request from two folders, with no git and no CLI. Every YAML file must be JSON."""

import json
import os
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci.compare.moves import read_base
from evalshift_ci.compare.pairing import Side
from evalshift_ci.compare.plan import Plan, first_runs, plan_change, runs_without_base
from evalshift_ci.project.config import read_config
from evalshift_ci.project.files import Reader, Workspace
from evalshift_ci.project.project import read_project
from evalshift_ci.results import Change, Suite

GOLDEN = Suite(path="golden.jsonl")


@dataclass
class BaseFolder:
    folder: Path

    def read(self, path):
        return Workspace().read(self.folder / os.path.normpath(path))

    def real(self, path):
        return path

    def missing_from_workspace(self):
        files = (it.relative_to(self.folder) for it in self.folder.rglob("*") if it.is_file())
        return sorted(path for path in files if not path.exists())


def _read_json(text, _is_suite):
    value = json.loads(text)
    return {"value": value, "lines": range(len(value))}


def _side(project, is_base=False):
    return Side(project, project.config.models, ["temperature"], is_base=is_base)


def plan(folder, config="evalshift.yaml", suite=GOLDEN):
    """What changed from `base` to `head` in that folder, and all that would be asked."""
    with chdir(folder / "head"):
        reader, toolsets = Reader(Workspace(), _read_json), Path(".evalshift")
        head = _side(read_project(read_config(config, reader), suite, reader, toolsets))
        assert head.project.mistakes == []
        base = read_base(head.project, Reader(BaseFolder(folder / "base"), _read_json), toolsets)
    planned = plan_change("base", _side(base, True), head, {}) if base else Plan(Change("base"))
    runs = first_runs(head, planned, False, False) + runs_without_base(head, planned)
    return planned.change, runs
