"""The action's five stages: preflight, the CLI, hosted EvalShift, the gate, GitHub.

Usage: evalshift_action.py [prepare | run | abandon]

action.yml runs `prepare`, restores the caches, then runs `run`; `abandon` reports for a job that
ended before either could. With no argument it is `prepare` and `run` together. `local` is the
`evalshift-action` command.
"""

import math
import os
import re
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlsplit

from evalshift_ci import redaction, runner
from evalshift_ci.cli import failures, install, odd_files, responses, run_files
from evalshift_ci.cli.asking import Asker
from evalshift_ci.cli.process import Cli, Finished, job_environment
from evalshift_ci.cli.toolsets import gather_toolsets
from evalshift_ci.compare import base as bases
from evalshift_ci.compare import pairing, scores
from evalshift_ci.compare.base import Base
from evalshift_ci.compare.comparison import compare, pairs_in, timing_pairs
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.gathering import ask_base, ask_head
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.plan import Plan, plan_change, read_base
from evalshift_ci.compare.recheck import recheck
from evalshift_ci.digest import digest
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
from evalshift_ci.job import checks, flags
from evalshift_ci.job.config import Config, read_config, select_suites
from evalshift_ci.job.event import LOCAL, Context, check_checkout, local_context, read_context
from evalshift_ci.job.git import Git, GitError
from evalshift_ci.job.inputs import (
    DIFF_MODES,
    Inputs,
    Settings,
    check_ready_to_run,
    no_secrets,
    read_inputs,
    read_settings,
    warn_about_inputs,
)
from evalshift_ci.job.project import Project, names_in, read_project, read_workspace, suite_file
from evalshift_ci.redaction import redact
from evalshift_ci.remote import comments, hosted, statuses, transport
from evalshift_ci.remote import github as replies
from evalshift_ci.remote.github import OPENING_SECONDS, Status, github_api, repo
from evalshift_ci.remote.transport import Api, RequestError
from evalshift_ci.render import annotations, comment, figures, job_report
from evalshift_ci.results import (
    CALL_BUDGETS,
    COST,
    LATENCY,
    NO_POLICY,
    OVERALL,
    RUNNING,
    Budget,
    Change,
    Check,
    Comparison,
    Decision,
    Findings,
    Gate,
    JobResult,
    Spend,
    Split,
    Suite,
    SuiteResult,
    Tally,
    Verdict,
    leading_result,
)

PREFLIGHT_PARALLELISM = 1
PUSH_SECONDS = 300.0
PUSH_BACKOFF_SECONDS = (1.0, 4.0, 10.0)
LISTED_FILES_LIMIT = 3000
PUBLISH_SECONDS = 120.0
CANCELLED_PUBLISH_SECONDS = 3.0

NET_DROP_P = 0.01
# Stricter, as chance gets one try in each of a job's comparisons.
LOPSIDED_P = 0.005
# The CLI's own bars, for a group whose rows drop alike and so get no test from it.
GROUP_DROP_P, GROUP_DROP_EFFECT, SMALLEST_GROUP = 0.05, 0.5, 5
SMALLEST_HARNESS = 4

UNKNOWN_BASELINE = "unknown"
SKIPPED = Gate(Verdict.SKIPPED, False, "skipped, as no changed file matches 'paths'")

Report = Callable[[Sequence[SuiteResult], bool], None]


@dataclass(frozen=True)
class Job:
    inputs: Inputs
    settings: Settings
    context: Context
    config: Config
    cli: Cli
    store: responses.Store
    hosted: Api
    work: Path
    base: Base | None
    served_here: bool
    accepted_by: str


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
    runner.connect({k: v for k, v in variables.items() if not k.startswith("GITHUB_")}, True)
    context = local_context(variables, given.inputs, given.base, flags.cache_folder(variables))
    shutil.rmtree(reports_folder(context), ignore_errors=True)

    def show(results: Sequence[SuiteResult], show_text: bool) -> None:
        gate = job_gate(results)
        text = runner.harmless(job_report.for_terminal(gate, results, show_text))
        print(job_report.outputs(gate, results)["results"] if given.as_json else f"\n{text}")

    gate = conduct("", given.inputs, context, show)
    assert gate
    return {"success": 0, "failure": 1, "error": 2}[gate.state]


def conduct(step: str, inputs: Inputs, context: Context, report: Report) -> Gate | None:
    """None after a `prepare` that leaves the result to `run`."""
    runner.raise_on_cancel()
    settings = None
    with ExitStack() as afterwards:
        try:
            if step == "abandon":
                raise CANCELLED if context.was_cancelled else ABANDONED
            settings = read_settings(inputs)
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
    for suite in select_suites(job.settings, job.config):
        earlier = (result.findings for result in done)
        if refused := next((f for f in earlier if f.problem and f.problem.repeats), None):
            kind = Stop if refused.failure else Incomplete
            cause = "cancel" if refused.problem is CANCELLED else "refusal"
            problem = kind(f"not run, after the {cause} in {refused.suite.label}")
            done.append(judge(Findings(suite, problem=problem), job.settings))
        else:
            done.append(evaluate(job, suite))
    runner.ignore_cancel()  # the results are paid for, and moments from being reported
    job.cli.stop()
    unjudged = (r.gate.verdict is Verdict.ERROR or r.findings.is_cut_short for r in done)
    job.store.mark(judged=not any(unjudged))
    return done


