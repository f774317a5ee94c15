"""What a pull request changes: in what is sent to the models, and in the yardstick."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator

from evalshift_ci.compare.pairing import Pairing, earlier_rows
from evalshift_ci.fields import Fields
from evalshift_ci.job.config import DEFAULT_LIMITS
from evalshift_ci.job.project import SUITE, Evaluator, Project, Row, tags_of
from evalshift_ci.results import Note

_EXPECTATIONS = (
    "expected",
    "expected_tools",
    "expected_tool_rounds",
    "expected_tool_count",
    "expected_no_tools",
    "expected_parallel",
)
_SENT = {
    "generation_config": "parameters",
    "history": "history",
    "tools": "tools",
    "toolset_ref": "tools",
    "tool_result_fixtures": "tool results",
}
_PRIVATE_SETTINGS = ("criterion_prompt", "rules")
_NAMED_EXAMPLES = 3


def _json(value: object) -> str:
    return "none" if value is None else json.dumps(value, ensure_ascii=False)


def _examples(ids: list[str]) -> str:
    named = ", ".join(ids[:_NAMED_EXAMPLES]) + (", …" if len(ids) > _NAMED_EXAMPLES else "")
    return f"{len(ids)} example{'s' * (len(ids) != 1)} ({named})"


def _in_both(base: Project, head: Project) -> Iterator[tuple[str, Row, Row]]:
    for example, old in earlier_rows(base, head).items():
        yield example, old, head.examples[example]


def sent_changes(base: Project, head: Project, pairing: Pairing) -> Iterator[Note]:
    for name, old_name in pairing.prompts.items():
        old, new = base.prompts.get(old_name), head.prompts[name]
        if old and old.text != new.text:
            diff = difflib.unified_diff(old.text.splitlines(), new.text.splitlines(), n=0)
            lines = [line for line in list(diff)[2:] if not line.startswith("@@")]
            yield Note(f"prompt '{name}'", "\n".join(f"{line[0]} {line[1:]}" for line in lines))
        if old and old.max_tokens != new.max_tokens:
            yield Note(f"max_tokens of '{name}', {old.max_tokens} → {new.max_tokens}")
    for old_model, model in dict.fromkeys(zip(base.config.models, head.config.models, strict=True)):
        if old_model != model:
            yield Note(f"model {old_model} → {model}")
    counts: Counter[str] = Counter()
    for _, old_row, row in _in_both(base, head):
        differing = (key for key in _SENT if (old_row.get(key) or None) != (row.get(key) or None))
        counts.update({_sent_change(key, old_row, row) for key in differing})
    for what, number in counts.most_common(5):
        yield Note(f"{what} of {number} example{'s' * (number != 1)}")


def _sent_change(key: str, old_row: Row, row: Row) -> str:
    old, new = (Fields(r)["generation_config"].number("temperature") for r in (old_row, row))
    if key == "generation_config" and old != new:
        return f"temperature ({old or 0:g} → {new or 0:g})"
    return _SENT[key]


def additions(base: Project, head: Project, pairing: Pairing) -> Iterator[str]:
    yield from (f"prompt '{name}' is new" for name in pairing.new_prompts)
    if base.lacks_suite:
        yield "the suite is new"
    if not base.examples:
        return
    if new := [example for example in head.examples if example not in base.examples]:
        yield f"{_examples(new)} added"
    reworded = (e for e, old, row in _in_both(base, head) if old.get("inputs") != row.get("inputs"))
    if edited := list(reworded):
        yield f"inputs edited in {_examples(edited)}"


def yardstick_changes(base: Project, head: Project, pairing: Pairing) -> Iterator[Note]:
    """Each edit by which a pull request could pass with worse answers."""
    if (fault := base.faults.get(SUITE, "")) and not base.lacks_suite:
        yield Note(f"the examples could not be checked for edits: in the base, {fault}")
    if deleted := [example for example in base.examples if example not in head.examples]:
        yield Note(f"{_examples(deleted)} deleted, of {len(base.examples)}")
    yield from _edited_expectations(base, head)
    for tag in base.config.slice_limits.values:
        untagged = [
            example
            for example, old, row in _in_both(base, head)
            if tag in tags_of(old) - tags_of(row)
        ]
        if untagged:
            yield Note(f"{_examples(untagged)} taken out of the {tag} slice")
    for name in base.prompts:
        if name not in pairing.prompts.values():
            yield Note(f"prompt '{name}' removed")
    for name in base.config.suites.values:
        if name not in head.config.suites:
            yield Note(f"suite '{name}' removed")
    yield from _evaluator_changes(base, head)
    yield from _loosened_limits(base, head)


def _expects(row: Row, key: str) -> object:
    return bool(row.get(key)) if key == "expected_no_tools" else row.get(key)


def _edited_expectations(base: Project, head: Project) -> Iterator[Note]:
    """Added ones too: expecting what the answers now do would make a break look like a fix."""
    for key in _EXPECTATIONS:
        edited = [
            (example, old.get(key), row.get(key))
            for example, old, row in _in_both(base, head)
            if _expects(old, key) != _expects(row, key) and (key != "expected" or old.get(key))
        ]
        if edited:
            example, old_value, value = edited[0]
            quoted = f"{example}: {_json(old_value)} → {_json(value)}"
            yield Note(f"{key} edited in {_examples([entry[0] for entry in edited])}", quoted)


def _essence(evaluator: Evaluator) -> dict[str, object]:
    """What it measures, wherever its schema is kept."""
    settings = {k: v for k, v in evaluator.settings.items() if k not in ("blocking", "schema_path")}
    return settings | {"schema": evaluator.schema}


def _evaluator_changes(base: Project, head: Project) -> Iterator[Note]:
    kept = [_essence(evaluator) for evaluator in head.evaluators if evaluator.blocking]
    before = [_essence(evaluator) for evaluator in base.evaluators]
    for old in base.evaluators:
        if not old.blocking or _essence(old) in kept:
            continue
        if any(_essence(new) == _essence(old) for new in head.evaluators):
            yield Note(f"evaluator {old.name} no longer blocks (blocking: true → false)")
            continue
        stem = old.name.partition("#")[0]
        alike = (e for e in head.evaluators if e.name.partition("#")[0] == stem)
        new = next((evaluator for evaluator in alike if _essence(evaluator) not in before), None)
        if new is None:
            yield Note(f"evaluator {old.name} removed")
            continue
        was, now = (_essence(e) | {"blocking": e.blocking} for e in (old, new))
        for key in (key for key in {**was, **now} if was.get(key) != now.get(key)):
            values = f"{_json(was.get(key))} → {_json(now.get(key))}"
            if key in (*_PRIVATE_SETTINGS, "schema"):
                yield Note(f"evaluator {old.name}: {key} edited", values)
            else:
                yield Note(f"evaluator {old.name}: {key} {values}")


def _loosened_limits(base: Project, head: Project) -> Iterator[Note]:
    if base.config.has_policy and not head.config.has_policy:
        yield Note("migration_policy removed")
    old_policy, policy = base.config.policy, head.config.policy
    if old_policy.flag("fail_on_dropped_params") and not policy.flag("fail_on_dropped_params"):
        yield Note("fail_on_dropped_params true → false")
    for tag in ("", *base.config.slice_limits.values):
        if tag and tag not in head.config.slice_limits:
            yield Note(f"the {tag} slice's limits removed")
            continue
        for name in DEFAULT_LIMITS:
            written = (p.config.slice_limits[tag] for p in (base, head))
            if tag and not any(name in limits for limits in written):
                continue
            old, new = base.config.limit(name, tag), head.config.limit(name, tag)
            if new > old if name.startswith("max_") else new < old:
                where = f" of the {tag} slice" if tag else ""
                yield Note(f"{name}{where} loosened, {old:g} → {new:g}")
