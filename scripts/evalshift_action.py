"""The action's five stages: preflight, the CLI, hosted EvalShift, the gate, GitHub.

Usage: evalshift_action.py [prepare | run | abandon]

action.yml runs `prepare`, restores the caches, then runs `run`; `abandon` reports for a job that
ended before either could. With no argument it is `prepare` and `run` together.
"""

import random
import re
import secrets
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

import install_cli
from support import (
    advice,
    annotations,
    byte_order_marks,
    comments,
    payloads,
    phrases,
    report,
    response_cache,
    run_files,
    runner,
    slices,
    statuses,
    transport,
    variants,
)
from support.board import FRAME_ROOM, Section, parse_board, room_for
from support.config import Config, check_evaluators, read_config, select_suites
from support.context import Context, check_checkout, read_context
from support.fields import Fields
from support.inputs import (
    DIFF_MODES,
    Settings,
    check_ready_to_run,
    read_input,
    read_settings,
    warn_about_inputs,
)
from support.process import Cli, Finished, job_environment
from support.progress import Progress
from support.redaction import redact, scrub_directory
from support.results import (
    NO_POLICY,
    ActionError,
    Cancelled,
    Decision,
    Findings,
    Gate,
    PlanDenied,
    Run,
    Shortfall,
    SliceCheck,
    Stop,
    Suite,
    SuiteResult,
    Verdict,
    leading_result,
)
from support.toolsets import gather_toolsets, toolsets_prefix
from support.transport import Api, RequestError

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
SETTLE_SECONDS = 0.7
CALM_READS = 2
MAX_ROUNDS = 20

RUNNING = Gate(Verdict.RUNNING, False, "the suite is running")
SKIPPED = Gate(Verdict.SKIPPED, False, "skipped: no changed file matches 'paths'")


@dataclass(frozen=True)
class Job:
    settings: Settings
    context: Context
    config: Config
    cli: Cli
    hosted: Api


def main(step: str = "") -> int:
    for name in ("token", "github-token"):
        runner.mask(read_input(name))
    runner.raise_on_cancel()
    context = read_context()
    runner.set_outputs({"variant": context.variant_record.name})
    settings = None
    with ExitStack() as afterwards:
        try:
            if step == "abandon":
                raise advice.why_abandoned()
            settings = read_settings()
            if step != "run" and not prepare(settings, context):
                results = [SuiteResult(Findings(Suite()), SKIPPED)]
            elif step == "prepare":
                return 0
            else:
                findings = run_suites(start_job(settings, context, afterwards))
                results = [SuiteResult(found, gate(found, settings)) for found in findings]
        except (Exception, Cancelled) as error:
            problem = advice.as_problem(error)
            results = [SuiteResult(Findings(Suite(), problem=problem), could_not_evaluate(problem))]
        publish(results, context, show_text=bool(settings and settings.show_examples))
    return int(phrases.job_gate(results).blocks)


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
    response_cache.leave_for_saving(job.context, done)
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
            findings = replace(findings, problem=advice.as_problem(error))
        if findings.problem:
            break
    return slices.with_own_figures(findings)


# 1. Preflight


