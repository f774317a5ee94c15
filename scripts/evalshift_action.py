"""The action's five stages: preflight, the CLI, hosted EvalShift, the gate, GitHub.

Usage: evalshift_action.py [prepare | run | abandon]

action.yml runs `prepare`, restores the caches, then runs `run`; `abandon` reports for a job that
ended before either could. With no argument it is `prepare` and `run` together.
"""

import os
import random
import re
import secrets
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from evalshift_ci import runner
from evalshift_ci.cli import byte_order_marks, failures, install, responses, run_files
from evalshift_ci.cli.process import Cli, Finished, job_environment
from evalshift_ci.cli.progress import Progress
from evalshift_ci.cli.toolsets import gather_toolsets, toolsets_prefix
from evalshift_ci.compare import slices
from evalshift_ci.errors import (
    ABANDONED,
    CANCELLED,
    ActionError,
    Cancelled,
    PlanDenied,
    Shortfall,
    Stop,
    as_problem,
)
from evalshift_ci.job.config import Config, check_evaluators, read_config, select_suites
from evalshift_ci.job.event import Context, check_checkout, read_context
from evalshift_ci.job.inputs import (
    DIFF_MODES,
    Inputs,
    Settings,
    check_ready_to_run,
    read_inputs,
    read_settings,
    warn_about_inputs,
)
from evalshift_ci.redaction import redact, scrub_directory
from evalshift_ci.remote import github as replies
from evalshift_ci.remote import hosted, transport
from evalshift_ci.remote.github import Comment, Status
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.render import annotations, figures, job_report, statuses
from evalshift_ci.render import comment as comments
from evalshift_ci.results import (
    NO_POLICY,
    Decision,
    Findings,
    Gate,
    JobResult,
    Run,
    SliceCheck,
    Suite,
    SuiteResult,
    Verdict,
    leading_result,
)

PREFLIGHT_PARALLELISM = 1
PUSH_SECONDS = 300.0
PUSH_BACKOFF_SECONDS = (1.0, 4.0, 10.0)
# Below this many errors a run finishes, so that its counts are complete.
EARLY_STOP_ERRORS = 100
# The CLI confirms these at any sample size, so a slice has them only if it sets them itself.
CALL_BUDGETS = ("max_cost_increase", "max_latency_increase")
LISTED_FILES_LIMIT = 3000
OPENING_SECONDS = 15.0
PUBLISH_SECONDS = 120.0
CANCELLED_PUBLISH_SECONDS = 3.0
# For each job that may be writing the comment, up to twenty.
STAGGER_SECONDS = 0.25
MAX_ROUNDS = 20

RUNNING = Gate(Verdict.RUNNING, False, "the suite is running")
REFUSED = "GitHub refused the full report. It is in the job summary."
SKIPPED = Gate(Verdict.SKIPPED, False, "no changed file matches 'paths'")


@dataclass(frozen=True)
class Job:
    settings: Settings
    context: Context
    config: Config
    cli: Cli
    hosted: Api


def main(step: str, variables: Mapping[str, str]) -> int:
    runner.connect(variables)
    inputs = read_inputs(variables)
    for name in ("token", "github-token"):
        runner.mask(inputs[name])
    runner.raise_on_cancel()
    context = read_context(variables, inputs)
    settings = None
    with ExitStack() as afterwards:
        try:
            if step == "abandon":
                raise CANCELLED if context.was_cancelled else ABANDONED
            settings = read_settings(inputs)
            if step != "run" and not prepare(inputs, settings, context):
                results = [SuiteResult(Findings(Suite()), SKIPPED)]
            elif step == "prepare":
                return 0
            else:
                findings = run_suites(start_job(settings, context, afterwards))
                results = [SuiteResult(found, gate(found, settings)) for found in findings]
        except (Exception, Cancelled) as error:
            problem = as_problem(error)
            results = [SuiteResult(Findings(Suite(), problem=problem), could_not_evaluate(problem))]
        publish(results, context, show_text=bool(settings and settings.show_examples))
    return int(job_gate(results).blocks)


