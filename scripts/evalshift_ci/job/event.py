"""Where the job runs: the event, the commit, the branches and which job this is."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalshift_ci.digest import digest
from evalshift_ci.errors import Stop
from evalshift_ci.fields import Fields
from evalshift_ci.job.git import Git
from evalshift_ci.job.inputs import Inputs
from evalshift_ci.redaction import redact
from evalshift_ci.results import Attempt

LOCAL = "local"
_COMMAND_EVENTS = ("pull_request", "merge_group", "push", "schedule", "workflow_dispatch")


@dataclass(frozen=True)
class Context:
    """All that reporting needs. Reading it cannot fail, so a bad input is reported too."""

    variables: Mapping[str, str] = field(repr=False)
    event_name: str
    repository: str
    api_url: str
    github_token: str = field(repr=False)
    wants_comment: bool
    commit: str
    branch: str
    base_branch: str
    pull_number: int | None
    changed_files: int | None
    secrets_withheld_from: str
    base_commit: str  # the base as the event names it; in a terminal, as it was typed
    queued_pull: int | None
    labelled: tuple[str, str]  # the label that this event added, and who did
    keeps_responses: bool
    may_save_cli: bool
    was_cancelled: bool
    attempt: Attempt
    job_url: str
    job_label: str
    job_id: str  # the same over re-runs and pushes
    scratch: Path

    @property
    def reports(self) -> Path:
        """It is not under `.evalshift`, as upload-artifact leaves hidden folders out."""
        return self.scratch / "reports" / self.job_id

    @property
    def gates_a_merge(self) -> bool:
        return bool(self.pull_number) or self.event_name in ("merge_group", LOCAL)


def read_context(variables: Mapping[str, str], inputs: Inputs) -> Context:
    env = Fields(dict(variables))
    event_name = env.raw("GITHUB_EVENT_NAME")
    event = _read_event(env.raw("GITHUB_EVENT_PATH"))
    pull = event["pull_request"]
    on_pull = event_name.startswith("pull_request")
    pull_number = (pull.count("number") or event.count("number")) if on_pull else None
    written_matrix = env.raw("EVALSHIFT_ACTION_MATRIX")
    matrix = Fields(json.loads(written_matrix) if written_matrix.startswith("{") else None)
    workflow = env.raw("GITHUB_WORKFLOW_REF").partition("@")[0] or env.raw("GITHUB_WORKFLOW")
    job = env.raw("GITHUB_JOB") or "job"
    config, suites = _what_is_run(inputs)
    repository, server = env.raw("GITHUB_REPOSITORY"), env.raw("GITHUB_SERVER_URL")
    attempt = Attempt(_number(env, "GITHUB_RUN_ID"), _number(env, "GITHUB_RUN_ATTEMPT") or 1)
    job_url = f"{server}/{repository}/actions/runs/{attempt.run}" if server and attempt.run else ""
    named = [inputs["name"], *matrix.values.values(), os.path.dirname(config) and config, *suites]
    queue = event["merge_group"]
    queued = re.search(r"/pr-(\d{1,10})-\w+$", queue.raw("head_ref"))
    commit = pull["head"].raw("sha") or queue.raw("head_sha") or env.raw("GITHUB_SHA")
    branch = _branch(event, env)
    # Such an event names the default branch's tip, whatever the workflow then checks out.
    if not (on_pull or queue or event_name == "push"):
        held = _checked_out(config, repository, variables) or commit
        commit, branch = held, branch if held == commit else f"commit:{held[:12]}"
    is_labelling = on_pull and event.raw("action") == "labeled"
    return Context(
        variables=variables,
        event_name=event_name,
        repository=repository,
        api_url=(env.raw("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
        github_token=inputs["github-token"],
        wants_comment=inputs.is_true("comment"),
        commit=commit,
        branch=inputs["branch"] or branch,
        base_branch=inputs["base-branch"] or _base_branch(event, env),
        pull_number=pull_number,
        changed_files=pull.count("changed_files"),
        secrets_withheld_from=_secrets_withheld_from(event, env),
        base_commit=queue.raw("base_sha") or pull["base"].raw("sha"),
        queued_pull=int(queued[1]) if queued else None,
        labelled=(event["label"].raw("name"), event["sender"].raw("login"))
        if is_labelling
        else ("", ""),
        # Other events have a read-only cache, or one that no later job can read.
        may_save_cli=event_name in ("push", "schedule", "workflow_dispatch")
        and not env.raw("GITHUB_REF").startswith("refs/tags/"),
        # Under any other ref, such as pull_request_target's, every fork could read an entry.
        keeps_responses=bool(pull_number)
        and event_name != "pull_request_target"
        and env.raw("GITHUB_REF").startswith("refs/pull/"),
        was_cancelled=env.raw("EVALSHIFT_ACTION_JOB_STATUS") == "cancelled",
        attempt=attempt,
        job_url=job_url and job_url + (f"/attempts/{attempt.number}" if attempt.number > 1 else ""),
        job_label=_job_label(job, named),
        job_id=digest([workflow, job, matrix.values, pull_number, config, suites, inputs["name"]])[
            :8
        ],
        scratch=Path(env.raw("RUNNER_TEMP") or tempfile.mkdtemp(), "evalshift-action"),
    )


def local_context(variables: Mapping[str, str], inputs: Inputs, base: str, cache: Path) -> Context:
    """A terminal's: no event, and nothing of a runner's even when it is started on one."""
    context = read_context({"RUNNER_TEMP": str(cache)}, inputs)
    return replace(
        context,
        variables=variables,
        event_name=LOCAL,
        base_commit=base,
        keeps_responses=True,
        job_id=digest(os.path.realpath(inputs.or_default("config"))),
    )


def _checked_out(config: str, repository: str, variables: Mapping[str, str]) -> str:
    """The commit in the workspace. A checkout below its root may be another repository's."""
    git = Git(Path(config).parent, variables)
    if not repository or not (root := git.root()):
        return ""
    url = git.answer("remote", "get-url", "origin").removesuffix(".git").lower()
    is_ours = root.samefile(".") or url.endswith("/" + repository.partition("/")[2].lower())
    return git.commit("HEAD") if is_ours else ""


