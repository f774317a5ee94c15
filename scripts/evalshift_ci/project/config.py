"""evalshift.yaml: its settings, its limits, and which of its suites to run."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.errors import Stop
from evalshift_ci.fields import Fields
from evalshift_ci.job.inputs import EVERY_SUITE, Settings, missing_suite
from evalshift_ci.project.files import Mistake, Reader
from evalshift_ci.results import Suite

# These defaults are the CLI's. The contract check holds them equal.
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
DEFAULT_NUMBERS = {
    "concurrency": 10,
    "max_cost_usd": 50.0,
    "max_tokens": 4096,
    "samples_per_example": 1,
}
DEFAULT_JUDGE = "gemini-3.1-flash-lite-preview"
DEFAULT_EMBEDDER = "text-embedding-3-small"
COMMAND_SECONDS = 120.0


@dataclass(frozen=True)
class Config:
    """The paths in it start from `folder`, which is where a linked config really is."""

    path: str
    folder: Path
    values: Fields

    @property
    def defaults(self) -> Fields:
        return self.values["defaults"]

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
        source = self.defaults.raw("source_model")
        return source, self.defaults.raw("target_model") or source

    def number(self, name: str) -> float:
        written = as_number(self.defaults, name)
        return DEFAULT_NUMBERS[name] if written is None else written

    def written_limits(self, tag: str = "") -> Mapping[str, float]:
        limits = self.slice_limits[tag] if tag else self.policy
        numbers = {name: as_number(limits, name) for name in DEFAULT_LIMITS}
        return {name: value for name, value in numbers.items() if value is not None}

    def limit(self, name: str, tag: str = "") -> float:
        return {**DEFAULT_LIMITS, **self.written_limits(), **self.written_limits(tag)}[name]

    def suite_file(self, suite: Suite) -> Path:
        return self.folder / self.suites[suite.name].raw("path") if suite.name else Path(suite.path)


def as_number(fields: Fields, key: str) -> float | None:
    with suppress(ValueError):  # The CLI accepts "5" for 5.
        number = float(str(fields.values.get(key)))
        return None if math.isnan(number) else number
    return None


def timeout_of(entry: Fields) -> float:
    seconds = as_number(entry, "timeout") if "timeout" in entry else COMMAND_SECONDS
    if seconds is None or not 0 < seconds < math.inf:
        raise Mistake("timeout is not a number of seconds", "Write two minutes as timeout: 120.")
    return seconds


def read_config(path: str, reader: Reader) -> Config:
    values, _ = reader.yaml(Path(path), reader.text(Path(path)), is_config=True)
    if not Fields(values):
        raise Mistake(f"'{path}' holds no settings", "It needs prompts: and defaults: at least.")
    return Config(path, reader.files.real(Path(path)).parent, Fields(values))


def select_suites(settings: Settings, config: Config, prefers_wired: bool) -> list[Suite]:
    """A sole wired suite is the default where there is no golden.jsonl, or with `prefers_wired`."""
    wired = list(config.suites.values)
    if not settings.suite_names:
        is_there = Path(settings.suite).is_file()
        if settings.suite_is_default and len(wired) == 1 and (prefers_wired or not is_there):
            return [Suite(name=wired[0])]
        if not is_there:
            raise missing_suite(settings.suite, wired)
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
        same_file = config.suite_file(Suite(name)).resolve() == Path(path).resolve()
        own = [key for key in ("evaluators", "prompts") if config.suites[name].values.get(key)]
        if same_file and own:
            runner.annotate(
                "warning",
                f"'{path}' is selected by path, so the {' and '.join(own)} under suites.{name} "
                f"are not used; select it with suite-name: {name}",
            )