def evaluate(job: Job, suite: Suite) -> SuiteResult:
    folder = Path(tempfile.mkdtemp(dir=job.work))
    asker = Asker(job.cli, job.store, job.config, folder, job.settings.stall_minutes)
    base = job.context.base_branch if job.context.gates_a_merge else ""
    command = flags.command_line(job.inputs, base, suite.name) if job.context.repository else ""
    findings = Findings(suite, command, job.served_here, accepted_by=job.accepted_by)
    bench = None
    try:
        for known, bench in investigate(job, findings, asker):  # noqa: B007
            findings = known
    except (Exception, Cancelled) as error:
        findings = replace(findings, problem=as_problem(error))
    result = judge(replace(findings, spend=asker.spend), job.settings)
    return with_report(job, bench, result) if bench else result


def investigate(
    job: Job, findings: Findings, asker: Asker
) -> Iterator[tuple[Findings, Bench | None]]:
    """Yields what is known after each step, so that a later failure loses none of it."""
    head = read_project(job.config, findings.suite, read_workspace, toolsets_folder(job.context))
    redaction.spare(names_in(head))
    if is_sure_to_fail_ungated(job):
        yield replace(findings, decision=NO_POLICY), None
        return
    preflight(job, head, findings.suite)
    base = base_suite(job, head, findings.suite)
    if has_nothing_to_judge(job, head, base):
        yield replace(findings, change=Change(job.base.commit) if job.base else None), None
        return
    bench = validate(job, head, findings.suite, asker)
    own, plan = choose_pairs(job, bench, base)
    yield (findings := replace(findings, change=plan.change)), None
    yield (findings := ask_head(bench, findings, own, plan, job.settings.max_error_rate)), None
    stop_over_error_rate(findings.calls, job.settings)
    findings, plan = ask_base(asker, findings, plan)
    yield findings, None
    stop_over_error_rate(findings.calls, job.settings)
    yield (findings := compare_all(job, bench, findings, own, plan)), bench
    stop_if_unsound(findings, job.settings)
    if findings.recorded:
        keep_run(job, bench, findings.recorded)
    for stage in (push, fetch_diff, fetch_policy_check) if job.settings.hosted else ():
        yield (findings := stage(job, findings)), bench


# 1. Preflight


