"""The local command's flags: the inputs of action.yml that mean something without GitHub."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import join

from evalshift_ci.job.inputs import Inputs
from evalshift_ci.job.manifest import defaults, read_manifest
from evalshift_ci.results import Suite

COMMAND = "evalshift-action"
_FIXED = {"hosted": "false", "repo-private": "true"}
_ONLY_IN_A_JOB = (
    *_FIXED,
    *("token", "host", "branch", "base-branch", "create-project"),
    *("github-token", "comment", "name", "accept-label", "paths", "python-version"),
)


@dataclass(frozen=True)
class Flags:
    inputs: Inputs
    base: str
    as_json: bool
    folder: Path


def _names() -> list[str]:
    return [name for name in defaults() if name not in _ONLY_IN_A_JOB]


def parse_flags(arguments: Sequence[str] | None) -> Flags:
    parser = argparse.ArgumentParser(
        prog=COMMAND,
        description="Runs the action's gate on the working tree.",
        epilog="Exits 0 for a pass, 1 for a failed gate, and 2 when it could not evaluate.",
        allow_abbrev=False,
    )
    base = "Branch or commit to compare with, where this one left it. Default: the default branch."
    parser.add_argument("--base", default="", metavar="REF", help=base)
    parser.add_argument("--json", action="store_true", help="Print the `results` output.")
    described = read_manifest()["inputs"]
    for name in _names():
        default = defaults()[name]
        words = described[name]["description"] + (default and f" Default: {default}.")
        parser.add_argument(
            f"--{name}", dest=name, default=default, metavar="VALUE", help=words.replace("%", "%%")
        )
    given = vars(parser.parse_args(arguments))
    folder = _project_folder(given["config"])
    if given["suite"] and os.path.exists(given["suite"]) and folder != Path.cwd():
        given["suite"] = os.path.relpath(given["suite"], folder)
    inputs = Inputs({name: given[name] for name in _names()} | _FIXED)
    return Flags(inputs, given["base"], given["json"], folder)


def _project_folder(config: str) -> Path:
    """The nearest folder from which the config's path leads to a file, within the repository."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / config).is_file():
            return folder
        if (folder / ".git").exists():
            break
    return Path.cwd()


def command_line(inputs: Inputs, base: str, suite: Suite, has_wired_suites: bool) -> str:
    """The command that gives a job's verdict on one suite. With no `base`, it is a push's."""
    chosen = {name: inputs.or_default(name) for name in _names() if name != "show-examples"}
    chosen |= {"suite-name": suite.name} | ({"suite": suite.path} if has_wired_suites else {})
    chosen |= {} if base else {"compare-base": "false", "recheck": "false"}
    if chosen["compare-base"] == "false" and chosen["fail-on"] != "never":
        chosen["fail-on"] = "policy"  # there is no hosted diff
    flags = [(f"--{name}", value) for name, value in chosen.items() if value != defaults()[name]]
    return join([COMMAND, *(["--base", base] if base else []), *(w for f in flags for w in f)])


def cache_folder(variables: Mapping[str, str]) -> Path:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    named = variables.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    return Path(named or usual).absolute()
