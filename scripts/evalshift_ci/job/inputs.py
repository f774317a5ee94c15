"""The action's inputs, read and checked."""

import ipaddress
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.errors import Stop
from evalshift_ci.job.manifest import defaults
from evalshift_ci.job.path_filter import PathFilter, parse_filter
from evalshift_ci.remote.transport import origin

DEFAULT_SUITE = "golden.jsonl"
DIFF_MODES = ("regression", "any-slice-regression")
MODES = ("never", *DIFF_MODES, "policy")
EVERY_SUITE = "*"
VERSION = re.compile(r"(\d+)\.(\d+)(\.\d+)?((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", re.ASCII)

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")
# A variable that is not set must not change which gate runs.
_ON_WHEN_EMPTY = ("hosted", "compare-base", "recheck")
_TOKEN = re.compile(r"[!-~]*")


@dataclass(frozen=True)
class Settings:
    hosted: bool
    host: str
    token: str = field(repr=False)
    config: str
    suite: str
    suite_is_default: bool
    suite_names: tuple[str, ...]
    version: str
    extra_packages: tuple[str, ...]
    fail_on: str
    max_error_rate: float
    require_policy: bool
    require_verdict: bool
    create_project: bool
    repo_private: bool
    show_examples: bool
    cache: bool
    trusts_local_endpoints: bool
    compare_base: bool
    max_drop: float
    min_pass_rate: float | None
    recheck: bool
    accept_label: str
    stall_minutes: float
    paths: PathFilter | None


@dataclass(frozen=True)
class Inputs:
    """As they were written. One that was left out has action.yml's default."""

    given: Mapping[str, str] = field(repr=False)

    def __getitem__(self, name: str) -> str:
        return self.given.get(name, defaults()[name]).strip()

    def or_default(self, name: str) -> str:
        """An expression that came out empty, such as an unset variable, chose nothing."""
        return self[name] or defaults()[name]

    def is_true(self, name: str) -> bool:
        written = self.or_default(name) if name in _ON_WHEN_EMPTY else self[name]
        return written.lower() in _TRUE

    def listed(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,\r\n]", self[name])))))


def read_inputs(variables: Mapping[str, str]) -> Inputs:
    names = {"INPUT_" + name.upper().replace("-", "_"): name for name in defaults()}
    return Inputs({name: variables[key] for key, name in names.items() if key in variables})


def warn_about_inputs(inputs: Inputs, settings: Settings) -> None:
    booleans = [name for name, default in defaults().items() if default in _TRUE + _FALSE]
    for name in (*booleans, "repo-private", "show-examples", "cache"):
        value = inputs[name]
        surprising = value or (defaults().get(name) == "true" and name not in _ON_WHEN_EMPTY)
        if surprising and value.lower() not in (*_TRUE, *_FALSE, defaults().get(name)):
            message = f"input '{name}' is '{value}', which reads as false; write true or false"
            runner.annotate("warning", message)
    scheme, hostname, _ = origin(settings.host) or ("", "", 0)
    if settings.hosted and scheme == "http" and not _is_loopback(hostname):
        message = f"input 'host' is plain http, so the token goes to {hostname} unencrypted"
        runner.annotate("warning", f"{message}; use https")