def prepare(inputs: Inputs, settings: Settings, context: Context) -> bool:
    """All that comes before the install. False when `paths` skips this pull request."""
    warn_about_inputs(inputs, settings)
    record_acceptance(settings, context)
    if changes_nothing_relevant(settings, context):
        return False
    check_ready_to_run(settings, context.secrets_withheld_from)
    check_checkout(context, settings.config)
    install.check_python(settings.version)
    install.check_extras(settings.extra_packages)
    if github := github_api(context, OPENING_SECONDS):
        with suppress(RequestError):  # the final status will say what is wrong
            statuses.set_statuses(github, context, statuses.own_result(context, RUNNING))
    environment = f"evalshift-cli-{install.identity(settings.version, settings.extra_packages)}-"
    # Jobs that save under one key get a warning each.
    unique = secrets.token_hex(8)
    prefix = responses.key_prefix(context) if settings.cache and context.keeps_responses else ""
    runner.set_outputs(
        {
            "cli-path": str(cli_directory(settings, context)),
            "cli-prefix": environment,
            "cli-key": environment + unique,
            "may-save-cli": str(context.may_save_cli).lower(),
            "responses-path": str(responses.folder(context)),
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


def is_sure_to_fail_ungated(job: Job) -> bool:
    """A hosted project may have a policy of its own. Without one, only the config can."""
    settings, (source, target) = job.settings, job.config.models
    if settings.hosted and source != target:
        return False
    required = settings.require_policy or (settings.require_verdict and source != target)
    return required and not job.config.has_policy


def preflight(job: Job, head: Project, suite: Suite) -> None:
    settings, project = job.settings, job.config.values.raw("project")
    checks.check_files(head)
    checks.check_evaluators(head, needs_absolute=settings.min_pass_rate is not None)
    if settings.fail_on not in DIFF_MODES and not head.faults:
        checks.check_slice_names(head, suite)
    if not settings.hosted:
        return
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


def find_base(settings: Settings, context: Context, work: Path) -> Base | None:
    """The commit that the checkout was merged onto, else the fork point, and a way to read it."""
    if not (settings.compare_base and context.gates_a_merge):
        return None
    git = Git(Path(settings.config).parent, context.variables)
    root = git.root()
    git = replace(git, folder=root or Path())
    if context.event_name == LOCAL:
        return bases.local_base(git, root, context.base_commit)
    if root and root.resolve() in Path.cwd().resolve().parents:
        root = None  # a workspace with no git of its own, on a runner that lives in a repository
    event_commit = context.variables.get("GITHUB_SHA", "")
    if root and not (root.samefile(".") or git.commit(context.commit) or git.commit(event_commit)):
        return Base("", why_not="the config is in another repository than the pull request's")
    github = github_api(context, transport.REQUEST_SECONDS)
    try:
        commit = base_commit(context, git if root else None, github)
        if root and git.commit(commit):
            return Base(commit, bases.reader(git, commit, root))
        try:
            tokens = {context.variables.get("GITHUB_SERVER_URL", ""): context.github_token}
            copy = bases.fetched(git, commit, work / "base", tokens) if root else None
        except GitError:
            if not github:
                raise
            copy = None
        if root and copy:
            return Base(commit, bases.reader(copy, commit, root))
        return Base(commit, cache(contents_reader(context, commit, root or Path.cwd())))
    except (GitError, RequestError) as error:
        raise no_base(error) from None


def no_base(error: Exception) -> Incomplete:
    fix = "Give the job contents: read and a github-token. To gate without the base, set "
    cause = "the base could not be fetched"
    return Incomplete(cause, f"{fix}compare-base: false.", redact(str(error)), repeats=True)


def base_commit(context: Context, git: Git | None, github: Api | None) -> str:
    named, merge = context.base_commit, context.variables.get("GITHUB_SHA", "")
    if context.event_name == "merge_group" and named:
        return named
    held = git.commit("HEAD") if git else ""
    if git and held != context.commit:
        # A step may have committed on top of the merge.
        for commit in (held, merge):
            parents = git.parents(commit)
            if len(parents) == 2 and (parents[1] == context.commit or commit == merge):
                return parents[0]
    if git and named and (fork_point := git.answer("merge-base", named, context.commit)):
        return fork_point
    if not github:
        raise RequestError(
            "the checkout does not name it, and there is no github-token to ask with"
        )
    if not git and merge != context.commit:
        merged = github.get(f"{repo(context)}/git/commits/{merge}").objects("parents")
        found = merged[0].raw("sha") if len(merged) == 2 else ""
    else:
        span = f"{named or quote(context.base_branch)}...{context.commit}"
        found = github.get(f"{repo(context)}/compare/{span}?per_page=1")["merge_base_commit"].raw(
            "sha"
        )
    if not re.fullmatch(r"[0-9a-f]{40,64}", found):
        raise RequestError("the reply names no base commit")
    return found


def contents_reader(context: Context, commit: str, root: Path) -> Callable[[Path], bytes | None]:
    """Reads the base through GitHub's API, where git cannot."""
    github = github_api(context, math.inf)
    if not github:
        raise RequestError("git cannot fetch it, and there is no github-token to ask with")
    # A token that may not read the files gets 404 for each, as if they were new.
    if not github.get(f"{repo(context)}/git/commits/{commit}").raw("sha"):
        raise RequestError("the reply names no commit")

    def read(path: Path) -> bytes | None:
        if (name := bases.in_repository(path, root)) is None:
            return None
        try:
            entry = github.get(f"{repo(context)}/contents/{quote(name)}?ref={commit}")
        except RequestError as error:
            if error.status != 404:
                raise
            return None
        if (content := replies.file_content(entry)) is None:
            content = replies.file_content(
                github.get(f"{repo(context)}/git/blobs/{entry.raw('sha')}")
            )
        if content is None:
            raise RequestError(f"the reply does not hold {name}")
        return content

    return read


def base_suite(job: Job, head: Project, suite: Suite) -> Project | Plan:
    if job.base is None:
        return Plan()
    try:
        return read_base(job.base, head, suite, job.cli.directory, toolsets_folder(job.context))
    except (GitError, RequestError) as error:
        raise no_base(error) from None


def wants_every_answer(job: Job) -> bool:
    return job.settings.hosted or job.settings.min_pass_rate is not None or job.served_here


def has_nothing_to_judge(job: Job, head: Project, base: Project | Plan) -> bool:
    """Known without starting the CLI: one model, and the base's very files or no base."""
    source, target = job.config.models
    is_sound = bool(source and head.examples and not head.faults)
    return is_sound and source == target and not wants_every_answer(job) and base in (head, Plan())


# 2. The CLI


def cli_directory(settings: Settings, context: Context) -> Path:
    extras = f"-{digest(settings.extra_packages)}" if settings.extra_packages else ""
    return context.scratch / f"cli-{settings.version}{extras}"


def toolsets_folder(context: Context) -> Path:
    return Path(context.variables.get("EVALSHIFT_DIR") or ".evalshift")


def reports_folder(context: Context) -> Path:
    """Not under `.evalshift`, as upload-artifact leaves hidden folders out."""
    return context.scratch / "reports" / context.job_id


def cli_environment(settings: Settings, context: Context, work: Path) -> dict[str, str]:
    environment = job_environment(context.variables, context.github_token)
    environment |= responses.private_home(work / "home")
    # Wide enough that the CLI prints the run's URL on one line.
    environment["COLUMNS"] = "512"
    # NumPy's idle worker threads spin while the CLI starts, and its arrays are tiny.
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    if settings.hosted:
        environment |= {"EVALSHIFT_HOST": settings.host, "EVALSHIFT_TOKEN": settings.token}
    if context.branch:
        environment["GITHUB_HEAD_REF"] = context.branch
    if context.event_name == "pull_request_target" or not context.gates_a_merge:
        environment["GITHUB_SHA"] = context.commit
    if toolsets := gather_toolsets(settings.config, toolsets_folder(context), work / "toolsets"):
        environment["EVALSHIFT_DIR"] = str(toolsets)
    return environment


def start_job(inputs: Inputs, settings: Settings, context: Context, afterwards: ExitStack) -> Job:
    context.scratch.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="work-", dir=context.scratch))
    afterwards.callback(shutil.rmtree, work, ignore_errors=True)
    cli = Cli(cli_directory(settings, context), cli_environment(settings, context, work))
    afterwards.callback(cli.stop)
    load_config = cache(lambda: read_config(settings.config, cli.directory))

    def is_needed() -> bool:
        """With one model there may be nothing to judge, so the CLI waits for its first command."""
        with suppress(ActionError):
            return settings.hosted or len(set(load_config().models)) > 1
        return False

    extras = settings.extra_packages
    install.start_cli(cli, settings.version, context.variables, afterwards, extras, is_needed)
    config = load_config()
    suites = [suite_file(config, Suite(name)) for name in config.suites.values]
    afterwards.enter_context(
        odd_files.set_aside([Path(settings.suite), *suites], config.named_files)
    )
    served_here = not settings.trusts_local_endpoints and responses.is_served_here(
        config.models, context.variables
    )
    replays = settings.cache and config.values["defaults"].flag("cache") is not False
    store = responses.Store(context, settings.version, replays and not served_here)
    afterwards.callback(
        lambda: runner.set_outputs({"new-responses": "true"} if store.has_news else {})
    )
    return Job(
        inputs=inputs,
        settings=settings,
        context=context,
        config=config,
        cli=cli,
        store=store,
        hosted=Api(settings.host, settings.token),
        work=work,
        base=find_base(settings, context, work),
        served_here=served_here,
        accepted_by=find_acceptance(settings, context),
    )


