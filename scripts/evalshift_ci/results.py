"""The values that flow from a run to its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from evalshift_ci.errors import ActionError, Incomplete

OVERALL = "overall"
COST, LATENCY = CALL_BUDGETS = "max_cost_increase", "max_latency_increase"


class Verdict(StrEnum):
    """From best to worst."""

    SKIPPED = "skipped"
    PASS = "pass"
    CONDITIONAL_PASS = "conditional_pass"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    FAIL = "fail"
    RUNNING = "running"  # another job's; above all that does not block, as it yet may


@dataclass(frozen=True)
class Gate:
    """What a result means for the merge."""

    verdict: Verdict
    blocks: bool
    reason: str

    @property
    def severity(self) -> tuple[bool, int]:
        return self.blocks, list(Verdict).index(self.verdict)

    @property
    def conclusion(self) -> str:
        return "failure" if self.blocks else "success"

    @property
    def state(self) -> str:
        """The commit status state."""
        if self.verdict is Verdict.RUNNING:
            return "pending"
        return "error" if self.blocks and self.verdict is Verdict.ERROR else self.conclusion


RUNNING = Gate(Verdict.RUNNING, False, "the suite is running")


@dataclass(frozen=True, order=True)
class Attempt:
    """One attempt of one workflow run."""

    run: int
    number: int


@dataclass(frozen=True)
class JobResult:
    """What one job's commit status holds. `name` is the status's context."""

    name: str
    label: str
    pull_number: int | None
    attempt: Attempt
    gate: Gate
    url: str


@dataclass(frozen=True)
class Suite:
    """A `suites:` key, or else a path as the user typed it."""

    name: str = ""
    path: str = ""

    @property
    def label(self) -> str:
        return self.name or self.path


@dataclass(frozen=True)
class Budget:
    name: str
    scope: str
    observed: float | None
    allowed: float | None
    passed: bool | None
    conclusive: bool
    interval: tuple[float, float] | None
    denominator: int | None

    @property
    def breached(self) -> bool:
        return self.passed is False

    @property
    def confirmed_breach(self) -> bool:
        return self.breached and self.conclusive

    @property
    def unmeasured(self) -> bool:
        """The CLI passes a budget that it had nothing to measure with."""
        return self.passed is True and (self.denominator == 0 or not self.conclusive)


@dataclass(frozen=True)
class BlockingRegression:
    prompt: str
    evaluator: str
    slice: str
    severity: str
    delta: float | None


@dataclass(frozen=True)
class Decision:
    """A policy verdict, from hosted EvalShift or from the run's own files."""

    status: str
    source: str
    reason: str = ""
    advice: tuple[str, ...] = ()
    budgets: tuple[Budget, ...] = ()
    blocking: tuple[BlockingRegression, ...] = ()
    differs: str = ""  # why the action's verdict is another
    instead: "Decision | None" = None  # what is left of it without the rows that were cleared

    @property
    def ungated(self) -> bool:
        return self.status == "inconclusive" and self.source == "none"


NO_POLICY = Decision("inconclusive", "none")


class Check(StrEnum):
    MIGRATION = "migration"  # the source model against the target
    CHANGE = "change"  # the base against the pull request
    ALONE = "alone"  # one model's answers, with nothing to set them against


class Fault(StrEnum):
    ERROR = "errored"
    CUT_OFF = "were cut off"
    EMPTY = "came back empty"


@dataclass(frozen=True)
class Tally:
    """How many of one model's calls, or one blocking evaluator's pairs, gave no result."""

    what: str
    failed: int
    total: int
    commonest_error: str

    def __str__(self) -> str:
        return f"{self.failed} of {self.total} {self.what}"

    @property
    def failed_share(self) -> float:
        return self.failed / self.total if self.total else 0.0


@dataclass(frozen=True)
class Spend:
    live_calls: int = 0
    live_usd: float = 0.0
    replayed_calls: int = 0
    replayed_usd: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Note:
    """`quoted` is text from the prompts or the suite, and is withheld wherever examples are."""

    text: str
    quoted: str = ""


@dataclass(frozen=True)
class Example:
    id: str
    evaluator: str
    rule: Note
    before_score: float
    after_score: float
    input: str
    before: str
    after: str


@dataclass(frozen=True)
class Split:
    worse: int
    better: int
    total: int


