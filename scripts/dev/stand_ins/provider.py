"""An endpoint whose answers are scripted. It is not a language model.

A script answers as OpenAI does. Anthropic's and Gemini's clients get that in their own shapes.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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


def completion(
    text: str | None,
    tool: str = "",
    finish_reason: str = "stop",
    tokens: tuple[int, int] = (400, 100),
) -> Reply:
    """`tokens` are those in and those out."""
    message: dict[str, object] = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": '{"order": "A-1"}'}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        "total_tokens": sum(tokens),
    }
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

    def as_other_providers(self) -> dict[str, str]:
        """The variables that send Anthropic's and Gemini's calls here too."""
        return {
            "ANTHROPIC_API_BASE": self.url,
            "ANTHROPIC_API_KEY": "sk-ant-loopback-key",
            "GEMINI_API_BASE": self.url,
            "GEMINI_API_KEY": "gemini-loopback-key",
        }

    def answer(self, request: Request) -> Reply:
        call = _read_call(request)
        self.calls.append(call)
        reply = self.script(call)
        if reply.status != 200 or reply.manner != "whole":
            return reply
        if request.path.endswith("/messages"):
            return replace(reply, body=_as_anthropic(reply.body, call.model))
        if request.path.endswith(":generateContent"):
            return replace(reply, body=_as_gemini(reply.body))
        reply.body["model"] = call.model
        return reply


def _read_call(request: Request) -> Call:
    body, headers = request.json, request.headers
    names = "authorization", "x-api-key", "x-goog-api-key"
    key = next(filter(None, map(headers.get, names)), "").removeprefix("Bearer ")
    if request.path.endswith(":generateContent"):
        model = request.path.rpartition("/")[2].partition(":")[0]
        return Call(model, body["contents"][-1]["parts"][-1]["text"], "tools" in body, key, body)
    content = body["messages"][-1]["content"]
    if request.path.endswith("/messages") and isinstance(content, list):
        content = content[-1].get("text", "")
    return Call(body["model"], str(content), "tools" in body, key, body)


def _said(body: Any) -> tuple[str | None, list[tuple[str, object]], bool]:
    """A completion's text, its tool calls, and whether it was cut off."""
    (choice,) = body["choices"]
    functions = (call["function"] for call in choice["message"].get("tool_calls", ()))
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return choice["message"]["content"], calls, choice["finish_reason"] == "length"


def _as_anthropic(body: Any, model: str) -> object:
    (text, calls, is_cut), usage = _said(body), body["usage"]
    content: list[object] = [{"type": "text", "text": text}] if text else []
    content += ({"type": "tool_use", "id": "t", "name": name, "input": it} for name, it in calls)
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "max_tokens" if is_cut else "tool_use" if calls else "end_turn",
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
        },
    }


def _as_gemini(body: Any) -> object:
    (text, calls, is_cut), usage = _said(body), body["usage"]
    parts: list[object] = [{"text": text}] if text else []
    parts += ({"functionCall": {"name": name, "args": it}} for name, it in calls)
    content = {"role": "model", "parts": parts}
    return {
        "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if is_cut else "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage["prompt_tokens"],
            "candidatesTokenCount": usage["completion_tokens"],
            "totalTokenCount": usage["total_tokens"],
        },
    }