def selection(job: Job, suite: Suite) -> list[str]:
    chosen = ["--suite-name", suite.name] if suite.name else ["--suite", suite.path]
    return ["--config", job.settings.config, *chosen]


def validate(job: Job, head: Project, suite: Suite, asker: Asker) -> Bench:
    """Starts the CLI on the project as a user would, and stops it at its first call."""
    runs = asker.new_folder()
    # `all` is the one name for `compare` that every release answers to.
    arguments = ["all", "--yes", *selection(job, suite), "--runs-base", str(runs)]
    try:
        state = asker.probe(arguments, runs)
    except ActionError as error:
        if job.context.secrets_withheld_from and failures.lacks_key(error):
            cause = "a provider's API key is missing"
            raise no_secrets(cause, job.context.secrets_withheld_from) from None
        raise
    for fault in head.faults.values():
        raise ActionError(f"the suite cannot be read: {fault}", "Correct the file.")
    asker.toolsets |= head.toolsets
    bench = Bench(asker, head, state.values)
    redaction.spare(bench.models)
    bench.check_schemas()
    return bench


def choose_pairs(job: Job, bench: Bench, base: Project | Plan) -> tuple[list[Pair], Plan]:
    """The pairs of the pull request's own run, and those that it is judged against the base by."""
    bodies = pairing.request_bodies(bench.project)
    if isinstance(base, Project):
        assert job.base
        bench.asker.toolsets |= base.toolsets
        base = plan_change(bench, job.base.commit, base, bodies)
    if bench.models[0] == bench.models[1] and not wants_every_answer(job):
        bodies = {place: body for place, body in bodies.items() if place[0] in base.new_prompts}
    return pairing.pairs(bodies, bodies, bench.models, bench.samples), base


def compare_all(
    job: Job, bench: Bench, findings: Findings, own: list[Pair], plan: Plan
) -> Findings:
    settings = job.settings
    kind = Check.ALONE if bench.models[0] == bench.models[1] else Check.MIGRATION
    runs = [scores.score(bench, kind, own)] if own else []
    runs += [scores.score(bench, Check.CHANGE, pairs) for pairs in plan.changed]

    def judged(run: scores.Scored) -> Comparison:
        has_floor = settings.min_pass_rate is not None
        return with_own_budgets(compare(bench, run, settings.fail_on not in DIFF_MODES, has_floor))

    comparisons = list(map(judged, runs))
    findings = with_comparisons(findings, comparisons, settings)
    try:
        # One model's replayed timings say little about today's, so a few are taken together. A
        # re-run, which asks only for what is missing, does so only if they look bad.
        for row in findings.decision.budgets if findings.decision else ():
            is_due = row.breached or job.context.attempt.number == 1
            if row.name == LATENCY and is_due and not row.conclusive:
                timed = timing_pairs(pairs_in(bench, runs[0], row.scope))
                bench.asker.ask(pairing.requests_of(timed))
                comparisons[0] = judged(runs[0])
        # A run that becomes a baseline keeps its first answers.
        is_baseline = settings.hosted and job.context.branch == job.context.base_branch
        so_far = with_comparisons(findings, comparisons, settings)
        for index in worth_rechecking(so_far, settings) if job.context.gates_a_merge else ():
            if settings.recheck and not (is_baseline and runs[index].check is Check.MIGRATION):
                run, done = recheck(bench, runs[index], is_one_sided)
                comparisons[index] = replace(judged(run), recheck=done)
    except Incomplete as problem:
        warning = f"the first answers stand, as asking again did not finish: {problem.cause}"
        findings = replace(findings, warnings=(*findings.warnings, warning), is_cut_short=True)
    findings = with_comparisons(findings, comparisons, settings)
    if bench.asker.is_over_cap:
        spent, cap = bench.asker.spend.live_usd, job.config.max_cost_usd or 0
        overshoot = f"the run overshot defaults.max_cost_usd of ${cap:g}: it spent ${spent:.4f}"
        findings = replace(findings, warnings=(*findings.warnings, overshoot))
    return findings


def keep_run(job: Job, bench: Bench, recorded: Comparison) -> None:
    """Writes the report, and leaves the run where the CLI would, without the job's secrets."""
    is_news = any(not answer.replayed for answer in bench.asker.answers.values())
    insights = job.settings.hosted and recorded.check is Check.MIGRATION and is_news
    try:
        bench.report(recorded.directory, insights)
        if job.context.event_name != LOCAL:
            shutil.copytree(recorded.directory, run_files.RUNS / recorded.directory.name)
    except (OSError, ActionError) as error:
        if job.settings.hosted:
            raise
        runner.warn(f"the run's files could not be kept: {error}")


def with_report(job: Job, bench: Bench, result: SuiteResult) -> SuiteResult:
    lead = result.leading
    if lead is None or result.findings.failure is CANCELLED:
        return result
    try:
        if not (lead.directory / "report.html").exists():
            bench.report(lead.directory, insights=False)
        banner = figures.banner(result.gate, lead)
        path = run_files.copy_report(lead.directory, reports_folder(job.context), banner)
    except (OSError, ActionError) as error:
        runner.warn(f"report.html could not be written: {error}")
        return result
    return replace(result, report_path=str(path))