def run_suites(job: Job) -> list[Findings]:
    done: list[Findings] = []
    for suite in select_suites(job.settings, job.config):
        if refused := next((f for f in done if f.problem and f.problem.repeats), None):
            kind = Stop if refused.failure else Shortfall
            problem = kind(f"not run, after the refusal in {refused.suite.label}")
            done.append(Findings(suite, problem=problem))
        else:
            done.append(evaluate(job, suite))
    runner.ignore_cancel()  # the results are paid for, and moments from being reported
    job.cli.stop()
    responses.leave_for_saving(job.context, done)
    return done


def evaluate(job: Job, suite: Suite) -> Findings:
    if is_sure_to_fail_ungated(job):
        return Findings(suite, decision=NO_POLICY)
    stages = [preflight, run_suite, check_slices]
    if job.settings.hosted:
        stages += [push, fetch_diff, fetch_policy_check]
    findings = Findings(suite)
    for stage in stages:
        try:
            findings = stage(job, findings)
        except (Exception, Cancelled) as error:
            findings = replace(findings, problem=as_problem(error))
        if findings.problem:
            break
    return slices.with_own_figures(findings)


# 1. Preflight


def prepare(inputs: Inputs, settings: Settings, context: Context) -> bool:
    """All that comes before the install. False when `paths` skips this pull request."""
    warn_about_inputs(inputs, settings)
    if changes_nothing_relevant(settings, context):
        return False
    check_ready_to_run(settings, context.secrets_withheld_from)
    check_checkout(context, settings.config)
    if github := github_api(context, OPENING_SECONDS):
        with suppress(RequestError):  # the final status will say what is wrong
            set_statuses(github, context, statuses.own_result(context, RUNNING))
    responses.clear_unless_measured_here(settings, context)
    environment = f"evalshift-cli-{install.identity(settings.version)}-"
    prefix = responses.key_prefix(settings, context)
    runner.set_outputs(
        {
            "cli-path": str(cli_directory(settings, context)),
            "cli-prefix": environment,
            "cli-key": f"{environment}{context.attempt.run}",
            "responses-path": str(responses.response_file(context)),
            "responses-prefix": "" if context.attempt.number > 1 else prefix,
            "responses-key": prefix and prefix + secrets.token_hex(8),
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


def is_sure_to_fail_ungated(job: Job) -> bool:
    """A hosted project may have a policy of its own. Without one, only the config can."""
    settings = job.settings
    required = settings.fail_on == "policy" and (
        settings.require_policy or settings.require_verdict
    )
    return required and not settings.hosted and not job.config.has_policy


def preflight(job: Job, findings: Findings) -> Findings:
    settings, project = job.settings, job.config.project
    check_evaluators(job.config, findings.suite)
    if not settings.hosted:
        return findings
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
    return findings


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


def cli_directory(settings: Settings, context: Context) -> Path:
    return context.scratch / f"cli-{settings.version}"


def cli_environment(settings: Settings, context: Context) -> dict[str, str]:
    environment = job_environment(context.variables, context.github_token)
    environment |= responses.private_home(context)
    # Wide enough that the CLI prints the run's URL on one line.
    environment["COLUMNS"] = "512"
    # NumPy's idle worker threads spin while the CLI starts, and its arrays are tiny.
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    if settings.hosted:
        environment |= {"EVALSHIFT_HOST": settings.host, "EVALSHIFT_TOKEN": settings.token}
    if context.branch:
        environment["GITHUB_HEAD_REF"] = context.branch
    if context.event_name == "pull_request_target":
        environment["GITHUB_SHA"] = context.commit
    usual = Path(environment.get("EVALSHIFT_DIR") or ".evalshift")
    if toolsets := gather_toolsets(settings.config, usual, context.scratch / "toolsets"):
        environment["EVALSHIFT_DIR"] = str(toolsets)
    return environment


def start_job(settings: Settings, context: Context, afterwards: ExitStack) -> Job:
    cli = Cli(cli_directory(settings, context), cli_environment(settings, context))
    afterwards.callback(cli.stop)
    install.start_cli(cli, settings.version, context.variables, afterwards)
    responses.discard_if_damaged(context)
    config = read_config(settings.config, cli.directory)
    files = [Path(settings.suite), *config.named_files]
    afterwards.enter_context(byte_order_marks.set_aside(files))
    if not config.caches_responses:
        runner.set_outputs({"keep-responses": "false"})
    return Job(settings, context, config, cli, Api(settings.host, settings.token))


def selection(job: Job, suite: Suite) -> list[str]:
    chosen = ["--suite-name", suite.name] if suite.name else ["--suite", suite.path]
    return ["--config", job.settings.config, *chosen]


def run_suite(job: Job, findings: Findings) -> Findings:
    progress = Progress()

    def watch() -> None:
        progress.update()
        if progress.ledger:
            stop_if_wasteful(job, progress.ledger)

    # `all` is the one name for `compare` that every release answers to.
    arguments = ["all", "--yes", *selection(job, findings.suite)]
    command = shlex.join(["evalshift", *arguments])
    findings = replace(findings, command=toolsets_prefix(job.settings.config) + command)
    runner.log(f"Running {command}")
    try:
        finished = job.cli.run(arguments, watch=watch)
        watch()
        if finished.code:
            raise failures.cli_failure(finished, command)
        if not progress.settle_on(last_match(r"run +(r_\S+)", finished)):
            raise ActionError(f"no local EvalShift runs found in {run_files.RUNS.resolve()}")
    except (ActionError, Cancelled) as error:
        findings = replace(findings, problem=as_problem(error))
    progress.update()
    if progress.ledger is None:
        return findings
    scrub_directory(progress.ledger.directory)
    run = progress.ledger.run_so_far()
    if findings.problem:
        return replace(findings, run=run)
    scored = run_files.read_scored(run, job.config.has_policy)
    return with_scored_run(findings, scored, job.settings)


def last_match(pattern: str, finished: Finished) -> str:
    matches = (re.fullmatch(pattern, line.strip()) for line in reversed(finished.lines))
    return next((match[1] for match in matches if match), "")


def stop_if_wasteful(job: Job, ledger: run_files.CallLedger) -> None:
    cap, spent = job.config.max_cost_usd, ledger.spend.live_usd
    if cap is not None and spent > cap:
        cause = (
            f"stopped at {figures.dollars(spent)} of live spend, over defaults.max_cost_usd of "
            f"{figures.dollars(cap)}, after {ledger.done_calls} of {ledger.expected_calls} calls"
        )
        raise Shortfall(cause, "Raise defaults.max_cost_usd, or shrink the suite.")
    limit = job.settings.max_error_rate
    if ledger.most_failures > max(EARLY_STOP_ERRORS, limit * ledger.expected_calls / 2):
        raise failures.too_many_errors(
            ledger.run_so_far().calls, limit, ", so the run was stopped early"
        )


def with_scored_run(findings: Findings, run: Run, settings: Settings) -> Findings:
    limit = settings.max_error_rate
    for tallies in (run.calls, run.pairs):
        if over := [tally for tally in tallies if tally.failed_share > limit]:
            return replace(findings, run=run, problem=failures.too_many_errors(over, limit))
    uses_policy = settings.fail_on == "policy" or not settings.hosted
    return replace(findings, run=run, decision=(run.decision or NO_POLICY) if uses_policy else None)


def check_slices(job: Job, findings: Findings) -> Findings:
    """Has the CLI judge each declared slice alone, as it counts them over the whole suite."""
    run, declared = findings.run, job.config.slice_limits
    if run is None or (run.decision and slices.counts_per_slice(run.decision)):
        return findings
    if not declared or job.settings.fail_on in DIFF_MODES:
        return replace(findings, slices=SliceCheck())
    budgets = []
    with tempfile.TemporaryDirectory(dir=job.context.scratch) as base:
        copies = slices.copy_slices(run, declared.values, Path(base))
        for tag in (tag for tag, copy in copies.items() if copy.scored):
            budgets += [
                row
                for row in analyze(job, copies[tag].directory).budgets
                if row.scope == tag and (row.name not in CALL_BUDGETS or row.name in declared[tag])
            ]
    limit = job.settings.max_error_rate
    # A tag that this suite lacks may belong to another of the config's suites.
    expected = copies if len(job.config.suites.values) > 1 else declared.values
    measured = {tag for tag, copy in copies.items() if copy.scored and copy.unscored_share <= limit}
    unmeasured = tuple(tag for tag in expected if tag not in measured)
    return replace(findings, slices=SliceCheck(tuple(budgets), unmeasured))


def analyze(job: Job, directory: Path) -> Decision:
    arguments = ["analyze", directory.name, "--config", job.settings.config]
    finished = job.cli.run([*arguments, "--runs-base", str(directory.parent)], relay=False)
    if finished.code:
        raise failures.cli_failure(finished, "evalshift analyze, on one slice")
    return run_files.read_decision(directory)


def push(job: Job, findings: Findings) -> Findings:
    assert findings.run
    arguments = ["push", findings.run.directory.name, *selection(job, findings.suite)]
    arguments += [] if job.settings.create_project else ["--no-create-project"]
    deadline = time.monotonic() + PUSH_SECONDS
    backoffs = iter(PUSH_BACKOFF_SECONDS)
    while True:
        seconds = min(PUSH_SECONDS / 2, deadline - time.monotonic())
        finished = job.cli.run(arguments, seconds=seconds)
        if not finished.code:
            return pushed(findings, last_match(r"(https?://\S+)", finished))
        if refusal := failures.push_refusal(finished):
            raise refusal
        # The CLI does not pass on Retry-After, so a rate limit gets the usual minute.
        limited = failures.is_rate_limit(finished)
        backoff = next(backoffs, transport.RATE_LIMIT_SECONDS if limited else PUSH_SECONDS)
        if time.monotonic() + backoff >= deadline:
            raise failures.push_failure(finished, shlex.join(["evalshift", *arguments]))
        runner.warn(f"the push failed; sending the same run again in {backoff:g} s")
        time.sleep(backoff)


def pushed(findings: Findings, url: str) -> Findings:
    fix = "Run the same push locally to see what it prints."
    if not transport.origin(url):
        raise ActionError("evalshift push did not print a hosted run URL", fix)
    uuid = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    found = re.search(rf"/app/[^/]+/[^/]+/runs/({uuid})(?:/|$)", urlsplit(url).path)
    if not found:
        cause = f"could not read a server run id out of the hosted run URL: {redact(url)}"
        raise ActionError(cause, fix)
    return replace(findings, run_url=redact(url), run_id=found[1])


# 3. Hosted EvalShift


def fetch_diff(job: Job, findings: Findings) -> Findings:
    if not job.context.base_branch:
        return findings
    branch = quote(job.context.base_branch, safe="")
    try:
        baseline = job.hosted.get(f"/runs/{findings.run_id}/baseline-compatible?branch={branch}")
        if not (link := hosted.diff_link(baseline)):
            return findings
        elsewhere = transport.origin(link) not in (None, transport.origin(job.settings.host))
        answer = (Api(link) if elsewhere else job.hosted).get(link)
        diff = hosted.diff(answer, hosted.web_url(baseline, "web_diff_url"))
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"the baseline diff is unavailable: {reason}")
        return replace(findings, diff_error=reason)
    return replace(findings, diff=diff)


def fetch_policy_check(job: Job, findings: Findings) -> Findings:
    if job.settings.fail_on != "policy":
        return findings
    try:
        decision = hosted.hosted_decision(job.hosted.get(f"/runs/{findings.run_id}/policy-check"))
        # An old CLI does not upload its policy, which must not turn its `fail` into "no gate".
        if decision.ungated and own_verdict(findings) == "fail":
            raise RequestError("hosted EvalShift holds no policy for this run")
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"hosted policy check failed: {reason}; falling back to fail-on: regression")
        return replace(findings, policy_error=reason)
    return replace(findings, decision=decision)


