"""The action's five stages: preflight, the CLI, hosted EvalShift, the gate, GitHub.

Usage: evalshift_action.py [prepare | run | abandon]

action.yml runs `prepare`, restores the caches, then runs `run`; `abandon` reports for a job that
ended before either could. With no argument it is `prepare` and `run` together. `local` is the
`evalshift-action` command.
"""

import gc
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from evalshift_ci import redaction, rule, runner
from evalshift_ci.cli import failures, install, run_files
from evalshift_ci.compare import migration, store
from evalshift_ci.compare.session import SuiteRun
from evalshift_ci.compare.setup import Job, cli_directory, start_job
from evalshift_ci.errors import (
    ABANDONED,
    CANCELLED,
    ActionError,
    Cancelled,
    Incomplete,
    PlanDenied,
    Stop,
    as_problem,
)
from evalshift_ci.job import flags
from evalshift_ci.job.event import LOCAL, Context, check_checkout, local_context, read_context
from evalshift_ci.job.git import sparse_advice
from evalshift_ci.job.inputs import (
    DIFF_MODES,
    Inputs,
    Settings,
    check_ready_to_run,
    read_inputs,
    read_settings,
    warn_about_inputs,
)
from evalshift_ci.job.lock import locked
from evalshift_ci.project.config import select_suites
from evalshift_ci.redaction import redact
from evalshift_ci.remote import acceptance, comments, hosted, statuses, transport
from evalshift_ci.remote import github as replies
from evalshift_ci.remote.baseline import baseline_links
from evalshift_ci.remote.github import OPENING_SECONDS, github_api, repo
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.render import annotations, comment, figures, job_report, reasons
from evalshift_ci.results import (
    NO_POLICY,
    RUNNING,
    Comparison,
    Decision,
    Findings,
    Gate,
    JobResult,
    Purpose,
    Spend,
    Suite,
    SuiteResult,
    Tally,
    Verdict,
    leading_result,
)
from evalshift_ci.rule import Outcome
from evalshift_ci.scores import Kind

PREFLIGHT_PARALLELISM = 1
PUSH_SECONDS = 300.0
PUSH_BACKOFF_SECONDS = (1.0, 4.0, 10.0)
LISTED_FILES_LIMIT = 3000
PUBLISH_SECONDS = 120.0
CANCELLED_PUBLISH_SECONDS = 3.0
KEPT_REPORT_SECONDS = 24 * 3600
# What has no base must pass this often, unless min-pass-rate says otherwise.
DEFAULT_FLOOR = 0.5
SMALLEST_HARNESS = 4

NOTHING_SCORED = "no blocking check scored what changed"
SKIPPED = Gate(Verdict.SKIPPED, False, "skipped, as no changed file matches 'paths'")

Report = Callable[[Sequence[SuiteResult], bool], None]


def evaluate(job: Job, suite: Suite) -> SuiteResult:
    """The stages, for one suite. Each adds to `run.findings`, so a later failure loses nothing."""
    with SuiteRun(job, suite) as run:
        try:
            if preflight(job, run):  # 1. Preflight
                ask_and_compare(job, run)  # 2. The CLI
                consult_hosted(job, run)  # 3. Hosted EvalShift
                doubt_migration(job, run)
        except (Exception, Cancelled) as error:
            run.note(problem=as_problem(error))
        result = judge(run.findings, job.settings)  # 4. The gate
        return with_report(job, run, result)  # 5. GitHub gets every suite's at once, in `publish`.


def main(step: str, variables: Mapping[str, str]) -> int:
    runner.connect(variables)
    inputs = read_inputs(variables)
    for name in ("token", "github-token"):
        runner.mask(inputs[name])
    redaction.spare([inputs["config"], inputs["suite"], inputs["suite-name"], os.getcwd()])
    context = read_context(variables, inputs)
    gate = conduct(step, inputs, context, lambda results, text: publish(results, context, text))
    return int(bool(gate and gate.blocks))


def local(arguments: Sequence[str] | None = None) -> int:
    use_utf8()
    given, variables = flags.parse_flags(arguments), dict(os.environ)
    os.chdir(given.folder)
    runner.connect({k: v for k, v in variables.items() if not k.startswith("GITHUB_")}, True)
    context = local_context(variables, given.inputs, given.base, flags.cache_folder(variables))

    def show(results: Sequence[SuiteResult], show_text: bool) -> None:
        gate = job_gate(results)
        text = runner.harmless(job_report.for_terminal(gate, results, show_text))
        if gate.verdict is Verdict.SKIPPED and not given.base:
            text = f"{text.rstrip()}\n\nTo judge the last commit, add --base HEAD~1."
        print(job_report.outputs(gate, results)["results"] if given.as_json else f"\n{text}")

    # The second of two commands waits, and then replays what the first has paid for.
    with suppress(KeyboardInterrupt), locked(context.reports, "another run of this project"):
        for report in context.reports.glob("*"):
            if report.stat().st_mtime < time.time() - KEPT_REPORT_SECONDS:
                shutil.rmtree(report, ignore_errors=True)
        gate = conduct("", given.inputs, context, show)
        assert gate
        return {"success": 0, "failure": 1, "error": 2}[gate.state]
    return 2