@dataclass(frozen=True)
class PassRate:
    """How many of each side's first answers pass an evaluator that scores them by themselves."""

    evaluator: str
    before: int
    after: int
    total: int
    blocking: bool
    of_expected_tools: bool = False


@dataclass(frozen=True)
class Usage:
    """The mean cost or the median latency of a call on each side."""

    before: float
    after: float
    comparable: bool  # both models have a price, or were timed together
    retimed: bool = False  # the run's own timings are of different days, and these replace them


@dataclass(frozen=True)
class Recheck:
    asked: int
    held: int
    unstable: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """Two sides' answers as the CLI judged them. In `budgets`, a slice counts only its own."""

    check: Check
    models: tuple[str, str]
    directory: Path
    decision: Decision | None = None
    on_quality: Decision | None = None  # with no slice, cost or latency held against the run
    budgets: tuple[Budget, ...] = ()
    usage: Mapping[str, Mapping[str, Usage]] = field(default_factory=dict)  # by scope and budget
    unmeasured_slices: tuple[str, ...] = ()
    compared: int = 0
    worse: tuple[tuple[str, str], ...] = ()  # by prompt and example
    better: int = 0
    net: Split = Split(0, 0, 0)
    evaluator_nets: Mapping[str, Split] = field(default_factory=dict)
    is_whole_suite: bool = True
    groups: Mapping[tuple[str, str], Split] = field(default_factory=dict)  # by prompt and evaluator
    fallen_slices: tuple[str, ...] = ()
    pass_rates: tuple[PassRate, ...] = ()
    tallies: tuple[Tally, ...] = ()
    examples: tuple[Example, ...] = ()
    recheck: Recheck | None = None


@dataclass(frozen=True)
class Change:
    """How the suite differs from the base's, and what could not be compared."""

    base: str
    sent: tuple[Note, ...] = ()
    yardstick: tuple[Note, ...] = ()
    added: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    is_new: bool = False

    @property
    def sends_the_same(self) -> bool:
        return not (self.sent or self.left_out or self.is_new)


@dataclass(frozen=True)
class Diff:
    """The hosted comparison with a baseline run."""

    url: str
    regressions: int
    pass_rate_delta: float | None
    regressed_slices: tuple[tuple[str, float], ...]
    slices_complete: bool


@dataclass(frozen=True)
class Findings:
    """All that is known about one suite. The stages fill it in and the gate reads it."""

    suite: Suite
    command: str = ""
    served_here: bool = False
    change: Change | None = None
    comparisons: tuple[Comparison, ...] = ()
    calls: tuple[Tally, ...] = ()
    spend: Spend = Spend()
    warnings: tuple[str, ...] = ()
    accepted_by: str = ""
    is_cut_short: bool = False  # it has a verdict, but asking again did not finish
    run_url: str = ""
    run_id: str = ""
    diff: Diff | None = None
    diff_error: str = ""
    decision: Decision | None = None  # on the migration
    policy_error: str = ""
    problem: ActionError | None = None

    @property
    def failure(self) -> ActionError | None:
        """A problem that fails the job in every mode."""
        return None if isinstance(self.problem, Incomplete) else self.problem

    @property
    def recorded(self) -> Comparison | None:
        """The run that is pushed, and left in the workspace."""
        return next((c for c in self.comparisons if c.check is not Check.CHANGE), None)

    @property
    def changes(self) -> list[Comparison]:
        return [c for c in self.comparisons if c.check is Check.CHANGE]

    @property
    def diff_url(self) -> str:
        return self.diff.url if self.diff else ""


@dataclass(frozen=True)
class SuiteResult:
    """`gates` has one for each comparison, or None where it gates nothing."""

    findings: Findings
    gate: Gate
    gates: tuple[Gate | None, ...] = ()
    report_path: str = ""

    @property
    def leading(self) -> Comparison | None:
        """The comparison that explains the verdict best."""
        ranked = (
            ((gate.severity if gate else (False, 0), len(comparison.worse)), comparison)
            for comparison, gate in zip(self.findings.comparisons, self.gates, strict=False)
        )
        return max(ranked, key=lambda entry: entry[0], default=(None, None))[1]


def leading_result(results: Sequence[SuiteResult]) -> SuiteResult:
    """The suite whose links stand for the job: the first that blocks, else the first."""
    return next((result for result in results if result.gate.blocks), results[0])