# 4. The gate


def gate(findings: Findings, settings: Settings) -> Gate:
    if findings.failure:
        return could_not_evaluate(findings.failure, own_verdict(findings))
    if findings.problem:
        judged = could_not_evaluate(findings.problem)
    elif settings.fail_on in DIFF_MODES:
        judged = diff_gate(findings, settings.fail_on)
    elif findings.policy_error:
        judged = fallback_gate(findings, settings)
    elif findings.decision:
        judged = policy_gate(findings, findings.decision, settings)
    else:
        judged = report_only_gate(findings)
    return replace(judged, blocks=False) if settings.fail_on == "never" else judged


def own_verdict(findings: Findings) -> str:
    """The CLI's, unless a slice's own figures fail the run."""
    if findings.slices and any(row.confirmed_breach for row in findings.slices.budgets):
        return "fail"
    return findings.run.decision.status if findings.run and findings.run.decision else ""


def could_not_evaluate(problem: ActionError, own: str = "") -> Gate:
    reason = redact(problem.cause)
    if own:
        reason = f"the run's own verdict is {own}, but {reason}"
    elif not isinstance(problem, Stop | PlanDenied):
        reason = f"could not evaluate: {reason}"
    return Gate(Verdict.ERROR, True, reason)


def diff_gate(findings: Findings, mode: str) -> Gate:
    diff = findings.diff
    unavailable = "could not evaluate: the baseline diff was unavailable"
    if findings.diff_error:
        return Gate(Verdict.ERROR, True, unavailable)
    if diff is None:
        return Gate(Verdict.PASS, False, "0 regression(s); there is no baseline to compare with")
    reason, fails = f"{diff.regressions} regression(s)", diff.regressions > 0
    if mode == "any-slice-regression":
        fails = bool(diff.regressed_slices)
        if not fails and not diff.slices_complete:
            return Gate(Verdict.ERROR, True, f"{unavailable} for some slices")
        reason += f", {len(diff.regressed_slices)} regressed slice(s)"
    return Gate(Verdict.FAIL if fails else Verdict.PASS, fails, reason)


