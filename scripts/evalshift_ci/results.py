"""The values that flow from a run to its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from evalshift_ci.errors import ActionError, Shortfall

OVERALL = "overall"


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

    @property
    def ungated(self) -> bool:
        return self.status == "inconclusive" and self.source == "none"


NO_POLICY = Decision("inconclusive", "none")


@dataclass(frozen=True)
class SliceCheck:
    """The declared slices' budgets, counted again over each slice's own examples."""

    budgets: tuple[Budget, ...] = ()
    unmeasured: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tally:
    """How many of one model's calls, or one blocking evaluator's pairs, gave no result."""

    subject: str
    failed: int
    total: int
    commonest_error: str

    def __str__(self) -> str:
        outcome = "errored" if self.subject.endswith("calls") else "went unscored"
        return f"{self.failed} of {self.total} {self.subject} {outcome}"

    @property
    def failed_share(self) -> float:
        return self.failed / self.total if self.total else 0.0


@dataclass(frozen=True)
class Spend:
    live_calls: int = 0
    live_usd: float = 0.0
    replayed_calls: int = 0
    replayed_usd: float = 0.0


@dataclass(frozen=True)
class Example:
    id: str
    evaluator: str
    source_score: float | None
    target_score: float | None
    delta: float
    input: str
    source_output: str
    target_output: str
    tool_changes: tuple[str, ...]


@dataclass(frozen=True)
class Run:
    """What the CLI left on disk. A run that was stopped has no scores and no decision."""

    directory: Path
    source_model: str
    target_model: str
    suite_file: Path
    spend: Spend
    calls: tuple[Tally, ...]
    pairs: tuple[Tally, ...] = ()
    decision: Decision | None = None
    examples: tuple[Example, ...] = ()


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
    run: Run | None = None
    slices: SliceCheck | None = None  # None where the CLI's own figures are per slice
    run_url: str = ""
    run_id: str = ""
    diff: Diff | None = None
    diff_error: str = ""
    decision: Decision | None = None
    policy_error: str = ""
    problem: ActionError | None = None

    @property
    def failure(self) -> ActionError | None:
        """A problem that fails the job in every mode."""
        return None if isinstance(self.problem, Shortfall) else self.problem

    @property
    def diff_url(self) -> str:
        return self.diff.url if self.diff else ""


@dataclass(frozen=True)
class SuiteResult:
    findings: Findings
    gate: Gate


def leading_result(results: Sequence[SuiteResult]) -> SuiteResult:
    """The suite whose links stand for the job: the first that blocks, else the first."""
    return next((result for result in results if result.gate.blocks), results[0])
