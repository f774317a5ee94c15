"""The CLI's response cache: where it lives in a job, and when it may be replayed."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from support import runner
from support.context import Context, digest
from support.inputs import Settings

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


def key_prefix(settings: Settings, context: Context) -> str:
    """Empty when this job must neither replay nor save."""
    # Under any other ref, such as pull_request_target's, every fork could read the entry.
    own_scope = os.environ.get("GITHUB_REF", "").startswith("refs/pull/")
    on_pull_request = context.pull_number and context.event_name != "pull_request_target"
    if not (settings.cache and on_pull_request and own_scope):
        return ""
    endpoints = {
        name: value
        for name, value in os.environ.items()
        if _ENDPOINT.fullmatch(name) and not _NOT_A_PROVIDER.fullmatch(name)
    }
    config = Path(settings.config).read_text(encoding="utf-8-sig", errors="replace")
    setup = digest([config, settings.version, endpoints])
    return f"evalshift-responses-v1-pr{context.pull_number}-{context.workload_id}-{setup}-"


def start_empty(context: Context) -> None:
    """An earlier step's responses may have been made under another setup."""
    shutil.rmtree(_home(context), ignore_errors=True)
    response_file(context).parent.mkdir(parents=True, exist_ok=True)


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