def policy_gate(findings: Findings, decision: Decision, settings: Settings) -> Gate:
    check = findings.slices or SliceCheck()
    why = figures.why(decision)
    because = f": {why}" if why else ""
    if decision.status == "fail":
        return Gate(Verdict.FAIL, True, f"the gate failed{because}")
    if breach := next((row for row in check.budgets if row.confirmed_breach), None):
        return Gate(Verdict.FAIL, True, f"the gate failed: {figures.breach(breach)}")
    if decision.ungated and settings.require_policy and settings.fail_on == "policy":
        return Gate(Verdict.FAIL, True, figures.POLICY_REQUIRED)
    if decision.ungated and settings.require_verdict:
        return undecided(f"there is no migration policy; {figures.ADD_POLICY}", settings)
    if decision.ungated:
        return Gate(Verdict.INCONCLUSIVE, False, figures.GATE_OFF)
    if decision.status == "inconclusive":
        return undecided(why, settings)
    if decision.status not in ("pass", "conditional_pass"):
        return undecided(f"unrecognized policy status '{decision.status}'{because}", settings)
    if doubt := next((row for row in check.budgets if row.breached), None):
        return undecided(f"{figures.breach(doubt)}, on too few examples to confirm", settings)
    if check.unmeasured:
        return undecided(f"too little of the {check.unmeasured[0]} slice was measured", settings)
    if decision.status == "conditional_pass":
        return Gate(Verdict.CONDITIONAL_PASS, False, f"the gate passed, with caveats{because}")
    return Gate(Verdict.PASS, False, f"the gate passed: {decision.reason or 'within every budget'}")


