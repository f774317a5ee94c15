"""The helper's own stages, run in the working directory against the loopback servers."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import evalshift_action as helper
from dev.stand_ins.world import World
from evalshift_ci.cli import responses
from evalshift_ci.cli.process import Cli
from evalshift_ci.compare.base import Base
from evalshift_ci.errors import ActionError
from evalshift_ci.job.config import read_config
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs, read_settings
from evalshift_ci.job.project import read_workspace
from evalshift_ci.remote.transport import Api
from evalshift_ci.results import Suite, SuiteResult

GOLDEN = Suite(path="golden.jsonl")

# What is checked, what the helper made of it, and what that should have been.
Clause = tuple[str, object, object]
Clauses = Iterator[Clause]


@dataclass(frozen=True)
class Trial:
    """One CLI process serves every check, as it serves every suite of a job."""

    world: World
    cli: Cli
    variables: Mapping[str, str]

    def job(self, base: Path | None = None, hosted: bool = False) -> helper.Job:
        """`base` is a folder with the files of the base commit."""
        inputs = read_inputs(self.variables)
        settings = replace(read_settings(inputs), hosted=hosted)
        context = read_context(self.variables, inputs)
        return helper.Job(
            inputs=inputs,
            settings=settings,
            context=context,
            config=read_config(settings.config, self.cli.directory),
            cli=self.cli,
            store=responses.Store(context, settings.version, replays=False),
            hosted=Api(settings.host, settings.token),
            work=Path(tempfile.mkdtemp(dir=context.scratch)),
            base=Base("base", lambda path: read_workspace(base / path)) if base else None,
            served_here=False,
            accepted_by="",
        )


def evaluate(job: helper.Job, suite: Suite = GOLDEN) -> SuiteResult:
    result = helper.evaluate(job, suite)
    if result.findings.problem:
        raise result.findings.problem
    return result


def advised(what: str, problem: ActionError | None, fix: str) -> Clause:
    """The helper picks its advice by the CLI's words."""
    given = problem.fix if problem else ""
    return what, fix if fix in given else given, fix