def conduct(step: str, inputs: Inputs, context: Context, report: Report) -> Gate | None:
    """None after a `prepare` that leaves the result to `run`."""
    runner.raise_on_cancel()
    gc.set_threshold(50_000)  # Collecting at the usual rate is a quarter of a large replayed job.
    settings = None
    with ExitStack() as afterwards:
        try:
            if step == "abandon":
                raise CANCELLED if context.was_cancelled else ABANDONED
            settings = read_settings(inputs, partial(sparse_advice, context.variables))
            if step != "run" and not prepare(inputs, settings, context):
                results = [SuiteResult(Findings(Suite()), SKIPPED)]
            elif step == "prepare":
                return None
            else:
                results = run_suites(start_job(inputs, settings, context, afterwards))
        except (Exception, Cancelled) as error:
            findings = Findings(Suite(), problem=(problem := as_problem(error)))
            unjudged = SuiteResult(findings, could_not_evaluate(problem))
            results = [judge(findings, settings) if settings else unjudged]
        report(results, bool(settings and settings.show_examples))
    return job_gate(results)


def run_suites(job: Job) -> list[SuiteResult]:
    done: list[SuiteResult] = []
    for suite in select_suites(job.settings, job.config, job.context.event_name == LOCAL):
        earlier = (result.findings for result in done)
        if refused := next((f for f in earlier if f.problem and f.problem.repeats), None):
            kind = Stop if refused.failure else Incomplete
            cause = "cancel" if refused.problem is CANCELLED else "refusal"
            problem = kind(f"not run, after the {cause} in {refused.suite.label}")
            done.append(judge(Findings(suite, problem=problem), job.settings))
        else:
            done.append(evaluate(job, suite))
    runner.ignore_cancel()  # The results are paid for, and moments from being reported.
    job.cli.stop()
    is_cut_short = any(it.cut_short for result in done for it in result.findings.comparisons)
    job.store.mark(judged=not (is_cut_short or any(r.gate.verdict is Verdict.ERROR for r in done)))
    return done


# 1. Preflight


def prepare(inputs: Inputs, settings: Settings, context: Context) -> bool:
    """All that comes before the install. False when `paths` skips this pull request."""
    warn_about_inputs(inputs, settings)
    acceptance.record(settings.accept_label, context)
    if changes_nothing_relevant(settings, context):
        return False
    check_ready_to_run(
        settings, context.secrets_withheld_from, partial(sparse_advice, context.variables)
    )
    check_checkout(context, settings.config)
    install.check_python(settings.version, context.event_name == LOCAL)
    install.check_extras(settings.extra_packages)
    if github := github_api(context, OPENING_SECONDS):
        with suppress(RequestError):  # The final status will say what is wrong.
            statuses.set_statuses(github, context, statuses.own_result(context, RUNNING))
    environment = f"evalshift-cli-{install.identity(settings.version, settings.extra_packages)}-"
    # Jobs that save under one key get a warning each.
    unique = secrets.token_hex(8)
    prefix = store.key_prefix(context) if settings.cache and context.keeps_responses else ""
    runner.set_outputs(
        {
            "cli-path": str(cli_directory(settings, context)),
            "cli-prefix": environment,
            "cli-key": environment + unique,
            "may-save-cli": str(context.may_save_cli).lower(),
            "responses-path": str(store.folder(context)),
            "responses-prefix": prefix,
            "responses-key": prefix and prefix + unique,
        }
    )
    return True


def changes_nothing_relevant(settings: Settings, context: Context) -> bool:
    github = github_api(context, OPENING_SECONDS)
    if not (settings.paths and context.pull_number and github):
        return False
    if (context.changed_files or 0) >= LISTED_FILES_LIMIT:
        return False
    count, path = 0, f"{repo(context)}/pulls/{context.pull_number}/files?per_page=100"
    try:
        for file in github.pages(path):
            count += 1
            names = [file.raw("filename"), *filter(None, [file.raw("previous_filename")])]
            if any(map(settings.paths.matches, names)):
                return False
    except RequestError as error:
        runner.warn(f"could not list the changed files ({error}); running the suite")
        return False
    return 0 < count < LISTED_FILES_LIMIT and context.changed_files in (None, count)