def undecided(why: str, settings: Settings) -> Gate:
    required = " and require-verdict is set" if settings.require_verdict else ""
    reason = f"the gate could not decide{required}" + (f": {why}" if why else "")
    return Gate(Verdict.INCONCLUSIVE, settings.require_verdict, reason)


def fallback_gate(findings: Findings, settings: Settings) -> Gate:
    """With no hosted verdict, both the diff and the run's own verdict have to allow the merge."""
    own = policy_gate(findings, findings.decision or NO_POLICY, settings)
    by_diff = diff_gate(findings, "regression")
    worse = max(own, by_diff, key=lambda judged: judged.severity)
    notice = "policy check unavailable, fell back to fail-on: regression"
    return replace(worse, reason=f"{notice}; {worse.reason}")


def report_only_gate(findings: Findings) -> Gate:
    """Hosted `fail-on: never` asks for no verdict, so it shows the run's own beside the diff."""
    by_diff = diff_gate(findings, "regression")
    counted = "the baseline diff was unavailable" if findings.diff_error else by_diff.reason
    if (own := own_verdict(findings)) in list(Verdict):
        return Gate(Verdict(own), False, f"{counted}; the run's own verdict is {own}")
    return Gate(Verdict.INCONCLUSIVE if findings.diff_error else by_diff.verdict, False, counted)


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


