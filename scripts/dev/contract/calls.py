"""What the engine reads from litellm's replies and errors, and what it has litellm send."""

from typing import Any

from dev.contract.trial import Clauses, Trial
from dev.stand_ins.provider import SOURCE, Call, completion, refusal
from dev.stand_ins.server import Reply

OPENAI, ANTHROPIC = f"openai/{SOURCE}", "anthropic/claude-haiku-4-5"


def _fixed_temperature(call: Call) -> Reply:
    return refusal("temperature is fixed") if "temperature" in call.body else completion("Yes.")


def single_calls(trial: Trial) -> Clauses:
    cli, provider = trial.job.cli, trial.world.provider

    def ask(model: str, reply: Reply | None, **more: object) -> Any:
        provider.calls.clear()
        provider.script = (lambda _: reply) if reply else _fixed_temperature
        request = {"text": "Why?", "row": {"tools": []}, **more}
        return cli.call("ask", key="key", model=model, request=request)

    yield "a model's price", all(cli.call("price", model=OPENAI)), True
    busy = Reply({"error": {"message": "Slow down"}}, 429, {"retry-after": "7"})
    for model in (OPENAI, ANTHROPIC):
        reply = ask(model, busy)
        told = reply["status"], reply["headers"].get("retry-after"), len(provider.calls)
        yield f"a rate limit of {model}: its status, its wait and the calls", told, (429, "7", 1)
    reply = ask(ANTHROPIC, completion("It", finish_reason="model_context_window_exceeded"))
    yield "the end of Anthropic's context window", reply["record"]["finish_reason"], "length"
    # The model has no such parameter in litellm's list, and litellm has a `metadata` of its own.
    parameters: dict[str, object] = {"reasoning_effort": "low", "metadata": {"team": "a"}}
    parameters["max_completion_tokens"] = 55
    ask(OPENAI, completion("Yes."), parameters=parameters)
    sent = {name: provider.calls[0].body.get(name) for name in (*parameters, "max_tokens")}
    yield "a prompt's parameters", sent, parameters | {"max_tokens": None}
    counts = [ask("openai/gpt-4-turbo", None) and len(provider.calls) for _ in range(2)]
    yield "the calls of two asks, where the temperature is refused", counts, [2, 1]
