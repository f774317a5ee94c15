"""Words for what a pull request changes: in what is sent, and in the suite that judges it."""

import difflib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps

from evalshift_ci.compare.pairing import Side
from evalshift_ci.fields import Fields
from evalshift_ci.project.checks import EXPECTED, model_of
from evalshift_ci.project.config import DEFAULT_LIMITS, Config
from evalshift_ci.project.examples import TOOL_EXPECTATIONS, Example
from evalshift_ci.project.project import Project
from evalshift_ci.redaction import redact
from evalshift_ci.scores import Check, Note
from evalshift_ci.text import counted, first_few

_SENT = {
    "history": "history",
    "tools": "tools",
    "toolset_ref": "tools",
    "tool_result_fixtures": "tool results",
}
_PRIVATE_SETTINGS = ("criterion_prompt", "rules", "schema")

Matches = Mapping[Example, Example]  # the base's example for each of the pull request's


def _listed[**Arguments](
    notes: Callable[Arguments, Iterator[Note]],
) -> Callable[Arguments, tuple[Note, ...]]:
    """Makes a generator give each of its notes once, without the job's secrets."""

    @wraps(notes)
    def listed(*arguments: Arguments.args, **options: Arguments.kwargs) -> tuple[Note, ...]:
        found = dict.fromkeys(notes(*arguments, **options))
        return tuple(Note(redact(note.text), redact(note.quoted)) for note in found)

    return listed


def _json(value: object) -> str:
    return "none" if value is None else json.dumps(value, ensure_ascii=False)


def _examples(examples: Sequence[Example]) -> str:
    return f"{counted(len(examples), 'example')} ({first_few([it.id for it in examples])})"


@_listed
def sent_changes(
    base: Side, head: Side, prompts: Mapping[str, str], matches: Matches
) -> Iterator[Note]:
    for name, old_name in prompts.items():
        old, new = base.project.prompts.get(old_name), head.project.prompts[name]
        if old and old.text != new.text:
            diff = difflib.unified_diff(old.text.splitlines(), new.text.splitlines(), n=0)
            lines = [line for line in list(diff)[2:] if not line.startswith("@@")]
            yield Note(f"prompt '{name}'", "\n".join(f"{line[0]} {line[1:]}" for line in lines))
        if old and not (old.command or new.command):
            was, now = ({"max_tokens": p.max_tokens, **p.parameters} for p in (old, new))
            for key in (key for key in was | now if was.get(key) != now.get(key)):
                is_short = isinstance(was.get(key) or now.get(key), int | float) or "effort" in key
                values = f", {_json(was.get(key))} → {_json(now.get(key))}" if is_short else ""
                yield Note(f"{key} of '{name}'{values}")
            both = zip(base.models, head.models, strict=True)
            yield from (Note(f"model {was} → {now}") for was, now in both if was != now)
    counts = Counter[str]()
    for new_example, old_example in matches.items():
        counts.update(sorted(set(_row_changes(old_example, new_example, head))))
    yield from (Note(f"{what} of {counted(n, 'example')}") for what, n in counts.most_common(5))


def _row_changes(old: Example, new: Example, head: Side) -> Iterator[str]:
    if old.inputs != new.inputs:
        yield "inputs"
    yield from (
        _SENT[key] for key in _SENT if (old.row.get(key) or None) != (new.row.get(key) or None)
    )
    was, now = (Fields(example.row)["generation_config"] for example in (old, new))
    unsent = {**head.unsent_settings(old), **head.unsent_settings(new)}
    for key in (key for key in {**was.values, **now.values} if key not in unsent):
        if key == "temperature" and was.number(key) != now.number(key):
            yield f"temperature ({was.number(key) or 0:g} → {now.number(key) or 0:g})"
        elif was.values.get(key) != now.values.get(key):
            yield key


@_listed
def untested(
    base: Side, head: Side, prompts: Mapping[str, str], matches: Matches
) -> Iterator[Note]:
    """Edits that look as if they reach the model, and do not."""
    for new, old in matches.items():
        was, now = head.unsent_settings(old), head.unsent_settings(new)
        for key in (key for key in was | now if was.get(key) != now.get(key)):
            yield Note(f"{key} in generation_config is never sent (the prompt's parameters are)")
    for name, old_name in prompts.items():
        before, after = base.project.prompts.get(old_name), head.project.prompts[name]
        was, now = dict(before.unsent if before else after.unsent), dict(after.unsent)
        if keys := [key for key in was | now if was.get(key) != now.get(key)]:
            yield Note(
                f"only the messages of {after.source.strip()} are sent, not {first_few(keys)}"
            )


@_listed
def left_out(base: Project, unasked: Mapping[str, int]) -> Iterator[Note]:
    """Why the base cannot answer. `unasked` counts the answers that each cause has cost."""
    if base.has_suite_file and base.unread_examples:
        yield Note(f"in the base, {first_few([it.what for it in base.unread_examples], 1)}")
    yield from (Note(f"{why} ({counted(count, 'answer')})") for why, count in unasked.items())