def last_match(pattern: str, finished: Finished) -> str:
    matches = (re.fullmatch(pattern, line.strip()) for line in reversed(finished.lines))
    return next((match[1] for match in matches if match), "")


def push(job: Job, findings: Findings) -> Findings:
    assert findings.recorded
    arguments = ["push", findings.recorded.directory.name, *selection(job, findings.suite)]
    arguments += [] if job.settings.create_project else ["--no-create-project"]
    deadline = time.monotonic() + PUSH_SECONDS
    backoffs = iter(PUSH_BACKOFF_SECONDS)
    while True:
        seconds = min(PUSH_SECONDS / 2, deadline - time.monotonic())
        finished = job.cli.run(arguments, relay=True, seconds=seconds)
        if not finished.code:
            return pushed(findings, last_match(r"(https?://\S+)", finished))
        if refusal := failures.push_refusal(finished):
            raise refusal
        # The CLI does not pass on Retry-After, so a rate limit gets the usual minute.
        limited = failures.is_rate_limit(finished)
        backoff = next(backoffs, transport.RATE_LIMIT_SECONDS if limited else PUSH_SECONDS)
        if time.monotonic() + backoff >= deadline:
            raise failures.push_failure(finished, arguments)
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
    try:
        link, web_url = baseline_links(job, findings)
        if not link:
            return findings
        elsewhere = transport.origin(link) not in (None, transport.origin(job.settings.host))
        answer = (Api(link) if elsewhere else job.hosted).get(link)
        diff = hosted.diff(answer, web_url)
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"the baseline diff is unavailable: {reason}")
        return replace(findings, diff_error=reason)
    return replace(findings, diff=diff)


def baseline_links(job: Job, findings: Findings) -> tuple[str, str]:
    """The diff in the API and in the web app. It is never against a run of the same commit.

    On its own branch, a commit's first run is the latest baseline by the time of its second. So
    the first notes its baseline in a status, and later runs of that commit use the same.
    """
    context, run = job.context, findings.run_id
    github = github_api(context, OPENING_SECONDS) if context.branch == context.base_branch else None
    suite = job.settings.config, findings.suite.label, context.branch
    listed: list[Status] = []
    with suppress(RequestError):
        listed = statuses.list_statuses(github, context) if github else []
    note = statuses.noted(statuses.baseline_note(suite), listed)
    if note and note.description != UNKNOWN_BASELINE:
        baseline = quote(note.description, safe="")
        web_url = note.target_url and f"{note.target_url.rpartition('/')[0]}/{run}"
        return baseline and f"/runs/{baseline}/diff/{run}", web_url
    # With no note, an earlier attempt pushed nothing, provided that it could have left one.
    can_note = any(job.name.endswith(context.job_id) for job in statuses.jobs_in(listed))
    is_rerun = context.branch == context.base_branch and context.attempt.number > 1
    baseline, page = UNKNOWN_BASELINE, ""
    try:
        branch = quote(context.base_branch, safe="")
        answer = job.hosted.get(f"/runs/{run}/baseline-compatible?branch={branch}")
        link, web_url = hosted.diff_link(answer), hosted.web_url(answer, "web_diff_url")
        commit = answer["baseline_run"].raw("git_sha")
        if commit == context.commit and not is_rerun:
            link = ""
        if link and (commit == context.commit if commit else note or (is_rerun and not can_note)):
            raise RequestError("the latest baseline may be this commit's own first run")
        baseline = answer["baseline_run"].raw("id") if link else ""
        page = web_url if web_url.endswith(f"/{run}") else ""
    finally:
        with suppress(RequestError):
            if github:
                statuses.post_status(github, context, statuses.baseline_note(suite, baseline, page))
    return link, web_url


def fetch_policy_check(job: Job, findings: Findings) -> Findings:
    recorded = findings.recorded
    if job.settings.fail_on != "policy" or not recorded or recorded.check is Check.ALONE:
        return findings
    try:
        decision = hosted.hosted_decision(job.hosted.get(f"/runs/{findings.run_id}/policy-check"))
        # An old CLI does not upload its policy, which must not turn its `fail` into "no gate".
        if decision.ungated and own_verdict(findings) == Verdict.FAIL:
            raise RequestError("hosted EvalShift holds no policy for this run")
    except RequestError as error:
        reason = hosted.failure(error)
        runner.warn(f"hosted policy check failed: {reason}; falling back to fail-on: regression")
        return replace(findings, policy_error=reason)
    return replace(findings, decision=reconciled(decision, recorded))


# 4. The gate


def stop_over_error_rate(counts: Sequence[Tally], settings: Settings) -> None:
    if over := [tally for tally in counts if tally.failed_share > settings.max_error_rate]:
        raise failures.too_many_errors(over, settings.max_error_rate)


def stop_if_unsound(findings: Findings, settings: Settings) -> None:
    """A run that measured too little, or the wrong thing, has no verdict and is not pushed."""
    for comparison in findings.comparisons:
        stop_over_error_rate(comparison.tallies, settings)
    if any(change_gate(c, settings).verdict is Verdict.FAIL for c in findings.changes):
        return  # what looks like a broken harness is then the pull request's doing
    for comparison in findings.comparisons:
        for rate in comparison.pass_rates if comparison.is_whole_suite else ():
            # As the CLI defines it, except that a pull request may mend the base's.
            best = max(rate.before, rate.after) if comparison.check is Check.CHANGE else rate.before
            is_harness = rate.of_expected_tools and rate.blocking
            if is_harness and rate.total >= SMALLEST_HARNESS and 2 * best <= rate.total:
                raise Incomplete(
                    f"broken eval harness: {comparison.models[0]} calls the expected tools in "
                    f"only {rate.before} of {rate.total} answers ({rate.evaluator})",
                    "Correct the suite's expected_tools, its tools or the prompt.",
                )


