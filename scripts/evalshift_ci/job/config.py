"""What the helper needs from evalshift.yaml, and the faults in it that the CLI finds too late."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.errors import ActionError, Stop
from evalshift_ci.fields import Fields
from evalshift_ci.job.inputs import EVERY_SUITE, Settings
from evalshift_ci.redaction import redact
from evalshift_ci.results import Suite

_YAML_TO_JSON = """
import json, sys
sys.path.append(sys.argv[1])
import yaml
try:
    with open(sys.argv[2], encoding="utf-8") as file:
        json.dump(yaml.safe_load(file), sys.stdout, default=str, skipkeys=True)
except (yaml.YAMLError, ValueError, OSError) as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class Config:
    folder: Path
    project: str
    has_policy: bool
    slice_limits: Fields
    max_cost_usd: float | None
    caches_responses: bool
    suites: Fields
    evaluators: Fields
    named_files: tuple[Path, ...]


def read_config(path: str, cli_directory: Path) -> Config:
    """Parsed by the CLI's own PyYAML, so that both read the same thing."""
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _YAML_TO_JSON]
    parsed = subprocess.run(
        [*command, str(cli_directory), path], capture_output=True, encoding="utf-8", check=False
    )
    if parsed.returncode:
        cause = f"config file '{path}' is not valid YAML in UTF-8"
        raise Stop(cause, "Correct it, or save it as UTF-8.", redact(parsed.stderr.strip()))
    config = Fields(json.loads(parsed.stdout))
    if not config:
        raise Stop(f"config file '{path}' holds no settings", "Write one with `evalshift init`.")
    return Config(
        folder=Path(path).parent,
        project=config.raw("project"),
        has_policy=config.values.get("migration_policy") is not None,
        slice_limits=config["migration_policy"]["slices"],
        max_cost_usd=_cost_cap(config["defaults"]),
        caches_responses=config["defaults"].flag("cache") is not False,
        suites=config["suites"],
        evaluators=config["evaluators"],
        named_files=tuple(Path(path).parent / name for name in _named_files(config) if name),
    )


def _named_files(config: Fields) -> Iterator[str]:
    """Its prompts, suites and schemas."""
    suites = [config["suites"][name] for name in config["suites"].values]
    yield from (entry.raw("path") for entry in (*config.objects("prompts"), *suites))
    for owner in (config, *suites):
        yield from (e.raw("schema_path") for e in owner["evaluators"].objects("structural"))


def _cost_cap(defaults: Fields) -> float | None:
    try:  # YAML reads "5" and 1e-2 as strings, and the CLI accepts both
        return float(str(defaults.values.get("max_cost_usd")))
    except ValueError:
        return None


def select_suites(settings: Settings, config: Config) -> list[Suite]:
    wired = list(config.suites.values)
    if not settings.suite_names:
        _warn_if_wired(settings.suite, config)
        return [Suite(path=settings.suite)]
    unknown = [name for name in settings.suite_names if name not in (*wired, EVERY_SUITE)]
    if not wired:
        raise Stop(
            f"input 'suite-name' is '{', '.join(settings.suite_names)}', but '{settings.config}' "
            "has no suites wired under suites:",
            "Add the suites there, or select a file with 'suite'.",
        )
    if unknown:
        raise Stop(
            f"'{settings.config}' has no suite named {', '.join(map(repr, unknown))}",
            f"Its suites are: {', '.join(wired)}.",
        )
    names = wired if EVERY_SUITE in settings.suite_names else settings.suite_names
    return [Suite(name=name) for name in names]


def _warn_if_wired(path: str, config: Config) -> None:
    for name in config.suites.values:
        entry = config.suites[name]
        same_file = (config.folder / entry.raw("path")).resolve() == Path(path).resolve()
        if same_file and entry["evaluators"]:
            runner.annotate(
                "warning",
                f"'{path}' is selected by path, so the evaluators under suites.{name} are not "
                f"used; select it with suite-name: {name}",
            )


def check_evaluators(config: Config, suite: Suite) -> None:
    """The CLI builds its evaluators only after it has paid for every call."""
    own = config.suites[suite.name]["evaluators"]
    evaluators = Fields({**config.evaluators.values, **own.values})
    if all(family in (None, []) for family in evaluators.values.values()):
        raise ActionError(
            "no evaluators are configured for this suite, so nothing would be scored",
            "Add one under evaluators:. A suite with its own must be selected with 'suite-name'.",
        )
    imported = any(e.raw("traces") == "imported" for e in evaluators.objects("trace_invariants"))
    if imported or evaluators.sequence("agent_trace"):
        raise ActionError(
            "an evaluator needs imported traces, which a run in CI does not have",
            "Leave agent_trace and 'traces: imported' evaluators out of this suite.",
        )
    for evaluator in evaluators.objects("structural"):
        kind, schema = evaluator.raw("type"), evaluator.raw("schema_path")
        try:
            if kind == "regex":
                re.compile(evaluator.raw("pattern"))
            elif kind == "json_schema" and schema:
                json.loads((config.folder / schema).read_text(encoding="utf-8"))
        except (re.error, OSError, ValueError) as error:
            raise ActionError(
                f"the {kind} evaluator cannot be loaded: {error}",
                "Correct its pattern, or its schema_path, which is relative to the config file.",
            ) from None