def preflight(job: Job, run: SuiteRun) -> bool:
    """All that comes before the first call. False when there is no need for one."""
    settings, (source, target) = job.settings, job.config.models
    run.read_files()
    is_migration = run.has_models and source != target
    # A hosted project may have a policy of its own. Without one, only the config can.
    needs_policy = settings.require_policy or (settings.require_verdict and is_migration)
    if needs_policy and not (job.config.has_policy or (settings.hosted and is_migration)):
        run.note(decision=NO_POLICY)
        return False
    if settings.hosted and run.has_models:
        check_plan(job)
    return run.plan()


def check_plan(job: Job) -> None:
    settings, project = job.settings, job.config.values.raw("project")
    if not project:
        raise Stop(
            f"'{settings.config}' has no project:, so the run could not be pushed",
            "Add project: <org>/<project> to it, or set hosted: false.",
        )
    plan = {
        "project_slug": project,
        "repo_private": settings.repo_private,
        "parallelism": PREFLIGHT_PARALLELISM,
    }
    try:
        job.hosted.send("POST", "/runs/preflight", plan)
    except RequestError as error:
        heed_preflight(error, settings, project)


def heed_preflight(error: RequestError, settings: Settings, project: str) -> None:
    """Stops on billing and on answers that the push would repeat; goes on past an outage."""
    host = settings.host
    if error.status == 402:
        raise hosted.plan_denial(error)
    if error.status == 401:
        cause = f"hosted EvalShift at {host} rejected the token (HTTP 401): {error.said}"
        raise Stop(cause, hosted.KEY_ADVICE)
    if hosted.is_suspension(error):
        raise Stop(hosted.failure(error), hosted.SUSPENDED_ADVICE)
    if error.status == 403:
        cause = f"hosted EvalShift refused the plan preflight (HTTP 403): {error.said}"
        raise Stop(cause, hosted.missing_permission("run:create"))
    if error.status == 404 and not settings.create_project:
        raise Stop(
            f"hosted EvalShift has no project '{project}' this token can reach (HTTP 404), and "
            "create-project: false forbids the push to create it.",
            "Check project: in the config, create it in the web app, or use a key that reaches it.",
        )
    if error.status == 404:
        message = (
            f"project '{project}' is not on hosted EvalShift yet, or this token cannot see it "
            "(HTTP 404); the first push creates it, if the token may create projects"
        )
        runner.annotate("notice", message, "EvalShift preflight")
    elif error.status == 405:
        runner.warn(
            f"plan preflight skipped: hosted EvalShift at {host} predates POST /runs/preflight "
            "(HTTP 405); the push still checks the plan"
        )
    else:
        runner.warn(f"plan preflight skipped: {hosted.failure(error)}")


# 2. The CLI


def ask_and_compare(job: Job, run: SuiteRun) -> None:
    settings = job.settings
    run.ask()
    stop_over_error_rate(run.findings.calls, settings)
    run.summarise()
    for comparison in run.findings.comparisons:
        stop_over_error_rate(comparison.tallies, settings)
    floors = (floor_gate(it, run.findings, settings) for it in run.findings.comparisons)
    run.apply_rule(is_red_anyway=any(gate and gate.blocks for gate in floors))
    stop_on_broken_harness(run.findings, settings)
    if recorded := run.findings.recorded:
        decision = run.analyse(recorded)
        if recorded.purpose is Purpose.MIGRATION and settings.fail_on not in DIFF_MODES:
            run.note(decision=decision or NO_POLICY)
        keep_run(job, run, recorded)


def keep_run(job: Job, run: SuiteRun, recorded: Comparison) -> None:
    """Writes the report, and leaves the run where the CLI would, without the job's secrets."""
    is_hosted_migration = job.settings.hosted and recorded.purpose is Purpose.MIGRATION
    try:
        directory = run.report(recorded, insights=is_hosted_migration)
        if job.context.event_name != LOCAL:
            shutil.copytree(directory, run_files.RUNS / directory.name)
    except (OSError, ActionError) as error:
        if job.settings.hosted:
            raise
        runner.warn(f"the run's files could not be kept: {error}")


