"""Decides what to ask: the pairs that differ from the base's, and what has no base."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from evalshift_ci.compare import edits
from evalshift_ci.compare.counting import Run
from evalshift_ci.compare.moves import match_examples, match_prompts
from evalshift_ci.compare.pairing import Models, Pair, Request, Side, own_pairs
from evalshift_ci.fields import Fields
from evalshift_ci.project.examples import TOOL_EXPECTATIONS, Example
from evalshift_ci.project.files import Mistake
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.results import APPLICATION, Change, Purpose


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
        kept = Counter(self.kept)
        kept.subtract(
            (pair.prompt, (pair.before.model, pair.after.model))
            for pair in unanswered
            if not pair.is_new
        )
        compared = {
            (prompt, model)
            for (prompt, (_, model)), count in kept.items()
            if count and 2 * count >= self.base_size
        }
        alone = defaultdict(list)
        for prompt in head.project.prompts.values() if self.change else ():
            for model in dict.fromkeys(head.answered_by(prompt)):
                if (prompt.id, model) not in compared:
                    alone[model].append(prompt)
        return alone


def plan_change(commit: str, base: Side, head: Side, unusable: Mapping[str, str]) -> Plan:
    """`unusable` says why one of the base's models cannot be asked."""
    old, new = base.project, head.project
    prompts, matches = match_prompts(old, new), match_examples(old.examples, new.examples)
    pairs, kept, left_out = defaultdict(list), Counter[tuple[str, Models]](), Counter[str]()
    toolsets = {*old.toolsets, *new.toolsets}
    for name, old_name in prompts.items():
        prompt, old_prompt = new.prompts[name], old.prompts.get(old_name)
        if not old_prompt or (old_prompt.command and not new.runs_commands):
            unread = old.unread_prompts.get(old_name)
            why = unread.what if unread else f"prompt '{old_name}' is a command, which is not run"
            left_out[f"in the base, {why}"] += len(new.examples)
            continue
        roles = zip(base.answered_by(old_prompt), head.answered_by(prompt), strict=True)
        distinct_roles = list(dict.fromkeys(roles))[: 1 if prompt.command else 2]
        for models, example in product(distinct_roles, new.examples):
            # A new example has only the pull request's row to go by.
            old_example = matches.get(example, example)
            after = head.request(models[1], prompt, example)
            try:
                if old_example.toolset and old_example.toolset not in toolsets:
                    raise Mistake("its toolset is not in git")
                before = base.request(models[0], old_prompt, old_example)
                if before != after and models[0] in unusable:
                    raise Mistake(unusable[models[0]])
            except Mistake as mistake:
                if example in matches:
                    left_out[f"for the base's prompt '{old_name}', {mistake.what}"] += 1
                continue
            kept[name, models] += example in matches
            if before != after:
                pairs[models].append(_pair(before, after, is_new=example not in matches))
    added = [example for example in new.examples if example not in matches]
    base_size = len(old.examples) + len(old.unread_examples)
    has_same_examples = len(matches) == base_size == len(new.examples)
    has_same_prompts = (
        len(prompts) == len(old.prompts) + len(old.unread_prompts) == len(new.prompts)
    )
    change = Change(
        commit,
        sent=edits.sent_changes(base, head, prompts, matches) if pairs or left_out else (),
        suite_edits=edits.suite_edits(old, new, prompts, matches),
        added=edits.additions(old, new, prompts, added),
        left_out=edits.left_out(old, left_out),
        untested=edits.untested(base, head, prompts, matches),
        has_command=bool(head.code),
        sends_the_same=has_same_examples and has_same_prompts and not (pairs or left_out),
    )
    return Plan(change, pairs, added, kept, base_size)


def _pair(before: Request, after: Request, is_new: bool) -> Pair:
    """The pull request's expectations judge both sides, unless they may not fit the base's row."""
    old, new = before.example, after.example
    judged_by = new
    if not _is_same_question(old, new):
        question = {"inputs": old.inputs, "history": old.row.get("history")}
        judged_by = old if old.expects_something else replace(new, row={**new.row, **question})
    elif _is_restated(old, new):
        judged_by = old
    return Pair(before, after, judged_by, old.all_expected == new.all_expected, is_new)


def _is_same_question(old: Example, new: Example) -> bool:
    """A renamed input or an edited system message asks nothing new."""
    was, now = (
        [turn for turn in example.history if Fields(turn).raw("role") != "system"]
        for example in (old, new)
    )
    return was == now and (old.inputs == new.inputs or old.input_values == new.input_values)


def _is_restated(old: Example, new: Example) -> bool:
    """Whether expectations were replaced along with the inputs or tools that they may name."""
    keeps_expectations = new.expects_all_of(old) and all(
        old.tool_expectation(key) == new.tool_expectation(key) for key in TOOL_EXPECTATIONS
    )
    keys = "inputs", "tools", "toolset_ref"
    return not keeps_expectations and any(old.row.get(key) != new.row.get(key) for key in keys)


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
