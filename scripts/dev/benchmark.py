"""Times the action beside the plain pip recipe, and the helper on large inputs.

Usage: python3 scripts/dev benchmark [--rounds N] [ratios | calls | scale | interfaces ...]

Everything but the package index is on loopback. `ratios` and `calls` need act. Linux only.
"""

import argparse
import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dev import ROOT
from dev.stand_ins import hosted, large_run, projects
from dev.stand_ins.act import Act, copy_action, workflow
from dev.stand_ins.server import Reply
from dev.stand_ins.world import HELPER, World, machine_environment, open_world
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import pinned_cli_version
from evalshift_ci.render.markdown import table

PIN = pinned_cli_version()
EXAMPLES = 40
SUITES = ("billing", "orders", "returns")
TARGETS = {"First job, nothing cached": 3.5, "Later job, Actions cache": 6, "Three suites": 9}
SLICED: dict[str, object] = {**projects.LOOSE_LATENCY, "slices": {"refunds": {}, "orders": {}}}
RECIPE = """
export PATH="$PYTHON_BIN:$PATH"
python -m pip install --upgrade pip
python -m pip install "evalshift==$PIN"
evalshift all --yes --config evalshift.yaml --suite-name "$SUITE"
evalshift push "$(ls -t .evalshift/runs | head -n 1)" --config evalshift.yaml --suite-name "$SUITE"
"""
# The helper's own CPU time and memory, without those of the CLI that it starts.
MEASURED_HELPER = """
import atexit, re, runpy, sys, time
status = lambda: open("/proc/self/status").read()
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", status())[1]) / 1000
atexit.register(lambda: print(time.process_time(), peak()))
sys.argv = sys.argv[1:]
sys.path[0] = sys.argv[0].rpartition("/")[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

Rows = list[tuple[str, ...]]


def timed(run: Callable[[], subprocess.CompletedProcess[str]]) -> float:
    os.sync()  # the last trial's writes are not this one's
    started = time.perf_counter()
    done = run()
    if done.returncode:
        sys.exit(f"A trial failed:\n{done.stdout[-4000:]}")
    return time.perf_counter() - started


@contextmanager
def new_runner(work: Path) -> Iterator[Act]:
    with open_world() as world, tempfile.TemporaryDirectory(dir=work) as folder:
        project = Path(folder, "project")
        suites = {name: projects.examples(EXAMPLES, name) for name in SUITES}
        projects.write_suites(project, suites)
        yield Act(world, copy_action(Path(folder, "action")), project, Path(folder, "runner"))


def time_job(act: Act, step: Mapping[str, object]) -> float:
    """Until the step has ended. act goes on to delete the job's files, which no user waits for."""
    act.world.github.head = secrets.token_hex(20)
    ended = act.project.with_name("ended")
    text = workflow([step, {"run": f"touch '{ended}'"}])
    seconds = timed(lambda: act.run(text))
    return seconds - (time.time() - ended.stat().st_mtime)


def time_recipe(act: Act, suite: str) -> float:
    with tempfile.TemporaryDirectory(dir=act.project.parent) as home:
        subprocess.run([sys.executable, "-m", "venv", f"{home}/python"], check=True)
        env = {"PYTHON_BIN": f"{home}/python/bin", "PIN": PIN, "SUITE": suite, "HOME": home}
        env |= {"EVALSHIFT_TOKEN": hosted.TOKEN, "PIP_CACHE_DIR": f"{home}/pip"}
        return time_job(act, {"run": RECIPE, "env": env})


def time_action(act: Act, suites: str, cached: bool) -> float:
    """Every call is live: only the environment comes from the cache."""
    for entry in act.cache.glob("evalshift-responses-*" if cached else "*"):
        entry.unlink()
    return time_job(act, act.step(suite_name=suites))


def ratios(work: Path, rounds: int) -> str:
    ours: defaultdict[str, list[float]] = defaultdict(list)
    recipes = []
    trials = ((SUITES[0], False), (SUITES[0], True), ("*", False))
    for _ in range(rounds):
        with new_runner(work) as act:
            for suite, name, trial in zip(SUITES, TARGETS, trials, strict=True):
                recipes.append(time_recipe(act, suite))
                ours[name].append(time_action(act, *trial))
    one = statistics.median(recipes)
    three = statistics.median(sum(recipes[i : i + 3]) for i in range(0, len(recipes), 3))
    rows: Rows = []
    for (name, target), recipe in zip(TARGETS.items(), (one, one, three), strict=True):
        action = statistics.median(ours[name])
        verdict = f"{target:g}x, {'met' if recipe / action >= target else 'missed'}"
        rows.append(
            (name, f"{recipe:.1f} s", f"{action:.1f} s", f"{recipe / action:.1f}x", verdict)
        )
    return table(("Job", "pip recipe", "This action", "Faster by", "Target"), rows)