def reported_gate(state: str, word: str, reason: str) -> Gate:
    """What a job's status says. One that cannot be read blocks."""
    if state == "pending":
        return RUNNING
    verdict = Verdict(word) if word in list(Verdict) else Verdict.ERROR
    return Gate(verdict, state != "success", reason)


def standing(own: JobResult, reported: Sequence[JobResult]) -> JobResult:
    """Within an attempt, the worst result of one identity. A later run or attempt replaces it."""
    rivals = [job for job in reported if job.name == own.name]
    for job in rivals:
        # Running an old run again is the later act, though its number is the lower.
        if job.attempt > own.attempt and (
            own.attempt.number == 1 or job.attempt.run == own.attempt.run
        ):
            return job
    ended = [job for job in rivals if job.attempt == own.attempt and job.gate != RUNNING]
    return max([own, *ended], key=lambda job: job.gate.severity)


# 5. GitHub


def publish(results: Sequence[SuiteResult], context: Context, show_text: bool) -> None:
    """Outputs and the summary first. Nothing here changes the verdict."""
    runner.ignore_cancel()
    gate, runs = job_gate(results), [result.findings.run for result in results]
    paths = [run_files.publish_report(run, context.scratch / "reports") for run in runs]
    runner.set_outputs(job_report.outputs(gate, results, paths))

    def report(room: int) -> str:
        return job_report.job_report(results, show_text, room)

    head = comments.headline(gate, context.commit, context.job_url, ran=any(runs))
    runner.add_summary(f"{head}\n\n{report(runner.SUMMARY_LIMIT - comments.HEADLINE_ROOM)}")
    annotations.announce(results, show_text)

    cancelled = any(result.findings.failure is CANCELLED for result in results)
    seconds = CANCELLED_PUBLISH_SECONDS if cancelled else PUBLISH_SECONDS
    own, lead = statuses.own_result(context, gate), leading_result(results).findings
    jobs: list[JobResult] = []
    has_twin, refusals = False, []
    if github := github_api(context, seconds):
        try:
            jobs, has_twin = set_statuses(github, context, own, lead.diff_url or lead.run_url)
        except RequestError as error:
            refusals.append(f"could not set commit status: {replies.failure(error, 'statuses')}")
    # With `comment: false` a job starts no comment, but it keeps its row in one true.
    github = github_api(context, seconds)
    if github and context.pull_number and (context.wants_comment or has_twin or len(jobs) > 1):
        may_start = context.wants_comment and any(map(deserves_new_comment, results))
        draft = Draft(own, head, report if context.wants_comment else lambda _: "", may_start)
        try:
            update_comment(github, context, draft, jobs)
        except RequestError as error:
            reason = replies.failure(error, "pull-requests")
            refusals.append(f"could not upsert PR comment: {reason}")
    for refusal in refusals:
        runner.warn(refusal)
        runner.annotate("warning", refusal)
    # A cancel leaves little time, so what was missed is left to `abandon`.
    runner.set_outputs({"reported": str(not (refusals and cancelled)).lower()})


def deserves_new_comment(result: SuiteResult) -> bool:
    return result.gate != SKIPPED and not isinstance(result.findings.problem, Stop)


def github_api(context: Context, seconds: float) -> Api | None:
    if not (context.github_token and context.repository):
        return None
    return Api(context.api_url, context.github_token, transport.GITHUB_HEADERS).within(seconds)


def repo(context: Context) -> str:
    return f"/repos/{context.repository}"


def list_statuses(github: Api, context: Context, commit: str = "") -> list[Status]:
    path = f"{repo(context)}/commits/{commit or context.commit}/status?per_page=100"
    return replies.statuses(github.pages(path, "statuses"))


def post_status(github: Api, context: Context, status: Status) -> None:
    github.send("POST", f"{repo(context)}/statuses/{context.commit}", status.payload)


def jobs_in(listed: Sequence[Status]) -> list[JobResult]:
    return list(statuses.read_jobs(listed, reported_gate))


