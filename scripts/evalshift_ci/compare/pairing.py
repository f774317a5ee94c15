"""Works out each request as the CLI would send it, and which requests to set side by side."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalshift_ci.cli.asking import Request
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
    sent = {name: row[name] for name in SENT_FIELDS if row.get(name)}
    if "tool_result_fixtures" in sent:  # each later round is sent the calls that were expected
        sent["expected_tool_rounds"] = [
            [{"tool_name": c["tool_name"], "arguments": c.get("arguments")} for c in calls]
            for calls in row["expected_tool_rounds"]
        ]
    if "toolset_ref" not in sent:
        sent.setdefault("tools", [])
    return json.dumps({"inputs": render(prompt, row), "max_tokens": prompt.max_tokens, **sent})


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
    pairing: Pairing, after: Mapping[Place, str], models: tuple[Models, Models], samples: int
) -> Iterator[list[Pair]]:
    """For each model, against the base's in the same role: the pairs whose requests differ."""
    for role in dict.fromkeys(zip(*models, strict=True)):
        every = pairs(pairing.bodies, after, (role[0], role[1]), samples)
        if differing := [pair for pair in every if pair.before != pair.after]:
            yield differing


def pair_with_base(base: Project, head: Project) -> Pairing:
    names = _base_prompt_names(base, head)
    bodies: dict[Place, str] = {}
    left_out: Counter[str] = Counter()
    for name, old_name in names.items():
        if old_name not in base.prompts:
            left_out[f"in the base, {base.faults[old_name]}"] += len(head.examples)
            continue
        for example, row in head.examples.items():
            try:
                bodies[name, example] = _as_the_base_asks(base, base.prompts[old_name], row)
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


def _as_the_base_asks(base: Project, prompt: Prompt, row: Row) -> str:
    """The base's own example, unless this one is new or asks another question."""
    question, old = render(prompt, row), base.examples.get(row["id"])
    if old is None or toolset_name(old) not in ("", *base.toolsets):
        return request_body(prompt, row)
    try:
        return request_body(prompt, old if render(prompt, old) == question else row)
    except (ValueError, LookupError, AttributeError, TypeError):  # a row that is being mended
        return request_body(prompt, row)


def requests_of(chosen: Sequence[Pair]) -> Iterator[Request]:
    for pair in chosen:
        yield pair.before
        yield pair.after