def calls(work: Path, _rounds: int) -> str:
    judge = {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    suite = projects.examples(EXAMPLES)
    edited = [suite[0] | {"inputs": {"q": "reworded"}}, *suite[1:]]
    rows: Rows = []
    with new_runner(work) as act:
        for name, rows_now in (
            ("First", suite),
            ("Unchanged", suite),
            ("One example edited", edited),
        ):
            projects.write_project(act.project, rows_now, evaluators={"llm_judge": [judge]})
            act.world.provider.calls.clear()
            timed(lambda: act.run(workflow([act.step()])))
            models = [call.model for call in act.world.provider.calls]
            judged = models.count("gpt-4.1")
            rows.append((name, str(len(models) - judged), str(judged)))
    return table(("Push", "Source and target calls", "Judge calls"), rows)


def run_helper(
    world: World, work: Path, workspace: Path, inputs: Mapping[str, str], **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs with the environment that is in `work`, as after a restore."""
    world.github.head = secrets.token_hex(20)
    shutil.rmtree(workspace / ".evalshift" / "runs", ignore_errors=True)
    return subprocess.run(
        [sys.executable, "-S", "-c", MEASURED_HELPER, str(HELPER)],
        cwd=workspace,
        env=world.job_environment(work, inputs) | variables,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )


def sliced_project(folder: Path, count: int) -> Path:
    rows = [
        row
        for tag in ("refunds", "orders", "account", "other")
        for row in projects.examples(count // 4, "a question of ordinary length " * 5, tag)
    ]
    projects.write_project(folder, rows, migration_policy=SLICED)
    return folder


def scale(work: Path, rounds: int) -> str:
    with open_world() as world:
        sample = sliced_project(work / "sample", 400)
        timed(lambda: run_helper(world, work, sample, {}))
        (run,) = (sample / ".evalshift" / "runs").iterdir()
        playing = work / "playing"
        environment = playing / "evalshift-action" / f"cli-{PIN}"
        shutil.copytree(work / "evalshift-action" / f"cli-{PIN}", environment)
        shutil.copy(large_run.__file__, environment)
        (entry_points,) = environment.glob(f"evalshift-{PIN}*/entry_points.txt")
        entry_points.write_text("[console_scripts]\nevalshift = large_run:app\n")
        install.mark_complete(environment, PIN)
        world.hosted.override("baseline", Reply({"baseline_run": None}))
        world.hosted.override("policy-check", Reply({"status": "pass"}))

        rows: Rows = []
        for times, comments in ((1, 0), (10, 0), (100, 0), (1, 3000)):
            workspace = work / f"large-{times}-{comments}"
            large_run.multiply(run, sample / "golden.jsonl", times, workspace)
            shutil.copy(sample / "evalshift.yaml", workspace)
            for _ in range(comments):
                world.github.add_comment("A review remark. " * 60, {"type": "User", "login": "a"})
            usage = []
            for _ in range(rounds):
                variables = {large_run.RUN_VARIABLE: str(workspace / run.name)}
                done = run_helper(world, playing, workspace, {}, **variables)
                done.check_returncode()
                usage.append([float(word) for word in done.stdout.split()[-2:]])
            seconds, megabytes = map(statistics.median, zip(*usage, strict=True))
            name = f"{400 * times:,} examples" + (f", {comments:,} comments" if comments else "")
            rows.append((name, f"{seconds:.2f} s", f"{megabytes:.0f} MB"))
    return table(("Input", "Helper's CPU time", "Peak memory"), rows)


def interfaces(work: Path, rounds: int) -> str:
    def demo() -> subprocess.CompletedProcess[str]:
        command = [sys.executable, str(ROOT / "examples" / "demo.py")]
        env = machine_environment()
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    with open_world() as world:
        plain, sliced = work / "plain", sliced_project(work / "sliced", EXAMPLES)
        projects.write_project(plain, map(json.loads, (sliced / "golden.jsonl").open()))
        world.github.files = [{"filename": f"web/{number}.js"} for number in range(2999)]
        local, skip = {"hosted": "false"}, {"paths": "prompts/**"}
        timed(lambda: run_helper(world, work, plain, local))
        trials: dict[str, Callable[[], subprocess.CompletedProcess[str]]] = {
            "Demo, first run": demo,
            "Demo, again": demo,
            "Hosted, CLI installed": lambda: run_helper(world, work, plain, {}),
            "`hosted: false`": lambda: run_helper(world, work, plain, local),
            "`hosted: false`, two slices checked": lambda: run_helper(world, work, sliced, local),
            "`paths` skip, 2,999 changed files": lambda: run_helper(world, work, plain, skip),
        }
        times = []
        for _ in range(rounds):
            shutil.rmtree(ROOT / ".cache" / "demo", ignore_errors=True)
            times.append([timed(trial) for trial in trials.values()])
    medians = (f"{statistics.median(column):.2f} s" for column in zip(*times, strict=True))
    return table(("Use", "Wall time"), zip(trials, medians, strict=True))


def main() -> int:
    parts = {part.__name__: part for part in (ratios, calls, scale, interfaces)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    chosen = arguments.parts or list(parts)
    if set(chosen) - set(parts) or arguments.rounds < 1:
        parser.error(f"choose from {', '.join(parts)}, with at least one round")
    os.environ["PATH"] += f"{os.pathsep}{ROOT / '.cache' / 'programs' / 'bin'}"  # from .ci/run
    if {"ratios", "calls"} & set(chosen) and not shutil.which("act"):
        parser.error("ratios and calls need act on PATH; scale and interfaces do not")
    print(f"evalshift {PIN}, Python {sys.version.split()[0]}, {os.cpu_count()} cores\n")
    with tempfile.TemporaryDirectory() as work:
        for name in chosen:
            print(parts[name](Path(work), arguments.rounds), end="\n\n", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
