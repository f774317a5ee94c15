"""An OpenAI-compatible endpoint whose answers are scripted. It is not a language model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dev.stand_ins.server import Reply, Request, Server

SOURCE, TARGET = "gpt-4o", "gpt-4o-mini"


@dataclass(frozen=True)
class Call:
    model: str
    prompt: str
    offers_tools: bool
    key: str
    body: Any = field(default=None, compare=False, repr=False)


def completion(text: str | None, tool: str = "", finish_reason: str = "stop") -> Reply:
    message: dict[str, object] = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": '{"order": "A-1"}'}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 400, "completion_tokens": 100, "total_tokens": 500}
    return Reply({"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage})


def refusal(message: str, status: int = 400) -> Reply:
    return Reply({"error": {"message": message, "type": "invalid_request_error"}}, status)


def by_keyword(call: Call) -> Reply:
    """Both models answer alike, except that a word in the prompt trips the target."""
    tripped = call.prompt if call.model == TARGET else ""
    if '"winner"' in call.prompt:
        return completion('{"winner": "tie", "reason": "alike"}')
    if "REFUSE" in tripped:
        return refusal("this request was refused")
    if "TRUNCATE" in tripped:
        return completion("An answer that was cut", finish_reason="length")
    if call.offers_tools:
        return completion(None, "refund" if "WRONG" in tripped else "lookup", "tool_calls")
    return completion("no" if "SHORT" in tripped else "Here is an ordinary, complete answer.")


class Provider(Server):
    def __init__(self, script: Callable[[Call], Reply] = by_keyword) -> None:
        super().__init__()
        self.script = script
        self.calls: list[Call] = []

    def answer(self, request: Request) -> Reply:
        body = request.json
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        call = Call(body["model"], str(body["messages"][-1]["content"]), "tools" in body, key, body)
        self.calls.append(call)
        reply = self.script(call)
        if reply.status == 200:
            reply.body["model"] = call.model
        return reply