def _is_loopback(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"


def read_settings(inputs: Inputs, advice: Callable[[], str] = str) -> Settings:
    """`advice` says what to do about a missing file, if the checkout is to blame."""
    hosted = inputs.is_true("hosted")
    version = _version(inputs)
    config = inputs.or_default("config")
    fail_on = _fail_on(inputs, hosted)
    cache = inputs["cache"].lower()
    host = _host(inputs) if hosted else ""
    suite_names = _suite_names(inputs)
    max_error_rate = _share(inputs, "max-error-rate")
    paths = parse_filter(inputs["paths"])
    if not os.path.isfile(config):
        raise _missing_config(config, advice())
    suite = "" if suite_names else inputs["suite"] or _default_suite(config)
    automatic = inputs.or_default("show-examples").lower() == "auto"
    return Settings(
        hosted=hosted,
        host=host,
        token=inputs["token"] if hosted else "",
        config=config,
        suite=suite,
        suite_is_default=not inputs["suite"],
        suite_names=suite_names,
        version=version,
        extra_packages=tuple(filter(None, map(str.strip, inputs["extra-packages"].splitlines()))),
        fail_on=fail_on,
        max_error_rate=max_error_rate,
        require_policy=inputs.is_true("require-policy") and fail_on == "policy",
        require_verdict=inputs.is_true("require-verdict") and fail_on == "policy",
        create_project=inputs.is_true("create-project"),
        repo_private=inputs.is_true("repo-private"),
        show_examples=inputs.is_true("repo-private" if automatic else "show-examples"),
        cache=cache in ("auto", *_TRUE),
        trusts_local_endpoints=cache in _TRUE,
        compare_base=inputs.is_true("compare-base"),
        max_drop=_share(inputs, "max-drop"),
        min_pass_rate=_share(inputs, "min-pass-rate") if inputs["min-pass-rate"] else None,
        recheck=inputs.is_true("recheck"),
        accept_label=inputs["accept-label"],
        stall_minutes=_stall_minutes(inputs),
        paths=paths and paths.or_eval_files(config, suite),
    )


def check_ready_to_run(
    settings: Settings, secrets_withheld_from: str, advice: Callable[[], str]
) -> None:
    """What a skipped pull request can do without: the token and the suite file."""
    if settings.hosted and not settings.token:
        raise _missing_token(secrets_withheld_from)
    if not _TOKEN.fullmatch(settings.token):
        raise Stop(
            "input 'token' has a space, a line break or a non-ASCII character in it",
            "Store the es_... key again, with nothing around it.",
        )
    # Whether the config wires a suite in its place is known only once the CLI can read it.
    may_be_wired = settings.suite_is_default and b"suites" in Path(settings.config).read_bytes()
    if settings.suite and not (os.path.isfile(settings.suite) or may_be_wired):
        raise missing_suite(settings.suite, (), advice())


def missing_suite(path: str, wired: Sequence[str], advice: str = "") -> Stop:
    usual = (
        "Give 'suite' relative to the repository root, or use 'suite-name' for a suite that is "
        "wired under suites: in the config."
    )
    choose = f"Set 'suite-name' to '*', or to one of: {', '.join(wired)}." if wired else ""
    return Stop(f"suite file '{path}' does not exist in the workspace", choose or advice or usual)


def _missing_config(config: str, advice: str) -> Stop:
    cause = f"config file '{config}' does not exist in the workspace"
    stem, suffix = os.path.splitext(config)
    if os.path.isfile(other := stem + (".yml" if suffix == ".yaml" else ".yaml")):
        return Stop(f"{cause}, but '{other}' does", f"Rename it, or set config: {other}")
    fix = "Check out the repository first, run from its root, and give 'config' relative to that."
    return Stop(cause, advice or fix)


def no_secrets(cause: str, secrets_withheld_from: str) -> Stop:
    if secrets_withheld_from == "fork":
        return Stop(
            f"{cause}, and GitHub gives no secrets to a pull request from a fork",
            "Review the change and push it to a branch of this repository.",
        )
    return Stop(
        f"{cause}, and GitHub gives no Actions secrets to Dependabot",
        "Add the provider keys, and any EVALSHIFT_TOKEN, under Settings > Secrets and variables > "
        "Dependabot.",
    )


def _missing_token(secrets_withheld_from: str) -> Stop:
    cause = "input 'token' is required"
    if secrets_withheld_from:
        return no_secrets(cause, secrets_withheld_from)
    return Stop(
        cause,
        "Set token: ${{ secrets.EVALSHIFT_TOKEN }} and check that the secret exists, or set "
        "hosted: false to gate without an account.",
    )


def _fail_on(inputs: Inputs, hosted: bool) -> str:
    mode = inputs.or_default("fail-on")
    if mode not in MODES:
        raise Stop(f"input 'fail-on' must be one of: {', '.join(MODES)}", f"It is '{mode}'.")
    if mode in DIFF_MODES and not (hosted or inputs.is_true("compare-base")):
        raise Stop(
            f"fail-on: {mode} has nothing to compare with, as hosted and compare-base are false",
            "Use fail-on: policy or never, or turn one of them on.",
        )
    return mode


def _host(inputs: Inputs) -> str:
    host = inputs.or_default("host").rstrip("/")
    if origin(host) is None or re.search(r"[?#]", host):
        raise Stop(
            "input 'host' must be an http(s) URL with no login, query or fragment",
            f"Leave it out to use {defaults()['host']}.",
        )
    return host


def _version(inputs: Inputs) -> str:
    version = inputs.or_default("evalshift-version").removeprefix("v")
    if not VERSION.fullmatch(version):
        raise Stop(
            f"input 'evalshift-version' must be one exact version, not '{version}'",
            f"Write it as in {defaults()['evalshift-version']}, or leave it out.",
        )
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [0, 14]:
        cause = f"the action needs evalshift-version 0.14.0 or later, and the pin is {version}"
        raise Stop(cause, "Raise 'evalshift-version', or leave it out.")
    return version


def _suite_names(inputs: Inputs) -> tuple[str, ...]:
    listed = inputs["suite-name"]
    names = inputs.listed("suite-name")
    if listed and inputs["suite"]:
        raise Stop(
            "inputs 'suite' and 'suite-name' are mutually exclusive",
            "Use 'suite-name' for a suite under suites: in the config, 'suite' for any other file.",
        )
    if listed and not names:
        raise Stop(f"input 'suite-name' names no suite: '{listed}'", "Give a name, a list or '*'.")
    return names


def _default_suite(config: str) -> str:
    beside_config = Path(config).with_name(DEFAULT_SUITE)
    if not Path(DEFAULT_SUITE).exists() and beside_config.exists():
        return beside_config.as_posix()
    return DEFAULT_SUITE


def _number(inputs: Inputs, name: str) -> float:
    try:
        return float(inputs.or_default(name))
    except ValueError:
        return math.nan


def _share(inputs: Inputs, name: str) -> float:
    if not 0 <= (share := _number(inputs, name)) <= 1:
        cause = f"input '{name}' must be a number from 0 to 1, not '{inputs[name]}'"
        raise Stop(cause, "Write 5% as 0.05.")
    return share


def _stall_minutes(inputs: Inputs) -> float:
    if not 0 < (minutes := _number(inputs, "stall-minutes")) < math.inf:
        cause = f"input 'stall-minutes' must be a number above 0, not '{inputs['stall-minutes']}'"
        raise Stop(cause, "Write ten minutes as 10.")
    return minutes
