"""The `paths` input: globs in the syntax of GitHub's workflow filters."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from support.results import Stop

_TOKEN = re.compile(r"(?:^|(?<=/))\*\*/|\*+|\\.|\[[^\]]+\]|.")


@dataclass(frozen=True)
class PathFilter:
    rules: tuple[tuple[re.Pattern[str], bool], ...]

    def or_eval_files(self, config: str, suite: str) -> "PathFilter":
        """Adds what always matters: the config, the suites, the workflows and a missing name."""
        config, suite = (Path(os.path.relpath(path or ".")).as_posix() for path in (config, suite))
        folder = re.escape(config.removesuffix(Path(config).name))
        always = [re.escape(config), re.escape(suite), r"\.github/workflows/.*", ""]
        always += [rf"{folder}.*\.jsonl", rf"{folder}(.*/)?\.evalshift/.*"]
        return PathFilter((*self.rules, (re.compile("|".join(always), re.DOTALL), True)))

    def matches(self, path: str) -> bool:
        """The last rule that fits decides."""
        for pattern, included in reversed(self.rules):
            if pattern.fullmatch(path):
                return included
        return False


def parse_filter(text: str) -> PathFilter | None:
    rules = []
    for line in text.splitlines():
        # People paste the list from `on.pull_request.paths`, dashes, quotes and comments included.
        glob = re.sub(r"^\s*-\s+|(^|\s)#.*", "", line).strip().strip("'\"")
        if glob:
            rules.append((_compile(glob.removeprefix("!")), not glob.startswith("!")))
    if rules and not any(included for _, included in rules):
        rules.insert(0, (_compile("**"), True))  # only `!` rules: every other path matches
    return PathFilter(tuple(rules)) if rules else None


def _compile(glob: str) -> re.Pattern[str]:
    if (glob.startswith("[") and "," in glob) or re.search(r"\{.*,.*\}|[*/],|,\s", glob):
        raise Stop(
            f"input 'paths' has several globs on one line: {glob}",
            "Write one glob per line. GitHub's filter syntax has no lists and no {a,b}.",
        )
    tokens = _TOKEN.findall(re.sub(r"^\.?/", "", glob).rstrip("/"))
    expression = "".join(map(_translate, tokens))
    # GitHub matches nothing for a bare folder, which here would skip every pull request.
    if "*" not in glob or glob.endswith("/"):
        expression += "(?:/.*)?"
    try:
        return re.compile(expression, re.DOTALL)
    except re.error as error:
        raise Stop(
            f"input 'paths' has a glob that cannot be read: {glob} ({error.msg})",
            "Escape a literal ?, + or [ with a backslash.",
        ) from None


def _translate(token: str) -> str:
    if token == "**/":
        return "(?:.*/)?"
    if token.startswith("*"):
        return "(?:[^/]*)" if token == "*" else "(?:.*)"
    if token in ("?", "+") or (token.startswith("[") and len(token) > 1):
        return token
    return re.escape(token[-1])
