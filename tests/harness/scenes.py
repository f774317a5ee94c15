"""Rows, prompts and answers that tests of the change check share."""

from collections import Counter
from threading import Lock

from dev.stand_ins.projects import examples
from dev.stand_ins.provider import completion
from dev.stand_ins.server import Reply
from harness.pull import prompt

ROWS = examples(10)
BREAK = {"prompts": [prompt("answer {q}")]}
REWORD = {"prompts": [prompt("please cite {q}")]}
JUDGE = {"criterion_name": "tone", "criterion_prompt": "Kinder?", "judge_model": "openai/gpt-4.1"}
TOOL = {"name": "lookup", "description": "Finds an order", "input_schema": {"type": "object"}}
EXPECTS = {"tools": [TOOL], "expected_tools": [{"tool_name": "lookup"}]}
ROUTING = {"tool_selection": [{"name": "routing"}]}
OUTAGE = Reply({"error": {"message": "Overloaded", "type": "server_error"}}, 503)
NO_REFUND = [{"type": "forbidden", "id": "r", "tools": ["refund"]}]


def ends(outcome):
    return outcome.code, outcome.outputs["verdict"]


def verdict(outcome):
    return outcome.outputs["verdict"]


def expect(outcome, verdict, *words):
    """The job of one suite ended with that verdict, and its reason has those words."""
    (result,) = outcome.results
    seen = f"{result['verdict']} (exit status {outcome.code}): {result['reason']}"
    assert ends(outcome) == (int(verdict in ("fail", "error")), verdict), seen
    assert words, "a verdict alone does not show that it was reached for the right reason"
    assert all(part in result["reason"] for part in words), seen


def counting(script):
    """Gives a provider's script a second argument: how often that call was made before."""
    seen, lock = Counter(), Lock()

    def counted(call):
        with lock:
            before = seen[call]
            seen[call] += 1
        return script(call, before)

    return counted


def is_new(call):
    """Whether the prompt is REWORD's."""
    return "please" in call.prompt


def number(call):
    return int(call.prompt.split()[-1])


def calls_tool(name, text=None):
    return completion(text, name, "tool_calls")
