"""Sets a suite against its base's: what differs, and which pairs to ask for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalshift_ci.cli import failures, run_files
from evalshift_ci.cli.asking import Asker
from evalshift_ci.compare import edits, pairing, tallies
from evalshift_ci.compare.base import Base
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Models, Pair, Place
from evalshift_ci.errors import ActionError
from evalshift_ci.job.config import Config, parse_config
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
    return read_project(config, suite, base.read, toolsets)


def plan_change(bench: Bench, commit: str, base: Project, bodies: Mapping[Place, str]) -> Plan:
    head = bench.project
    paired = pairing.pair_with_base(base, head)
    left_out = [f"{why}, for {count} answers" for why, count in paired.left_out.items()]
    changed = []
    try:
        is_same = base.config.values.values == head.config.values.values
        models = bench.models if is_same else _models_of(base.config, bench.asker)
    except ActionError as error:
        lacks_key = "missing API key" in error.evidence
        left_out = [f"the base's {'model has no API key' if lacks_key else 'config does not load'}"]
    else:
        changed = list(pairing.changed_pairs(paired, bodies, (models, bench.models), bench.samples))
    sent = list(edits.sent_changes(base, head, paired))
    is_new = bool(paired.new_prompts or not base.examples)
    change = Change(
        commit,
        sent=_redacted(sent if changed or left_out else []) or (Note("requests"),) * bool(changed),
        yardstick=_redacted(list(edits.yardstick_changes(base, head, paired))),
        added=tuple(map(redact, edits.additions(base, head, paired))),
        left_out=tuple(map(redact, left_out)),
        is_new=is_new,
    )
    return Plan(change, changed, paired.new_prompts if base.examples else list(head.prompts))


def _redacted(notes: Sequence[Note]) -> tuple[Note, ...]:
    return tuple(Note(redact(note.text), redact(note.quoted)) for note in notes)


def _models_of(config: Config, asker: Asker) -> Models:
    """Has the CLI load a config and name its models, with stand-ins for the files it names."""
    folder = asker.new_folder()
    prompt = {"id": "probe", "detection": "manual", "content": "probe"}
    values = {**config.values.values, "prompts": [prompt]}
    values["defaults"] = {**config.values["defaults"].values, "cache": False}
    # The base's evaluators judge nothing, so they need no key.
    run_files.write_config(folder, values | {"evaluators": {}, "suites": {}})
    run_files.write_rows(folder / "probe.jsonl", [{"id": "probe", "tools": []}])
    state = asker.probe(["run", "--yes", "--suite", "probe.jsonl"], folder / run_files.RUNS, folder)
    return state["models"].raw("source"), state["models"].raw("target")


def without_lasting_faults(plan: Plan, asker: Asker) -> Plan:
    """Leaves out the pairs that the base could not answer however often it were asked."""
    reasons: Counter[str] = Counter()
    changed = []
    for pairs in plan.changed:
        kept = []
        for pair in pairs:
            answer = asker.answers[pair.before]
            is_same_model = pair.before.model == pair.after.model
            if cause := failures.lasting_cause(tallies.error_of(answer), is_same_model):
                reasons[f"for the base's {pair.before.model}, {cause}"] += 1
            else:
                kept.append(pair)
        changed += [kept] if kept else []
    if plan.change is None:
        return plan
    left_out = (*plan.change.left_out, *(f"{why}, in {n} calls" for why, n in reasons.items()))
    return replace(plan, change=replace(plan.change, left_out=left_out), changed=changed)
