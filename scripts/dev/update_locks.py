"""Regenerates the hashed requirements, and the list of files that the CLI imports.

Usage: python3 scripts/dev update_locks [--upgrade] [--cli VERSION] [NAME ...]

A name is uv, tools, audit, cli or imports; with none it does them all.
Locked versions stay unless they must move or --upgrade is given.
`imports` runs the CLI's code.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from dev import ROOT
from dev.stand_ins import hosted, projects
from dev.stand_ins.world import machine_environment, open_world
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import LOCKS, Uv, fetch_uv, pinned_cli_version
from evalshift_ci.errors import ActionError

EVERYTHING = ("uv", "tools", "audit", "cli", "imports")
# In one process, so that the trace has SciPy too.
_RUN_CLI = """
import sys
sys.path.append(sys.argv.pop(1))
from evalshift_ci.cli.startup import load_cli
load_cli(sys.argv.pop(1), will_fork=True)()
"""


def write_lock(uv: Uv, name: str, requirements: list[str], upgrade: bool) -> None:
    wanted = uv.folder / f"{name}.in"
    wanted.write_text("\n".join(requirements), encoding="utf-8")
    options = ["--universal", "--python-version=3.11", "--generate-hashes"]
    options += ["--no-header", "--no-annotate", *(["--upgrade"] if upgrade else [])]
    folder = LOCKS if name in ("uv", "cli") else Path(__file__).with_name("locks")
    uv.pip("compile", *options, wanted, "--output-file", folder / f"{name}.txt")


def write_imports(work: Path) -> None:
    """Runs a tiny suite and notes each file as Python starts to import it."""
    environment = work / "cli"
    install.install(environment, pinned_cli_version(), os.environ)
    rows = projects.examples(6) + projects.examples(2, "SHORT")  # a difference, for the statistics
    projects.write_project(work, rows, defaults=projects.MODELS | {"cache": False})
    command = [sys.executable, "-P", "-S", "-v", "-c", _RUN_CLI]
    command += [str(ROOT / "scripts"), str(environment)]
    with open_world() as world:
        variables = machine_environment() | world.endpoints()
        variables |= {"HOME": str(work), "GITHUB_SHA": "0" * 40, "PYTHONHASHSEED": "0"}
        variables["EVALSHIFT_TOKEN"] = hosted.TOKEN
        trace = subprocess.run(
            [*command, "all", "--yes", "--push"],
            cwd=work,
            env=variables,
            capture_output=True,
            encoding="utf-8",
            check=True,
        ).stderr
    compiled = re.findall(
        rf"^# code object from {re.escape(str(environment))}.(.+\.py)$", trace, re.M
    )
    files = "".join(f"{Path(file).as_posix()}\n" for file in dict.fromkeys(compiled))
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
