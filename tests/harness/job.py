"""Runs the real helper as a runner would, and gathers what it left behind."""

import itertools
import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

from dev import ROOT
from dev.stand_ins import projects
from dev.stand_ins.server import Reply
from dev.stand_ins.world import read_outputs
from evalshift_ci.results import Findings, Gate, Suite, SuiteResult, Verdict
from harness.environments import PIN, installed
from harness.forked import given, start_helper

CASES = ROOT / "tests" / "cases"
QUICK_RETRIES = {
    "evalshift_ci.remote.transport.BACKOFF_SECONDS": [0.01, 0.01, 0.01],
    "evalshift_ci.remote.transport.RATE_LIMIT_SECONDS": 0.01,
    "evalshift_ci.compare.pacing.OUTAGE_WAITS": [0.01, 0.01, 0.01],
    "evalshift_action.PUSH_BACKOFF_SECONDS": [0.01, 0.01],
    "evalshift_ci.remote.comments.STAGGER_SECONDS": 0.01,
}
PASSING = projects.examples(5)  # the fewest that the CLI has a verdict on
FAILING = projects.examples(8, "SHORT")  # too lopsided for a recheck
# For tests of what becomes of a result. Only a report shows DETAIL.
DETAIL = "the detail of a failure"
GREEN = SuiteResult(Findings(Suite("s")), Gate(Verdict.PASS, False, "the gate passed"))
RED = SuiteResult(
    Findings(Suite("s"), warnings=(DETAIL,)), Gate(Verdict.FAIL, True, "the gate failed")
)


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    outputs: dict
    summary: str

    @property
    def log(self):
        return self.stdout + self.stderr

    def annotations(self, level):
        found = re.findall(rf"^::{level} .*?::(.*)$", self.stdout, re.MULTILINE)
        return "\n".join(text.replace("%0A", "\n").replace("%25", "%") for text in found)

    @property
    def results(self):
        return json.loads(self.outputs["results"])


@dataclass
class Started:
    process: BaseProcess
    temporary: Path

    def send(self, signal):
        os.kill(self.process.pid, signal)

    def wait(self):
        self.process.join(300)
        assert self.process.exitcode is not None
        return self.process.exitcode

    def finish(self):
        code = self.wait()
        stdout, stderr, summary = (
            (self.temporary / name).read_text(encoding="utf-8")
            for name in ("stdout", "stderr", "summary.md")
        )
        assert "Traceback" not in stdout + stderr
        assert "the action crashed" not in stdout
        return Outcome(code, stdout, stderr, read_outputs(self.temporary / "outputs"), summary)


class Job:
    """Keyword arguments are the action's inputs, with `_` for `-`."""

    def __init__(self, world, folder, cli_environment):
        self.world = world
        self.provider, self.hosted, self.github = world.provider, world.hosted, world.github
        self.folder = folder
        self.workspace = folder / "workspace"
        self.cli_environment = cli_environment
        self.limits = {}
        self.saved = None
        self._attempts = itertools.count()
        self.write(PASSING)
        self.github.base = self.workspace

    def branch_off(self):
        """The base stays as the workspace is now."""
        self.github.base = self.folder / "base"
        shutil.rmtree(self.github.base, ignore_errors=True)
        shutil.copytree(self.workspace, self.github.base)

    def write(self, rows, **config):
        projects.write_project(self.workspace, rows, **config)

    def use_case(self, name, rows=None):
        """With `rows`, only that many of its examples, for a case that is not about its size."""
        shutil.rmtree(self.workspace)
        shutil.copytree(CASES / name, self.workspace)
        for suite in self.workspace.rglob("*.jsonl") if rows else ():
            suite.write_bytes(b"".join(suite.read_bytes().splitlines(keepends=True)[:rows]))

    def use_own_process(self, version=PIN):
        """The CLI exactly as a job starts it, which takes some seconds."""
        self.cli_environment = installed(version)

    def keep_responses(self):
        """Later jobs find what earlier ones stored, as they would in the Actions cache."""
        self.saved = self.folder / "saved"
        self.saved.mkdir()

    def paid(self, **options):
        """The outcome of a job, and the calls that it made."""
        self.provider.calls.clear()
        return self.run(**options), list(self.provider.calls)

    def hurry(self, **transport):
        self.limits |= QUICK_RETRIES
        self.limits |= {
            f"evalshift_ci.remote.transport.{name}": value for name, value in transport.items()
        }

    def start(self, step="", *, env=None, event=None, result=None, **inputs):
        """Each job is a run of its own, unless `env` says otherwise. With `result` it asks none."""
        number = next(self._attempts)
        temporary = self.folder / f"temp-{number}"
        inputs = {name.replace("_", "-"): value for name, value in inputs.items()}
        # The provider is on loopback, where `auto` would take it for the pull request's program.
        environment = self.world.job_environment(temporary, {"cache": "true"} | inputs, event)
        environment |= {"GITHUB_RUN_ID": str(100 + number), **(env or {})}
        if self.cli_environment:
            restored = (
                temporary / "evalshift-action" / f"cli-{inputs.get('evalshift-version', PIN)}"
            )
            restored.parent.mkdir()
            restored.symlink_to(self.cli_environment)
        if self.saved:
            (temporary / "evalshift-action").mkdir(exist_ok=True)
            (temporary / "evalshift-action" / "responses").symlink_to(self.saved)
        limits = self.limits | (given(result) if result else {})
        if self.cli_environment and (warm := self.cli_environment / "hand_over.py").exists():
            limits["evalshift_ci.cli.process.HOST"] = warm
        process = start_helper(step, environment, self.workspace, temporary, limits)
        return Started(process, temporary)

    def run(self, step="", **options):
        return self.start(step, **options).finish()

    def policy_says(self, status, **fields):
        answer = {"status": status, "reason": "the server's reason", "policy_source": "run_policy"}
        self.hosted.override("policy-check", Reply(answer | fields))

    def diff_says(self, regressions=0, slices=(), *, reply=None, link="/runs/a/diff/b"):
        baseline = {"baseline_run": {"id": "a"}, "api_diff_url": link}
        baseline["web_diff_url"] = f"{self.hosted.url}/diff"
        diff = {
            "aggregate_delta": {"regressions": regressions, "pass_rate_delta": -0.2},
            "per_slice_deltas": [{"slice": s, "pass_rate_delta": delta} for s, delta in slices],
        }
        self.hosted.override("baseline-compatible", Reply(baseline))
        self.hosted.override("/diff/", reply or Reply(diff))

    @property
    def comment(self):
        (ours,) = (
            c for c in self.github.comments if c["body"].startswith("<!-- evalshift:comment")
        )
        return ours["body"]

    @property
    def headline(self):
        return self.comment.splitlines()[1]

    @property
    def status(self):
        return self.github.status()

    @property
    def bundle(self):
        return list(self.hosted.bundles.values())[-1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