@_listed
def additions(
    base: Project, head: Project, prompts: Mapping[str, str], added: Sequence[Example]
) -> Iterator[Note]:
    yield from (Note(f"prompt '{name}' is new") for name in head.prompts if name not in prompts)
    if not base.has_suite_file:
        yield Note("the suite is new")
    elif added and base.examples:
        yield Note(f"{_examples(added)} added")


@_listed
def suite_edits(
    base: Project, head: Project, prompts: Mapping[str, str], matches: Matches
) -> Iterator[Note]:
    """Each edit by which a pull request could pass with worse answers."""
    kept = set(matches.values())
    if deleted := [example for example in base.examples if example not in kept]:
        yield Note(f"{_examples(deleted)} deleted, of {len(base.examples)}")
    yield from _edited_expectations(matches)
    for tag in base.config.slice_limits.values:
        if untagged := [new for new, old in matches.items() if tag in {*old.tags} - {*new.tags}]:
            yield Note(f"{_examples(untagged)} taken out of the {tag} slice")
    yield from (Note(f"prompt '{it}' removed") for it in base.prompts if it not in prompts.values())
    for name in base.config.suites.values:
        if name not in head.config.suites and name != base.suite.name:
            yield Note(f"suite '{name}' removed")
    yield from _check_changes(base.checks, head.checks)
    yield from _loosened_limits(base.config, head.config)


def _edited_expectations(matches: Matches) -> Iterator[Note]:
    """A new expectation of an answer is only stricter. A new one of tools can replace another."""
    edited = [
        new
        for new, old in matches.items()
        if not {*old.expectations} <= {*new.expectations}
        or any(new.reference.get(key) != value for key, value in old.reference.items())
    ]
    for first in edited[:1]:
        was, now = (
            "; ".join([*map(str, it.expectations), *[_json(it.reference)] * bool(it.reference)])
            for it in (matches[first], first)
        )
        yield Note(
            f"expected edited in {_examples(edited)}", f"{first.id}: {was} → {now or 'none'}"
        )
    for key in TOOL_EXPECTATIONS:
        edited = [e for e in matches if e.tool_expectation(key) != matches[e].tool_expectation(key)]
        for first in edited[:1]:
            values = f"{_json(matches[first].row.get(key))} → {_json(first.row.get(key))}"
            yield Note(f"{key} edited in {_examples(edited)}", f"{first.id}: {values}")


def _measures(check: Check) -> dict[str, object]:
    """What it measures, wherever its schema is kept."""
    return {k: v for k, v in check.settings.items() if k not in ("blocking", "schema_path")}


def _files(check: Check) -> Mapping[str, object]:
    return Fields(check.settings)["files"].values


def _with_files(check: Check, paths: Collection[str]) -> Check:
    """A file that the base lacks, such as a program that the job installed, is no edit."""
    files = {path: content for path, content in _files(check).items() if path in paths}
    return replace(check, settings={**check.settings, "files": files})


def _check_changes(before: Sequence[Check], after: Sequence[Check]) -> Iterator[Note]:
    known, files = list(map(_measures, before)), {p for it in before for p in _files(it)}
    after = [_with_files(check, files) if _files(check) else check for check in after]
    judges = [model_of(check) for check in (*before, *after) if check.family == EXPECTED]
    if all(judges) and len(set(judges)) > 1:
        yield Note(f"the judge of the rubrics changed, {' → '.join(judges)}")
    for old in (check for check in before if check.blocking and check.family != EXPECTED):
        if same := [new for new in after if _measures(new) == _measures(old)]:
            if not any(new.blocking for new in same):
                yield Note(f"the check '{old.title}' no longer blocks")
            continue
        stem = old.name.partition("#")[0]
        alike = (new for new in after if new.name.partition("#")[0] == stem)
        if not (new := next((it for it in alike if _measures(it) not in known), None)):
            yield Note(f"the check '{old.title}' removed")
            continue
        was, now = (_measures(check) | {"blocking": check.blocking} for check in (old, new))
        for key in (key for key in was | now if was.get(key) != now.get(key)):
            values = f"{_json(was.get(key))} → {_json(now.get(key))}"
            named = f"the check '{old.title}'"
            if key == "files":
                yield Note(f"{named}: a file that its command names is edited")
            elif key in _PRIVATE_SETTINGS:
                yield Note(f"{named}: {key} edited", values)
            else:
                yield Note(f"{named}: {key} {values}")


def _loosened_limits(base: Config, head: Config) -> Iterator[Note]:
    if base.has_policy and not head.has_policy:
        yield Note("migration_policy removed")
    was_strict, is_strict = (it.policy.flag("fail_on_dropped_params") for it in (base, head))
    if was_strict and not is_strict:
        yield Note("fail_on_dropped_params true → false")
    for tag in ("", *base.slice_limits.values):
        if tag and tag not in head.slice_limits:
            yield Note(f"the {tag} slice's limits removed")
            continue
        written = {**base.written_limits(tag), **head.written_limits(tag)}
        for name in (name for name in DEFAULT_LIMITS if name in written):
            old, new = base.limit(name, tag), head.limit(name, tag)
            if new > old if name.startswith("max_") else new < old:
                where = f" of the {tag} slice" if tag else ""
                yield Note(f"{name}{where} loosened, {old:g} → {new:g}")