def with_own(own: JobResult, jobs: Sequence[JobResult]) -> list[JobResult]:
    return [*(job for job in jobs if job.name != own.name), standing(own, jobs)]


def of_this_pull(context: Context, jobs: Sequence[JobResult]) -> list[JobResult]:
    return [job for job in jobs if job.pull_number == context.pull_number]


def set_statuses(
    github: Api, context: Context, own: JobResult, link: str = ""
) -> tuple[list[JobResult], bool]:
    """Sets this job's status, then makes the required one the worst of all jobs'.

    A job reads again after it writes, so whichever writes last has seen every result. Returns this
    pull request's jobs, and whether another step or job has this one's identity.
    """
    try:
        listed = list_statuses(github, context)
    except RequestError:
        # Blind, only a pass is unsafe to write: it might cover another job's failure.
        if own.gate.blocks:
            post_status(github, context, statuses.job_status(own))
            post_status(github, context, statuses.required_status(own, False))
        raise
    stands, twins = standing(own, jobs_in(listed)), []
    if stands is own:
        post_status(github, context, statuses.job_status(own))
    is_worst = own.gate.state == "failure" and own.gate.verdict is Verdict.FAIL
    if stands is own and own.gate != RUNNING and not (is_worst and context.wants_comment):
        twins = results_of_this_attempt(github, context, own)
        if (stands := standing(own, twins)) is not own:
            post_status(github, context, statuses.job_status(stands))
    for round_number in range(MAX_ROUNDS):
        jobs = with_own(stands, jobs_in(listed))
        worst = max(jobs, key=lambda job: (job.gate.severity, job.name))
        linked = replace(worst, url=link) if worst is own and link else worst
        wanted = statuses.required_status(linked, len(jobs) > 1)
        if not statuses.is_posted(wanted, listed):
            post_status(github, context, wanted)
        elif round_number:
            break
        if own.gate == RUNNING:
            break
        listed = list_statuses(github, context)
    return of_this_pull(context, jobs), len(twins) > 1


def results_of_this_attempt(github: Api, context: Context, own: JobResult) -> list[JobResult]:
    """From the latest of all statuses, which hold a twin's result even if ours has covered it."""
    history = github.pages(
        f"{repo(context)}/commits/{context.commit}/statuses?per_page=100", most=1
    )
    with suppress(RequestError):
        jobs = jobs_in(replies.statuses(history))
        same = (job for job in jobs if (job.name, job.attempt) == (own.name, own.attempt))
        return [job for job in same if job.gate != RUNNING]
    return []


@dataclass(frozen=True)
class Draft:
    """One job's part in the comment. `report` takes the room that it may fill."""

    own: JobResult
    headline: str
    report: Callable[[int], str]
    may_start: bool


def update_comment(github: Api, context: Context, draft: Draft, jobs: list[JobResult]) -> None:
    """Writes the comment until it shows what the statuses say. `jobs` is empty without them."""

    def read_again() -> list[JobResult]:
        listed = jobs_in(list_statuses(github, context)) if jobs else []
        return of_this_pull(context, with_own(standing(draft.own, jobs), listed))

    rows = jobs or [draft.own]
    if len(jobs) > 1 and github.deadline - time.monotonic() > OPENING_SECONDS:
        # GitHub has no conditional write. Spread out, most jobs find the comment right already.
        time.sleep(random.uniform(0, STAGGER_SECONDS * min(len(jobs), 20)))
        rows = read_again()
    comment = find_comment(github, context)
    if not (comment or draft.may_start):
        return
    for round_number in range(MAX_ROUNDS):
        shown = comments.read_comment(comment.body if comment else "")
        head = "" if round_number or shown.commit == context.commit else pull_head(github, context)
        if must_leave(shown, context, head, draft.own, blind=not jobs):
            return
        text = comment_text(context, draft, rows, shown.reports)
        wanted = comments.read_comment(text)
        is_right = (wanted.commit, wanted.rows) == (shown.commit, shown.rows)
        if is_right and wanted.reports.keys() <= shown.reports.keys():
            return
        try:
            comment = write_comment(github, context, comment, text)
        except RequestError as error:
            if error.status != 422:
                raise
            text = comment_text(context, replace(draft, report=lambda _: REFUSED), rows, {})
            comment = write_comment(github, context, comment, text)
        written, rows = rows, read_again()
        if comments.key(*rows) != comments.key(*written):
            comment = replies.comment(github.get(comment_path(context, comment)))
        elif comments.read_comment(comment.body) == comments.read_comment(text):
            return
    raise RequestError("other jobs kept changing it")


