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


def _names() -> list[str]:
    return [name for name in defaults() if name not in _ONLY_IN_A_JOB]


def parse_flags(arguments: Sequence[str] | None) -> Flags:
    parser = argparse.ArgumentParser(
        prog=COMMAND,
        description="Runs the action's gate on the working tree, from the repository's root.",
        epilog="Exits 0 for a pass, 1 for a failed gate, and 2 when it could not evaluate.",
        allow_abbrev=False,
    )
    base = "Branch or commit to compare with, where this one left it. Default: main."
    parser.add_argument("--base", default="main", metavar="REF", help=base)
    parser.add_argument("--json", action="store_true", help="Print the `results` output.")
    described = read_manifest()["inputs"]
    for name in _names():
        default = defaults()[name]
        words = described[name]["description"] + (default and f" Default: {default}.")
        parser.add_argument(
            f"--{name}", dest=name, default=default, metavar="VALUE", help=words.replace("%", "%%")
        )
    given = vars(parser.parse_args(arguments))
    inputs = Inputs({name: given[name] for name in _names()} | _FIXED)
    return Flags(inputs, given["base"], given["json"])


def command_line(inputs: Inputs, base: str, suite_name: str) -> str:
    """The command that gives a job's verdict on one suite. With no `base`, it is a push's."""
    chosen = {name: inputs.or_default(name) for name in _names() if name != "show-examples"}
    chosen |= {"suite-name": suite_name}
    chosen |= {} if base else {"compare-base": "false", "recheck": "false"}
    if chosen["compare-base"] == "false" and chosen["fail-on"] != "never":
        chosen["fail-on"] = "policy"  # there is no hosted diff
    flags = [(f"--{name}", value) for name, value in chosen.items() if value != defaults()[name]]
    return join([COMMAND, *(["--base", base] if base else []), *(w for f in flags for w in f)])


def cache_folder(variables: Mapping[str, str]) -> Path:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    named = variables.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    return Path(named or usual).absolute()