def doubt_migration(job: Job, run: SuiteRun) -> None:
    """Asks again where a migration failed on quality, and that is all that blocks the merge."""
    findings, settings = run.findings, job.settings
    recorded, decision = findings.recorded, findings.decision
    if not (settings.recheck and job.context.gates_a_merge and recorded and decision):
        return
    others = (gate_of(it, findings, settings) for it in findings.comparisons if it is not recorded)
    is_red_anyway = any(
        gate and gate.blocks for gate in (*others, floor_gate(recorded, findings, settings))
    )
    if migration.is_open_to_chance(decision, recorded) and not is_red_anyway:
        run.ask_migration_again(recorded, decision)


def with_report(job: Job, run: SuiteRun, result: SuiteResult) -> SuiteResult:
    lead = result.leading
    if lead is None or result.findings.failure is CANCELLED:
        return result
    try:
        banner = figures.banner(result.gate, lead)
        path = run_files.copy_report(run.report(lead), job.context.reports, banner)
    except (OSError, ActionError) as error:
        runner.warn(f"report.html could not be written: {error}")
        return result
    return replace(result, report_path=str(path))


# 3. Hosted EvalShift


def consult_hosted(job: Job, run: SuiteRun) -> None:
    if job.settings.hosted and (recorded := run.findings.recorded):
        push(job, run, run.report(recorded).name)
        fetch_diff(job, run)
        if job.settings.fail_on == "policy" and recorded.purpose is Purpose.MIGRATION:
            fetch_policy_check(job, run, recorded)


def push(job: Job, run: SuiteRun, local_id: str) -> None:
    suite = run.findings.suite
    chosen = ["--suite-name", suite.name] if suite.name else ["--suite", suite.path]
    arguments = ["push", local_id, "--config", job.settings.config, *chosen]
    arguments += [] if job.settings.create_project else ["--no-create-project"]
    deadline, backoffs = time.monotonic() + PUSH_SECONDS, iter(PUSH_BACKOFF_SECONDS)
    while True:
        has_failed, lines = job.cli.command(
            arguments, min(PUSH_SECONDS / 2, deadline - time.monotonic())
        )
        if not has_failed:
            run.note(**hosted_run(lines))
            return
        if refusal := failures.push_refusal(lines):
            raise refusal
        # The CLI does not pass on Retry-After, so a rate limit gets the usual minute.
        limited = failures.is_rate_limit(lines)
        backoff = next(backoffs, transport.RATE_LIMIT_SECONDS if limited else PUSH_SECONDS)
        if time.monotonic() + backoff >= deadline:
            raise failures.push_failure(lines, arguments)
        runner.warn(f"the push failed; sending the same run again in {backoff:g} s")
        time.sleep(backoff)


def hosted_run(lines: Sequence[str]) -> dict[str, str]:
    """The run's address and its id on the server, from what the push printed."""
    urls = (line.strip() for line in reversed(lines) if re.fullmatch(r"\s*https?://\S+\s*", line))
    url, fix = next(urls, ""), "Run the same push locally to see what it prints."
    if not transport.origin(url):
        raise ActionError("evalshift push did not print a hosted run URL", fix)
    uuid = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    found = re.search(rf"/app/[^/]+/[^/]+/runs/({uuid})(?:/|$)", urlsplit(url).path)
    if not found:
        cause = f"could not read a server run id out of the hosted run URL: {redact(url)}"
        raise ActionError(cause, fix)
    return {"run_url": redact(url), "run_id": found[1]}


def fetch_diff(job: Job, run: SuiteRun) -> None:
    if not job.context.base_branch:
        return
    try:
        link, web_url = baseline_links(job.hosted, job.context, job.settings.config, run.findings)
        if link:
            elsewhere = transport.origin(link) not in (None, transport.origin(job.settings.host))
            run.note(diff=hosted.diff((Api(link) if elsewhere else job.hosted).get(link), web_url))
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"the baseline diff is unavailable: {reason}")
        run.note(diff_error=reason)


def fetch_policy_check(job: Job, run: SuiteRun, recorded: Comparison) -> None:
    try:
        decision = hosted.hosted_decision(
            job.hosted.get(f"/runs/{run.findings.run_id}/policy-check")
        )
        # An old CLI does not upload its policy, which must not turn its `fail` into "no gate".
        if decision.ungated and migration_verdict(recorded) is Verdict.FAIL:
            raise RequestError("hosted EvalShift holds no policy for this run")
        run.note(decision=migration.reconciled(decision, recorded))
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"hosted policy check failed: {reason}; falling back to fail-on: regression")
        run.note(policy_error=reason)


# 4. The gate


def stop_over_error_rate(counts: Sequence[Tally], settings: Settings) -> None:
    if over := [tally for tally in counts if tally.failed_share > settings.max_error_rate]:
        raise failures.too_many_errors(over, settings.max_error_rate)


