"""Checks that a release of the CLI still gives the helper all that it types and reads.

The helper's own stages run tiny suites on loopback. The clauses are in `contract`.
"""

import argparse
import io
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import evalshift_action as helper
from dev import install_cli
from dev.contract import calls, commands, files
from dev.contract.trial import Clauses, Trial
from dev.stand_ins import projects
from dev.stand_ins.provider import by_keyword
from dev.stand_ins.world import open_world
from evalshift_ci import runner
from evalshift_ci.cli.process import Cli
from evalshift_ci.cli.uv import pinned_cli_version
from evalshift_ci.errors import ActionError
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs, read_settings

CHECKS = (
    commands.flags,
    calls.probe,
    calls.same_requests,
    calls.change_check,
    calls.judge,
    calls.embeddings,
    files.text_suite,
    files.tool_suite,
    files.undecided_suite,
    files.default_limits,
    commands.push,
    commands.run_failures,
)


def breaches(check: Callable[[Trial], Clauses], trial: Trial, work: Path) -> list[str]:
    """Each check gets an empty folder, and a provider that has seen nothing."""
    found, log, provider = [], io.StringIO(), trial.world.provider
    provider.script, provider.calls, provider.requests = by_keyword, [], []
    provider.heal()
    (folder := work / check.__name__).mkdir()
    with chdir(folder), redirect_stdout(log), redirect_stderr(log):
        try:
            for what, got, expected in check(trial):
                if got != expected:
                    found.append(f"{what}: expected {expected!r}, got {got!r}")
        except ActionError as error:
            found.append(f"{check.__name__}: {error.cause}\n{error.evidence}".strip())
        except (LookupError, ValueError, OSError) as error:
            found.append(f"{check.__name__}: a file or a field is missing: {error!r}")
    runner.log(f"{log.getvalue()}BROKEN {check.__name__}" if found else f"ok {check.__name__}")
    return found


def check_environment(directory: Path, work: Path, names: list[str]) -> list[str]:
    with open_world() as world, chdir(work):
        given = {"max-error-rate": "0.2", "recheck": "false"}
        variables = world.job_environment(work / "job", given)
        # No key is set for this provider. A release that calls it anyway must stay on loopback.
        variables["ANTHROPIC_API_BASE"] = world.provider.url
        projects.write_config(work)
        inputs = read_inputs(variables)
        context = read_context(variables, inputs)
        context.scratch.mkdir()
        cli = Cli(directory, helper.cli_environment(read_settings(inputs), context, work / "job"))
        trial = Trial(world, cli, variables)
        chosen = [check for check in CHECKS if not names or check.__name__ in names]
        try:
            return [breach for check in chosen for breach in breaches(check, trial, work)]
        finally:
            cli.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("version", nargs="?", help="the release to install; the pin if left out")
    choice.add_argument("--environment", type=Path, help="a folder made by scripts/dev install_cli")
    names = [check.__name__ for check in CHECKS]
    parser.add_argument("--only", nargs="+", choices=names, metavar="CHECK", help=", ".join(names))
    arguments = parser.parse_args()
    if arguments.environment and not arguments.environment.is_dir():
        parser.error(f"{arguments.environment} is no folder; make one with scripts/dev install_cli")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        directory = (arguments.environment or work / "cli").resolve()
        version = arguments.version or pinned_cli_version()
        if not arguments.environment and install_cli.main(str(directory), version):
            return 1
        found = check_environment(directory, work, arguments.only or [])
    for breach in found:
        runner.annotate("error", breach, "CLI contract")
    if found:
        runner.log("The CLI has drifted. Adapt the helper to it, or keep the pin where it is.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