def with_comparisons(
    findings: Findings, comparisons: Sequence[Comparison], settings: Settings
) -> Findings:
    findings = replace(findings, comparisons=tuple(comparisons))
    recorded = findings.recorded
    if recorded and recorded.check is Check.MIGRATION and settings.fail_on not in DIFF_MODES:
        return replace(findings, decision=recorded.decision or NO_POLICY)
    return findings


def with_own_budgets(comparison: Comparison) -> Comparison:
    """Cost needs a price on both sides. Latency needs the medians, of calls timed together."""

    def corrected(row: Budget) -> Budget:
        if row.name not in CALL_BUDGETS:
            return row
        usage = comparison.usage[row.scope][row.name]
        if row.name == COST and not usage.comparable:
            return replace(row, passed=True, conclusive=False)
        increase = max(usage.after / max(usage.before, 1) - 1, 0)
        is_within = increase <= (row.allowed or 0)
        if row.name == LATENCY and (usage.retimed or (row.breached and is_within)):
            row = replace(row, observed=increase, passed=is_within)
        return replace(row, conclusive=row.conclusive and usage.comparable)

    comparison = replace(comparison, budgets=tuple(map(corrected, comparison.budgets)))
    decision = comparison.decision
    return replace(comparison, decision=decision and reconciled(decision, comparison))


def reconciled(decision: Decision, comparison: Comparison) -> Decision:
    """A verdict of the CLI's or the server's with our rows, and what is left if they clear its."""
    ours = {(row.name, row.scope): row for row in comparison.budgets}

    def recounted(row: Budget) -> Budget:
        own = ours.get((row.name, row.scope)) or ours.get((row.name, OVERALL))
        is_suspect = row.scope != OVERALL or row.name in CALL_BUDGETS
        return own if is_suspect and own and own.allowed == row.allowed else row

    def gravity(row: Budget) -> int:
        return row.breached + row.confirmed_breach

    rows = [recounted(row) for row in decision.budgets if row.scope == OVERALL]
    rows += [row for row in comparison.budgets if row.scope != OVERALL]
    rows += [r for r in decision.budgets if r.scope != OVERALL and r.breached and recounted(r) is r]
    least = {"fail": 2, "inconclusive": 1}.get(decision.status, 3)
    culprits = [row for row in decision.budgets if gravity(row) >= least]
    cleared = [row for row in culprits if gravity(recounted(row)) < gravity(row)]
    honest = replace(decision, budgets=tuple(rows))
    if cleared or any(row.breached and row.scope != OVERALL for row in decision.budgets):
        # Its words quote the figures that were replaced.
        honest = replace(honest, advice=(), reason="" if cleared else decision.reason)
    if cleared and cleared == culprits and decision.source == "run_policy":
        return replace(honest, instead=comparison.on_quality, differs=figures.cleared(cleared[0]))
    if decision.status != "fail" and any(r.confirmed_breach and r.scope != OVERALL for r in rows):
        return replace(honest, advice=(), differs=figures.COUNTS_SLICES_WHOLE)
    verdict, why = judgement(honest, comparison)
    if verdict is Verdict.FAIL and decision.status != "fail" and not decision.ungated:
        return replace(honest, advice=(), differs=f"its rules overlook that {why}")
    return honest


def chance_of(split: Split) -> float:
    """One-sided sign test: how often a fair coin makes at least this many of them worse."""
    tosses = split.worse + split.better
    ways = total = 1
    for better in range(1, split.better + 1):
        ways = ways * (tosses - better + 1) // better
        total += ways
    return total / (1 << tosses)


def is_net_drop(net: Split, max_drop: float) -> bool:
    return net.worse - net.better > max_drop * net.total and chance_of(net) < NET_DROP_P


def is_group_drop(group: Split) -> bool:
    """By direction alone, so that a drop on every example counts as well as one on most."""
    mean = (group.worse - group.better) / group.total
    spread = math.sqrt(max((group.worse + group.better) / group.total - mean**2, 0))
    is_large = group.total >= SMALLEST_GROUP and mean > GROUP_DROP_EFFECT * spread
    return is_large and chance_of(group) < GROUP_DROP_P


def is_one_sided(split: Split) -> bool:
    return chance_of(split) < LOPSIDED_P


def is_lopsided(net: Split, worse: int, compared: int) -> bool:
    """Too clear for noise. Likeness is never better, so with it most examples must be worse."""
    by_likeness = worse - net.worse
    return is_one_sided(net) or 2 * by_likeness > max(compared, SMALLEST_GROUP)


def is_firm(row: Budget) -> bool:
    """A breach that no second answer can take back."""
    is_zero_limit = row.allowed == int(row.name.startswith("min_")) and row.scope != OVERALL
    is_assertion = row.name in ("max_invariant_violations", *CALL_BUDGETS)
    return row.confirmed_breach and (is_zero_limit or is_assertion)


def worth_rechecking(findings: Findings, settings: Settings) -> list[int]:
    """The comparisons that noise may have made red or undecided, if the job can still pass."""
    unaccepted = replace(findings, accepted_by="")
    doubtful = []
    with suppress(Incomplete):
        stop_if_unsound(findings, settings)
        for index, comparison in enumerate(findings.comparisons):
            judged = comparison_gate(unaccepted, comparison, settings)
            if not judged or judged.verdict not in (Verdict.FAIL, Verdict.INCONCLUSIVE):
                continue
            rows = () if settings.fail_on in DIFF_MODES else comparison.budgets
            is_clear = is_lopsided(comparison.net, len(comparison.worse), comparison.compared)
            is_ungated = comparison.decision is None
            if comparison.worse and not (is_clear or is_ungated or any(map(is_firm, rows))):
                doubtful.append(index)
            elif judged.blocks and not (findings.accepted_by and comparison.check is Check.CHANGE):
                return []
        floor = floor_gate(findings, settings)
        return [] if floor and floor.blocks else doubtful
    return []


