"""Gets each answer once, from the store, a model or a command, and keeps one suite's bill."""

import asyncio
import hashlib
import json
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from evalshift_ci.cli import failures
from evalshift_ci.cli.process import Cli
from evalshift_ci.compare.application import Application, as_input
from evalshift_ci.compare.commands import CommandFailed, run_scorer
from evalshift_ci.compare.pacing import Pacer, Reply, billed
from evalshift_ci.compare.pairing import Request
from evalshift_ci.compare.store import Store
from evalshift_ci.fields import Fields
from evalshift_ci.project.config import DEFAULT_NUMBERS, Config
from evalshift_ci.results import APPLICATION, Spend
from evalshift_ci.scores import Answer, Fault

Record = dict[str, Any]

CHARACTERS_PER_TOKEN = 3  # on the low side, so that a first estimate errs towards the cap
_THINKING = re.compile(r"\s*<think(?:ing)?>.*?(?:</think(?:ing)?>\s*|\Z)", re.DOTALL)


def without_thinking(text: str) -> str:
    """Some servers put the opening tag in the prompt, so that only the closing one comes back."""
    if opened := _THINKING.match(text):
        return text[opened.end() :]
    thought, closed, rest = text.partition("</think>")
    return rest.lstrip() if closed and "<think>" not in thought else text


def fault_of(record: Mapping[str, Any]) -> Fault | None:
    if error := record.get("error"):
        return Fault.REJECTED if failures.is_rejection(error) else Fault.OUTAGE
    if record.get("finish_reason") == "length":
        return Fault.CUT_OFF
    trace = record.get("trace") or {}
    said_something = record["text"].strip() or trace.get("calls") or trace.get("raised_refusal")
    is_filtered = record.get("finish_reason") == "content_filter"
    return Fault.EMPTY if is_filtered or not said_something else None


def most_tokens(body: Mapping[str, Any]) -> float:
    """A limit among the parameters is sent in place of the prompt's own."""
    parameters = Fields(body)["parameters"]
    written = parameters.number("max_completion_tokens") or parameters.number("max_tokens")
    return written or Fields(body).number("max_tokens") or DEFAULT_NUMBERS["max_tokens"]


class Asker:
    """Each ask has a number, which is part of its key. So a replay never poses as a new answer."""

    def __init__(
        self,
        cli: Cli,
        store: Store,
        config: Config,
        stall_minutes: float,
        application: Callable[[bool], Application],
    ) -> None:
        self.cli, self.spend = cli, Spend()
        self.concurrency = int(config.number("concurrency"))
        self.cap = config.number("max_cost_usd")
        self._store, self._config, self._application = store, config, application
        self._pacer = Pacer(self.concurrency, self.cap, stall_minutes)
        self._answers: dict[str, asyncio.Future[Answer]] = {}
        self._prices: dict[str, asyncio.Future[list[float]]] = {}
        self._batch = secrets.token_hex(4)

    def answer(self, request: Request, ask: int) -> asyncio.Future[Answer]:
        if request.model == APPLICATION:
            return self._once([request.key, ask], lambda _: self._run(request))
        return self._once(
            [request.key, ask],
            lambda key: self._call(key, request.model, request.body, request.side.is_base),
        )

    def verdict(
        self, model: str, question: str, ask: int, is_readable: Callable[[str], object]
    ) -> asyncio.Future[Answer]:
        body = {"text": question, "row": {"tools": []}}
        return self._once(
            [model, question, ask], lambda key: self._call(key, model, body), is_readable
        )

    def embedding(self, model: str, text: str) -> asyncio.Future[Answer]:
        async def embed(_: str) -> Record:
            reply = await self._pacer.call(
                model, 0, lambda: self.cli.later("embed", model=model, text=text)
            )
            return self._paid(reply)

        return self._once([model, text], embed)

    def score(
        self, command: str, seconds: float, given: object, ask: int
    ) -> asyncio.Future[Answer]:
        """A scorer's reply is never stored, as nothing says which files it depends on."""

        async def run(_: str) -> Record:
            folder = self._config.folder.resolve()
            environment = self._application(False).environment(folder)
            async with self._pacer.slots:
                line = as_input(given)
                return await _recorded(run_scorer(command, line, folder, environment, seconds))

        return self._once([command, given, ask], run, lambda _: False)

    def forget(self, request: Request, ask: int) -> None:
        """A later job asks it again."""
        self._store.keep(self._key([request.key, ask]), None)

    def _key(self, asked: list[object]) -> str:
        return hashlib.sha256(json.dumps([self._store.setup, asked]).encode()).hexdigest()

    async def finish(self) -> None:
        """Waits for the calls in flight, which are paid for whether or not they are read."""
        waiting = (answer for answer in self._answers.values() if not answer.done())
        await asyncio.gather(*waiting, return_exceptions=True)

    def _once(
        self,
        asked: list[object],
        fetch: Callable[[str], Awaitable[Record]],
        is_worth_keeping: Callable[[str], object] = lambda _: True,
    ) -> asyncio.Future[Answer]:
        key = self._key(asked)

        async def fetched() -> Answer:
            record = await fetch(key)
            said, is_printed = record.get("text", ""), record.get("model_id") == APPLICATION
            record["text"] = said if is_printed else without_thinking(said)
            if (record.get("trace") or {}).get("final_text"):
                record["trace"]["final_text"] = record["text"] or None
            answer = Answer(record, fault_of(record), self._batch)
            if answer.fault in (None, Fault.CUT_OFF) and is_worth_keeping(answer.text):
                self._store.keep(key, {"record": record, "batch": self._batch})
            return answer

        if key not in self._answers:
            if stored := self._store.answers.get(key):
                answer = Answer(stored["record"], fault_of(stored["record"]), stored["batch"], True)
                self.spend += Spend(replayed_calls=1, replayed_usd=answer.cost_usd)
                self._answers[key] = asyncio.Future()
                self._answers[key].set_result(answer)
            else:
                self._answers[key] = asyncio.ensure_future(fetched())
        return self._answers[key]

    async def _call(
        self, key: str, model: str, body: Mapping[str, Any], is_for_base: bool = False
    ) -> Record:
        if model not in self._prices:
            self._prices[model] = asyncio.ensure_future(self.cli.later("price", model=model))
        price_in, price_out = await self._prices[model]
        estimate = len(str(body)) / CHARACTERS_PER_TOKEN * price_in + most_tokens(body) * price_out
        attempt = partial(self.cli.later, "ask", key=key, model=model, request=body)
        reply = await self._pacer.call(model, estimate, attempt, is_for_base)
        return self._paid(reply)

    def _paid(self, reply: Reply) -> Record:
        record: Record = reply["record"]
        self.spend += Spend(reply["sent"], billed(reply))
        return record

    async def _run(self, request: Request) -> Record:
        command, side = request.prompt.command, request.side
        assert command
        try:
            ask = await self._application(side.is_base).prepare(command, side.project.config.folder)
        except CommandFailed as failure:
            return {"model_id": APPLICATION, "error": f"{failures.OF_A_COMMAND}{failure}"}
        async with self._pacer.slots:
            self.spend += Spend(commands=1)
            return await _recorded(ask(request.body))


async def _recorded(printing: Awaitable[str]) -> Record:
    started = time.monotonic()
    try:
        said = {"text": await printing}
    except CommandFailed as failure:
        said = {"error": f"{failures.OF_A_COMMAND}{failure}"}
    return {"model_id": APPLICATION, "latency_ms": int(1000 * (time.monotonic() - started)), **said}
