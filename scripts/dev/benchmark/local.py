"""The local command: the first time, with every answer replayed, and after a prompt edit."""

import os
import sys
from collections.abc import Iterable

from dev import ROOT
from dev.benchmark import suites
from dev.benchmark.jobs import SMALL, Lab, expect_calls, seconds, timed
from dev.stand_ins.repository import Repository
from dev.stand_ins.world import machine_environment
from evalshift_ci.render.markdown import table

# This is what the installed `evalshift-action` script does.
LOCAL = "import sys; from evalshift_action import local; sys.exit(local())"
METHOD = (
    f"The local command checks an uncommitted prompt edit, with one model and {SMALL} examples. "
    "The first run installs the CLI, and is timed once."
)


def section(lab: Lab) -> str:
    rows, provider = suites.questions(lab, SMALL), lab.world.provider
    files, repository = lab.new_folder(), Repository(lab.new_folder() / "project")
    suites.write(files, rows, suites.BEFORE, {})
    repository.commit(files)
    environment = machine_environment() | lab.world.endpoints()
    environment |= {"XDG_CACHE_HOME": str(lab.new_folder()), "PYTHONPATH": str(ROOT / "scripts")}
    provider.script = suites.answer

    def row(name: str, calls: int, edits: Iterable[tuple[int, int]]) -> tuple[str, str, str]:
        times = []
        for wording, expectation in edits:
            expects = {"expected": {"contains": "today", "excludes": f"word {expectation}"}}
            edited = [row | expects for row in rows]
            suites.write(repository.folder, edited, f"{suites.AFTER}{wording} ", {})
            provider.calls.clear()
            os.sync()
            command = [sys.executable, "-c", LOCAL, "--cache", "true"]
            times.append(timed(command, repository.folder, environment))
            expect_calls(name, len(provider.calls), calls)
        return name, str(calls), seconds(times)

    later = range(1, lab.rounds + 1)
    measured = [
        row("The first run", 2 * SMALL, [(0, 0)]),
        row("After an edit to the expectations, all replayed", 0, ((0, n) for n in later)),
        row("After another edit to the prompt", SMALL, ((n, 0) for n in later)),
    ]
    return f"{METHOD}\n\n{table(('Use', 'Calls', 'Time'), measured)}"
