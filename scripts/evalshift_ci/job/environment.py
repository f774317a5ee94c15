"""The environments of the programs that a job starts: the CLI, and the team's commands."""

import re
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.job.event import Context
from evalshift_ci.job.inputs import Settings

# These are the inputs, our credentials, the runner's command files, and switches for colour.
_WITHHELD = re.compile(
    r"INPUT_.*|EVALSHIFT_(TOKEN|HOST|ACTION_.*)|(GITHUB|GH)_(ENTERPRISE_)?TOKEN"
    r"|ACTIONS_(RUNTIME|ID_TOKEN_REQUEST)_TOKEN|GITHUB_(OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)"
    r"|FORCE_COLOR|TTY_COMPATIBLE"
)
# launch.sh points LD_LIBRARY_PATH at the action's Python, and keeps the job's own value here.
_JOBS_LIBRARIES = "EVALSHIFT_ACTION_JOB_LIBRARIES"


def _without_ours(context: Context, hosted_token: str) -> dict[str, str]:
    """A token is withheld under any name, unless GitHub's is given as a provider's API key."""
    environment = {}
    for name, value in context.variables.items():
        is_key = name.endswith("API_KEY")
        tokens = [hosted_token] if is_key else [hosted_token, context.github_token]
        if not _WITHHELD.fullmatch(name) and value.strip() not in filter(None, tokens):
            environment[name] = value.strip() if is_key else value
    return environment


def for_cli(settings: Settings, context: Context, work: Path) -> dict[str, str]:
    environment = _without_ours(context, settings.token)
    for name in (name for name, value in environment.items() if value != context.variables[name]):
        runner.warn(f"{name} has a line break or a space around it, which is left out")
    environment |= {
        "COLUMNS": "512",  # The CLI then prints the run's URL on one line.
        "EVALSHIFT_DIR": str(work),  # Both sides' toolsets are copied there.
        "EVALSHIFT_CREDENTIALS_PATH": str(work / "no-credentials"),
        "LITELLM_MODE": "PRODUCTION",  # Otherwise litellm reads a .env above its own folder.
    }
    # NumPy's idle worker threads spin while the CLI starts, and its arrays are tiny.
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    if settings.hosted:
        environment |= {"EVALSHIFT_HOST": settings.host, "EVALSHIFT_TOKEN": settings.token}
    if context.branch:
        environment["GITHUB_HEAD_REF"] = context.branch
    if context.event_name == "pull_request_target" or not context.gates_a_merge:
        environment["GITHUB_SHA"] = context.commit
    return environment


def for_commands(context: Context, token: str) -> dict[str, str]:
    environment = _without_ours(context, token)
    if _JOBS_LIBRARIES in context.variables:
        environment.pop("LD_LIBRARY_PATH", None)
        if libraries := context.variables[_JOBS_LIBRARIES]:
            environment["LD_LIBRARY_PATH"] = libraries
    # The workspace is to be left as it was found, and the answer is to be UTF-8 on Windows too.
    return environment | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8"}
