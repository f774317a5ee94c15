"""The CLI's response cache: where it lives in a job, and when it may be replayed."""

import os
import re
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.digest import digest
from evalshift_ci.job.event import Context
from evalshift_ci.job.inputs import Settings
from evalshift_ci.results import Findings

# Variables that decide which server answers. The CLI's own cache key leaves them out.
_ENDPOINT = re.compile(
    r".*(API_BASE|BASE_URL|API_URL|API_VERSION|API_TYPE|ENDPOINT|REGION|LITELLM_PROXY).*"
    r"|(ANTHROPIC|AZURE|CLOUDFLARE|DATABRICKS|FIREWORKS|OLLAMA|OPENAI|SNOWFLAKE|VERTEX(AI)?"
    r"|WATSONX|WML|WX)_(.*_)?(URL|HOST|LOCATION|PROJECT|(ACCOUNT|PROJECT|SPACE)_ID|HEADERS)"
)
_NOT_A_PROVIDER = re.compile(r"(GITHUB_API_URL|(ACTIONS|RUNNER|INPUT|EVALSHIFT|OTEL)_.*)|.*API_KEY")


def _home(context: Context) -> Path:
    return context.scratch / "home"


def response_file(context: Context) -> Path:
    return _home(context) / ".evalshift" / "cache.db"


def _setup(settings: Settings, context: Context) -> str:
    """All that must be the same for a response to be replayed."""
    endpoints = {
        name: value
        for name, value in context.variables.items()
        if _ENDPOINT.fullmatch(name) and not _NOT_A_PROVIDER.fullmatch(name)
    }
    config = Path(settings.config).read_text(encoding="utf-8-sig", errors="replace")
    return digest([config, settings.version, endpoints])


def key_prefix(settings: Settings, context: Context) -> str:
    """Empty when this job must neither restore nor save."""
    if not (settings.cache and context.has_own_cache_scope):
        return ""
    return f"evalshift-responses-v1-{context.job_id}-{_setup(settings, context)}-"


def clear_unless_measured_here(settings: Settings, context: Context) -> None:
    """Keeps only what this job's step before, in another mode, got for the same suites."""
    attempt = context.attempt.run, context.attempt.number, context.commit
    measurement = digest([attempt, context.job_id, _setup(settings, context)])
    note = context.scratch / "measured"
    if not (settings.cache and note.exists() and note.read_text() == measurement):
        shutil.rmtree(_home(context), ignore_errors=True)
    response_file(context).parent.mkdir(parents=True, exist_ok=True)
    note.write_text(measurement)


def private_home(context: Context) -> dict[str, str]:
    """Variables that give the CLI the user's home folder, except for `.evalshift`.

    The cache's place cannot be set, and the real one outlives the job on a self-hosted runner.
    The links keep cloud credentials such as ~/.aws in reach.
    """
    home = _home(context)
    response_file(context).parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError, RuntimeError):
        for entry in Path.home().iterdir():
            with suppress(OSError):
                (home / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
    return {"USERPROFILE" if os.name == "nt" else "HOME": str(home)}


def discard_if_damaged(context: Context) -> None:
    """Opening the file also rolls back a write that a killed CLI left half done."""
    path = response_file(context)
    if not path.exists():
        return
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        if database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",):
            return
    runner.warn("the saved responses are damaged; measuring live")
    path.unlink()


def leave_for_saving(context: Context, suites: Sequence[Findings]) -> None:
    discard_if_damaged(context)
    unjudged = [findings.run for findings in suites if findings.run and findings.problem]
    if run := next((run for run in unjudged if any(calls.failed for calls in run.calls)), None):
        forget_unpaired(context, run.source_model, run.target_model)


def forget_unpaired(context: Context, source_model: str, target_model: str) -> None:
    """Drops each response whose counterpart from the other model is missing.

    After one model was down, the other's replayed timings would be set against live ones.
    """
    with suppress(sqlite3.Error), closing(sqlite3.connect(response_file(context))) as database:
        # A judge can be one of the two models. Its rows have no finish reason.
        calls = "model_id IN (:source, :target) AND finish_reason IS NOT NULL"
        database.execute(
            f"""DELETE FROM cached_calls
                WHERE {calls} AND :source != :target AND (prompt_text, inputs_json) IN (
                    SELECT prompt_text, inputs_json FROM cached_calls WHERE {calls}
                    GROUP BY prompt_text, inputs_json HAVING count(DISTINCT model_id) = 1)""",
            {"source": source_model, "target": target_model},
        )
        database.commit()
