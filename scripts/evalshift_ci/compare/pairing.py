"""What each side sends for an example, and the pairs of requests that are set side by side."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalshift_ci.fields import Fields
from evalshift_ci.project.examples import TOOL_EXPECTATIONS, Example
from evalshift_ci.project.project import Project
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.results import APPLICATION

# Every other field of a row counts as sent, so that one which a later CLI adds is not dropped.
UNSENT_FIELDS = (
    *("id", "inputs", "tags", "expected", "conversation_id", "turn_index"),
    *TOOL_EXPECTATIONS,
)

Models = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Side:
    """The pull request or its base."""

    project: Project
    models: Models  # as the CLI calls them
    sent_settings: Collection[str]  # the keys of generation_config that the CLI sends
    code: str = ""  # names the files that its commands run
    is_base: bool = False

    def answered_by(self, prompt: Prompt) -> Models:
        return (APPLICATION, APPLICATION) if prompt.command else self.models

    def request(self, model: str, prompt: Prompt, example: Example) -> Request:
        """Raises a Mistake if the prompt cannot be filled in."""
        body, command = self.body(prompt, example), prompt.command
        runs = command and [self.code, command.run, command.serve, command.base_setup]
        key = hashlib.sha256(json.dumps([model, body, runs]).encode()).hexdigest()
        return Request(model, key, self, prompt, example)

    def body(self, prompt: Prompt, example: Example) -> dict[str, Any]:
        """A command's input, or all that a model is sent."""
        messages = prompt.fill(example.inputs)
        if prompt.command:
            return {"id": example.id, "inputs": example.inputs, "history": example.history}
        last = max(index for index, message in enumerate(messages) if message["role"] == "user")
        written = Fields(example.row)["generation_config"].values
        parameters = {key: written.get(key, value) for key, value in prompt.parameters.items()}
        return {
            "before": messages[:last],
            "text": messages[last]["content"],
            "after": messages[last + 1 :],
            "max_tokens": prompt.max_tokens,
            "parameters": dict(sorted(parameters.items())),
            "row": self._sent_fields(example.row),
        }

    def unsent_settings(self, example: Example) -> dict[str, object]:
        named = (key for prompt in self.project.prompts.values() for key in prompt.parameters)
        sent, written = {*self.sent_settings, *named}, Fields(example.row)["generation_config"]
        return {key: value for key, value in written.values.items() if key not in sent}

    def _sent_fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        written = Fields(row)["generation_config"].values
        settings = {key: value for key, value in written.items() if key in self.sent_settings}
        sent = {
            name: _in_order(value)
            for name, value in sorted({**row, "generation_config": settings}.items())
            if name not in UNSENT_FIELDS and value not in (None, [], {})
        }
        if "tools" not in sent and "toolset_ref" not in sent:
            sent.pop("tool_result_fixtures", None)
            sent["tools"] = []
        if "tool_result_fixtures" in sent:  # Each later round is sent the calls that were expected.
            sent["expected_tool_rounds"] = [
                [{"tool_name": c["tool_name"], "arguments": c.get("arguments")} for c in calls]
                for calls in row["expected_tool_rounds"]
            ]
        return sent


def _in_order(field: object) -> object:
    """The order of keys is not sent, except further down, as in a schema."""
    if isinstance(field, list):
        return list(map(_in_order, field))
    return dict(sorted(field.items())) if isinstance(field, dict) else field


@dataclass(frozen=True, slots=True)
class Request:
    """Two requests are equal when they send the same. The body is built again when it is sent."""

    model: str
    key: str
    side: Side = field(compare=False, repr=False)
    prompt: Prompt = field(compare=False, repr=False)
    example: Example = field(compare=False, repr=False)

    @property
    def body(self) -> dict[str, Any]:
        return self.side.body(self.prompt, self.example)


@dataclass(frozen=True, eq=False, slots=True)
class Pair:
    """`judged_by` is what the first answer is held to. It is the base's for a new question."""

    before: Request
    after: Request
    judged_by: Example
    may_gain: bool = True
    is_new: bool = False  # the base has no such example

    @property
    def prompt(self) -> str:
        return self.after.prompt.id

    @property
    def example(self) -> Example:
        return self.after.example

    @property
    def is_rewritten(self) -> bool:
        """Whether the question, or something that the base expected, was replaced."""
        new = self.example
        return self.judged_by is not new or not new.expects_all_of(self.before.example)


def own_pairs(
    head: Side, models: Models, prompts: Collection[Prompt], examples: Collection[Example]
) -> list[Pair]:
    """The pull request's own answers: one model's against the other's, or against themselves."""
    pairs = []
    for prompt in prompts:
        for example in examples:
            first = head.request(models[0], prompt, example)
            second = first if models[0] == models[1] else head.request(models[1], prompt, example)
            pairs.append(Pair(first, second, example))
    return pairs
