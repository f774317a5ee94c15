"""The `paths` input: globs in the syntax of GitHub's workflow filters."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci.errors import Stop

_TOKEN = re.compile(r"(?:^|(?<=/))\*\*/|\*+|\\.|\[[^\]]+\]|.")
_WORD = re.compile(r"(?<![\w./@+-])[\w./@+-]+\.\w+")
_COMMAND = re.compile(r"\bcommand[\"']?\s*:")
_CONFIG_CHARACTERS = 10 << 20
_AUTO = re.compile("")  # It adds nothing to what always matters.


@dataclass(frozen=True)
class PathFilter:
    rules: tuple[tuple[re.Pattern[str], bool], ...]
    config_text: str = ""

    def or_eval_files(self, config: str, suite: str) -> PathFilter | None:
        """Adds what always matters: the config, what it names, the suites and the workflows.

        A command can read any file, so with one every file counts unless a glob says which.
        None if the config is in a nested checkout or a submodule, whose paths are not GitHub's.
        """
        real_config = Path(os.path.relpath(os.path.realpath(config)))
        if any((folder / ".git").exists() for folder in real_config.parents[:-1]):
            return None
        with open(config, encoding="utf-8", errors="replace") as file:
            text = file.read(_CONFIG_CHARACTERS)
        rules = self.rules
        has_globs = any(rule is not _AUTO and is_in for rule, is_in in rules)
        if _COMMAND.search(text) and not has_globs:
            rules = (_compile("**"), True), *rules
        return PathFilter((*rules, (_eval_files(config, real_config, text, suite), True)), text)

    def matches(self, path: str) -> bool:
        """The last rule that fits decides, unless the config has the file's name in it."""
        if self.config_text and _names(self.config_text, path.rpartition("/")[2]):
            return True
        for pattern, included in reversed(self.rules):
            if pattern.fullmatch(path):
                return included
        return False


def _eval_files(config: str, real_config: Path, text: str, suite: str) -> re.Pattern[str]:
    named = {os.path.join(real_config.parent, word) for word in _WORD.findall(text)}
    files = [config, *filter(None, [suite]), *filter(os.path.isfile, named)]
    # A named file may be a link, or lie behind one, or in a submodule.
    spellings = (spell(file) for file in files for spell in (os.path.abspath, os.path.realpath))
    paths = {Path(os.path.relpath(spelling)) for spelling in spellings}
    paths |= {folder for path in paths for folder in path.parents[:-1]}
    always = [re.escape(path.as_posix()) for path in paths]
    for path in (Path(os.path.relpath(config)), real_config):
        folder = re.escape(path.as_posix().removesuffix(path.name))
        always += [rf"{folder}.*\.jsonl", rf"{folder}(.*/)?(\.evalshift|toolsets)/.*"]
    # The last is for a file that GitHub lists without a name.
    always += [r"\.evalshift/toolsets/.*", r"\.github/workflows/.*", ""]
    return re.compile("|".join(always), re.DOTALL)


def _names(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def parse_filter(text: str) -> PathFilter | None:
    rules = []
    for line in text.splitlines():
        # People paste the list from `on.pull_request.paths`, dashes, quotes and comments included.
        glob = re.sub(r"^\s*-\s+|(^|\s)#.*", "", line).strip().strip("'\"")
        if glob.startswith("!"):
            rules.append((_compile(glob[1:]), False))
        elif glob.lower() == "auto":
            rules.append((_AUTO, True))
        elif glob:
            # A space or comma may be part of a name or stand between globs. Either reading runs.
            readings = {glob, *re.split(r"(?<!\\)[\s,]+(?![^\[]*\])", glob)} - {""}
            rules += [(_compile(reading.strip("'\"")), True) for reading in sorted(readings)]
    if rules and not any(included for _, included in rules):
        rules.insert(0, (_compile("**"), True))  # only `!` rules: every other path matches
    return PathFilter(tuple(rules)) if rules else None


def _compile(glob: str) -> re.Pattern[str]:
    if (glob.startswith("[") and "," in glob) or re.search(r"\{.*,.*\}", glob):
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
