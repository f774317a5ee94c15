"""Decides what to ask: the pairs that differ from the base's, and what has no base."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from evalshift_ci.compare import edits
from evalshift_ci.compare.counting import Run
from evalshift_ci.compare.moves import match_examples, match_prompts
from evalshift_ci.compare.pairing import Models, Pair, Side, own_pairs
from evalshift_ci.project.examples import Example
from evalshift_ci.project.files import Mistake
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.redaction import redact
from evalshift_ci.results import APPLICATION, Change, Purpose
from evalshift_ci.scores import Note
from evalshift_ci.text import counted


@dataclass(frozen=True)
class Plan:
    """`kept` counts the base's examples that are still compared, by prompt and pair of models."""

    change: Change | None = None
    pairs: Mapping[Models, Sequence[Pair]] = field(default_factory=dict)
    added: Sequence[Example] = ()
    kept: Mapping[tuple[str, Models], int] = field(default_factory=dict)
    base_size: int = 0

    def without_base(
        self, head: Side, unanswered: Collection[Pair] = ()
    ) -> dict[str, list[Prompt]]:
        """By model, the prompts for which fewer than half of the base's examples are compared."""
        added = set(self.added)
        kept = Counter(self.kept)
        kept.subtract(
            (pair.prompt, (pair.before.model, pair.after.model))
            for pair in unanswered
            if pair.example not in added
        )
        compared = {(p, to) for (p, (_, to)), n in kept.items() if n and 2 * n >= self.base_size}
        alone = defaultdict(list)
        for prompt in head.project.prompts.values() if self.change else ():
            for model in dict.fromkeys(head.answered_by(prompt)):
                if (prompt.id, model) not in compared:
                    alone[model].append(prompt)
        return alone


def plan_change(commit: str, base: Side, head: Side, unusable: Mapping[str, str]) -> Plan:
    """`unusable` says why one of the base's models cannot be asked."""
    old, new = base.project, head.project
    prompts = match_prompts(old, new)
    # If the base's suite is there but cannot be read, it is taken to be the pull request's.
    is_unread = not old.examples and old.has_suite_file
    matches = (
        {e: e for e in new.examples} if is_unread else match_examples(old.examples, new.examples)
    )
    pairs, kept, left_out = defaultdict(list), Counter[tuple[str, Models]](), Counter[str]()
    for name, old_name in prompts.items():
        prompt, old_prompt = new.prompts[name], old.prompts.get(old_name)
        if not old_prompt or (old_prompt.command and not new.runs_commands):
            unread = old.unread_prompts.get(old_name)
            why = unread.what if unread else f"prompt '{old_name}' is a command, which is not run"
            left_out[f"in the base, {why}"] += len(new.examples)
            continue
        roles = list(zip(base.answered_by(old_prompt), head.answered_by(prompt), strict=True))
        for models in dict.fromkeys(roles[:1] if prompt.command else roles):
            for example in new.examples:
                try:
                    pair = _pair(
                        base, old_prompt, matches.get(example), head, prompt, example, models
                    )
                    if pair.before != pair.after and models[0] in unusable:
                        raise Mistake(unusable[models[0]])
                except Mistake as mistake:
                    if example in matches:
                        left_out[f"for the base's prompt '{old_name}', {mistake.what}"] += 1
                    continue
                kept[name, models] += example in matches
                if pair.before != pair.after:
                    pairs[models].append(pair)
    added = [example for example in new.examples if example not in matches]
    change = Change(
        commit,
        sent=edits.sent_changes(base, head, prompts, matches) if pairs or left_out else (),
        suite_edits=edits.suite_edits(old, new, prompts, matches),
        added=edits.additions(old, new, prompts, added),
        left_out=tuple(
            Note(redact(f"{why} ({counted(n, 'answer')})")) for why, n in left_out.items()
        ),
        untested=edits.untested(base, head, prompts, matches),
        sends_the_same=not (pairs or left_out or added) and len(prompts) == len(new.prompts),
    )
    size = len(new.examples) if is_unread else len(old.examples) + len(old.unread_examples)
    return Plan(change, pairs, added, kept, size)


def _pair(
    base: Side,
    old_prompt: Prompt,
    old: Example | None,
    head: Side,
    prompt: Prompt,
    example: Example,
    models: Models,
) -> Pair:
    """The base is asked what it would have sent. A new example has only the new row to go by."""
    old = old or example
    if old.toolset and old.toolset not in {*base.project.toolsets, *head.project.toolsets}:
        raise Mistake("its toolset is not in git")
    before, after = (
        base.request(models[0], old_prompt, old),
        head.request(models[1], prompt, example),
    )
    judged_by = example
    if old.inputs != example.inputs and old.input_values != example.input_values:
        # The base answers its own question, so the new row's expected answer would not fit.
        asked = replace(example, row={**example.row, "inputs": old.inputs})
        judged_by = old if old.expects_something else asked
    return Pair(before, after, judged_by, may_gain=old.all_expected == example.all_expected)


def first_runs(head: Side, plan: Plan, wants_every_answer: bool, has_floor: bool) -> list[Run]:
    """All that is known to be needed before any answer. The models' own run comes first."""
    project, runs = head.project, []
    is_migration = head.models[0] != head.models[1]
    if project.model_prompts and (is_migration or wants_every_answer):
        pairs = own_pairs(head, head.models, project.model_prompts, project.examples)
        runs.append(Run(Purpose.MIGRATION if is_migration else Purpose.ALONE, head.models, pairs))
    if has_floor and (commands := [it for it in project.prompts.values() if it.command]):
        models = APPLICATION, APPLICATION
        runs.append(Run(Purpose.ALONE, models, own_pairs(head, models, commands, project.examples)))
    return runs + [Run(Purpose.CHANGE, models, pairs) for models, pairs in plan.pairs.items()]


def runs_without_base(head: Side, plan: Plan, unanswered: Sequence[Pair] = ()) -> list[Run]:
    """The prompts that must stand by themselves, and the new examples of the others."""
    project, alone, runs = head.project, plan.without_base(head, unanswered), []
    for model, prompts in alone.items():
        pairs = own_pairs(head, (model, model), prompts, project.examples)
        runs.append(Run(Purpose.NO_BASE, (model, model), pairs))
    for model in dict.fromkeys([head.models[0], APPLICATION]) if plan.added else ():
        own = (it for it in project.prompts.values() if head.answered_by(it)[0] == model)
        if prompts := [prompt for prompt in own if prompt not in alone.get(model, ())]:
            pairs = own_pairs(head, (model, model), prompts, plan.added)
            runs.append(Run(Purpose.ADDED, (model, model), pairs))
    return runs
