"""One suite from its files to its comparisons. The main module calls these steps in order."""

import asyncio
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from evalshift_ci import rule
from evalshift_ci.cli import failures
from evalshift_ci.compare import migration, opening, summary
from evalshift_ci.compare.asking import Asker
from evalshift_ci.compare.cli_checks import Answers, CliChecks
from evalshift_ci.compare.counting import LASTING, Limits, Run, groups_of
from evalshift_ci.compare.own_checks import OwnChecks
from evalshift_ci.compare.pairing import Pair, Request
from evalshift_ci.compare.plan import Plan, first_runs, runs_without_base
from evalshift_ci.compare.recording import Recorder
from evalshift_ci.compare.running import EarlyStop, Runner
from evalshift_ci.compare.scoring import Scorer
from evalshift_ci.compare.setup import Job
from evalshift_ci.errors import Incomplete
from evalshift_ci.job import flags
from evalshift_ci.job.inputs import DIFF_MODES
from evalshift_ci.project.checks import SEMANTIC, model_of
from evalshift_ci.results import (
    APPLICATION,
    CALL_BUDGETS,
    LATENCY,
    Change,
    Comparison,
    Decision,
    Findings,
    Migration,
    Purpose,
    Spend,
    Suite,
)

NOT_PUSHED = "a prompt that is a command is no part of the migration check or the pushed run"


