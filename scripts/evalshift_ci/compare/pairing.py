"""Works out each request as the CLI would send it, and which requests to set side by side."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from evalshift_ci.cli.asking import Request
from evalshift_ci.fields import Fields
from evalshift_ci.job.project import Project, Prompt, Row, toolset_name

# With the prompt and the token cap, all of an example that reaches the model.
SENT_FIELDS = ("history", "tools", "toolset_ref", "generation_config", "tool_result_fixtures")

Place = tuple[str, str]  # a prompt and an example
Models = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Pair:
    prompt: str
    example: str
    before: Request
    after: Request

    @property
    def place(self) -> Place:
        return self.prompt, self.example


@dataclass(frozen=True)
class Pairing:
    """What the base would send for each place that it can answer, and why not for the others."""

    bodies: Mapping[Place, str]
    left_out: Mapping[str, int]
    prompts: Mapping[str, str]  # the base's id for each of the pull request's
    new_prompts: tuple[str, ...]


def render(prompt: Prompt, row: Row) -> str:
    return prompt.text.format_map(row.get("inputs", {}))


def request_body(prompt: Prompt, row: Row) -> str:
    sent = {name: _in_order(row[name]) for name in SENT_FIELDS if row.get(name)}
    if not (sent.get("tools") or sent.get("toolset_ref")):
        sent.pop("tool_result_fixtures", None)
    if "tool_result_fixtures" in sent:  # each later round is sent the calls that were expected
        sent["expected_tool_rounds"] = [
            [{"tool_name": c["tool_name"], "arguments": c.get("arguments")} for c in calls]
            for calls in row["expected_tool_rounds"]
        ]
    if "toolset_ref" not in sent:
        sent.setdefault("tools", [])
    return json.dumps({"inputs": render(prompt, row), "max_tokens": prompt.max_tokens, **sent})


def _in_order(field: object) -> object:
    """The order of keys is not sent, except further down, as in a schema."""
    if isinstance(field, list):
        return list(map(_in_order, field))
    return dict(sorted(field.items())) if isinstance(field, dict) else field


def request_bodies(project: Project) -> dict[Place, str]:
    return {
        (name, example): request_body(prompt, row)
        for name, prompt in project.prompts.items()
        for example, row in project.examples.items()
    }


def pairs(
    before: Mapping[Place, str], after: Mapping[Place, str], models: Models, samples: int
) -> list[Pair]:
    return [
        Pair(*place, Request(models[0], body, sample), Request(models[1], after[place], sample))
        for place, body in before.items()
        for sample in range(samples)
    ]


def changed_pairs(
    before: Mapping[Place, str], after: Mapping[Place, str], roles: Sequence[Models], samples: int
) -> Iterator[list[Pair]]:
    """For each model, against the base's in the same role: the pairs whose requests differ."""
    for role in dict.fromkeys(roles):
        every = pairs(before, after, role, samples)
        if differing := [pair for pair in every if pair.before != pair.after]:
            yield differing


def pair_with_base(base: Project, head: Project) -> Pairing:
    names = _base_prompt_names(base, head)
    bodies: dict[Place, str] = {}
    left_out: Counter[str] = Counter()
    old_rows = earlier_rows(base, head)
    toolsets = {"", *base.toolsets, *head.toolsets}
    for name, old_name in names.items():
        if old_name not in base.prompts:
            left_out[f"in the base, {base.faults[old_name]}"] += len(head.examples)
            continue
        for example, row in head.examples.items():
            if toolset_name(old := old_rows.get(example, row)) not in toolsets:
                left_out["the base's toolset is not in git"] += 1
                continue
            try:
                bodies[name, example] = _as_the_base_asks(base.prompts[old_name], old, row)
            except KeyError as missing:
                left_out[f"the base's prompt '{old_name}' needs the input {missing}"] += 1
            except (ValueError, LookupError, AttributeError, TypeError):
                left_out[f"the base's prompt '{old_name}' cannot be filled in"] += 1
    return Pairing(bodies, left_out, names, tuple(p for p in head.prompts if p not in names))


def _base_prompt_names(base: Project, head: Project) -> dict[str, str]:
    """By id, then by text. One prompt gone and one added is a prompt that was renamed."""
    old = [name for name in (*base.prompts, *base.faults) if name]
    names = {name: name for name in head.prompts if name in old}
    gone = [name for name in old if name not in head.prompts]
    by_text = defaultdict(list)
    for name in filter(base.prompts.__contains__, gone):
        by_text[base.prompts[name].text].append(name)
    for name, prompt in head.prompts.items():
        if name not in names and by_text[prompt.text]:
            names[name] = by_text[prompt.text].pop()
            gone.remove(names[name])
    added = [name for name in head.prompts if name not in names]
    return names | ({added[0]: gone[0]} if len(added) == len(gone) == 1 else {})


def earlier_rows(base: Project, head: Project) -> dict[str, Row]:
    """The base's row for each example: by its id, or else by its inputs if it was renumbered."""

    def inputs(row: Row) -> str:
        return json.dumps(row.get("inputs"), sort_keys=True)

    gone = {inputs(row): row for name, row in base.examples.items() if name not in head.examples}
    found = ((e, base.examples.get(e) or gone.get(inputs(row))) for e, row in head.examples.items())
    return {example: old for example, old in found if old}


def _as_the_base_asks(prompt: Prompt, old: Row, row: Row) -> str:
    """A new question keeps its own conversation, but gets the base's tools and instructions."""
    question = render(prompt, row)
    with suppress(ValueError, LookupError, AttributeError, TypeError):
        if render(prompt, old) == question:
            return request_body(prompt, old)
    system, turns = (
        [
            turn
            for turn in Fields(r).sequence("history")
            if (Fields(turn).raw("role") == "system") is wanted
        ]
        for r, wanted in ((old, True), (row, False))
    )
    settings = {key: old.get(key) for key in ("tools", "toolset_ref", "generation_config")}
    return request_body(prompt, row | settings | {"history": system + turns})


def requests_of(chosen: Sequence[Pair]) -> Iterator[Request]:
    for pair in chosen:
        yield pair.before
        yield pair.after