def judge(findings: Findings, settings: Settings) -> SuiteResult:
    """The worst of a suite's checks."""
    gates = tuple(comparison_gate(findings, c, settings) for c in findings.comparisons)
    if findings.problem:
        own = own_verdict(findings) if findings.failure else ""
        judged = could_not_evaluate(findings.problem, own)
        gates = gates if findings.failure else (None,) * len(gates)
    elif findings.decision and not findings.comparisons:
        judged = policy_gate(findings.decision, None, settings)
    else:
        ranked = sorted(
            zip(findings.comparisons, gates, strict=True),
            key=lambda e: (e[0].check is not Check.CHANGE, -len(e[0].worse)),
        )
        others = hosted_diff_gate(findings, settings), floor_gate(findings, settings)
        gating = filter(None, [*(gate for _, gate in ranked), *others])
        worst = max(gating, key=lambda gate: gate.severity, default=None)
        judged = with_caveats(worst or nothing_compared(findings, settings), findings.change)
    if settings.fail_on == "never" and not findings.failure:
        judged = replace(judged, blocks=False)
    return SuiteResult(findings, judged, gates)


def comparison_gate(findings: Findings, comparison: Comparison, settings: Settings) -> Gate | None:
    if comparison.check is Check.CHANGE:
        return accepted(change_gate(comparison, settings), findings.accepted_by)
    if findings.decision is None:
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
        return Gate(Verdict.CONDITIONAL_PASS, False, f"accepted by {login}: {judged.reason}")
    return judged


def own_verdict(findings: Findings) -> str:
    """What the run's own files say of the migration, or the base's comparison if that fails."""
    verdicts = [
        judgement(c.decision, c)[0]
        for c in findings.comparisons
        if c.decision and c.check is not Check.ALONE
    ]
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


def judgement(decision: Decision, comparison: Comparison | None) -> tuple[Verdict, str]:
    """A policy's verdict and why. More breakage never gives a better one."""
    if decision.instead:
        decision = replace(decision.instead, budgets=decision.budgets)
    why = figures.why(decision)
    if decision.status == "fail":
        return Verdict.FAIL, why
    if breach := next((row for row in decision.budgets if row.confirmed_breach), None):
        return Verdict.FAIL, figures.breach(breach)
    for (prompt, evaluator), group in comparison.groups.items() if comparison else ():
        if is_group_drop(group):
            where = f"{group.worse} of {group.total} examples of prompt {prompt}"
            return Verdict.FAIL, f"{evaluator} dropped on {where}"
    if decision.status not in ("pass", "conditional_pass", "inconclusive"):
        return Verdict.INCONCLUSIVE, f"unrecognized policy status '{decision.status}': {why}"
    if doubt := next((row for row in decision.budgets if row.breached), None):
        return Verdict.INCONCLUSIVE, figures.unconfirmed(doubt)
    if comparison and (blind_spot := not_measured(comparison)):
        return Verdict.INCONCLUSIVE, blind_spot
    return Verdict(decision.status), decision.reason if decision.status == "pass" else why


def not_measured(comparison: Comparison) -> str:
    for tag in comparison.unmeasured_slices:
        return f"no blocking evaluator scored the {tag} slice"
    least = SMALLEST_GROUP if comparison.check is Check.CHANGE else 1
    for rate in comparison.pass_rates:
        if rate.blocking and rate.total >= least and not (rate.before or rate.after):
            return f"no answer on either side passes {rate.evaluator}, so it gates nothing"
    return ""


def policy_gate(decision: Decision, comparison: Comparison | None, settings: Settings) -> Gate:
    if decision.ungated and settings.require_policy:
        return Gate(Verdict.FAIL, True, figures.POLICY_REQUIRED)
    if decision.ungated and settings.require_verdict:
        return undecided(f"there is no migration policy; {figures.ADD_POLICY}", settings)
    if decision.ungated:
        return Gate(Verdict.INCONCLUSIVE, False, figures.GATE_OFF)
    verdict, why = judgement(decision, comparison)
    because = f": {why}" if why else ""
    if verdict is Verdict.FAIL:
        return Gate(verdict, True, f"the gate failed{because}")
    if verdict is Verdict.INCONCLUSIVE:
        return undecided(why, settings)
    if verdict is Verdict.CONDITIONAL_PASS:
        return Gate(verdict, False, f"the gate passed, with caveats{because}")
    return Gate(verdict, False, f"the gate passed: {why or 'the migration is within every budget'}")