def prepare(settings: Settings, context: Context) -> bool:
    """All that comes before the install. False when `paths` skips this pull request."""
    warn_about_inputs(settings)
    if changes_nothing_relevant(settings, context):
        return False
    check_ready_to_run(settings, context.secrets_withheld_from)
    check_checkout(context, settings.config)
    if github := github_api(context, OPENING_SECONDS):
        with suppress(RequestError):  # the final status will say what is wrong
            set_statuses(github, context, statuses.own_section(context, RUNNING))
    response_cache.clear_unless_measured_here(settings, context)
    environment = f"evalshift-cli-{install_cli.identity(settings.version)}-"
    responses = response_cache.key_prefix(settings, context)
    runner.set_outputs(
        {
            "cli-path": str(cli_directory(settings, context)),
            "cli-prefix": environment,
            "cli-key": f"{environment}{context.run_number}",
            "responses-path": str(response_cache.response_file(context)),
            "responses-prefix": "" if context.is_rerun else responses,
            "responses-key": responses and responses + secrets.token_hex(8),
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
        raise payloads.plan_denial(error)
    if error.status == 401:
        cause = f"hosted EvalShift at {host} rejected the token (HTTP 401): {error.said}"
        raise Stop(cause, advice.KEY_ADVICE)
    if advice.is_suspension(error):
        raise Stop(advice.hosted_failure(error), advice.SUSPENDED_ADVICE)
    if error.status == 403:
        cause = f"hosted EvalShift refused the plan preflight (HTTP 403): {error.said}"
        raise Stop(cause, advice.missing_permission("run:create"))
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
        runner.warn(f"plan preflight skipped: {advice.hosted_failure(error)}")


# 2. The CLI


def cli_directory(settings: Settings, context: Context) -> Path:
    return context.scratch / f"cli-{settings.version}"


def cli_environment(settings: Settings, context: Context) -> dict[str, str]:
    environment = job_environment(context.github_token) | response_cache.private_home(context)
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
    if toolsets := gather_toolsets(settings.config, context.scratch / "toolsets"):
        environment["EVALSHIFT_DIR"] = str(toolsets)
    return environment


def start_job(settings: Settings, context: Context, afterwards: ExitStack) -> Job:
    cli = Cli(cli_directory(settings, context), cli_environment(settings, context))
    afterwards.callback(cli.stop)
    install_cli.start_cli(cli, settings.version, afterwards)
    response_cache.discard_if_damaged(context)
    config = read_config(settings.config, cli.directory)
    files = [Path(settings.suite), *config.named_files]
    variants.note_files(context.variant_record, [Path(settings.config), *files])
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
            raise advice.cli_failure(finished, command)
        if not progress.settle_on(last_match(r"run +(r_\S+)", finished)):
            raise ActionError(f"no local EvalShift runs found in {run_files.RUNS.resolve()}")
    except (ActionError, Cancelled) as error:
        findings = replace(findings, problem=advice.as_problem(error))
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
            f"stopped at {phrases.dollars(spent)} of live spend, over defaults.max_cost_usd of "
            f"{phrases.dollars(cap)}, after {ledger.done_calls} of {ledger.expected_calls} calls"
        )
        raise Shortfall(cause, "Raise defaults.max_cost_usd, or shrink the suite.")
    limit = job.settings.max_error_rate
    if ledger.most_failures > max(EARLY_STOP_ERRORS, limit * ledger.expected_calls / 2):
        raise advice.too_many_errors(
            ledger.run_so_far().calls, limit, ", so the run was stopped early"
        )


def with_scored_run(findings: Findings, run: Run, settings: Settings) -> Findings:
    limit = settings.max_error_rate
    for tallies in (run.calls, run.pairs):
        if over := [tally for tally in tallies if tally.failed_share > limit]:
            return replace(findings, run=run, problem=advice.too_many_errors(over, limit))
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
        raise advice.cli_failure(finished, "evalshift analyze, on one slice")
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
        if refusal := advice.push_refusal(finished):
            raise refusal
        # The CLI does not pass on Retry-After, so a rate limit gets the usual minute.
        limited = advice.is_rate_limit(finished)
        backoff = next(backoffs, transport.RATE_LIMIT_SECONDS if limited else PUSH_SECONDS)
        if time.monotonic() + backoff >= deadline:
            raise advice.push_failure(finished, shlex.join(["evalshift", *arguments]))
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
        if not (link := payloads.diff_link(baseline)):
            return findings
        elsewhere = transport.origin(link) not in (None, transport.origin(job.settings.host))
        answer = (Api(link) if elsewhere else job.hosted).get(link)
        diff = payloads.diff(answer, payloads.web_url(baseline, "web_diff_url"))
    except RequestError as error:
        reason = advice.hosted_failure(error)
        runner.warn(f"the baseline diff is unavailable: {reason}")
        return replace(findings, diff_error=reason)
    return replace(findings, diff=diff)


def fetch_policy_check(job: Job, findings: Findings) -> Findings:
    if job.settings.fail_on != "policy":
        return findings
    try:
        decision = payloads.hosted_decision(job.hosted.get(f"/runs/{findings.run_id}/policy-check"))
        # An old CLI does not upload its policy, which must not turn its `fail` into "no gate".
        if decision.ungated and own_verdict(findings) == "fail":
            raise RequestError("hosted EvalShift holds no policy for this run")
    except RequestError as error:
        reason = advice.hosted_failure(error)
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
    why = phrases.why(decision)
    because = f": {why}" if why else ""
    if decision.status == "fail":
        return Gate(Verdict.FAIL, True, f"the gate failed{because}")
    if breach := next((row for row in check.budgets if row.confirmed_breach), None):
        return Gate(Verdict.FAIL, True, f"the gate failed: {phrases.breach(breach)}")
    if decision.ungated and settings.require_policy and settings.fail_on == "policy":
        return Gate(Verdict.FAIL, True, phrases.POLICY_REQUIRED)
    if decision.ungated and settings.require_verdict:
        return undecided(f"there is no migration policy; {phrases.ADD_POLICY}", settings)
    if decision.ungated:
        return Gate(Verdict.INCONCLUSIVE, False, phrases.GATE_OFF)
    if decision.status == "inconclusive":
        return undecided(why, settings)
    if decision.status not in ("pass", "conditional_pass"):
        return undecided(f"unrecognized policy status '{decision.status}'{because}", settings)
    if doubt := next((row for row in check.budgets if row.breached), None):
        return undecided(f"{phrases.breach(doubt)}, on too few examples to confirm", settings)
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


# 5. GitHub


def publish(results: Sequence[SuiteResult], context: Context, show_text: bool) -> None:
    """Outputs and the summary first. Nothing here changes the verdict."""
    runner.ignore_cancel()
    runs = [result.findings.run for result in results]
    paths = [run_files.publish_report(run, context.scratch / "reports") for run in runs]
    runner.set_outputs(report.outputs(results, paths))
    own = replace(statuses.own_section(context, phrases.job_gate(results)), ran=any(runs))
    whole = report.job_report(results, show_text, runner.SUMMARY_LIMIT - FRAME_ROOM)
    runner.add_summary(statuses.own_board(context, replace(own, report=whole)).summary())
    annotations.announce(results, show_text)

    cancelled = any(result.findings.failure is advice.CANCELLED for result in results)
    seconds = CANCELLED_PUBLISH_SECONDS if cancelled else PUBLISH_SECONDS
    lead = leading_result(results).findings
    siblings, complete = None, True
    if github := github_api(context, seconds):
        try:
            linked = replace(own, url=lead.diff_url or lead.run_url or own.url)
            siblings = statuses.commenting(set_statuses(github, context, linked), context)
        except RequestError as error:
            complete = False
            runner.warn(f"could not set commit status: {advice.github_failure(error, 'statuses')}")
    # With `comment: false` a job starts no comment, but it keeps one of its siblings' true.
    github = github_api(context, seconds)
    if github and context.pull_number and (context.wants_comment or siblings):
        if context.wants_comment:
            room = room_for(own, siblings or ())
            own = replace(own, report=report.job_report(results, show_text, room))
        may_create = context.wants_comment and any(map(deserves_new_comment, results))
        try:
            update_comment(github, context, own, siblings, may_create)
        except RequestError as error:
            complete = False
            reason = advice.github_failure(error, "pull-requests")
            runner.warn(f"could not upsert PR comment: {reason}")
    # A cancel leaves little time, so what was missed is left to `abandon`.
    runner.set_outputs({"reported": str(complete or not cancelled).lower()})


def deserves_new_comment(result: SuiteResult) -> bool:
    return result.gate != SKIPPED and not isinstance(result.findings.problem, Stop)


def github_api(context: Context, seconds: float) -> Api | None:
    if not (context.github_token and context.repository):
        return None
    return Api(context.api_url, context.github_token, transport.GITHUB_HEADERS).within(seconds)


def repo(context: Context) -> str:
    return f"/repos/{context.repository}"


def list_statuses(github: Api, context: Context) -> list[Fields]:
    path = f"{repo(context)}/commits/{context.commit}/status?per_page=100"
    return list(github.pages(path, "statuses"))


def set_statuses(github: Api, context: Context, own: Section) -> list[Section]:
    """Sets this job's status, then makes the required one the worst of all jobs'.

    Each job reads again after it writes, so whichever writes last has seen every result.
    """
    path = f"{repo(context)}/statuses/{context.commit}"
    unrecorded = None
    try:
        github.send("POST", path, statuses.job_status(own))
    except RequestError as error:
        unrecorded = error
    written = None
    for _ in range(MAX_ROUNDS):
        try:
            listed = list_statuses(github, context)
        except RequestError:
            # Blind, only a pass is unsafe to write: it might cover another job's failure.
            if own.gate.state != "success":
                github.send("POST", path, statuses.required_status([own]))
            raise
        others = statuses.other_jobs(listed, own)
        wanted = statuses.required_status([own, *others])
        if wanted == written or any(statuses.is_posted(wanted, status) for status in listed):
            break
        github.send("POST", path, wanted)
        written = wanted
    if unrecorded:
        raise unrecorded
    return others


def update_comment(
    github: Api, context: Context, own: Section, siblings: list[Section] | None, may_create: bool
) -> None:
    """Puts this job's section in the shared comment. `siblings` is None without statuses."""
    comment = find_comment(github, context)
    head = pull_head(github, context) if comment or may_create else ""
    if not comment and may_create and head in ("", context.commit):
        board = statuses.own_board(context, own)
        comment = start_comment(github, context, board.corrected_by(siblings or ()).comment())
        siblings, head = current_siblings(github, context, own, siblings), ""
        if not comment and statuses.may_be_raced(context, board, own, siblings):
            comment = find_comment(github, context)
    if comment:
        keep_section(github, context, own, siblings, comment, head)


def keep_section(
    github: Api,
    context: Context,
    own: Section,
    siblings: list[Section] | None,
    comment: Fields,
    head: str,
) -> None:
    """GitHub has no conditional write, so a job that may be racing reads until all stays right.

    A verdict that is lost all the same comes back from the statuses.
    """
    known, path = statuses.own_board(context, own), comment_path(context, comment)
    calm_reads = writes = 0
    for round_number in range(MAX_ROUNDS):
        if round_number or siblings or context.in_matrix:
            comment = github.get(path)
        found = parse_board(comment.raw("body"))
        if known.is_outdated(found, head):
            return
        known = known.joined_with(found, own)
        if siblings and known.text_to_replace(found, siblings):
            siblings = current_siblings(github, context, own, siblings)
        if text := known.text_to_replace(found, siblings or ()):
            github.send("PATCH", path, {"body": text})
            siblings, head, calm_reads = current_siblings(github, context, own, siblings), "", 0
            writes += 1
        if calm_reads == CALM_READS or not statuses.may_be_raced(context, known, own, siblings):
            return
        calm_reads += 1
        time.sleep(SETTLE_SECONDS * max(writes, 1) * random.uniform(0.5, 1))
    raise RequestError("other jobs kept rewriting it")


def current_siblings(
    github: Api, context: Context, own: Section, last_seen: list[Section] | None
) -> list[Section] | None:
    with suppress(RequestError):
        if last_seen is not None:
            listed = list_statuses(github.within(OPENING_SECONDS), context)
            return statuses.commenting(statuses.other_jobs(listed, own), context)
    return last_seen


def start_comment(github: Api, context: Context, text: str) -> Fields:
    """Posts the comment. Returns ours if there was reason to look for it again."""
    for attempt, backoff in enumerate((*transport.BACKOFF_SECONDS, None)):
        try:
            author = github.send("POST", comments_path(context), {"body": text}, once=True)["user"]
        except RequestError as error:
            if not error.may_have_landed or backoff is None:
                raise
            time.sleep(backoff)
            if landed := find_comment(github, context):
                return landed
        else:
            # An earlier POST may have landed late, or `/user` may have failed a personal token.
            if attempt or author.raw("type") == "User":
                return find_comment(github, context, author.raw("login"))
            break
    return Fields(None)


def comments_path(context: Context) -> str:
    return f"{repo(context)}/issues/{context.pull_number}/comments"


def comment_path(context: Context, comment: Fields) -> str:
    return f"{repo(context)}/issues/comments/{comment.count('id')}"


def find_comment(github: Api, context: Context, login: str | None = None) -> Fields:
    """Our oldest comment, or an empty one. Later copies, left by a race, are deleted."""
    marked = comments.marked(github.pages(f"{comments_path(context)}?per_page=100"))
    login = login or (token_login(github) if any(map(comments.is_by_a_person, marked)) else None)
    ours = comments.by_a_bot_or(login, marked)
    with suppress(RequestError):  # one is gone: their own jobs are deleting the rest
        for copy in comments.spare_copies(ours, context.job_id):
            github.send("DELETE", comment_path(context, copy))
    return ours[0] if ours else Fields(None)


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
    sys.exit(main(*sys.argv[1:]) if known else __doc__)