def stop_on_broken_harness(findings: Findings, settings: Settings) -> None:
    """A run that measures the wrong thing has no verdict, and is not pushed."""
    if any(change_gate(it, settings).verdict is Verdict.FAIL for it in findings.changes):
        return  # What looks like a broken harness is then the pull request's doing.
    for comparison in findings.comparisons:
        is_judged = comparison.is_whole_suite and comparison.purpose is not Purpose.NO_BASE
        for check, rate in comparison.pass_rates.items() if is_judged else ():
            # This is the CLI's definition, except that a pull request may mend the base's.
            best = max(rate[:2]) if comparison.purpose is Purpose.CHANGE else rate.before
            is_harness = check.of_expected_tools and check.blocking
            if is_harness and rate.total >= SMALLEST_HARNESS and 2 * best <= rate.total:
                raise Incomplete(
                    f"broken eval harness: {comparison.models[0]} calls the expected tools in "
                    f"only {rate.before} of {rate.total} answers",
                    "Correct the suite's expected_tools, its tools or the prompt.",
                )


def judge(findings: Findings, settings: Settings) -> SuiteResult:
    """The worst of a suite's checks decides it."""
    is_judged = findings.failure or not findings.problem
    gates = tuple(
        gate_of(it, findings, settings) if is_judged else None for it in findings.comparisons
    )
    if findings.problem:
        judged = could_not_evaluate(
            findings.problem, own_verdict(findings, settings) if is_judged else ""
        )
    elif findings.decision and not findings.comparisons:
        judged = policy_gate(findings.decision, None, settings)
    else:
        ranked = sorted(
            zip(findings.comparisons, gates, strict=True),
            key=lambda entry: (entry[0].purpose is not Purpose.CHANGE, -len(entry[0].worse)),
        )
        gating = [
            gate
            for gate in (*(it for _, it in ranked), hosted_diff_gate(findings, settings))
            if gate
        ]
        judged = max(gating, key=lambda gate: gate.severity, default=None) or nothing_compared(
            findings, settings
        )
        if not judged.accepted_by and any(gate.accepted_by for gate in gating):
            also = f"a regression against the base was accepted by {findings.accepted_by}"
            judged = replace(judged, reason=reasons.joined(judged.reason, also))
        judged = with_caveats(judged, findings)
    if settings.fail_on == "never" and not findings.failure:
        judged = replace(judged, blocks=False)
    return SuiteResult(findings, judged, gates)


def gate_of(comparison: Comparison, findings: Findings, settings: Settings) -> Gate | None:
    """None where the comparison gates nothing."""
    if comparison.purpose is Purpose.CHANGE:
        return accepted(change_gate(comparison, settings), findings.accepted_by)
    if comparison.purpose is Purpose.ADDED:
        return Gate(Verdict.PASS, False, reasons.new_examples(comparison))
    gates = (
        migration_gate(comparison, findings, settings),
        floor_gate(comparison, findings, settings),
    )
    return max(filter(None, gates), key=lambda gate: gate.severity, default=None)


def change_gate(comparison: Comparison, settings: Settings) -> Gate:
    """Are the answers worse than on the base? The rule has decided; this only words it."""
    is_diff_mode, names = settings.fail_on in DIFF_MODES, reasons.named(comparison)
    worst = rule.worst(comparison.rulings)
    said = worst and reasons.joined(reasons.drop(worst, comparison), names)
    if worst and worst.outcome is Outcome.WORSE:
        return Gate(Verdict.FAIL, True, f"worse than the base: {said}")
    if worst and worst.outcome >= Outcome.UNPROVEN:
        if stop := comparison.cut_short:
            reason = f"could not evaluate: asking again did not finish ({stop.cause}); {said}"
            return Gate(Verdict.ERROR, True, redact(reason), stop.fix)
        if not is_diff_mode:  # There, only a confirmed loss counts.
            return undecided(f"against the base, {said}", settings)
    if not comparison.compared:
        is_all_left_out = comparison.unanswered and not comparison.rows
        return (
            Gate(Verdict.SKIPPED, False, "")
            if is_all_left_out
            else undecided(NOTHING_SCORED, settings)
        )
    for row in comparison.rows:
        if row.gates_nothing and (
            comparison.is_whole_suite or row.examples >= rule.TOTAL_LOSS_EXAMPLES
        ):
            return undecided(reasons.joined(figures.gates_nothing(row), names), settings)
    for prompt in comparison.unchecked_prompts:
        return undecided(reasons.joined(f"{NOTHING_SCORED} in prompt '{prompt}'", names), settings)
    if worst and worst.outcome is Outcome.SMALL_DROP:
        return Gate(Verdict.CONDITIONAL_PASS, False, f"a little worse than the base: {said}")
    lead = "not confirmed as worse than" if is_diff_mode and worst else "within the limits against"
    within = reasons.joined(f"{lead} the base: {reasons.overall(comparison)}", names)
    for title in comparison.idle_checks if comparison.is_whole_suite else ():
        return Gate(
            Verdict.CONDITIONAL_PASS, False, f"the check '{title}' scored nothing; {within}"
        )
    return Gate(Verdict.PASS, False, within)


