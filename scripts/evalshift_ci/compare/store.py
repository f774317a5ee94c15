"""The stored answers and verdicts of a pull request, and when they may be replayed."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from evalshift_ci.compare.memo import Memo
from evalshift_ci.digest import digest
from evalshift_ci.fields import Fields
from evalshift_ci.job.event import Context
from evalshift_ci.redaction import holds_secret
from evalshift_ci.remote.transport import is_on_runner, origin

# Variables that decide which server answers.
_ENDPOINT = re.compile(
    r".*(API_BASE|BASE_URL|API_URL|API_VERSION|API_TYPE|ENDPOINT|REGION|LITELLM_PROXY).*"
    r"|(ANTHROPIC|AZURE|CLOUDFLARE|DATABRICKS|FIREWORKS|OLLAMA|OPENAI|SNOWFLAKE|VERTEX(AI)?"
    r"|WATSONX|WML|WX)_(.*_)?(URL|HOST|LOCATION|PROJECT|(ACCOUNT|PROJECT|SPACE)_ID|HEADERS)"
)
_NOT_A_PROVIDER = re.compile(r"(GITHUB_API_URL|(ACTIONS|RUNNER|INPUT|EVALSHIFT|OTEL)_.*)|.*API_KEY")
_BY_BARE_NAME = ("OPENAI", "ANTHROPIC", "GEMINI", "DEEPSEEK")
_VARIABLE_PREFIXES = {"BEDROCK": "AWS", "SAGEMAKER": "AWS", "CUSTOM": "OPENAI", "TEXT": "OPENAI"}
_LOCAL_BY_DEFAULT = ("OLLAMA", "LM", "LLAMAFILE", "LEMONADE", "DOCKER")
_FORMAT = 3
_CUT_OFF = b'"finish_reason": "length"'


def _endpoints(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if _ENDPOINT.fullmatch(name) and not _NOT_A_PROVIDER.fullmatch(name)
    }


def is_served_here(models: Iterable[str], variables: Mapping[str, str]) -> bool:
    """Whether a model's endpoint is on the runner, where it may be the pull request's program."""
    endpoints = _endpoints(variables)
    for model in models:
        word = re.split(r"[^A-Z]", model.upper())[0]
        prefixes = (_VARIABLE_PREFIXES.get(word, word),) if "/" in model else _BY_BARE_NAME
        urls = (origin(url.strip()) for name, url in endpoints.items() if name.startswith(prefixes))
        hosts = [url[1] for url in urls if url]
        if any(map(is_on_runner, hosts)) or (not hosts and word in _LOCAL_BY_DEFAULT):
            return True
    return False


def folder(context: Context) -> Path:
    return context.scratch / "responses" / context.job_id


def key_prefix(context: Context) -> str:
    return f"evalshift-responses-v{_FORMAT}-{context.job_id}-"


class Store:
    """Holds what an earlier push or step was told, unless this job has to measure live."""

    def __init__(self, context: Context, version: str, replays: bool, unkept: Path) -> None:
        """A job that replays nothing writes to `unkept`, and leaves what is stored alone."""
        self.setup = digest([_FORMAT, version, _endpoints(context.variables)])
        self._replays, self._folder = replays, folder(context) if replays else unkept
        self._attempt = digest([context.attempt.run, context.attempt.number, context.commit])
        self._last = Fields(None)
        with suppress(OSError, ValueError):
            self._last = Fields(json.loads((self._folder / "last.json").read_bytes()))
        was_judged = self._last.flag("judged") is not False
        # A re-run is how a user asks for new answers, unless the last run reached no verdict.
        carries_over = context.keeps_responses and (context.attempt.number == 1 or not was_judged)
        if not (carries_over or self._last.raw("attempt") == self._attempt):
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.answers = Memo(self._folder / "answers")
        self.answers.rewrite(without=None if was_judged else _CUT_OFF)
        self._size = len(self.answers)
        self.mark(judged=False)

    def keep(self, key: str, answer: object) -> None:
        if not holds_secret(json.dumps(answer)):
            self.answers.put(key, answer)

    def mark(self, judged: bool) -> None:
        self._judged = judged
        with suppress(OSError):
            note = json.dumps({"attempt": self._attempt, "judged": judged})
            (self._folder / "last.json").write_text(note, encoding="utf-8")

    @property
    def has_news(self) -> bool:
        is_new = len(self.answers) != self._size or self._last.flag("judged") is not self._judged
        return self._replays and len(self.answers) > 0 and is_new
