"""The helper beside promptfoo: the same models, examples, check and concurrency."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev.benchmark import suites
from dev.benchmark.jobs import (
    CONCURRENCY,
    LARGE,
    SMALL,
    Lab,
    Pull,
    expect_calls,
    seconds,
    timed,
    versus,
)
from dev.stand_ins import projects
from dev.stand_ins.provider import SOURCE, TARGET
from dev.stand_ins.world import PROVIDER_KEY, machine_environment
from evalshift_ci.render.markdown import table

VERSION = "0.126.0"
LEAST_NODE = 26
METHOD = (
    f"promptfoo {VERSION}'s `eval` and the helper's two steps take turns, with two models, one "
    f"length check and concurrency {CONCURRENCY}. The helper also reads the base and writes its "
    "comment and statuses. promptfoo's install is timed once, with an empty npm cache, and the "
    "large suite in every third round. For an application, each runs the same Python program on "
    "both sides, and checks that the answer has a word."
)
_SWITCHED_OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


@dataclass(frozen=True)
class Trial:
    examples: int
    cache: bool = True
    every: int = 1  # in rounds


TRIALS = {
    f"Installed, {SMALL} examples, both response caches on and empty": Trial(SMALL),
    f"Installed, {LARGE:,} examples, both response caches on and empty": Trial(LARGE, every=3),
    f"Installed, {SMALL} examples, both response caches off": Trial(SMALL, cache=False),
}
APPLICATIONS = {f"An application suite of {size} examples": size for size in (6, SMALL)}
# promptfoo gives the question as an argument, and the action gives it on stdin.
APPLICATION = """import json, sys
question = sys.argv[1] if sys.argv[1:] else json.load(sys.stdin)["inputs"]["q"]
with open({log!r}, "a") as log:
    log.write(".")