def _read_event(path: str) -> Fields:
    try:
        return Fields(json.loads(Path(path).read_bytes()))
    except OSError, ValueError:
        return Fields(None)


def _number(env: Fields, name: str) -> int:
    return int(env.raw(name)) if env.raw(name).isdecimal() else 0


def _what_is_run(inputs: Inputs) -> tuple[str, list[str]]:
    """The config and the suites, however they were spelled."""
    by_path = [Path(inputs["suite"]).as_posix()] if inputs["suite"] else []
    config = Path(inputs.or_default("config")).as_posix()
    return config, sorted(inputs.listed("suite-name")) or by_path


def _job_label(job: str, named: list[object]) -> str:
    words = (str(part) for part in named if isinstance(part, str | int | float))
    detail = ", ".join(dict.fromkeys(filter(None, words)))
    return " ".join(redact(f"{job} ({detail})" if detail else job).split())[:80]


def _is_fork(event: Fields) -> bool:
    head = event["pull_request"]["head"]["repo"]
    base = event["pull_request"]["base"]["repo"] or event["repository"]
    if event["pull_request"]["head"].values.get("repo", {}) is None:
        return True  # a fork that was deleted
    names = head.raw("full_name"), base.raw("full_name")
    return names[0] != names[1] if all(names) else bool(head.flag("fork"))


def _branch(event: Fields, env: Fields) -> str:
    pull = event["pull_request"]
    head = pull["head"].raw("ref")
    # A fork's branch must not be recorded as one of ours, where it could become a baseline.
    if head and _is_fork(event):
        return pull["head"].raw("label") or f"fork:{head}"
    return head or env.raw("GITHUB_HEAD_REF") or env.raw("GITHUB_REF_NAME")


def _base_branch(event: Fields, env: Fields) -> str:
    target = (
        event["pull_request"]["base"].raw("ref")
        or event["merge_group"].raw("base_ref").removeprefix("refs/heads/")
        or env.raw("GITHUB_BASE_REF")
    )
    if target:
        return target
    if env.raw("GITHUB_REF_TYPE") == "tag" or env.raw("GITHUB_REF").startswith("refs/tags/"):
        return event["repository"].raw("default_branch")
    return env.raw("GITHUB_REF_NAME")


def _secrets_withheld_from(event: Fields, env: Fields) -> str:
    if _is_fork(event):
        return "fork"
    authors = env.raw("GITHUB_ACTOR"), event["pull_request"]["user"].raw("login")
    return "dependabot" if "dependabot[bot]" in authors else ""


def check_checkout(context: Context, config: str) -> None:
    """`pull_request_target` checks out the base by default, and the base would pass."""
    if context.event_name != "pull_request_target":
        return
    git = Git(Path(config).parent, context.variables)
    if context.commit not in (git.commit("HEAD"), *git.parents("HEAD")):
        raise Stop(
            "on pull_request_target the checkout does not hold the pull request's head "
            f"({context.commit[:7]}), so the suite would measure other code",
            "Use the pull_request event. If you must keep this one, give actions/checkout "
            "ref: ${{ github.event.pull_request.head.sha }} and trust that code with your secrets.",
        )


def check_may_run_commands(context: Context) -> None:
    if context.event_name not in (*_COMMAND_EVENTS, LOCAL):
        raise Stop(
            f"the config has a command, which is not run on {context.event_name}: there, a "
            "stranger's checkout can meet the repository's secrets",
            f"Run this job on one of: {', '.join(_COMMAND_EVENTS)}.",
        )
