"""The values that flow from a run to its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from evalshift_ci.errors import ActionError, Incomplete
from evalshift_ci.rule import Ruling
from evalshift_ci.scores import WHOLE_ANSWER, Check, Kind, Note, Passing

OVERALL = "overall"
APPLICATION = "the application"  # stands where a model would, for a prompt that is a command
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
    fix: str = field(default="", compare=False)  # A status has no room for it.
    accepted_by: str = field(default="", compare=False)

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
    instead: Decision | None = None  # what is left of it without the rows that were cleared

    @property
    def ungated(self) -> bool:
        return self.status == "inconclusive" and self.source == "none"


NO_POLICY = Decision("inconclusive", "none")


class Purpose(StrEnum):
    """What a comparison sets side by side."""

    CHANGE = "change"  # the base and the pull request
    MIGRATION = "migration"  # the source model and the target
    ALONE = "alone"  # one model's answers, for a floor or a push
    NO_BASE = "no base"  # the answers of prompts that have nothing to be compared with
    ADDED = "added"  # the answers to new examples

    @property
    def has_two_sides(self) -> bool:
        return self in (Purpose.CHANGE, Purpose.MIGRATION)


@dataclass(frozen=True)
class Tally:
    """How many of one model's calls, or one blocking check's scores, gave no result."""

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
    commands: int = 0  # runs of an application, whose cost is not known

    def __add__(self, other: Spend) -> Spend:
        return Spend(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Evidence:
    """One example as the report shows it."""

    id: str
    description: str
    reason: Note
    input: str
    before: str
    after: str
    is_new_question: bool = False  # the two sides were asked different things


@dataclass(frozen=True)
class CheckRow:
    """How one prompt did under one check. `passing` counts first answers, the rest examples."""

    prompt: str
    check: Check
    examples: int
    passing: Passing
    worse: int = 0
    better: int = 0

    @property
    def gates_nothing(self) -> bool:
        """No answer passes it, so none can get worse."""
        has_pass_rate = self.check.blocking and self.check.kind is Kind.PASS_FAIL
        moved = self.passing.before or self.passing.after or self.worse or self.better
        return has_pass_rate and not (moved or self.check.is_assertion)


@dataclass(frozen=True)
class Usage:
    """The mean cost or the median latency of a call on each side."""

    before: float
    after: float
    comparable: bool  # both models have a price, or were timed together
    retimed: bool = False  # the run's own timings are of different days, and these replace them


@dataclass(frozen=True)
class Migration:
    """The CLI's analysis of a migration. In `budgets`, a slice counts only its own examples."""

    decision: Decision | None = None
    on_quality: Decision | None = None  # with no slice, cost or latency held against the run
    budgets: tuple[Budget, ...] = ()
    unmeasured_slices: tuple[str, ...] = ()
    first_rows: tuple[CheckRow, ...] = ()  # as they were before anything was asked again


@dataclass(frozen=True)
class Comparison:
    """Two sides' answers, or one side's. Examples are named by their ids."""

    purpose: Purpose
    models: tuple[str, str]
    compared: int = 0
    planned: int = 0  # how many there would have been, after an early stop
    is_whole_suite: bool = True
    passing: Passing = Passing()  # the examples that pass every pass/fail check
    worse: tuple[str, ...] = ()
    better: tuple[str, ...] = ()
    by_chance: tuple[str, ...] = ()  # worse at first, but not when asked again
    failing: tuple[str, ...] = ()
    changed_answers: int = 0
    asked_again: int = 0
    rows: tuple[CheckRow, ...] = ()
    idle_checks: tuple[str, ...] = ()  # blocking, and they scored nothing
    rulings: tuple[Ruling, ...] = ()
    cut_short: Incomplete | None = None  # why asking again did not finish
    unanswered: int = 0  # pairs to which the first side gave no whole answer
    tallies: tuple[Tally, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    sample: Evidence | None = None  # one answer that changed
    usage: Mapping[str, Usage] = field(default_factory=dict)
    migration: Migration = Migration()

    @property
    def own_rows(self) -> list[CheckRow]:
        """Those of the suite's own checks."""
        return [row for row in self.rows if row.check is not WHOLE_ANSWER]

    @property
    def unchecked_prompts(self) -> list[str]:
        """Those that were asked, and that no blocking check of the suite's own looked at."""
        checked = {row.prompt for row in self.own_rows if row.check.blocking}
        return sorted({row.prompt for row in self.rows} - checked)

    @property
    def pass_rates(self) -> dict[Check, Passing]:
        """For each pass/fail check, over all the prompts."""
        rates: dict[Check, Passing] = {}
        for row in (row for row in self.own_rows if row.check.kind is Kind.PASS_FAIL):
            so_far = rates.get(row.check, Passing())
            rates[row.check] = Passing(*map(sum, zip(so_far, row.passing, strict=True)))
        return rates


@dataclass(frozen=True)
class Change:
    """How the suite differs from the base's, and what could not be compared."""

    base: str
    sent: tuple[Note, ...] = ()
    suite_edits: tuple[Note, ...] = ()  # those that could let worse answers pass
    added: tuple[Note, ...] = ()
    left_out: tuple[Note, ...] = ()
    untested: tuple[Note, ...] = ()  # edits that reach no model
    files: tuple[str, ...] = ()  # for an application, the files that differ
    shared_files: tuple[str, ...] = ()  # those of them that set the job up, for both sides
    has_command: bool = False
    sends_the_same: bool = False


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
    unchecked: str = ""  # a key under `expected` that nothing reads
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
        own = (c for c in self.comparisons if c.purpose in (Purpose.MIGRATION, Purpose.ALONE))
        return next((c for c in own if APPLICATION not in c.models), None)

    @property
    def changes(self) -> list[Comparison]:
        return [c for c in self.comparisons if c.purpose is Purpose.CHANGE]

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
            ((gate.severity if gate else (False, 0), c.purpose is Purpose.CHANGE, len(c.worse)), c)
            for c, gate in zip(self.findings.comparisons, self.gates, strict=False)
        )
        return max(ranked, key=lambda entry: entry[0], default=(None, None))[1]


def leading_result(results: Sequence[SuiteResult]) -> SuiteResult:
    """The suite whose links stand for the job: the first that blocks, else the first."""
    return next((result for result in results if result.gate.blocks), results[0])