class SuiteRun:
    def __init__(self, job: Job, suite: Suite) -> None:
        context, config, settings = job.context, job.config, job.settings
        base = context.base_branch if context.gates_a_merge else ""
        command = flags.command_line(job.inputs, base, suite, bool(config.suites))
        self._findings = Findings(
            suite, command if context.repository else "", accepted_by=job.accepted_by
        )
        self._job, self._loop = job, asyncio.Runner()
        self._asker: Asker | None = None
        self._runs: list[Run] = []
        self._migration = Migration()
        self._directories: dict[Run, Path] = {}
        slices = {tag: config.written_limits(tag) for tag in config.slice_limits.values}
        self._limits = Limits(settings.max_drop, config.written_limits(), slices, settings.fail_on)
        self._options = rule.Options(settings.recheck, is_diff_mode=settings.fail_on in DIFF_MODES)

    def __enter__(self) -> Self:
        # When one call stops the run, the others fail alike, and nobody needs to be told twice.
        self._loop.get_loop().set_exception_handler(lambda *_: None)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.close()

    @property
    def findings(self) -> Findings:
        return replace(self._findings, spend=self._asker.spend if self._asker else Spend())

    def note(self, **found: Any) -> None:
        self._findings = replace(self._findings, **found)

    def _warn(self, warning: str) -> None:
        self.note(warnings=(*self._findings.warnings, warning))

    def read_files(self) -> None:
        job = self._job
        project, self._release = opening.open_head(job, self._findings.suite)
        has_command = len(project.model_prompts) < len(project.prompts)
        self._head = replace(self._release.side(project), code=job.code if has_command else "")
        self.has_models = bool(project.model_prompts)
        self.note(served_here=job.served_here and self.has_models, unchecked=project.unchecked_key)
        if has_command and job.settings.hosted:
            self._warn(NOT_PUSHED)

    def plan(self) -> bool:
        """Reads the base and decides what to ask. False if that is nothing."""
        job, head, settings = self._job, self._head, self._job.settings
        self._plan = opening.plan_against(job, job.base, head) if job.base else Plan()
        self.note(change=self._plan.change)
        has_floor = bool(settings.min_pass_rate)
        self._first = first_runs(
            head, self._plan, settings.hosted or has_floor or job.served_here, has_floor
        )
        if not (self._first or self._plan.added or self._plan.without_base(head)):
            return False
        checks = opening.load_checks(job, head.project, self._release)
        self._project = replace(head.project, checks=checks)
        folder = Path(tempfile.mkdtemp(dir=job.work))
        self._recorder = Recorder(job.cli, self._project, folder, job.store)
        asker = self._asker = Asker(
            job.cli,
            job.store,
            job.config,
            settings.stall_minutes,
            lambda is_base: job.applications[is_base],
        )
        embedder = next((model_of(check) for check in checks if check.family == SEMANTIC), "")
        scorer = Scorer(
            asker,
            OwnChecks(asker, self._release.ids, self._release.judge_template),
            CliChecks(asker, embedder, job.config.limit("tool_argument_drift_floor")),
        )
        self._runner = Runner(scorer, checks, int(job.config.number("samples_per_example")))
        return True

    def ask(self) -> None:
        """Gets the first answers, and counts the calls that gave none."""
        job, changes = self._job, [run for run in self._first if run.purpose is Purpose.CHANGE]
        # A floor, a migration and a push each add a run, and need every answer. So does whoever
        # accepts the loss.
        is_only_check = changes == self._first and not job.accepted_by
        may_stop = is_only_check and len(self._project.examples) > rule.EARLY_STOP_EXAMPLES
        self._ask(self._first, EarlyStop(self._limits, self._options) if may_stop else None)
        if any(run.is_stopped_early for run in changes):
            self._runs = [run for run in changes if run.scored]
        elif change := self._plan.change:
            self._ask_without_base(change, changes)
        for model in summary.unpriced_models(self._runs):
            self._warn(f"{model} has no known price, so its cost is not measured, and not capped")
        spent, cap = self.findings.spend.live_usd, job.config.number("max_cost_usd")
        if spent > cap:
            self._warn(f"the run overshot defaults.max_cost_usd of ${cap:g}: it spent ${spent:.4f}")

    def _ask_without_base(self, change: Change, changes: Sequence[Run]) -> None:
        unfit = {pair: why for run in changes for pair, why in run.unfit().items()}
        unanswered = [pair for run in changes for pair in run.unanswered()]
        runs = runs_without_base(self._head, self._plan, [*{*unanswered, *unfit}])
        left_out = [*change.left_out, *summary.why_unanswered(changes)]
        if any(run.purpose is Purpose.NO_BASE for run in runs):
            left_out += summary.why_unfit(unfit)
            # The next push may come with a workflow that gives the base's copy what it lacked.
            for it in (it for run in changes for it in run.scored if it.pair in unfit):
                if it.pair.before.model == APPLICATION:
                    self._runner.scorer.asker.forget(it.pair.before, it.ask)
        self.note(change=replace(change, left_out=tuple(left_out)))
        self._ask(runs)

    def _ask(self, runs: Sequence[Run], early: EarlyStop | None = None) -> None:
        self._runs += runs
        most = self._job.settings.max_error_rate
        is_finished = self._loop.run(self._runner.ask_first(runs, most, early))
        excused = self._excused()
        calls = tuple(it for run in self._runs for it in summary.failed_calls(run, excused))
        self.note(calls=calls)
        if not is_finished:
            raise failures.too_many_errors(calls, most, ", so the run was stopped early")

    def _excused(self) -> set[Request]:
        """The requests whose faults count as worse answers, and so not as errors."""
        asks = (it for run in self._runs if run.purpose is Purpose.CHANGE for it in run.scored)
        return {it.pair.after for it in asks if it.faults[1] in LASTING and not it.faults[0]}

    def summarise(self, changed: Sequence[Run] | None = None) -> None:
        """Brings the comparisons up to date, or only those of the runs that have `changed`."""
        excused = self._excused()
        comparisons = dict(zip(self._runs, self._findings.comparisons, strict=False))
        for run in self._runs if changed is None else changed:
            comparison = summary.summarise(run, self._project, excused)
            if run.purpose is Purpose.CHANGE and APPLICATION not in run.models:
                comparison = replace(comparison, usage=migration.usage(run.scored))
            if run.purpose is Purpose.MIGRATION:
                comparison = replace(comparison, migration=self._migration)
            comparisons[run] = comparison
        self.note(comparisons=tuple(comparisons.values()))

    def apply_rule(self, is_red_anyway: bool) -> None:
        """Decides each change check. Nothing is asked again once the job is sure to be red."""
        changes = [run for run in self._runs if run.purpose is Purpose.CHANGE]
        if is_red_anyway:
            for run in changes:
                run.rulings = rule.rulings(groups_of(run, self._limits), self._options)
        else:
            until_red = not self._job.accepted_by
            self._loop.run(self._runner.decide(changes, self._limits, self._options, until_red))
        self.summarise(changes)

    def analyse(self, recorded: Comparison) -> Decision | None:
        """Has the CLI analyse the run that may be pushed. Returns its verdict on a migration."""
        run, settings = self._run_of(recorded), self._job.settings
        if run.purpose is not Purpose.MIGRATION and not settings.hosted:
            return None
        directory = self._directories[run] = self._recorder.write(run, is_whole=True)
        uses_slices = settings.fail_on not in DIFF_MODES and run.purpose is Purpose.MIGRATION
        found = migration.analyse(self._recorder, run, directory, uses_slices)
        if run.purpose is not Purpose.MIGRATION:
            return None
        usages = {}
        for row in (row for row in found.budgets if row.name in CALL_BUDGETS):
            scored, retimed = migration.in_scope(run, row.scope), list[Answers]()
            # A re-run asks only for what is missing, so it times again only what looks bad.
            is_due = row.name == LATENCY and (row.breached or self._job.context.attempt.number == 1)
            with suppress(Incomplete):
                if is_due and migration.timed_apart(scored):
                    retimed = self._loop.run(self._time(migration.timing_asks(scored)))
            usages[row.scope, row.name] = migration.usage(scored, retimed)[row.name]
        self._migration = replace(migration.with_usage(found, usages), first_rows=recorded.rows)
        self.summarise([run])
        return found.decision and migration.reconciled(found.decision, self._comparison_of(run))

    async def _time(self, asks: Sequence[tuple[Pair, int]]) -> list[Answers]:
        answer = self._runner.scorer.asker.answer
        both = (asyncio.gather(answer(pair.before, n), answer(pair.after, n)) for pair, n in asks)
        return await asyncio.gather(*both)

    def ask_migration_again(self, recorded: Comparison, decision: Decision) -> None:
        run, limits = self._run_of(recorded), migration.limits_of(decision)
        self._loop.run(self._runner.decide([run], limits, rule.Options(is_migration=True)))
        if run.cut_short:
            self._warn(f"asking again did not finish: {run.cut_short.cause}")
        self.summarise([run])

    def report(self, comparison: Comparison, insights: bool = False) -> Path:
        """The folder with that comparison's run and its report.html."""
        run, asker = self._run_of(comparison), self._runner.scorer.asker
        if run not in self._directories:
            self._directories[run] = self._recorder.write(run)
        if not (self._directories[run] / "report.html").exists():
            # Insights are bought only for answers that are new.
            is_due = insights and asker.spend.live_calls > 0 and asker.spend.live_usd <= asker.cap
            costs = self._recorder.report(self._directories[run], is_due)
            asker.spend += Spend(len(costs), sum(costs))
        return self._directories[run]

    def _run_of(self, comparison: Comparison) -> Run:
        about = comparison.purpose, comparison.models
        return next(run for run in self._runs if (run.purpose, run.models) == about)

    def _comparison_of(self, run: Run) -> Comparison:
        return self._findings.comparisons[self._runs.index(run)]
