"""The helper beside promptfoo: the same models, examples, check and concurrency."""

import json
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from dev.benchmark.jobs import CONCURRENCY, LARGE, SMALL, Lab, expect_calls, seconds, timed, versus
from dev.stand_ins import projects
from dev.stand_ins.provider import SOURCE, TARGET
from dev.stand_ins.world import PROVIDER_KEY, machine_environment
from evalshift_ci.render.markdown import table

VERSION = "0.126.0"
LEAST_NODE = (22, 22)
METHOD = (
    f"promptfoo {VERSION}'s `eval` and the helper's two steps take turns, with two models, one "
    f"length check and concurrency {CONCURRENCY}. The helper also reads the base and writes its "
    "comment and statuses. promptfoo's install is timed once, with an empty npm cache, and the "
    "large suite in every third round."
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


def what_is_missing(installed: Path | None) -> str:
    node = shutil.which("node")
    said = subprocess.check_output([node, "--version"], text=True) if node else "v0.0"
    if tuple(map(int, said[1:].split(".")[:2])) < LEAST_NODE:
        return "promptfoo needs Node {}.{} or later on PATH".format(*LEAST_NODE)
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


def evaluate(lab: Lab, installed: Path, trial: Trial) -> float:
    folder, provider = lab.new_folder(), lab.world.provider
    config = {
        "prompts": ["{{q}}"],
        "providers": [f"openai:chat:{model}" for model in (SOURCE, TARGET)],
        "defaultTest": {"assert": [{"type": "javascript", "value": "output.length >= 5"}]},
        "tests": [{"vars": row["inputs"]} for row in projects.examples(trial.examples)],
        "sharing": False,
    }
    (folder / "promptfooconfig.json").write_text(json.dumps(config), encoding="utf-8")
    command = [str(installed.resolve() / "node_modules" / ".bin" / "promptfoo"), "eval"]
    command += ["-c", "promptfooconfig.json", "-j", str(CONCURRENCY), "-o", "out.json"]
    command += ["--no-share", "--no-progress-bar", "--no-table"]
    command += [] if trial.cache else ["--no-cache"]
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
        took = timed(command, folder, environment)
    expect_calls("promptfoo", len(provider.calls), 2 * trial.examples)
    return took


def run_helper(lab: Lab, runner: Path, trial: Trial) -> float:
    job = lab.migration(trial.examples).run(runner, cache=str(trial.cache).lower())
    expect_calls("The helper", job.calls, 2 * trial.examples)
    return job.seconds


def section(lab: Lab) -> str:
    installed = lab.promptfoo or lab.new_folder()
    installing = None if lab.promptfoo else install(installed)
    # Like the helper's installed CLI, it has been run once before it counts as installed.
    first_run = evaluate(lab, installed, Trial(SMALL))
    theirs: dict[str, list[float]] = {name: [] for name in TRIALS}
    ours: dict[str, list[float]] = {name: [] for name in TRIALS}
    uncached = []
    for number in range(lab.rounds):
        for name, trial in TRIALS.items():
            if number % trial.every == 0:
                theirs[name].append(evaluate(lab, installed, trial))
                ours[name].append(run_helper(lab, lab.runner(), trial))
        uncached.append(run_helper(lab, runner := lab.new_folder(), Trial(SMALL)))
        shutil.rmtree(runner, ignore_errors=True)
    rows = [(name, *versus(theirs[name], ours[name])) for name in TRIALS]
    cold = "install not timed", seconds(uncached), ""
    cold = cold if installing is None else versus([installing + first_run], uncached)
    rows.append((f"Nothing cached, {SMALL} examples: install and run", *cold))
    return f"{METHOD}\n\n{table(('Job', 'promptfoo', 'This action', 'Faster by'), rows)}"
