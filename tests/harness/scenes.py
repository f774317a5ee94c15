"""Rows, prompts and answers that tests of the change check share."""

from dev.stand_ins.projects import examples
from dev.stand_ins.provider import completion
from harness.pull import prompt

ROWS = examples(10)
BREAK = {"prompts": [prompt("answer {q}")]}
REWORD = {"prompts": [prompt("please cite {q}")]}
JUDGE = {"criterion_name": "tone", "criterion_prompt": "Kinder?", "judge_model": "openai/gpt-4.1"}
TOOL = {"name": "lookup", "description": "Finds an order", "input_schema": {"type": "object"}}
EXPECTS = {"tools": [TOOL], "expected_tools": [{"tool_name": "lookup"}]}
ROUTING = {"tool_selection": [{"name": "routing"}]}
NO_REFUND = [{"type": "forbidden", "id": "r", "tools": ["refund"]}]


def ends(outcome):
    return outcome.code, outcome.outputs["verdict"]


def verdict(outcome):
    return outcome.outputs["verdict"]


def number(call):
    return int(call.prompt.split()[-1])


def calls_tool(name, text=None):
    return completion(text, name, "tool_calls")
