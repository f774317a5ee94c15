"""Checks that a release of the CLI still gives the helper all that it types and reads.

The helper's own stages run tiny suites on loopback. Its readers take a missing field for an
empty one, so each result is held to the value that the scripted model must lead to.
"""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

import evalshift_action as helper
from dev import install_cli
from dev.stand_ins import hosted, projects
from dev.stand_ins.world import World, open_world
from evalshift_ci import runner
from evalshift_ci.cli import failures, responses, run_files
from evalshift_ci.cli.process import Cli
from evalshift_ci.cli.uv import pinned_cli_version
from evalshift_ci.errors import ActionError
from evalshift_ci.job.config import read_config
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs, read_settings
from evalshift_ci.remote.hosted import SUSPENDED_ADVICE
from evalshift_ci.remote.transport import Api
from evalshift_ci.results import OVERALL, Budget, Findings, Run, Suite

SELECTION = ("--config", "--suite", "--suite-name")
FLAGS = {
    "all": ("--yes", *SELECTION),
    "push": ("--no-create-project", *SELECTION),
    "analyze": ("--config", "--runs-base"),
}
RATE = "max_overall_regression_rate"
GOLDEN = Suite(path="golden.jsonl")

# What is checked, what the helper made of it, and what that should have been.
Clause = tuple[str, object, object]
Clauses = Iterator[Clause]


@dataclass(frozen=True)
class Bench:
    """A job in the working directory, whose one CLI process serves every check."""

    world: World
    cli: Cli

    def job(self) -> helper.Job:
        settings = read_settings(read_inputs(os.environ))
        config = read_config(settings.config, self.cli.directory)
        api = Api(settings.host, settings.token)
        return helper.Job(
            settings, read_context(os.environ, read_inputs(os.environ)), config, self.cli, api
        )

    def evaluate(self, suite: Suite = GOLDEN) -> tuple[Findings, Run]:
        findings = helper.evaluate(self.job(), suite)
        if findings.problem:
            raise findings.problem
        assert findings.run
        return findings, findings.run


def flags(bench: Bench) -> Clauses:
    """Asks the parser, which refuses an unknown flag even beside --help. Help hides some."""
    for command, wanted in FLAGS.items():
        for flag in wanted:
            finished = bench.cli.run([command, flag, "value", "--help"], relay=False)
            yield f"the exit code of evalshift {command} {flag}", finished.code, 0


def text_suite(bench: Bench) -> Clauses:
    """12 of 20 scored examples regress, all in one slice; 3 more give no result."""
    rows = projects.examples(12, "SHORT", "refunds") + projects.examples(8, tag="orders")
    rows += projects.examples(1, "REFUSE") + projects.examples(2, "TRUNCATE")
    policy = {**projects.LOOSE_LATENCY, RATE: 0.1, "slices": {"refunds": {RATE: 0.05}}}
    projects.write_project(Path(), rows, migration_policy=policy)
    findings, run = bench.evaluate()
    yield "the URL that push prints", findings.run_id in bench.world.hosted.bundles, True
    yield from _calls(run)
    yield from _decision(run)
    alone = findings.slices.budgets if findings.slices else ()
    own = _rate(alone or (run.decision.budgets if run.decision else ()), "refunds")
    yield "a slice's own budget", own and (own.observed, own.denominator), (1.0, 12)
    yield from _worst_examples(run)
    yield "report.html", bool(run_files.publish_report(run, Path("reports"))), True


def _calls(run: Run) -> Clauses:
    models = {"source_model": run.source_model, "target_model": run.target_model}
    yield "state.json models", models, projects.MODELS
    yield "state.json suite_path", run.suite_file.name, GOLDEN.path
    yield "state.json total_evaluations", run_files.CallLedger(run.directory).expected_calls, 46
    yield "raw.jsonl role and error", [(t.failed, t.total) for t in run.calls], [(0, 23), (1, 23)]
    yield "raw.jsonl cost_usd", run.spend.live_usd > 0, True
    yield "scores.jsonl error and blocking", [(t.failed, t.total) for t in run.pairs], [(3, 23)]
    cause = failures.too_many_errors(run.calls, 0).cause
    yield "a provider's error text", "the provider refused the request" in cause, True
    cause = failures.too_many_errors(run.pairs, 0).cause
    yield "a truncated output's error text", "cut off at the token cap" in cause, True