def floor_gate(comparison: Comparison, findings: Findings, settings: Settings) -> Gate | None:
    """Holds each blocking pass/fail check to min-pass-rate, or what has no base to one half."""
    if comparison.purpose is Purpose.NO_BASE:
        return no_base_gate(comparison, findings.accepted_by, settings)
    floor = settings.min_pass_rate
    if not floor or comparison.purpose not in (Purpose.MIGRATION, Purpose.ALONE):
        return None
    shares = [
        (passed / rate.total, reasons.passes(passed, rate.total, model, check))
        for check, rate in comparison.pass_rates.items()
        for model, passed in zip(comparison.models, rate[:2], strict=True)
        if check.blocking
    ]
    if not shares:
        return undecided("no check gave a pass rate to hold to min-pass-rate", settings)
    (share, said), limit = min(shares), f"the min-pass-rate of {figures.percent(floor)}"
    if share < floor:
        return Gate(Verdict.FAIL, True, f"under {limit}: only {said}")
    return Gate(Verdict.PASS, False, f"{limit} is met: at worst, {said}")


def no_base_gate(comparison: Comparison, accepted_by: str, settings: Settings) -> Gate:
    """What has no base must stand by itself, prompt by prompt."""
    is_default = settings.min_pass_rate is None
    floor = DEFAULT_FLOOR if settings.min_pass_rate is None else settings.min_pass_rate
    rows = [
        row
        for row in comparison.own_rows
        if row.check.blocking and row.check.kind is Kind.PASS_FAIL
    ]
    worst = min(rows, key=lambda row: row.passing.after / row.passing.total, default=None)
    unchecked = {row.prompt for row in comparison.rows} - {row.prompt for row in rows}
    if worst:
        _, passed, total = worst.passing
        said = reasons.passes(passed, total, comparison.models[1], worst.check)
        said, limit = (
            f"prompt '{worst.prompt}' has no base to compare with",
            f"{said}, and {figures.percent(floor)} must",
        )
        if passed / total < floor:
            fix = "Mend the answers. If that rate is meant, set min-pass-rate: 0, or another floor."
            failed = Gate(Verdict.FAIL, True, f"{said}; only {limit}", fix * is_default)
            return accepted(failed, accepted_by) if is_default else failed
        if not unchecked:
            return Gate(Verdict.CONDITIONAL_PASS, False, f"{said}; {limit}")
    prompt = f"prompt '{min(unchecked)}'" if unchecked else "the prompt"
    return undecided(f"{prompt} has no base to compare with, and no pass/fail check", settings)


def migration_gate(comparison: Comparison, findings: Findings, settings: Settings) -> Gate | None:
    if findings.decision is None or comparison.purpose is not Purpose.MIGRATION:
        return None
    own = policy_gate(findings.decision, comparison, settings)
    by_diff = diff_gate(findings, "regression")
    if findings.policy_error:
        # With no hosted verdict, both the diff and the run's own verdict have to allow the merge.
        worse = max(own, by_diff or own, key=lambda judged: judged.severity)
        notice = "policy check unavailable, fell back to fail-on: regression"
        return replace(worse, reason=f"{notice}; {worse.reason}")
    if settings.fail_on == "never" and by_diff:
        is_only_check = findings.decision.ungated and not findings.diff_error
        return by_diff if is_only_check else replace(own, reason=f"{by_diff.reason}; {own.reason}")
    return own


def hosted_diff_gate(findings: Findings, settings: Settings) -> Gate | None:
    judged = diff_gate(findings, settings.fail_on) if settings.fail_on in DIFF_MODES else None
    return judged and accepted(judged, findings.accepted_by)


def accepted(judged: Gate, login: str) -> Gate:
    if login and judged.verdict is Verdict.FAIL:
        reason = f"accepted by {login}: {judged.reason}"
        return Gate(Verdict.CONDITIONAL_PASS, False, reason, accepted_by=login)
    return judged


def migration_verdict(comparison: Comparison) -> Verdict | None:
    """What the run's own files say."""
    if not (decision := comparison.migration.decision):
        return None
    return migration.judgement(migration.reconciled(decision, comparison), comparison)[0]