def must_leave(
    shown: comments.Shown, context: Context, head: str, own: JobResult, blind: bool
) -> bool:
    """Whether the comment is not this job's to write. `head` is empty when it is unknown."""
    if shown.commit == context.commit:
        # Without statuses, a failure in the comment is all that is known of other jobs.
        return blind and shown.blocks and shown.attempt == own.attempt and not own.gate.blocks
    is_newer = shown.attempt.run > own.attempt.run
    if head in ("", context.commit):
        return is_newer and not head
    # A push cancels the job before it, whose error still has to replace an older green.
    replaces_older = own.gate.verdict is Verdict.ERROR and shown.commit and not is_newer
    return shown.commit == head or not replaces_older


def comment_text(
    context: Context, draft: Draft, jobs: Sequence[JobResult], found: Mapping[str, str]
) -> str:
    own, head = draft.own, draft.headline
    if list(jobs) != [own]:
        gate = combine(sorted(((job.label, job.gate) for job in jobs), key=str), "job")
        head = comments.headline(gate, context.commit, jobs[0].url if len(jobs) == 1 else "")
    reports = {**found, comments.key(own): draft.report(comments.room_for(own, jobs))}
    return comments.write_comment(head, context.commit, own, jobs, reports)


def write_comment(github: Api, context: Context, comment: Comment | None, text: str) -> Comment:
    """Returns the comment that stands, which after a race to start it may be another job's."""
    if comment:
        github.send("PATCH", comment_path(context, comment), {"body": text})
        return replace(comment, body=text)
    for backoff in (*transport.BACKOFF_SECONDS, None):
        try:
            answer = github.send("POST", comments_path(context), {"body": text}, once=True)
            posted = replace(replies.comment(answer), body=text)
            return find_comment(github, context, posted) or posted
        except RequestError as error:
            if not error.may_have_landed or backoff is None:
                raise
            time.sleep(backoff)
            if landed := find_comment(github, context):
                return landed
    raise AssertionError


def comments_path(context: Context) -> str:
    return f"{repo(context)}/issues/{context.pull_number}/comments"


def comment_path(context: Context, comment: Comment) -> str:
    return f"{repo(context)}/issues/comments/{comment.id}"


def find_comment(github: Api, context: Context, posted: Comment | None = None) -> Comment | None:
    """Our oldest comment. Later copies, left by a race, are deleted: first the one just posted."""
    listed = map(replies.comment, github.pages(f"{comments_path(context)}?per_page=100"))
    marked = [found for found in listed if found.id and found.body.startswith(comments.MARKER)]
    login = posted.author if posted else None
    if not (login or all(found.by_bot for found in marked)):
        login = token_login(github)
    ours = [found for found in marked if found.by_bot or found.author == login]
    with suppress(RequestError):  # one is gone: their own jobs are deleting the rest
        for copy in sorted(ours[1:], key=lambda copy: copy != posted):
            if copy.author == ours[0].author or comments.read_comment(copy.body).commit:
                github.send("DELETE", comment_path(context, copy))
    return ours[0] if ours else None


def token_login(github: Api) -> str | None:
    """A personal token's user. GitHub refuses to answer for a workflow's or an app's token."""
    try:
        return github.get("/user").raw("login") or None
    except RequestError as error:
        if error.status not in (401, 403, 404):
            raise
        return None


def pull_head(github: Api, context: Context) -> str:
    try:
        path = f"{repo(context)}/pulls/{context.pull_number}"
        return github.within(OPENING_SECONDS).get(path)["head"].raw("sha")
    except RequestError:
        return ""


if __name__ == "__main__":
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    known = sys.argv[1:] in ([], ["prepare"], ["run"], ["abandon"])
    sys.exit(main("".join(sys.argv[1:]), dict(os.environ)) if known else __doc__)
