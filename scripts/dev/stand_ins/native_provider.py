"""The scripted provider, in Anthropic's, Google's and Bedrock's formats and the Responses API too.

A script still replies in OpenAI's format, which is translated. A refusal is sent as it is.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dev.stand_ins.provider import Call, Provider
from dev.stand_ins.server import Reply, Request
from dev.stand_ins.world import PROVIDER_KEY

GOOGLE_TOKEN = "from-google-auth"


@dataclass(frozen=True)
class _Said:
    model: str
    text: str
    tool: str
    arguments: Any
    finish_reason: str


def _anthropic(said: _Said) -> dict[str, Any]:
    call = {"type": "tool_use", "id": "1", "name": said.tool, "input": said.arguments}
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
    return {
        "model": said.model,
        "content": [call if said.tool else {"type": "text", "text": said.text}],
        "stop_reason": reasons.get(said.finish_reason, said.finish_reason),
        "usage": {"input_tokens": 400, "output_tokens": 100},
    }


def _bedrock(said: _Said) -> dict[str, Any]:
    call = {"toolUse": {"toolUseId": "1", "name": said.tool, "input": said.arguments}}
    message = {"role": "assistant", "content": [call if said.tool else {"text": said.text}]}
    usage = {"inputTokens": 400, "outputTokens": 100, "totalTokens": 500}
    return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}


def _responses(said: _Said) -> dict[str, Any]:
    text = {"type": "output_text", "text": said.text, "annotations": []}
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
    call = {"type": "function_call", "call_id": "1", "name": said.tool}
    call["arguments"] = json.dumps(said.arguments)
    return {
        "id": "r",
        "created_at": 1,
        "model": said.model,
        "status": "completed",
        "output": [{"id": "1", **(call if said.tool else message)}],
        "usage": {"input_tokens": 400, "output_tokens": 100, "total_tokens": 500},
    }


def _google(said: _Said) -> dict[str, Any]:
    call = {"functionCall": {"name": said.tool, "args": said.arguments}}
    content = {"role": "model", "parts": [call if said.tool else {"text": said.text}]}
    usage = {"promptTokenCount": 400, "candidatesTokenCount": 100, "totalTokenCount": 500}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}


_FORMATS: dict[str, Callable[[_Said], dict[str, Any]]] = {
    "messages": _anthropic,
    "converse": _bedrock,
    "responses": _responses,
}


class NativeProvider(Provider):
    def variables(self) -> dict[str, str]:
        """These send OpenAI's, Anthropic's and Gemini's calls here."""
        variables = {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
        for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
            variables |= {f"{name}_API_BASE": self.url, f"{name}_API_KEY": PROVIDER_KEY}
        return variables

    def answer(self, request: Request) -> Reply:
        match endpoint := request.path.rpartition("/")[2]:
            case "completions":
                return super().answer(request)
            case "token":
                return Reply({"access_token": GOOGLE_TOKEN, "expires_in": 3600})
            case "embeddings":  # Texts of a similar length are similar.
                vector = {"index": 0, "embedding": [16.0, len(request.json["input"][0])]}
                return Reply({"data": [vector], "usage": {"prompt_tokens": 4, "total_tokens": 4}})
        self.calls.append(call := _call(request))
        if (reply := self.script(call)).status != 200:
            return reply
        (choice,) = reply.body["choices"]
        tool: Any = next((it["function"] for it in choice["message"].get("tool_calls", ())), {})
        said = _Said(
            model=call.model,
            text=choice["message"]["content"],
            tool=tool.get("name", ""),
            arguments=json.loads(tool.get("arguments", "{}")),
            finish_reason=choice["finish_reason"],
        )
        return Reply(_FORMATS.get(endpoint, _google)(said))


def _call(request: Request) -> Call:
    """Its prompt is the whole last message, as JSON."""
    body, in_path = request.json, re.search(r"/models?/([^/:]+)", request.path)
    model = body.get("model") or (in_path[1] if in_path else "")
    messages = body.get("messages") or body.get("contents") or body["input"]
    return Call(model, json.dumps(messages[-1]), "tools" in body or "toolConfig" in body, "", body)
