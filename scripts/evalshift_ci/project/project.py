"""One suite as a commit has it, and what of it the CLI is given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalshift_ci.fields import Fields
from evalshift_ci.project.checks import JUDGE, SCORERS, expected_check, model_of, read_checks
from evalshift_ci.project.config import Config
from evalshift_ci.project.examples import Example, read_examples
from evalshift_ci.project.expectations import CAPTURED, RUBRIC, read_expected
from evalshift_ci.project.files import Mistake, Reader, noting
from evalshift_ci.project.prompts import Prompt, for_cli, read_prompt
from evalshift_ci.results import Suite
from evalshift_ci.scores import Check


@dataclass(frozen=True)
class Project:
    """What could not be read is left out. The pull request must have no `mistakes`."""

    config: Config
    suite: Suite
    prompts: Mapping[str, Prompt]
    examples: Sequence[Example]
    checks: Sequence[Check]
    toolsets: Mapping[str, bytes]
    unread_prompts: Mapping[str, Mistake]
    unread_examples: Sequence[Mistake]
    other_mistakes: Sequence[Mistake]
    has_suite_file: bool

    @property
    def mistakes(self) -> list[Mistake]:
        return [*self.unread_prompts.values(), *self.other_mistakes, *self.unread_examples]

    @property
    def model_prompts(self) -> list[Prompt]:
        return [prompt for prompt in self.prompts.values() if not prompt.command]

    @property
    def runs_commands(self) -> bool:
        has_scorer = any(check.family == SCORERS for check in self.checks)
        return has_scorer or any(prompt.command for prompt in self.prompts.values())

    @property
    def unchecked_key(self) -> str:
        """A key under `expected` that is reference data, where no judge or scorer would read it."""
        if any(check.family in (JUDGE, SCORERS) for check in self.checks):
            return ""
        unjudged = (it for it in self.examples if all(e.key != RUBRIC for e in it.expectations))
        return next((key for it in unjudged for key in it.reference if key != CAPTURED), "")

    def label(self, prompt: str, example: Example) -> str:
        return f"{prompt}/{example.id}" if len(self.prompts) > 1 else example.id

    def names(self) -> Iterator[str]:
        """Its ids, tags, paths and models."""
        config = self.config
        yield from (*config.models, config.values.raw("project"), *config.suites.values)
        yield from (str(config.suite_file(self.suite)), *self.prompts)
        yield from (prompt.source for prompt in self.prompts.values())
        yield from (name for example in self.examples for name in (example.id, *example.tags))
        yield from (name for check in self.checks for name in (check.name, model_of(check)))


def read_project(
    config: Config, suite: Suite, reader: Reader, toolsets: Path, like: Sequence[Example] = ()
) -> Project:
    """`like` are the examples that the prompts are read for if the suite itself cannot be."""
    path, others = config.suite_file(suite), list[Mistake]()
    shared, examples, unread = None, list[Example](), list[Mistake]()
    with noting(others, f"'{config.path}', defaults"):
        read_expected(config.defaults.values.get("expected"))
        shared = config.defaults.values.get("expected")
    with noting(unread):
        examples, unread[:] = read_examples(path, reader, shared)
    names = {name for example in examples or like for name in example.inputs}
    prompts, unread_prompts = {}, {}
    for entry in _entries(config, suite, others):
        try:
            prompts[entry.raw("id")] = read_prompt(entry, config, reader, names)
        except Mistake as mistake:
            unread_prompts[entry.raw("id")] = mistake.at(f"prompt '{entry.raw('id')}'")
    checks = list(read_checks(config, suite, reader, others))
    if keys := {it.key for example in examples for it in example.expectations}:
        with noting(others):
            checks.insert(0, expected_check(config, RUBRIC in keys))
    folders = toolsets, config.folder / ".evalshift", reader.files.real(path).parent
    found = (
        (name, reader.files.read(folder / "toolsets" / name))
        for name in {example.toolset for example in examples} - {""}
        for folder in folders
    )
    sets = {name: content for name, content in found if content}
    is_there = bool(examples) or not (
        unread and unread[0].what.endswith(("missing", "no examples"))
    )
    return Project(
        config, suite, prompts, examples, checks, sets, unread_prompts, unread, others, is_there
    )


def _entries(config: Config, suite: Suite, mistakes: list[Mistake]) -> list[Fields]:
    entries, wired = config.values.objects("prompts"), config.suites[suite.name]
    if "prompts" not in wired:
        return entries
    chosen, known = wired.strings("prompts"), [entry.raw("id") for entry in entries]
    if not chosen or not set(chosen) <= set(known):
        what = f"'{config.path}': suites.{suite.name}.prompts is not a list of the prompts' ids"
        mistakes.append(Mistake(what, f"The prompts are: {', '.join(known)}."))
    return [entry for entry in entries if entry.raw("id") in chosen]


def cli_config(project: Project) -> dict[str, Any]:
    """The config without our keys. All others stay, so that the CLI accepts or refuses each."""
    config = project.config

    def without(owner: Fields, *ours: str) -> dict[str, Any]:
        kept = {key: value for key, value in owner.values.items() if key not in ours}
        if evaluators := owner["evaluators"]:
            kept["evaluators"] = without(evaluators, SCORERS)
        if (judge := config.defaults.raw("judge_model")) and owner.objects(JUDGE):
            kept[JUDGE] = [{"judge_model": judge, **entry.values} for entry in owner.objects(JUDGE)]
        return kept

    values = without(config.values)
    if entries := config.values.objects("prompts"):
        read = project.prompts
        values["prompts"] = [
            read[entry.raw("id")].entry if entry.raw("id") in read else for_cli(entry, "")
            for entry in entries
        ]
    if config.defaults:
        target = {"target_model": config.models[1]} if config.models[1] else {}
        values["defaults"] = without(config.defaults, "expected") | target
    if suites := config.suites:
        values["suites"] = {name: without(suites[name], "prompts") for name in suites.values}
    return values
