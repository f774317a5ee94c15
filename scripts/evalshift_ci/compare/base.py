"""Finds the commit that a pull request is compared with, and a way to read it."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from evalshift_ci.compare.commits import ApiFiles, GitFiles
from evalshift_ci.errors import Incomplete, Stop
from evalshift_ci.job.event import LOCAL, Context
from evalshift_ci.job.git import Git, GitError
from evalshift_ci.redaction import redact
from evalshift_ci.remote.github import github_api, repo
from evalshift_ci.remote.transport import REQUEST_SECONDS, Api, RequestError

_USUAL_BRANCHES = ("main", "master", "trunk", "develop")
_NAME_THE_BASE = "Name one with --base, fetch it, or use --compare-base false."


@dataclass(frozen=True)
class Base:
    """Without `files`, `why_not` gives the reason."""

    commit: str
    files: GitFiles | ApiFiles | None = field(default=None, repr=False)
    why_not: str = ""


def find_checkout(config: str, context: Context) -> Git | None:
    """The repository that holds the config, or that holds its submodule."""
    git = Git(Path(config).parent, context.variables)
    if not (root := git.root()):
        return None
    while not Path.cwd().resolve().is_relative_to(root.resolve()):
        outer = replace(git, folder=root).answer("rev-parse", "--show-superproject-working-tree")
        if not outer:
            break
        root = Path(outer)
    # A workspace may have no git of its own, on a runner that lives in a repository.
    is_around = context.event_name != LOCAL and root.resolve() in Path.cwd().resolve().parents
    return None if is_around else replace(git, folder=root)


def find_base(git: Git | None, context: Context, folder: Path) -> Base:
    """The commit that the checkout was merged onto, or else the fork point."""
    if context.event_name == LOCAL:
        return _local_base(git, context.base_commit, folder)
    commits = context.commit, context.variables.get("GITHUB_SHA", "")
    if git and not (git.folder.samefile(".") or any(map(git.commit, commits))):
        return Base("", why_not="the config is in another repository than the pull request's")
    github = github_api(context, REQUEST_SECONDS)
    try:
        commit = _base_commit(context, git, github)
        return Base(commit, _open_commit(commit, git, context, folder))
    except (GitError, RequestError) as error:
        raise not_fetched(error) from None


def _open_commit(
    commit: str, git: Git | None, context: Context, folder: Path
) -> GitFiles | ApiFiles:
    """With git where it can fetch, and otherwise through the API."""
    github = github_api(context, math.inf)
    if git:
        tokens = {context.variables.get("GITHUB_SERVER_URL", ""): context.github_token}
        try:
            return GitFiles(git, commit, folder, tokens)
        except GitError:
            if not github:
                raise
    if not github:
        raise RequestError("there is no git checkout, and no github-token to ask with")
    return ApiFiles(github, repo(context), commit, git.folder if git else Path())


def not_fetched(error: Exception) -> Incomplete:
    fix = "Give the job contents: read and a github-token. To gate without the base, set "
    cause = "the base could not be fetched"
    return Incomplete(cause, f"{fix}compare-base: false.", redact(str(error)), repeats=True)


def _base_commit(context: Context, git: Git | None, github: Api | None) -> str:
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
        compared = github.get(f"{repo(context)}/compare/{span}?per_page=1")
        found = compared["merge_base_commit"].raw("sha")
    if not re.fullmatch(r"[0-9a-f]{40,64}", found):
        raise RequestError("the reply names no base commit")
    return found


def _local_base(git: Git | None, name: str, folder: Path) -> Base:
    """Where the working tree left the branch or commit that the user named."""
    if not git:
        raise Stop("this folder is not in a git repository", "Use --compare-base false.")
    name = name or _default_branch(git)
    # A branch here may be behind the one that it was pulled from. On the branch itself, what has
    # not been pushed is the change.
    pulled = "" if re.search(r"^HEAD$|[~^@]", name) else git.commit(f"origin/{name}")
    is_current = git.answer("branch", "--show-current") == name
    tips = list(filter(None, [pulled, "" if pulled and is_current else git.commit(name)]))
    if not (commit := tips and git.answer("merge-base", "HEAD", *tips)):
        raise Stop(f"'{name}' is no branch or commit that this one comes from", _NAME_THE_BASE)
    try:
        return Base(commit, GitFiles(git, commit, folder, {}))
    except GitError as error:
        raise Stop("the base could not be read", _NAME_THE_BASE, redact(str(error))) from None


def _default_branch(git: Git) -> str:
    """The one that the remote names. Failing that, one with a usual name, or the only one."""
    if named := git.answer(
        "for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD"
    ):
        return named
    branches = {
        *git.answer("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split(),
        *git.answer("for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin").split(),
    }
    if usual := [name for name in _USUAL_BRANCHES if name in branches]:
        return usual[0]
    if len(branches) != 1:
        raise Stop("git does not say which branch is the default", _NAME_THE_BASE)
    return branches.pop()
