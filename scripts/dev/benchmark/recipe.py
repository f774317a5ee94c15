"""Whole jobs under act, beside the plain pip recipe."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dev.benchmark.jobs import PIN, SMALL, TWO_MODELS, Lab, expect_calls, timed, versus
from dev.stand_ins import hosted, projects
from dev.stand_ins.act import Act, copy_action, workflow
from dev.stand_ins.world import open_world
from evalshift_ci.render.markdown import table

SUITES = ("billing", "orders", "returns")
RECIPE = """
export PATH="$PYTHON_BIN:$PATH"
python -m pip install --upgrade pip
python -m pip install "evalshift==$PIN"
evalshift all --yes --config evalshift.yaml --suite-name "$SUITE"
evalshift push "$(ls -t .evalshift/runs | head -n 1)" --config evalshift.yaml --suite-name "$SUITE"
"""
METHOD = (
    f"Hosted jobs under act, with two models, {SMALL} examples a suite and every call live, timed "
    "to the end of the last step. Each round runs the recipe once, then the action's jobs. The "
    "recipe needs a job for each suite, so three suites count as three times its one."
)


@dataclass(frozen=True)
class Trial:
    event: str
    suites: int = 1
    cached: bool = False


# In this order, since only a push saves the CLI.
TRIALS = {
    "First job: a pull request, nothing cached": Trial("pull_request"),
    "First job: a push, which also saves the cache": Trial("push"),
    "Later job: a pull request, CLI from the cache": Trial("pull_request", cached=True),
    "Three suites: a pull request, nothing cached": Trial("pull_request", len(SUITES)),
}


@contextmanager
def new_runner(lab: Lab) -> Iterator[Act]:
    folder = lab.new_folder()
    suites = {name: projects.examples(SMALL, name) for name in SUITES}
    projects.write_suites(folder / "project", suites, defaults=TWO_MODELS)
    with open_world() as world:
        yield Act(world, copy_action(folder / "action"), folder / "project", folder / "runner")
    shutil.rmtree(folder, ignore_errors=True)


def time_job(act: Act, step: Mapping[str, object], event: str) -> tuple[float, int]:
    """Until the step has ended. act goes on to delete the job's files, which no user waits for."""
    act.world.github.head = secrets.token_hex(20)
    act.world.provider.calls.clear()
    ended = act.project.with_name("ended")
    command = act.command(workflow([step, {"run": f"touch '{ended}'"}]), event)
    os.sync()  # the last trial's writes are not this one's
    began = time.time()
    timed(command, act.folder, act.environment())
    return ended.stat().st_mtime - began, len(act.world.provider.calls)


def time_recipe(act: Act) -> tuple[float, int]:
    home = act.project.with_name("home")
    subprocess.run([sys.executable, "-m", "venv", home / "python"], check=True)
    env = {"PYTHON_BIN": f"{home}/python/bin", "PIN": PIN, "SUITE": SUITES[0], "HOME": str(home)}
    env |= {"EVALSHIFT_TOKEN": hosted.TOKEN, "PIP_CACHE_DIR": f"{home}/pip"}
    return time_job(act, {"run": RECIPE, "env": env}, "pull_request")


def time_action(act: Act, trial: Trial) -> tuple[float, int]:
    for entry in act.cache.glob("evalshift-responses-*" if trial.cached else "*"):
        entry.unlink()
    if trial.cached and not any(act.cache.glob("evalshift-cli-*")):
        sys.exit("The push saved no CLI for the later job.")
    return time_job(act, act.step(suite_name=",".join(SUITES[: trial.suites])), trial.event)


def section(lab: Lab) -> str:
    recipes = []
    ours: dict[str, list[float]] = {name: [] for name in TRIALS}
    for _ in range(lab.rounds):
        with new_runner(lab) as act:
            took, calls = time_recipe(act)
            recipes.append(took)
            for name, trial in TRIALS.items():
                took, made = time_action(act, trial)
                expect_calls(name, made, calls * trial.suites)
                ours[name].append(took)
                for entry in act.cache.glob("evalshift-cli-*"):
                    saved = f"The cache entry of the CLI has {entry.stat().st_size / 1e6:.0f} MB."
    rows = (
        (name, str(calls * trial.suites), *versus([t * trial.suites for t in recipes], ours[name]))
        for name, trial in TRIALS.items()
    )
    header = "Job", "Calls", "pip recipe", "This action", "Faster by"
    return f"{METHOD} {saved}\n\n{table(header, rows)}"