def change_gate(comparison: Comparison, settings: Settings) -> Gate:
    """Are the answers worse than on the base?"""
    assert comparison.decision
    counts = figures.counts(comparison)
    # Each evaluator by itself too, so that a small gain on one hides no loss on another.
    nets = {"": comparison.net, **comparison.evaluator_nets}
    dropped = [name for name, net in nets.items() if is_net_drop(net, settings.max_drop)]
    verdict, why = judgement(comparison.decision, comparison)
    blind_spot = not_measured(comparison)
    if not comparison.compared:
        return undecided("no blocking evaluator scored what changed", settings)
    if settings.fail_on in DIFF_MODES:
        fell = comparison.fallen_slices if settings.fail_on == "any-slice-regression" else ()
        fails = fell or (comparison.worse and settings.fail_on == "regression")
        verdict = Verdict.FAIL if fails else Verdict.INCONCLUSIVE if blind_spot else Verdict.PASS
        why = f"slices that fell: {', '.join(fell[:5])}" if fell else "" if fails else blind_spot
    elif verdict is not Verdict.FAIL and dropped:
        where, allowed = dropped[0] and f" on {dropped[0]}", figures.percent(settings.max_drop)
        verdict, why = Verdict.FAIL, f"a clear net drop{where}, over the max-drop of {allowed}"
    elif verdict is Verdict.INCONCLUSIVE and not (comparison.worse or blind_spot):
        verdict, why = Verdict.PASS, ""  # too few for the CLI's tests, but there is nothing to test
    if why.startswith("regression rate is") and len({name for _, name in comparison.groups}) > 1:
        why = why.replace(" is", " over all scores is", 1)
    if verdict is Verdict.CONDITIONAL_PASS and not why:
        why = "the drop is small but significant"
    said = f"{counts}; {why}" if why else counts
    if verdict is Verdict.INCONCLUSIVE:
        return undecided(f"against the base, {said}", settings)
    if verdict is Verdict.FAIL:
        return Gate(verdict, True, f"worse than the base: {said}")
    return Gate(verdict, False, f"within the limits against the base: {said}")


def floor_gate(findings: Findings, settings: Settings) -> Gate | None:
    floor, recorded = settings.min_pass_rate, findings.recorded
    if floor is None or recorded is None:
        return None
    shares = [
        (passed / rate.total, f"{passed} of {rate.total} answers of {model} pass {rate.evaluator}")
        for rate in recorded.pass_rates
        for model, passed in zip(recorded.models, (rate.before, rate.after), strict=True)
        if rate.blocking
    ]
    if not shares:
        return undecided("no evaluator gave a pass rate to hold to min-pass-rate", settings)
    share, said = min(shares)
    limit = f"the min-pass-rate of {figures.percent(floor)}"
    if share < floor:
        return Gate(Verdict.FAIL, True, f"under {limit}: only {said}")
    return Gate(Verdict.PASS, False, f"{limit} is met: at worst, {said}")


def nothing_compared(findings: Findings, settings: Settings) -> Gate:
    change = findings.change
    if change and change.left_out:
        return Gate(Verdict.SKIPPED, False, "")
    if not findings.comparisons:
        why = "one model, and no base to compare with or min-pass-rate to meet"
        why = "this pull request changes nothing that the suite sends" if change else why
        return Gate(Verdict.SKIPPED, False, f"nothing to judge: {why}")
    if change and change.sends_the_same and not findings.served_here:
        # It must be possible to merge what has no bearing on the suite.
        settings = replace(settings, require_verdict=False)
    missing = "baseline" if settings.hosted and settings.fail_on in DIFF_MODES else "comparison"
    return undecided(f"the answers have no {missing} and no min-pass-rate to meet", settings)


def with_caveats(judged: Gate, change: Change | None) -> Gate:
    """A pull request that moves the yardstick, or was not wholly compared, passes with a caveat."""
    if not change or judged.verdict not in (Verdict.PASS, Verdict.SKIPPED):
        return judged
    caveats = [f"the yardstick changed: {note.text}" for note in change.yardstick[:1]]
    caveats += [f"not compared with the base: {why}" for why in change.left_out[:1]]
    if not caveats:
        return judged
    return Gate(Verdict.CONDITIONAL_PASS, False, "; ".join(filter(None, [*caveats, judged.reason])))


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


def record_acceptance(settings: Settings, context: Context) -> None:
    """On the event's own commit, so that the next one is judged afresh though the label stays."""
    label, login = context.labelled
    github = github_api(context, OPENING_SECONDS)
    if not (github and context.pull_number and label and is_accept_label(label, settings)):
        return
    try:
        rights = github.get(f"{repo(context)}/collaborators/{quote(login, safe='')}/permission")
        if rights.raw("permission") in ("admin", "write"):
            statuses.post_status(github, context, statuses.acceptance(context.pull_number, login))
        else:
            runner.annotate("warning", f"{login} has no write access, so '{label}' accepts nothing")
            # Or it would bring back an acceptance that was withdrawn.
            statuses.post_status(github, context, statuses.no_acceptance(context.pull_number))
    except RequestError as error:
        runner.annotate(
            "warning", f"could not record '{label}': {replies.failure(error, 'statuses')}"
        )


def is_accept_label(name: str, settings: Settings) -> bool:
    return name.casefold() == settings.accept_label.casefold()


def find_acceptance(settings: Settings, context: Context) -> str:
    """Who accepted this commit's regressions, if the label is still on."""
    number = context.pull_number or context.queued_pull
    github = github_api(context, OPENING_SECONDS)
    if not (settings.accept_label and number and github):
        return ""
    try:
        pull = github.get(f"{repo(context)}/pulls/{number}")
        if not any(
            is_accept_label(label.raw("name"), settings) for label in pull.objects("labels")
        ):
            return ""
        commit = context.commit if context.pull_number else pull["head"].raw("sha")
        note = statuses.noted(
            statuses.acceptance(number), statuses.list_statuses(github, context, commit)
        )
    except RequestError as error:
        runner.warn(f"could not look for '{settings.accept_label}': {error}")
        return ""
    return note.description if note else ""


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]


if __name__ == "__main__":
    use_utf8()
    known = sys.argv[1:] in ([], ["prepare"], ["run"], ["abandon"])
    sys.exit(main("".join(sys.argv[1:]), dict(os.environ)) if known else __doc__)
