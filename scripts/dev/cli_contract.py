"""Checks that a release of the CLI has all that the engine uses, and behaves as the helper expects.

The plain CLI and the helper each run one small project on loopback. The clauses are in `contract`.
"""

import argparse
import io
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

from dev import install_cli
from dev.contract import calls, names, project, runs
from dev.contract.trial import Clauses, Trial
from dev.stand_ins import hosted
from dev.stand_ins.native_provider import NativeProvider
from dev.stand_ins.world import open_world
from evalshift_ci import runner
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import pinned_cli_version
from evalshift_ci.errors import ActionError

CHECKS = (
    names.names,
    runs.plain_project,
    runs.change_check,
    runs.push_refusals,
    calls.single_calls,
)


def breaches(check: Callable[[Trial], Clauses], trial: Trial) -> list[str]:
    found, log = [], io.StringIO()
    with redirect_stdout(log), redirect_stderr(log):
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


def version_in(directory: Path) -> str:
    """Empty unless the folder is a whole environment, which a job would not install again."""
    versions = (it.stem.partition("-")[2] for it in directory.glob("evalshift-*.dist-info"))
    return next((it for it in versions if install.is_complete(directory, it)), "")


def check_environment(directory: Path, work: Path, only: list[str]) -> list[str]:
    has_invariants = any(directory.glob("evalshift_cli/evaluators/trace_invariants.py"))
    project.write(work / "base", has_invariants, "question")
    project.write(work / "head", has_invariants, "BREAK")
    with ExitStack() as afterwards:
        provider = afterwards.enter_context(NativeProvider(project.script))
        world = replace(afterwards.enter_context(open_world()), provider=provider)
        world.github.base = work / "base"
        afterwards.enter_context(chdir(work / "head"))
        inputs = {"evalshift-version": version_in(directory), "max-error-rate": "0.5"}
        variables = world.job_environment(work / "job", inputs | {"recheck": "false"})
        variables |= provider.variables() | {"HOME": str(work), "GITHUB_HEAD_REF": "feature"}
        trial = Trial(world, directory, variables | {"EVALSHIFT_TOKEN": hosted.TOKEN}, afterwards)
        chosen = (check for check in CHECKS if not only or check.__name__ in only)
        return [breach for check in chosen for breach in breaches(check, trial)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("version", nargs="?", help="the release to install; the pin if left out")
    choice.add_argument("--environment", type=Path, help="a folder made by scripts/dev install_cli")
    known = [check.__name__ for check in CHECKS]
    parser.add_argument("--only", nargs="+", choices=known, metavar="CHECK", help=", ".join(known))
    arguments = parser.parse_args()
    if arguments.environment and not version_in(arguments.environment):
        parser.error(
            f"{arguments.environment} is no environment; make one with scripts/dev install_cli"
        )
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
