"""Where the job runs: the event, the commit, the branches and which job this is."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from support import variants
from support.digest import digest
from support.fields import Fields
from support.inputs import input_or_default, is_true, read_input
from support.redaction import redact
from support.results import Stop

_WHAT_IS_RUN = ("config", "suite", "suite-name")
_HOW_IT_IS_JUDGED = (
    "fail-on",
    "hosted",
    "require-policy",
    "require-verdict",
    "max-error-rate",
    "base-branch",
    "paths",
    "evalshift-version",
)


@dataclass(frozen=True)
class Context:
    """All that reporting needs. Reading it cannot fail, so a bad input is reported too."""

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
    run_number: int
    is_rerun: bool
    job_url: str
    in_matrix: bool
    job_label: str
    # All stay the same over re-runs and pushes. Steps that differ only in mode share a workload,
    # and variants share a mode.
    workload_id: str
    mode_id: str
    job_id: str
    variant_record: Path
    scratch: Path

    @property
    def trigger(self) -> str:
        """The event, with all that report to a pull request counted as one."""
        return "pull_request" if self.pull_number else self.event_name


def read_context() -> Context:
    env = Fields(dict(os.environ))
    event_name = env.raw("GITHUB_EVENT_NAME")
    event = _read_event(env.raw("GITHUB_EVENT_PATH"))
    pull = event["pull_request"]
    on_pull = event_name.startswith("pull_request")
    pull_number = (pull.count("number") or event.count("number")) if on_pull else None
    matrix = _read_matrix(env.raw("EVALSHIFT_ACTION_MATRIX"))
    job = [env.raw("GITHUB_WORKFLOW"), env.raw("GITHUB_JOB"), matrix.values]
    workload = [job, *map(read_input, _WHAT_IS_RUN)]
    repository, run_id = env.raw("GITHUB_REPOSITORY"), env.raw("GITHUB_RUN_ID")
    server = env.raw("GITHUB_SERVER_URL")
    scratch = Path(env.raw("RUNNER_TEMP") or tempfile.mkdtemp(), "evalshift-action")
    commit = (
        pull["head"].raw("sha") or event["merge_group"].raw("head_sha") or env.raw("GITHUB_SHA")
    )
    identity = [workload, pull_number, *map(read_input, _HOW_IT_IS_JUDGED)]
    records = scratch / "steps" / digest([identity, commit, run_id, env.raw("GITHUB_RUN_ATTEMPT")])
    # A step's first process claims the number, and hands it to the later ones.
    number = int(
        env.raw("EVALSHIFT_ACTION_VARIANT")
        or variants.claim(records, Path(input_or_default("config")))
    )
    variant = [f"variant {number}"] if number > 1 else []
    return Context(
        event_name=event_name,
        repository=repository,
        api_url=(env.raw("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
        github_token=read_input("github-token"),
        wants_comment=is_true("comment"),
        commit=commit,
        branch=read_input("branch") or _branch(event, env),
        base_branch=read_input("base-branch") or _base_branch(event, env),
        pull_number=pull_number,
        changed_files=pull.count("changed_files"),
        secrets_withheld_from=_secrets_withheld_from(event, env),
        run_number=int(run_id) if run_id.isdecimal() else 0,
        is_rerun=env.raw("GITHUB_RUN_ATTEMPT") not in ("", "1"),
        job_url=f"{server}/{repository}/actions/runs/{run_id}" if server and run_id else "",
        in_matrix=bool(matrix),
        job_label=_job_label(env.raw("GITHUB_JOB"), matrix, variant),
        workload_id=digest(workload),
        mode_id=digest(identity),
        job_id=digest([*identity, *variant])[:8],
        variant_record=records / str(number),
        scratch=scratch,
    )


def _read_event(path: str) -> Fields:
    try:
        return Fields(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError):
        return Fields(None)


def _read_matrix(text: str) -> Fields:
    return Fields(json.loads(text) if text.startswith("{") else None)


def _is_fork(event: Fields) -> bool:
    head = event["pull_request"]["head"]["repo"]
    base = event["pull_request"]["base"]["repo"] or event["repository"]
    names = head.raw("full_name"), base.raw("full_name")
    return names[0] != names[1] if all(names) else bool(head.flag("fork"))


def _branch(event: Fields, env: Fields) -> str:
    pull = event["pull_request"]
    head = pull["head"].raw("ref")
    # A fork's `main` must not be recorded as ours, where it would become the baseline.
    trunks = pull["base"].raw("ref"), event["repository"].raw("default_branch")
    if head and head in trunks and _is_fork(event):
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


def _job_label(job: str, matrix: Fields, variant: list[str]) -> str:
    config, mode = read_input("config"), read_input("fail-on")
    parts = [
        *(str(value) for value in matrix.values.values() if isinstance(value, str | int | float)),
        config if os.path.dirname(config) else "",
        read_input("suite-name") or read_input("suite"),
        "" if mode == "policy" else mode,
        *variant,
    ]
    detail = ", ".join(dict.fromkeys(filter(None, parts)))
    label = f"{job or 'job'} ({detail})" if detail else job or "job"
    return " ".join(redact(label).split())[:80]


def check_checkout(context: Context, config: str) -> None:
    """`pull_request_target` checks out the base by default, and the base would pass."""
    if context.event_name != "pull_request_target":
        return
    command = ["git", "-c", "safe.directory=*", "cat-file", "--batch"]
    try:
        shown = subprocess.run(
            command, input=b"HEAD\n", capture_output=True, cwd=Path(config).parent, check=False
        )
        header = shown.stdout.partition(b"\n\n")[0].decode(errors="replace").splitlines()
    except OSError:
        header = []
    # The head itself, or a merge of it, whose parents a shallow clone still names.
    held = (f"{context.commit} commit ", f"parent {context.commit}")
    if not any(line.startswith(held) for line in header):
        raise Stop(
            "on pull_request_target the checkout does not hold the pull request's head "
            f"({context.commit[:7]}), so the suite would measure other code",
            "Use the pull_request event. If you must keep this one, give actions/checkout "
            "ref: ${{ github.event.pull_request.head.sha }} and trust that code with your secrets.",
        )
