"""One job on the release under test, against the loopback servers."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import evalshift_action as helper
from dev.stand_ins.world import World
from evalshift_ci.compare.setup import Job, cli_directory, start_job
from evalshift_ci.errors import ActionError
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs, read_settings
from evalshift_ci.results import Suite, SuiteResult

# What is checked, what came of it, and what should have.
Clauses = Iterator[tuple[str, object, object]]


@dataclass(frozen=True)
class Trial:
    """The project is in the working directory. One CLI process serves every check."""

    world: World
    environment: Path
    variables: Mapping[str, str]
    afterwards: ExitStack

    @cached_property
    def job(self) -> Job:
        inputs = read_inputs(self.variables)
        settings, context = read_settings(inputs), read_context(self.variables, inputs)
        context.scratch.mkdir(parents=True, exist_ok=True)
        cli_directory(settings, context).symlink_to(self.environment)
        return start_job(inputs, settings, context, self.afterwards)

    def evaluate(self, suite: Suite, job: Job | None = None) -> SuiteResult:
        result = helper.evaluate(job or self.job, suite)
        if result.findings.problem:
            raise result.findings.problem
        return result

    def run(self, command: Sequence[str]) -> str:
        """What a program printed, which ran in the job's environment."""
        done = subprocess.run(command, env=self.variables, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise ActionError("the plain CLI failed", "", (done.stdout + done.stderr)[-2000:])
        return done.stdout
