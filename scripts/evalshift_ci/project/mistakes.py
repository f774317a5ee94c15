"""Mistakes that span a project's files. The CLI finds them only after it has paid, or never."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import filter as matching

from evalshift_ci.digest import digest
from evalshift_ci.errors import ActionError
from evalshift_ci.project.checks import JUDGE
from evalshift_ci.project.config import DEFAULT_NUMBERS, Config
from evalshift_ci.project.examples import Example, read_examples
from evalshift_ci.project.files import Mistake, Reader
from evalshift_ci.project.project import Project
from evalshift_ci.project.prompts import PROMPT_KEYS, Prompt
from evalshift_ci.redaction import redact
from evalshift_ci.results import Suite
from evalshift_ci.scores import Kind
from evalshift_ci.text import counted, first_few

LISTED_MISTAKES = 10

_DEFAULTS_KEYS = (
    *DEFAULT_NUMBERS,
    *("source_model", "target_model", "judge_model", "insights_model", "cache", "expected"),
)
_JUDGE_KEYS = ("criterion_name", "criterion_prompt", "judge_model", "applies_to", "blocking")


def as_error(mistakes: Sequence[Mistake]) -> ActionError:
    first, *others = {mistake.what: mistake for mistake in mistakes}.values()
    lines = [f"Also, {other.what}. {other.fix}" for other in others[: LISTED_MISTAKES - 1]]
    if rest := len(others) - len(lines):
        lines.append(f"And {rest:,} more.")
    return ActionError(redact(first.what), redact("\n".join([first.fix, *lines])))


def in_requests(project: Project) -> Iterator[Mistake]:
    if project.model_prompts and not project.config.models[0]:
        what = f"'{project.config.path}' names no model"
        yield Mistake(what, "Set defaults.source_model, as in openai/gpt-4o-mini.")
    for example in project.examples:
        if example.toolset and example.toolset not in project.toolsets:
            fix = "Commit .evalshift/toolsets/, at the root or beside the config."
            yield Mistake(f"{example.place}: its toolset is missing", fix)
    for prompt in project.prompts.values():
        yield from _in_filling(prompt, project.examples)


def _in_filling(prompt: Prompt, examples: Sequence[Example]) -> Iterator[Mistake]:
    requests, unfilled = set[str](), defaultdict[tuple[str, str], list[Example]](list)
    at_least = ""
    for example in examples:
        # A text that is over the limit is slow to fill in, and its refusal has to be quick.
        if sum(map(len, unfilled.values())) == LISTED_MISTAKES:
            at_least = "at least "
            break
        try:
            filled = prompt.fill(example.inputs)
        except Mistake as mistake:
            unfilled[mistake.what, mistake.fix].append(example)
        else:
            if len(requests) < 2:
                requests.add(digest([filled, example.history]))
    for (what, fix), (first, *others) in unfilled.items():
        also = f" and {at_least}{counted(len(others), 'more example')}" if others else ""
        yield Mistake(what, fix).at(f"{first.place}{also}, prompt '{prompt.id}'")
    is_one_request = len(requests) == 1 and not (unfilled or prompt.command)
    if is_one_request and any(example.inputs != examples[0].inputs for example in examples):
        names = dict.fromkeys(f"{{{name}}}" for example in examples for name in example.inputs)
        yield Mistake(
            f"prompt '{prompt.id}' would send one and the same request for every example, "
            "as it uses none of the inputs that differ",
            f"Put a placeholder in it. The examples have {first_few(list(names), 10)}.",
        )


def in_checks(project: Project, needs_pass_rate: bool) -> Iterator[Mistake]:
    if not (project.checks or project.mistakes):
        yield Mistake(
            "no evaluators are configured for this suite and no example has an expectation, so "
            "nothing would be scored",
            "Give the examples expected: {equals: ...} or another of its keys, or add evaluators:. "
            "A suite with evaluators of its own must be selected with 'suite-name'.",
        )
    prompts = [entry.raw("id") for entry in project.config.values.objects("prompts")]
    for check in project.checks:
        for glob in (glob for glob in check.scope or [""] if not matching(prompts, glob)):
            yield Mistake(
                f"applies_to of {check.name} has '{glob}', which matches no prompt",
                f"Correct or remove it. The prompts are: {', '.join(prompts)}.",
            )
    has_pass_rate = any(c.blocking and c.kind is Kind.PASS_FAIL for c in project.checks)
    if needs_pass_rate and project.checks and not has_pass_rate:
        yield Mistake(
            "'min-pass-rate' is set, but no blocking check of this suite has a pass rate",
            "Give the examples an expected answer, or leave the input out.",
        )


def unknown_keys(config: Config) -> Iterator[Mistake]:
    """The action makes the calls itself, so it would ignore a setting that a later CLI accepts."""
    owners = [config.values, *(config.suites[name] for name in config.suites.values)]
    judges = [judge for owner in owners for judge in owner["evaluators"].objects(JUDGE)]
    for section, entries, known in (
        ("prompts", config.values.objects("prompts"), PROMPT_KEYS),
        ("defaults", [config.defaults], _DEFAULTS_KEYS),
        (JUDGE, judges, _JUDGE_KEYS),
    ):
        for key in (key for entry in entries for key in entry.values if key not in known):
            yield Mistake(
                f"'{config.path}': the action would ignore the key '{key}' under {section}",
                "Remove it, or use a newer release of the action.",
            )


def in_slices(project: Project, reader: Reader) -> Iterator[Mistake]:
    """A limit on a slice that no suite has would be off without a word."""
    config, tags = project.config, {tag for example in project.examples for tag in example.tags}
    if tags.issuperset(config.slice_limits.values) or project.unread_examples:
        return
    others = {config.suite_file(Suite(name)) for name in config.suites.values}
    if not project.suite.name:  # Other jobs may run the files beside it.
        own = config.suite_file(project.suite)
        others.update(own.parent.glob(f"*{own.suffix}"))
    for path in others:
        with suppress(Mistake):
            tags.update(tag for e in read_examples(path, reader, None)[0] for tag in e.tags)
    for name in (name for name in config.slice_limits.values if name not in tags):
        by_lower_case = {tag.lower(): tag for tag in tags}
        near = difflib.get_close_matches(name.lower(), by_lower_case, 1)
        hint = f"; the nearest tag is '{by_lower_case[near[0]]}'" if near else ""
        yield Mistake(
            f"migration_policy.slices limits '{name}', but no example has that tag{hint}",
            "Spell the slice as the tag is spelled, tag some examples, or delete the limit.",
        )