print("That takes", len(question), "days.")
"""


def what_is_missing(installed: Path | None) -> str:
    node = shutil.which("node")
    said = subprocess.check_output([node, "--version"], text=True) if node else "v0.0"
    if int(said[1:].partition(".")[0]) < LEAST_NODE:
        return f"promptfoo needs Node {LEAST_NODE} or later on PATH"
    if installed is None:
        return "" if shutil.which("npm") else "promptfoo needs npm on PATH, or --promptfoo"
    package = installed / "node_modules" / "promptfoo" / "package.json"
    if not package.is_file() or json.loads(package.read_bytes())["version"] != VERSION:
        return f"{installed} has no node_modules with promptfoo {VERSION}"
    return ""


def install(folder: Path) -> float:
    (folder / "package.json").write_text('{"private": true}', encoding="utf-8")
    # `eval` needs none of the install scripts, and some of them download from other hosts.
    command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    command += ["--no-update-notifier", f"--cache={folder / 'npm-cache'}", f"promptfoo@{VERSION}"]
    return timed(command, folder, machine_environment())


def on_models(lab: Lab, installed: Path, trial: Trial) -> float:
    config = {
        "prompts": ["{{q}}"],
        "providers": [f"openai:chat:{model}" for model in (SOURCE, TARGET)],
        "defaultTest": {"assert": [{"type": "javascript", "value": "output.length >= 5"}]},
        "tests": [{"vars": row["inputs"]} for row in projects.examples(trial.examples)],
    }
    took = evaluate(lab, installed, lab.new_folder(), config, trial.cache)
    expect_calls("promptfoo", len(lab.world.provider.calls), 2 * trial.examples)
    return took


def evaluate(
    lab: Lab, installed: Path, folder: Path, config: dict[str, Any], cache: bool = True
) -> float:
    provider, config = lab.world.provider, config | {"sharing": False}
    (folder / "promptfooconfig.json").write_text(json.dumps(config), encoding="utf-8")
    command = [str(installed.resolve() / "node_modules" / ".bin" / "promptfoo"), "eval"]
    command += ["-c", "promptfooconfig.json", "-j", str(CONCURRENCY), "-o", "out.json"]
    command += ["--no-share", "--no-progress-bar", "--no-table"]
    command += [] if cache else ["--no-cache"]
    # With telemetry off it still posts one event that says so, so its proxy is a closed port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "CI": "true",
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": PROVIDER_KEY,
            "PROMPTFOO_CONFIG_DIR": str(folder / "state"),
            "PROMPTFOO_CACHE_PATH": str(folder / "cache"),
            "PROMPTFOO_CACHE_TYPE": "disk",
            **{f"PROMPTFOO_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF},
            **dict.fromkeys(_PROXIES, f"http://127.0.0.1:{closed.getsockname()[1]}"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        }
        provider.calls.clear()
        os.sync()
        return timed(command, folder, environment)


def on_application(lab: Lab, installed: Path, examples: int) -> tuple[float, float]:
    """promptfoo's time and ours, for a refactoring of a program that notes each of its runs."""
    files, theirs, log = lab.new_folder(), lab.new_folder(), lab.new_folder() / "runs"
    rows = [row | {"expected": {"contains": "days"}} for row in suites.questions(lab, examples)]
    entry = {"id": "app", "command": f"{sys.executable} ask.py"}
    projects.write_project(files, rows, prompts=[entry], **suites.ONLY_EXPECTED, defaults=None)
    for folder in (files, theirs / "base", theirs / "head"):
        folder.mkdir(exist_ok=True)
        (folder / "ask.py").write_text(APPLICATION.format(log=str(log)), encoding="utf-8")
    pull = Pull(lab.world, files)
    with (files / "ask.py").open("a", encoding="utf-8") as program:
        program.write("# An edit.\n")
    pull.push()
    config = {
        "prompts": ["{{q}}"],
        "providers": [f"exec: {sys.executable} {side}/ask.py" for side in ("base", "head")],
        "defaultTest": {"assert": [{"type": "icontains", "value": "days"}]},
        "tests": [{"vars": row["inputs"]} for row in rows],
    }
    their_time = evaluate(lab, installed, theirs, config)
    expect_calls("promptfoo", log.stat().st_size, 2 * examples)
    log.unlink()
    our_time = pull.run(lab.runner()).seconds
    expect_calls("The helper", log.stat().st_size, 2 * examples)
    return their_time, our_time


def run_helper(lab: Lab, runner: Path, trial: Trial) -> float:
    job = lab.migration(trial.examples).run(runner, is_red=False, cache=str(trial.cache).lower())
    expect_calls("The helper", job.calls, 2 * trial.examples)
    return job.seconds


def section(lab: Lab) -> str:
    installed = lab.promptfoo or lab.new_folder()
    installing = None if lab.promptfoo else install(installed)
    # Like the helper's installed CLI, it has been run once before it counts as installed.
    first_run = on_models(lab, installed, Trial(SMALL))
    theirs, ours = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    uncached = []
    for number in range(lab.rounds):
        for name, trial in TRIALS.items():
            if number % trial.every == 0:
                theirs[name].append(on_models(lab, installed, trial))
                ours[name].append(run_helper(lab, lab.runner(), trial))
        for name, examples in APPLICATIONS.items():
            their_time, our_time = on_application(lab, installed, examples)
            theirs[name].append(their_time)
            ours[name].append(our_time)
        uncached.append(run_helper(lab, runner := lab.new_folder(), Trial(SMALL)))
        shutil.rmtree(runner, ignore_errors=True)
    rows = [(name, *versus(theirs[name], ours[name])) for name in ours]
    cold = "install not timed", seconds(uncached), ""
    cold = cold if installing is None else versus([installing + first_run], uncached)
    rows.append((f"Nothing cached, {SMALL} examples: install and run", *cold))
    return f"{METHOD}\n\n{table(('Job', 'promptfoo', 'This action', 'Faster by'), rows)}"