def own_verdict(findings: Findings, settings: Settings) -> str:
    """The verdict that was reached before a push failed."""
    verdicts = [change_gate(it, settings).verdict for it in findings.changes if it.rulings]
    verdicts += filter(None, map(migration_verdict, findings.comparisons))
    return max(verdicts, key=list(Verdict).index, default="")


def could_not_evaluate(problem: ActionError, own: str = "") -> Gate:
    reason = redact(problem.cause)
    if own:
        reason = f"the run's own verdict is {own}, but {reason}"
    elif not isinstance(problem, Stop | PlanDenied):
        reason = f"could not evaluate: {reason}"
    return Gate(Verdict.ERROR, True, reason)


def diff_gate(findings: Findings, mode: str) -> Gate | None:
    """None with no baseline."""
    diff = findings.diff
    unavailable = "could not evaluate: the baseline diff was unavailable"
    if findings.diff_error:
        return Gate(Verdict.ERROR, True, unavailable)
    if diff is None:
        return None
    reason, fails = f"{diff.regressions} regression(s)", diff.regressions > 0
    if mode == "any-slice-regression":
        fails = bool(diff.regressed_slices)
        if not fails and not diff.slices_complete:
            return Gate(Verdict.ERROR, True, f"{unavailable} for some slices")
        reason += f", {len(diff.regressed_slices)} regressed slice(s)"
    return Gate(Verdict.FAIL if fails else Verdict.PASS, fails, reason)


def policy_gate(decision: Decision, comparison: Comparison | None, settings: Settings) -> Gate:
    if decision.ungated and settings.require_policy:
        return Gate(Verdict.FAIL, True, figures.POLICY_REQUIRED)
    if decision.ungated and settings.require_verdict:
        return undecided(f"there is no migration policy; {figures.ADD_POLICY}", settings)
    if decision.ungated:
        return Gate(Verdict.INCONCLUSIVE, False, figures.GATE_OFF)
    verdict, why = migration.judgement(decision, comparison)
    because = f": {why}" if why else ""
    names = reasons.named(comparison) if comparison else ""
    if verdict is Verdict.FAIL:
        if (
            comparison
            and comparison.rulings
            and not comparison.cut_short
            and rule.is_chance(comparison.rulings)
        ):
            chance = "the migration failed at first, but that did not hold when asked again"
            return Gate(Verdict.CONDITIONAL_PASS, False, reasons.joined(chance, names))
        return Gate(verdict, True, reasons.joined(f"the gate failed{because}", names))
    if verdict is Verdict.INCONCLUSIVE:
        return undecided(why, settings)
    if verdict is Verdict.CONDITIONAL_PASS:
        return Gate(verdict, False, f"the gate passed, with caveats{because}")
    return Gate(verdict, False, f"the gate passed: {why or 'the migration is within every limit'}")


def nothing_compared(findings: Findings, settings: Settings) -> Gate:
    change = findings.change
    if not findings.comparisons:
        why = "no second model, no base to compare with and no min-pass-rate to meet"
        if change and change.sends_the_same:
            why = "this pull request changes nothing that the suite sends"
        elif change and change.left_out:
            why = "no answer could be compared with the base's"
        elif change:
            why = "what is left of the suite sends the same as before"
        untested = (f"not tested: {note.text}" for note in (change.untested[:1] if change else ()))
        return Gate(Verdict.SKIPPED, False, reasons.joined(f"nothing to judge: {why}", *untested))
    if change and not (change.left_out or findings.served_here):
        # It must be possible to merge what has no bearing on the suite.
        settings = replace(settings, require_verdict=False)
    missing = "baseline" if settings.hosted and settings.fail_on in DIFF_MODES else "comparison"
    judged = undecided(f"the answers have no {missing} and no min-pass-rate to meet", settings)
    return replace(judged, fix="To gate such a run, set min-pass-rate.")


def with_caveats(judged: Gate, findings: Findings) -> Gate:
    """An edit to the suite, or something that was not checked, passes only with a caveat."""
    if judged.blocks:
        return judged
    caveats, change = [], findings.change
    is_clean = judged.verdict in (Verdict.PASS, Verdict.SKIPPED)
    if change and is_clean:
        caveats += [f"the suite was edited: {note.text}" for note in change.suite_edits[:1]]
        caveats += [f"some answers were left out: {note.text}" for note in change.left_out[:1]]
        caveats += [
            f"both sides ran with what the new {it} sets up" for it in change.shared_files[:1]
        ]
    if findings.unchecked and findings.comparisons:
        fix = "To have it checked, rename it to equals or contains, or add a rubric or a scorer."
        caveats.append(f"nothing checks '{findings.unchecked}' under expected")
        judged = replace(judged, fix=fix)
    verdict = Verdict.CONDITIONAL_PASS if caveats and is_clean else judged.verdict
    return replace(judged, verdict=verdict, reason=reasons.joined(judged.reason, *caveats))


