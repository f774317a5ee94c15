"""The demo and the local command, the first time and again."""

import os
import shutil
import sys

from dev import ROOT
from dev.benchmark.jobs import ONE_MODEL, SMALL, Lab, prompt, seconds, timed
from dev.stand_ins import projects
from dev.stand_ins.repository import Repository
from dev.stand_ins.world import machine_environment
from evalshift_ci.render.markdown import table

# What the installed `evalshift-action` script does.
LOCAL = "import sys; from evalshift_action import local; sys.exit(local())"
METHOD = (
    f"The local command checks an uncommitted prompt edit, with one model and {SMALL} examples. A "
    "first run installs the CLI, and is timed once."
)


def demo(lab: Lab) -> list[tuple[str, str, str]]:
    def run() -> float:
        os.sync()
        return timed([sys.executable, ROOT / "examples" / "demo.py"], ROOT, machine_environment())

    shutil.rmtree(ROOT / ".cache" / "demo", ignore_errors=True)
    return [
        ("Demo, first run", "", seconds([run()])),
        ("Demo, again", "", seconds(run() for _ in range(lab.rounds))),
    ]


def local(lab: Lab) -> list[tuple[str, str, str]]:
    files, repository = lab.new_folder(), Repository(lab.new_folder() / "project")
    projects.write_project(files, projects.examples(SMALL), defaults=ONE_MODEL)
    repository.commit(files)
    environment = machine_environment() | lab.world.endpoints()
    environment |= {"XDG_CACHE_HOME": str(lab.new_folder()), "PYTHONPATH": str(ROOT / "scripts")}
    calls = lab.world.provider.calls

    def row(name: str, edits: list[int]) -> tuple[str, str, str]:
        times = []
        for edit in edits:
            prompts = [prompt(f"Wording {edit}: ")]
            projects.write_config(repository.folder, defaults=ONE_MODEL, prompts=prompts)
            calls.clear()
            os.sync()
            command = [sys.executable, "-c", LOCAL, "--base", "main", "--cache", "true"]
            times.append(timed(command, repository.folder, environment))
        return name, str(len(calls)), seconds(times)

    return [
        row("Local command, first run", [0]),
        row("Local command, again", [0] * lab.rounds),
        row("Local command, after another edit", [edit + 1 for edit in range(lab.rounds)]),
    ]


def section(lab: Lab) -> str:
    return f"{METHOD}\n\n{table(('Use', 'Calls', 'Time'), [*demo(lab), *local(lab)])}"
