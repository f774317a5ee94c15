"""Sets a suite against its base's: what differs, and which pairs to ask for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci.cli import failures, run_files
from evalshift_ci.compare import edits, pairing
from evalshift_ci.compare.base import Base
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Models, Pair, Place
from evalshift_ci.errors import ActionError
from evalshift_ci.job.config import Config, parse_config
from evalshift_ci.job.inputs import DEFAULT_SUITE
from evalshift_ci.job.project import Project, read_project
from evalshift_ci.redaction import redact
from evalshift_ci.results import Change, Note, Suite


@dataclass(frozen=True)
class Plan:
    """`changed` has the pairs of each change check."""

    change: Change | None = None
    changed: Sequence[Sequence[Pair]] = ()
    new_prompts: Sequence[str] = ()


def read_base(
    base: Base, head: Project, suite: Suite, cli_directory: Path, toolsets: Path
) -> Project | Plan:
    """The base's suite, or the whole plan where it has none to compare with."""
    if base.read is None:
        return Plan(Change(base.commit, left_out=(base.why_not,)))
    config = head.config
    content = base.read(Path(config.path))
    if content is None:
        change = Change(base.commit, added=("the suite is new",), is_new=True)
        return Plan(change, new_prompts=list(head.prompts))
    try:
        config = (
            config
            if content == config.content
            else parse_config(config.path, content, cli_directory)
        )
    except ActionError:
        return Plan(Change(base.commit, left_out=("the base's config is not valid YAML",)))
    # The suite may have moved between the two places where the action looks by default.
    usual = [DEFAULT_SUITE, (config.folder / DEFAULT_SUITE).as_posix()]
    if suite.path in usual and base.read(Path(suite.path)) is None:
        suite = Suite(path=usual[suite.path == usual[0]])
    return read_project(config, suite, base.read, toolsets)


def plan_change(bench: Bench, commit: str, base: Project, bodies: Mapping[Place, str]) -> Plan:
    head = bench.project
    paired = pairing.pair_with_base(base, head)
    left_out = [f"{why}, for {count} answers" for why, count in paired.left_out.items()]
    roles: list[Models] = []
    try:
        named = _models_of(base.config, bench)
        keyless = (old for old in base.config.models if old not in named)
        left_out += dict.fromkeys(f"the base's {old} has no API key" for old in keyless)
        both = zip(base.config.models, bench.models, strict=True)
        roles = [(named[old], new) for old, new in both if old in named]
    except ActionError:
        left_out = ["the base's config does not load"]
    before = dict(paired.bodies)
    if roles and (refused := _refused_rows(bench, base, before, bodies)):
        left_out.append(f"the base's suite does not load, for {len(refused)} answers")
        before = {place: body for place, body in before.items() if place not in refused}
    changed = list(pairing.changed_pairs(before, bodies, roles, bench.samples))
    sent = list(edits.sent_changes(base, head, paired))
    is_new = bool(paired.new_prompts or base.lacks_suite)
    change = Change(
        commit,
        sent=_redacted(sent if changed or left_out else []) or (Note("requests"),) * bool(changed),
        yardstick=_redacted(list(edits.yardstick_changes(base, head, paired))),
        added=tuple(map(redact, edits.additions(base, head, paired))),
        left_out=tuple(map(redact, left_out)),
        is_new=is_new,
    )
    return Plan(change, changed, list(head.prompts) if base.lacks_suite else paired.new_prompts)


def _redacted(notes: Sequence[Note]) -> tuple[Note, ...]:
    return tuple(Note(redact(note.text), redact(note.quoted)) for note in notes)


def _models_of(config: Config, bench: Bench) -> dict[str, str]:
    """The CLI's name for each of a config's models that has a key. Raises if it does not load."""
    if config.values.values == bench.project.config.values.values:
        return dict(zip(config.models, bench.models, strict=True))
    named = {}
    for model in dict.fromkeys(config.models):
        folder = bench.asker.new_folder()
        # Stand-ins for the files that it names. Its evaluators judge nothing, so need no key.
        prompt = {"id": "probe", "detection": "manual", "content": "probe"}
        values = {**config.values.values, "prompts": [prompt], "evaluators": {}, "suites": {}}
        chosen = {"source_model": model, "target_model": model, "cache": False}
        values["defaults"] = {**config.values["defaults"].values, **chosen}
        run_files.write_config(folder, values)
        run_files.write_rows(folder / "probe.jsonl", [{"id": "probe", "tools": []}])
        arguments = ["run", "--yes", "--suite", "probe.jsonl"]
        try:
            state = bench.asker.probe(arguments, folder / run_files.RUNS, folder)
            named[model] = state["models"].raw("source")
        except ActionError as error:
            if not failures.lacks_key(error):
                raise
    return named


def _refused_rows(
    bench: Bench, base: Project, before: Mapping[Place, str], after: Mapping[Place, str]
) -> set[Place]:
    """Where the base's own example is sent, the CLI has not seen it yet, and may refuse it."""
    if base.examples == bench.project.examples:
        return set()

    def beside_the_prompt(body: str) -> object:
        return json.loads(body) | {"inputs": "", "max_tokens": 0}

    own = {p: b for p, b in before.items() if beside_the_prompt(b) != beside_the_prompt(after[p])}
    return set() if not own or bench.asker.accepts(own.values(), bench.models[0]) else set(own)