def undecided(why: str, settings: Settings) -> Gate:
    required = " and require-verdict is set" if settings.require_verdict else ""
    reason = f"the gate could not decide{required}" + (f": {why}" if why else "")
    return Gate(Verdict.INCONCLUSIVE, settings.require_verdict, reason)


def combine(labelled: Sequence[tuple[str, Gate]], noun: str) -> Gate:
    """One gate for several suites or jobs: the worst, saying whose it is."""
    label, worst = max(labelled, key=lambda entry: entry[1].severity)
    if len(labelled) == 1:
        return worst
    alike = sum(gate.severity == worst.severity for _, gate in labelled)
    count = f"{alike} of {len(labelled)} {noun}s"
    passed = worst.verdict is Verdict.PASS
    return replace(
        worst, reason=f"{count} passed" if passed else f"{label} ({count}): {worst.reason}"
    )


def job_gate(results: Sequence[SuiteResult]) -> Gate:
    return combine([(result.findings.suite.label, result.gate) for result in results], "suite")


# 5. GitHub


def publish(results: Sequence[SuiteResult], context: Context, show_text: bool) -> None:
    """Outputs and the summary first. Nothing here changes the verdict."""
    runner.ignore_cancel()
    gate = job_gate(results)
    runner.set_outputs(job_report.outputs(gate, results))

    def report(room: int) -> str:
        return job_report.job_report(results, show_text, room)

    ran = any(result.findings.spend != Spend() for result in results)
    head = comment.headline(gate, context.commit, context.job_url, ran)
    runner.add_summary(f"{head}\n\n{report(runner.SUMMARY_LIMIT - comment.HEADLINE_ROOM)}")
    annotations.announce(results, show_text)

    cancelled = any(result.findings.failure is CANCELLED for result in results)
    seconds = CANCELLED_PUBLISH_SECONDS if cancelled else PUBLISH_SECONDS
    own, lead = statuses.own_result(context, gate), leading_result(results).findings
    jobs: list[JobResult] = []
    shares_identity, refusals = False, []
    if github := github_api(context, seconds):
        try:
            jobs, shares_identity = statuses.set_statuses(
                github, context, own, lead.diff_url or lead.run_url
            )
        except RequestError as error:
            refusals.append(f"could not set commit status: {replies.failure(error, 'statuses')}")
    # With `comment: false` a job starts no comment. It still updates its row in an existing one.
    github = github_api(context, seconds)
    if (
        github
        and context.pull_number
        and (context.wants_comment or shares_identity or len(jobs) > 1)
    ):
        may_start = context.wants_comment and any(map(deserves_new_comment, results))
        draft = Draft(context.commit, own, head, report if context.wants_comment else lambda _: "")
        try:
            comments.update_comment(github, context, own, jobs, draft.text, may_start)
        except RequestError as error:
            reason = replies.failure(error, "pull-requests")
            refusals.append(f"could not upsert PR comment: {reason}")
    for refusal in refusals:
        runner.warn(refusal)
        runner.annotate("warning", refusal)
    # A cancel leaves little time, so what was missed is left to `abandon`.
    runner.set_outputs({"reported": str(not (refusals and cancelled)).lower()})


@dataclass(frozen=True)
class Draft:
    """One job's part in the comment. `report` takes the room that it may fill."""

    commit: str
    own: JobResult
    headline: str
    report: Callable[[int], str]

    def text(self, jobs: Sequence[JobResult], reports: Mapping[str, str], is_brief: bool) -> str:
        own, head = self.own, self.headline
        if list(jobs) != [own]:
            gate = combine(sorted(((job.label, job.gate) for job in jobs), key=str), "job")
            head = comment.headline(gate, self.commit, jobs[0].url if len(jobs) == 1 else "")
        report = comment.REFUSED if is_brief else self.report(comment.room_for(own, jobs))
        reports = {**reports, comments.key(own): report}
        return comment.write_comment(head, self.commit, own, jobs, reports)


def deserves_new_comment(result: SuiteResult) -> bool:
    return result.gate != SKIPPED and not isinstance(result.findings.problem, Stop)


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]


if __name__ == "__main__":
    use_utf8()
    known = sys.argv[1:] in ([], ["prepare"], ["run"], ["abandon"])
    sys.exit(main("".join(sys.argv[1:]), dict(os.environ)) if known else __doc__)