def _rate(budgets: tuple[Budget, ...], scope: str) -> Budget | None:
    return next((row for row in budgets if (row.name, row.scope) == (RATE, scope)), None)


def _decision(run: Run) -> Clauses:
    decision, file = run.decision, "migration_decision.json"
    assert decision
    yield f"{file} verdict", decision.status, "fail"
    yield f"{file} recommendations", bool(decision.advice), True
    yield f"{file} slices", bool(_rate(decision.budgets, "refunds")), True
    rate = _rate(decision.budgets, OVERALL)
    figures = rate and (rate.observed, rate.allowed, rate.passed, rate.denominator)
    yield f"{file} budget_results", figures, (0.6, 0.1, False, 20)
    yield f"{file} ci_low and ci_high", bool(rate and rate.interval), True
    yield f"{file} conclusive", {row.conclusive for row in decision.budgets}, {True, False}
    complete = [all(vars(row).values()) for row in decision.blocking]
    yield f"{file} blocking_regressions", any(complete), True


def _worst_examples(run: Run) -> Clauses:
    yield "report.json top_regressions", len(run.examples), run_files.WORST_EXAMPLES
    for worst in run.examples[:1]:
        yield "report.json example_id", worst.id.startswith("refunds-short-"), True
        yield "report.json evaluator_name", "length" in worst.evaluator, True
        scores = worst.source_score, worst.target_score, worst.delta
        yield "report.json scores", scores, (1.0, 0.4, -0.6)
        yield "report.json input_text", "SHORT refunds" in worst.input, True
        yield "report.json source_text", "complete answer" in worst.source_output, True
        yield "report.json target_text", worst.target_output, "no"


def tool_suite(bench: Bench) -> Clauses:
    tools = [
        {"name": name, "description": name, "input_schema": {"type": "object"}}
        for name in ("lookup", "refund")
    ]
    calling = {"tools": tools, "expected_tools": [{"tool_name": "lookup"}]}
    rows = [row | calling for row in projects.examples(4, "WRONG")]
    evaluators = {"tool_selection": [{"name": "routing"}]}
    projects.write_suites(Path(), {"agent": rows}, evaluators=evaluators)
    _, run = bench.evaluate(Suite(name="agent"))
    yield "scores.jsonl kind", [(t.subject, t.total) for t in run.pairs], [("routing pairs", 4)]
    traces = {(example.source_output, example.target_output) for example in run.examples}
    yield "report.json traces", traces, {('lookup({"order": "A-1"})', 'refund({"order": "A-1"})')}
    changes = [change for example in run.examples for change in example.tool_changes]
    yield "report.json tool_diffs", any("refund" in change for change in changes), True


def replay(bench: Bench) -> Clauses:
    """Of 12 calls, the refused one is never saved and its counterpart is then forgotten."""
    projects.write_project(Path(), projects.examples(5, "again") + projects.examples(1, "REFUSE"))
    _, run = bench.evaluate()
    context = read_context(os.environ, read_inputs(os.environ))
    yield "the place of cache.db", responses.response_file(context).is_file(), True
    responses.forget_unpaired(context, run.source_model, run.target_model)
    spend = bench.evaluate()[1].spend
    yield "raw.jsonl cached", spend.replayed_usd > 0, True
    yield "the columns of cache.db", (spend.live_calls, spend.replayed_calls), (2, 10)


def undecided_suite(bench: Bench) -> Clauses:
    """One regression in six is over the budget, on too few examples to confirm it."""
    rows = projects.examples(1, "SHORT") + projects.examples(5, "few")
    projects.write_project(Path(), rows, migration_policy={**projects.LOOSE_LATENCY, RATE: 0.1})
    decision = bench.evaluate()[1].decision
    told = decision and (decision.status, bool(decision.reason))
    yield "migration_decision.json reason", told, ("inconclusive", True)


def _advised(what: str, problem: ActionError | None, fix: str) -> Clause:
    """The helper picks its advice by the CLI's words."""
    given = problem.fix if problem else ""
    return what, fix if fix in given else given, fix


