"""Regenerates the hashed requirements, and the list of files that the CLI imports.

Usage: python3 scripts/dev update_locks [--upgrade] [--cli VERSION] [NAME ...]

A name is uv, tools, audit, cli or imports; with none it does them all.
Locked versions stay unless they must move or --upgrade is given.
`imports` runs the CLI's code.
"""

import argparse
import os
import sys
import tempfile
import tomllib
from contextlib import ExitStack, chdir
from pathlib import Path

from dev import ROOT
from dev.contract.trial import Trial
from dev.stand_ins import projects
from dev.stand_ins.world import open_world
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import LOCKS, Uv, fetch_uv, pinned_cli_version
from evalshift_ci.errors import ActionError
from evalshift_ci.results import Suite

EVERYTHING = ("uv", "tools", "audit", "cli", "imports")
# A line of a .pth file. Nothing is compiled yet, so Python compiles each file that it imports.
_TRACE = (
    "import sys; sys.addaudithook(lambda event, about, log=open({!r}, 'w', 1, 'utf-8'): "
    "event == 'compile' and print(about[1], file=log))\n"
)


def write_lock(uv: Uv, name: str, requirements: list[str], upgrade: bool) -> None:
    wanted = uv.folder / f"{name}.in"
    wanted.write_text("\n".join(requirements), encoding="utf-8")
    options = ["--universal", "--python-version=3.14", "--generate-hashes"]
    options += ["--no-header", "--no-annotate", *(["--upgrade"] if upgrade else [])]
    folder = LOCKS if name in ("uv", "cli") else Path(__file__).with_name("locks")
    uv.pip("compile", *options, wanted, "--output-file", folder / f"{name}.txt")


def write_imports(work: Path) -> None:
    """Runs a tiny hosted job, and notes each file as the CLI's process starts to import it."""
    rows = projects.examples(6) + projects.examples(2, "SHORT")  # The statistics need a difference.
    projects.write_project(work, rows)
    with open_world() as world, chdir(work), ExitStack() as afterwards:
        inputs = {"compare-base": "false", "recheck": "false"}
        variables = world.job_environment(work / "job", inputs)
        environment = work / "cli"
        install.install(environment, pinned_cli_version(), os.environ)
        (environment / "traced.pth").write_text(_TRACE.format(str(work / "trace")), "utf-8")
        install.mark_complete(environment, pinned_cli_version())
        trial = Trial(world, environment, variables, afterwards)
        trial.evaluate(Suite(path="golden.jsonl"))
    paths = map(Path, dict.fromkeys((work / "trace").read_text(encoding="utf-8").splitlines()))
    folder = trial.job.cli.directory
    ours = (path.relative_to(folder) for path in paths if path.is_relative_to(folder))
    files = "".join(f"{path.as_posix()}\n" for path in ours if path.suffix == ".py")
    install.IMPORTED_FILES.write_text(files, encoding="utf-8", newline="\n")


def update(names: list[str], cli_version: str, upgrade: bool = False) -> None:
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    wanted = groups["dependency-groups"] | {"cli": [f"evalshift=={cli_version}"]}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        if locks := [name for name in names if name in wanted]:
            uv = fetch_uv(work / "uv", os.environ)
            for name in locks:
                write_lock(uv, name, wanted[name], upgrade)
        if "imports" in names:
            write_imports(work)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--cli", default=pinned_cli_version(), metavar="VERSION")
    parser.add_argument("--upgrade", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(EVERYTHING):
        parser.error(f"no such lock: {', '.join(unknown)}; choose from {', '.join(EVERYTHING)}")
    try:
        update(arguments.names or list(EVERYTHING), arguments.cli, arguments.upgrade)
    except ActionError as error:
        print(f"error: {error.explanation}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
