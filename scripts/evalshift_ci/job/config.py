"""What the helper needs from evalshift.yaml, and which of its suites to run."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.cli.libraries import read_yaml
from evalshift_ci.errors import Stop
from evalshift_ci.fields import Fields
from evalshift_ci.job.inputs import EVERY_SUITE, Settings
from evalshift_ci.redaction import redact
from evalshift_ci.results import Suite

# The CLI's, for saying whether a limit was loosened. The contract check holds them equal.
DEFAULT_LIMITS = {
    "max_overall_regression_rate": 0.3,
    "max_critical_regressions": 1,
    "min_equivalence_rate": 0.75,
    "max_tool_argument_drift": 0.2,
    "max_tool_divergence": 0.2,
    "max_invariant_violations": 0,
    "tool_argument_drift_floor": 0.9,
    "max_cost_increase": 0.3,
    "max_latency_increase": 0.3,
}


@dataclass(frozen=True)
class Config:
    path: str
    content: bytes
    values: Fields
    repeated_keys: tuple[tuple[str, int], ...]

    @property
    def folder(self) -> Path:
        return Path(self.path).parent

    @property
    def suites(self) -> Fields:
        return self.values["suites"]

    @property
    def policy(self) -> Fields:
        return self.values["migration_policy"]

    @property
    def has_policy(self) -> bool:
        return self.values.values.get("migration_policy") is not None

    @property
    def slice_limits(self) -> Fields:
        return self.policy["slices"]

    @property
    def models(self) -> tuple[str, str]:
        defaults = self.values["defaults"]
        return defaults.raw("source_model"), defaults.raw("target_model")

    @property
    def max_cost_usd(self) -> float | None:
        return _number(self.values["defaults"], "max_cost_usd")

    def limit(self, name: str, tag: str = "") -> float:
        written = (_number(limits, name) for limits in (self.slice_limits[tag], self.policy))
        return next((value for value in written if value is not None), DEFAULT_LIMITS[name])

    @property
    def named_files(self) -> list[Path]:
        """Its prompts, suites and schemas."""
        suites = [self.suites[name] for name in self.suites.values]
        names = [entry.raw("path") for entry in (*self.values.objects("prompts"), *suites)]
        for owner in (self.values, *suites):
            names += [e.raw("schema_path") for e in owner["evaluators"].objects("structural")]
        return [self.folder / name for name in names if name]


def _number(fields: Fields, key: str) -> float | None:
    with suppress(ValueError):  # YAML reads "5" and 1e-2 as strings, and the CLI accepts both
        return float(str(fields.values.get(key)))
    return None


def parse_config(path: str, content: bytes, cli_directory: Path) -> Config:
    try:
        values, repeated = read_yaml(content, cli_directory)
    except ValueError as error:
        cause = f"config file '{path}' is not valid YAML in UTF-8"
        raise Stop(cause, "Correct it, or save it as UTF-8.", redact(str(error))) from None
    if not Fields(values):
        raise Stop(f"config file '{path}' holds no settings", "Write one with `evalshift init`.")
    return Config(path, content, Fields(values), tuple(repeated))


def read_config(path: str, cli_directory: Path) -> Config:
    config = parse_config(path, Path(path).read_bytes(), cli_directory)
    for key, line in config.repeated_keys:
        raise Stop(
            f"config file '{path}' repeats the key '{redact(key)}' on line {line}, which turns "
            "off what the first one says",
            "Merge the two into one.",
        )
    return config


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