def push_refusals(bench: Bench) -> Clauses:
    projects.write_project(Path(), projects.examples(1))
    job, service = bench.job(), bench.world.hosted
    findings = helper.run_suite(job, Findings(GOLDEN))
    if findings.problem:
        raise findings.problem
    uncreating = replace(job, settings=replace(job.settings, create_project=False))
    upgrade = f"{service.url}/upgrade"
    for pusher, reply, fix in (
        (job, hosted.error(402, "Quota used up", upgrade_url=upgrade), f"Upgrade: {upgrade}"),
        (job, hosted.error(403, "Permission denied: run:create"), "missing the 'run:create'"),
        (job, hosted.error(403, "Account suspended", "account_suspended"), SUSPENDED_ADVICE),
        (job, hosted.error(404, "Not found"), "Check project:"),
        (uncreating, hosted.error(404, "Not found"), "Check project:"),
    ):
        service.override("POST /runs$", reply)
        refusal = None
        try:
            helper.push(pusher, findings)
        except ActionError as error:
            refusal = error
        service.heal()
        yield _advised(f"what push prints on HTTP {reply.status}", refusal, fix)


def run_failures(bench: Bench) -> Clauses:
    def fails_on(what: str, fix: str) -> Clause:
        problem = helper.run_suite(bench.job(), Findings(GOLDEN)).problem
        return _advised(f"what all prints on {what}", problem, fix)

    rows = projects.examples(1, "broken")
    projects.write_project(Path(), rows, evaluators={"tool_selection": [{"name": "routing"}]})
    yield fails_on("nothing scored", "selected by 'suite-name'")
    keyless = projects.MODELS | {"target_model": "anthropic/claude-sonnet-4-5"}
    projects.write_project(Path(), rows, defaults=keyless)
    yield fails_on("a missing key", "Pass that key")
    lost = {"id": "lost", "inputs": {"q": "lost"}, "toolset_ref": f"sha256:{'0' * 64}"}
    projects.write_project(Path(), [lost])
    yield fails_on("a missing toolset", "Commit .evalshift/toolsets/")
    projects.write_project(Path(), rows)
    suite = Path(GOLDEN.path)
    suite.write_text(suite.read_text(encoding="utf-8"), encoding="utf-8-sig")
    yield fails_on("a byte order mark", "without a byte order mark")


CHECKS = (flags, text_suite, tool_suite, replay, undecided_suite, push_refusals, run_failures)


def breaches(check: Callable[[Bench], Clauses], bench: Bench) -> list[str]:
    found = []
    log = io.StringIO()
    with redirect_stdout(log), redirect_stderr(log):
        try:
            for what, got, expected in check(bench):
                if got != expected:
                    found.append(f"{what}: expected {expected!r}, got {got!r}")
        except ActionError as error:
            found.append(f"{error.cause}\n{error.evidence}".strip())
    runner.log(f"{log.getvalue()}BROKEN {check.__name__}" if found else f"ok {check.__name__}")
    return found


def check_environment(directory: Path, work: Path) -> list[str]:
    with open_world() as world, chdir(work):
        variables = world.job_environment(work / "job", {"max-error-rate": "0.2"})
        os.environ.clear()
        # No key is set for this provider. A release that calls it anyway must stay on loopback.
        os.environ.update(variables, ANTHROPIC_API_BASE=world.provider.url)
        projects.write_config(work)
        cli = Cli(
            directory,
            helper.cli_environment(
                read_settings(read_inputs(os.environ)),
                read_context(os.environ, read_inputs(os.environ)),
            ),
        )
        try:
            return [breach for check in CHECKS for breach in breaches(check, Bench(world, cli))]
        finally:
            cli.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("version", nargs="?", help="the release to install; the pin if left out")
    choice.add_argument("--environment", type=Path, help="a folder made by scripts/dev install_cli")
    arguments = parser.parse_args()
    if arguments.environment and not arguments.environment.is_dir():
        parser.error(f"{arguments.environment} is no folder; make one with scripts/dev install_cli")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        directory = (arguments.environment or work / "cli").resolve()
        version = arguments.version or pinned_cli_version()
        if not arguments.environment and install_cli.main(str(directory), version):
            return 1
        found = check_environment(directory, work)
    for breach in found:
        runner.annotate("error", breach, "CLI contract")
    if found:
        runner.log("The CLI has drifted. Adapt the helper to it, or keep the pin where it is.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
