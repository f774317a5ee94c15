"""Stands between the CLI and litellm, in the CLI's process, to hold a command to its rules.

It stops a probe at its first call, refuses calls past the cost cap, gives up on a provider that
has stalled, and remembers the verdicts of judges. It wraps only litellm's two public functions.
"""

import asyncio
import base64
import hashlib
import json
import math
import re
import time
from array import array
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evalshift_ci.cli.call_rules import (
    NO_MODEL,
    OVER_CAP,
    STALLED,
    FirstCall,
    Purpose,
    Rules,
)
from evalshift_ci.cli.memo import Memo

_BEFORE_OUTPUTS = '\nOutput A:\n"""\n'
_BETWEEN_OUTPUTS = '\n"""\n\nOutput B:\n"""\n'
_AFTER_OUTPUTS = '\n"""\n\nDecide which output'
_WINNER = re.compile(r'"winner"\s*:\s*"(a|b|tie)"', re.IGNORECASE)
_SWAPPED = {"a": "b", "b": "a", "tie": "tie"}

Call = Callable[..., Awaitable[Any]]
_open_memo = cache(Memo)


class AuthenticationError(Exception):
    """Named for the one kind of error that the CLI does not retry."""


@contextmanager
def held_to(rules: Rules, litellm: Any) -> Iterator[None]:
    real = litellm.acompletion, litellm.aembedding
    calls = _Calls(rules, *real, price=litellm.completion_cost)
    litellm.acompletion, litellm.aembedding = calls.complete, calls.embed
    try:
        yield
    finally:
        litellm.acompletion, litellm.aembedding = real


class _Calls:
    def __init__(
        self, rules: Rules, complete: Call, embed: Call, price: Callable[..., float]
    ) -> None:
        self._rules, self._complete, self._embed, self._price = rules, complete, embed, price
        self._spent = 0.0
        self._last_finished = math.inf
        self._stalled = False
        self._turns: dict[str, asyncio.Lock] = {}

    async def complete(self, **request: Any) -> Any:
        if self._rules.purpose == Purpose.PROBE:
            raise FirstCall
        if request["model"] == NO_MODEL:
            raise AuthenticationError("not asked")
        if self._rules.purpose == Purpose.SCORE:
            return await self._judge(request)
        response = await self._call(self._complete, request)
        for choice in response.choices:
            _mend_surrogates(choice.message)
        return response

    async def embed(self, **request: Any) -> Any:
        async def packed() -> str:
            """A quarter of its size as JSON. Providers work in single precision."""
            vector = (await self._call(self._embed, request)).data[0]["embedding"]
            return base64.b64encode(array("f", vector)).decode()

        vector = array("f", base64.b64decode(await self._once([request], packed)))
        return {"data": [{"embedding": vector}]}

    async def _judge(self, request: dict[str, Any]) -> Any:
        """The CLI shows the two answers in a random order, which is no part of the question."""
        question, outputs = _split_judgement(request["messages"][-1]["content"])
        in_order = outputs == sorted(outputs)
        unreadable = []

        async def winner() -> str | None:
            response = await self._call(self._complete, request)
            if len(said := _WINNER.findall(response.choices[0].message.content or "")) != 1:
                unreadable.append(response)
                return None
            return said[0].lower() if in_order else _SWAPPED[said[0].lower()]

        key = [request["model"], question, sorted(outputs), self._rules.draw]
        won = "tie" if outputs and outputs[0] == outputs[1] else await self._once(key, winner)
        if unreadable:
            _mend_surrogates(unreadable[0].choices[0].message)
            return unreadable[0]
        verdict = json.dumps({"winner": won if in_order else _SWAPPED[won]})
        return SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content=verdict))])

    async def _once(self, question: list[object], ask: Callable[[], Awaitable[Any]]) -> Any:
        key = hashlib.sha256(json.dumps([self._rules.setup, question]).encode()).hexdigest()
        memo = _open_memo(Path(self._rules.memo))
        async with self._turns.setdefault(key, asyncio.Lock()):
            if (value := memo.get(key)) is None and (value := await ask()) is not None:
                memo.put(key, value)
        return value

    async def _call(self, function: Call, request: dict[str, Any]) -> Any:
        if self._rules.budget is not None and self._spent > self._rules.budget:
            self._note(OVER_CAP)
            raise AuthenticationError(OVER_CAP)
        response = await self._unless_stalled(function, request)
        # An answer's cost is in the run's files, and pricing it again takes time.
        if self._rules.purpose != Purpose.ANSWER or self._rules.budget is not None:
            cost = 0.0
            with suppress(Exception):  # litellm raises for a model that has no price
                cost = float(self._price(completion_response=response))
            self._spent += cost
            if self._rules.purpose != Purpose.ANSWER:
                self._note(repr(cost))
        return response

    async def _unless_stalled(self, function: Call, request: dict[str, Any]) -> Any:
        if self._stalled:
            raise AuthenticationError(STALLED)
        self._last_finished = min(self._last_finished, time.monotonic())
        call = asyncio.ensure_future(function(**request))
        while not call.done():
            left = self._last_finished + self._rules.stall_seconds - time.monotonic()
            if left <= 0:
                call.cancel()
                self._stalled = True
                self._note(STALLED)
                raise AuthenticationError(STALLED)
            await asyncio.wait([call], timeout=left)
        error = call.exception()
        if "Timeout" not in type(error).__name__:
            self._last_finished = time.monotonic()
        if error and _mended(str(error)) != str(error):
            raise RuntimeError(_mended(str(error)))
        return call.result()

    def _note(self, line: str) -> None:
        with open(self._rules.ledger, "a", encoding="utf-8") as ledger:
            print(line, file=ledger)


def _split_judgement(prompt: str) -> tuple[str, list[str]]:
    """The question and the two answers; no answers if one of them mimics the separators."""
    separators = _BEFORE_OUTPUTS, _BETWEEN_OUTPUTS, _AFTER_OUTPUTS
    if any(prompt.count(separator) != 1 for separator in separators):
        return prompt, []
    question, _, rest = prompt.partition(_BEFORE_OUTPUTS)
    first, _, second = rest.partition(_AFTER_OUTPUTS)[0].partition(_BETWEEN_OUTPUTS)
    return question, [first, second]


def _mended(text: str) -> str:
    return text.encode(errors="replace").decode()


def _mend_surrogates(message: Any) -> None:
    """Half an emoji cannot be written to the run's files, which ends the run."""
    for field in ("content", "refusal"):
        if isinstance(text := getattr(message, field, None), str) and not text.isascii():
            setattr(message, field, _mended(text))
    for call in getattr(message, "tool_calls", None) or ():
        arguments = call.function.arguments
        with suppress(ValueError):
            arguments = json.dumps(json.loads(arguments), ensure_ascii=False)
        if _mended(arguments) != arguments:
            call.function.arguments = _mended(arguments)
