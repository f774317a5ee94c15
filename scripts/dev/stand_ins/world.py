"""The three servers together, and the environment of a job that talks only to them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev import ROOT
from dev.stand_ins import github, hosted
from dev.stand_ins.provider import Provider

HELPER = ROOT / "scripts" / "evalshift_action.py"
PROVIDER_KEY = "sk-loopback-provider-key"

# Whatever would send a call to a real service, or write to a real job's files or cache.
_REAL = re.compile(
    r"(GITHUB|INPUT|RUNNER|ACTIONS|EVALSHIFT|OPENAI|ANTHROPIC|GEMINI|GOOGLE|LITELLM)_.*"
    r"|.*_API_(KEY|BASE)|PYTHONDONTWRITEBYTECODE|XDG_CACHE_HOME"
)


@dataclass(frozen=True)
class World:
    provider: Provider
    hosted: hosted.Hosted
    github: github.GitHub

    def endpoints(self) -> dict[str, str]:
        return {
            "OPENAI_API_BASE": f"{self.provider.url}/v1",
            "OPENAI_API_KEY": PROVIDER_KEY,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "EVALSHIFT_HOST": self.hosted.url,
            "GITHUB_API_URL": self.github.api_url,
            "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
        }

    def pull_request(self) -> dict[str, Any]:
        repository = {"full_name": github.REPOSITORY, "private": True, "default_branch": "main"}
        pull = {
            "number": github.PULL,
            "head": {"sha": self.github.head, "ref": "feature", "repo": repository},
            "base": {"sha": github.BASE, "ref": "main", "repo": repository},
        }
        return {"number": github.PULL, "pull_request": pull, "repository": repository}

    def job_environment(
        self, temporary: Path, inputs: Mapping[str, str], event: object = None
    ) -> dict[str, str]:
        """What a runner would give the helper on a pull request."""
        temporary.mkdir(parents=True, exist_ok=True)
        (temporary / "event.json").write_text(json.dumps(event or self.pull_request()))
        for name in ("outputs", "summary.md"):
            (temporary / name).write_text("")
        given = {
            "token": hosted.TOKEN,
            "host": self.hosted.url,
            "github-token": github.TOKEN,
            "repo-private": "true",
            **inputs,
        }
        return {
            **machine_environment(),
            **self.endpoints(),
            **{f"INPUT_{name.upper().replace('-', '_')}": value for name, value in given.items()},
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(temporary / "event.json"),
            "GITHUB_REPOSITORY": github.REPOSITORY,
            "GITHUB_REF": f"refs/pull/{github.PULL}/merge",
            "GITHUB_SHA": "e" * 40,
            "GITHUB_WORKFLOW": "evals",
            "GITHUB_JOB": "evalshift",
            "GITHUB_RUN_ID": "100",
            "GITHUB_OUTPUT": str(temporary / "outputs"),
            "GITHUB_STEP_SUMMARY": str(temporary / "summary.md"),
            "RUNNER_TEMP": str(temporary),
        }


def machine_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _REAL.fullmatch(name)}


@contextmanager
def open_world() -> Iterator[World]:
    with Provider() as provider, hosted.Hosted() as service, github.GitHub() as api:
        yield World(provider, service, api)


def read_outputs(path: Path) -> dict[str, str]:
    """Parses a GITHUB_OUTPUT file as the runner does."""
    outputs = {}
    lines = iter(path.read_text(encoding="utf-8").split("\n")[:-1])
    for line in lines:
        name, separator, rest = re.split(r"(=|<<)", line, maxsplit=1)
        outputs[name] = rest if separator == "=" else "\n".join(iter(lines.__next__, rest))
    return outputs
