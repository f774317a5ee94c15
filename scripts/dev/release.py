"""Releases the version in pyproject.toml: its tag, the moving `v0` tag, a GitHub release.

Usage: python3 scripts/dev release, in a full clone, with GITHUB_TOKEN and GITHUB_REPOSITORY set.

The GitHub release comes last and marks a version as done, so a new run finishes a broken one.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.errors import ActionError
from evalshift_ci.redaction import redact
from evalshift_ci.remote.github import failure
from evalshift_ci.remote.transport import GITHUB_HEADERS, Api, RequestError

MOVING_TAG = "v0"
TAGGER = (
    "user.name=github-actions[bot]",
    "user.email=41898282+github-actions[bot]@users.noreply.github.com",
)

_RELEASE_TAG = re.compile(r"v0\.(0|[1-9]\d*)\.(0|[1-9]\d*)", re.ASCII)


def git(*arguments: str) -> str:
    command = ["git", *(part for setting in TAGGER for part in ("-c", setting)), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise ActionError(
            f"git {' '.join(arguments)} failed",
            "Check that the job has 'contents: write' and may push tags, then re-run it.",
            redact(done.stderr.strip()),
        )
    return done.stdout


def wanted_tag() -> str:
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    tag = f"v{project['version']}"
    if not _RELEASE_TAG.fullmatch(tag):
        raise ActionError(
            f"the version in pyproject.toml is {project['version']}, and only 0.MINOR.PATCH "
            f"may go out to the users of @{MOVING_TAG}",
            "Correct it. A new major version needs its own moving tag in scripts/dev/release.py.",
        )
    return tag


def repository_api() -> Api:
    token, repository = os.environ.get("GITHUB_TOKEN"), os.environ.get("GITHUB_REPOSITORY")
    if not (token and repository):
        raise ActionError(
            "GITHUB_TOKEN or GITHUB_REPOSITORY is not set",
            "To release, merge a new version to main; release.yml runs this script.",
        )
    base = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
    return Api(f"{base}/repos/{repository}", token, GITHUB_HEADERS)


def published_tags() -> set[str]:
    names = re.findall(r"refs/tags/(\S+)", git("ls-remote", "--tags", "--refs", "origin"))
    return set(filter(_RELEASE_TAG.fullmatch, names))


def is_released(github: Api, tag: str) -> bool:
    try:
        return bool(github.get(f"/releases/tags/{tag}"))
    except RequestError as error:
        if error.status == 404:
            return False
        raise


def create_release(github: Api, tag: str, previous: list[str], is_newest: bool) -> None:
    # Left to itself, GitHub might start the notes at the moving tag.
    since = {"previous_tag_name": previous[-1]} if previous else {}
    notes = github.send("POST", "/releases/generate-notes", {"tag_name": tag, **since})
    release = {"tag_name": tag, "name": tag, "body": notes.raw("body")}
    github.send("POST", "/releases", release | {"make_latest": str(is_newest).lower()}, once=True)


def release() -> None:
    tag, github, published = wanted_tag(), repository_api(), published_tags()
    ref = f"refs/tags/{tag}"
    if tag not in published:
        git("tag", "--force", "--annotate", "--message", tag, tag, "HEAD")
        git("push", "origin", ref)
    elif is_released(github, tag):
        runner.log(f"{tag} is released already.")
        return
    else:
        git("fetch", "--force", "origin", f"{ref}:{ref}")
    in_order = sorted({tag, *published}, key=lambda name: [int(n) for n in name[1:].split(".")])
    is_newest = tag == in_order[-1]
    if is_newest:  # re-running an old job must not take users back
        git("push", "--force", "origin", f"{ref}^{{commit}}:refs/tags/{MOVING_TAG}")
    create_release(github, tag, in_order[: in_order.index(tag)], is_newest)
    runner.log(f"Released {tag}.")


def main() -> int:
    try:
        release()
    except ActionError as error:
        runner.annotate("error", error.explanation)
        return 1
    except RequestError as error:
        reason = failure(error, "contents")
        runner.annotate("error", f"the GitHub release failed: {reason}\nRe-run the job to finish.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(__doc__ if sys.argv[1:] else main())
