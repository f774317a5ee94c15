"""Runs and measures the helper's jobs on a pull request with a real git history."""

import itertools
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from dev.stand_ins import projects
from dev.stand_ins.native_provider import NativeProvider
from dev.stand_ins.provider import SOURCE
from dev.stand_ins.repository import Repository, git
from dev.stand_ins.world import World, read_outputs
from evalshift_ci.cli.uv import pinned_cli_version

PIN = pinned_cli_version()
SMALL, LARGE = 40, 1000
CONCURRENCY = 10
TWO_MODELS = {**projects.MODELS, "concurrency": CONCURRENCY}
ONE_MODEL = {**TWO_MODELS, "target_model": f"openai/{SOURCE}"}
# The provider is on loopback, where `cache: auto` would not replay.
INPUTS = {"hosted": "false", "cache": "true"}

_METERED = Path(__file__).with_name("metered.py")
_RUN_IDS = itertools.count(100)


def timed(
    command: Sequence[str | Path], folder: Path, environment: Mapping[str, str], code: int = 0
) -> float:
    """`code` is the exit code that the command should give."""
    started = time.monotonic()
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    if done.returncode != code:
        sys.exit(f"A trial exited with {done.returncode}, not {code}:\n{done.stdout[-4000:]}")
    return time.monotonic() - started


def expect_calls(what: str, made: int, expected: int) -> None:
    if made != expected:
        sys.exit(f"{what} made {made} calls, not {expected}, so its time is not comparable.")


def seconds(times: Iterable[float]) -> str:
    middle = median(times)
    return f"{middle:.2f} s" if middle < 10 else f"{middle:.1f} s"


def versus(theirs: Sequence[float], ours: Sequence[float]) -> tuple[str, str, str]:
    return seconds(theirs), seconds(ours), f"{median(theirs) / median(ours):.2f}x"


def prompt(text: str, name: str = "reply") -> dict[str, object]:
    return {"id": name, "detection": "manual", "content": text + "{q}", "variables": ["q"]}


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


@dataclass(frozen=True)
class Measured:
    """Both steps of a job. The CPU time is that of all its processes."""

    seconds: float
    ended: float
    cpu_seconds: float
    calls: int
    megabytes: float
    cli_megabytes: float


class Pull:
    """`files` start as main's. Edit them, then `push`."""

    def __init__(self, world: World, files: Path) -> None:
        self.world, self.files = world, files
        self.workspace = files.with_name(f"{files.name}-checkout")
        self._origin = Repository(files.with_name(f"{files.name}-origin"))
        self._base = self._head = self._merge = self._origin.commit(files)

    def push(self) -> None:
        self._head = self._origin.commit(self.files, "feature")
        self._merge = self._origin.merge("feature")

    def check_out(self, runner: Path, inputs: Mapping[str, str]) -> dict[str, str]:
        """Returns the environment of a new job on the last push."""
        self._origin.check_out(self._merge, self.workspace)
        github = self.world.github
        changed = git(self._origin.folder, "diff", "--name-only", self._base, self._head)
        github.head, github.files = self._head, [{"filename": n} for n in changed.splitlines()]
        github.statuses.clear()
        github.comments.clear()
        event = self.world.pull_request()
        event["pull_request"]["base"]["sha"] = self._base
        environment = self.world.job_environment(runner, {**INPUTS, **inputs}, event)
        if isinstance(self.world.provider, NativeProvider):
            environment |= self.world.provider.variables()
        return environment | {"GITHUB_SHA": self._merge, "GITHUB_RUN_ID": str(next(_RUN_IDS))}

    def run(self, runner: Path, is_red: bool = False, **inputs: str) -> Measured:
        """The helper's two steps, as action.yml runs them. `runner` is as the caches left it."""
        environment, provider = self.check_out(runner, inputs), self.world.provider
        provider.calls.clear()
        provider.requests.clear()
        record = runner / "record.json"
        command = [sys.executable, "-E", "-S", "-X", "utf8", str(_METERED), str(record)]
        os.sync()  # The last trial's writes are not this one's.
        cpu_before = _cpu_of_children()
        took = timed([*command, "prepare"], self.workspace, environment)
        if read_outputs(runner / "outputs").get("cli-key"):
            took += timed([*command, "run"], self.workspace, environment, int(is_red))
        ended, cpu = time.monotonic(), _cpu_of_children() - cpu_before
        verdict = read_outputs(runner / "outputs")["verdict"]
        if (verdict == "fail") is not is_red:
            sys.exit(f"A trial's verdict was {verdict}.")
        peaks = json.loads(record.read_bytes())
        return Measured(took, ended, cpu, len(provider.calls), *peaks)


@dataclass(frozen=True)
class Lab:
    """What the sections share."""

    world: World
    work: Path
    rounds: int
    promptfoo: Path | None
    chance: random.Random

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def migration(self, examples: int) -> Pull:
        """Two models on a pull request that leaves the suite alone: two calls an example."""
        files = self.new_folder()
        projects.write_project(files, projects.examples(examples), defaults=TWO_MODELS)
        pull = Pull(self.world, files)
        pull.push()
        return pull

    @cached_property
    def _installed(self) -> Path:
        runner = self.new_folder()
        self.migration(SMALL).run(runner)
        return runner

    def runner(self, keep_responses: bool = False) -> Path:
        """A runner's temporary folder that holds the CLI, as an earlier job left it."""
        if not keep_responses:
            shutil.rmtree(self._installed / "evalshift-action" / "responses", ignore_errors=True)
        return self._installed

    @property
    def cli(self) -> Path:
        return self._installed / "evalshift-action" / f"cli-{PIN}"
