"""Decides when a call may start, and when to wait, try again or give up."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalshift_ci import runner
from evalshift_ci.cli import failures
from evalshift_ci.errors import Incomplete
from evalshift_ci.remote.transport import retry_after

OUTAGE_WAITS = (0.5, 1.0, 2.0)
# When a provider does not say how long to wait, each wait is this share of the time so far.
BACKOFF_SHARE, LEAST_WAIT, MOST_WAIT = 0.2, 0.5, 60.0
# A call is taken to hang after this many times the slowest one that its model has finished.
HUNG_FACTOR, LEAST_HUNG_SECONDS = 10, 30.0

_WAIT_IN_BODY = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )(\d+(?:\.\d+)?) ?(m?)s")

Reply = dict[str, Any]
Attempt = Callable[[], Awaitable[Reply]]


@dataclass
class _Model:
    dearest: float | None = None
    slowest: float | None = None
    paused_until: float = 0.0
    limited_since: float | None = None


class Pacer:
    """One suite's calls share its concurrency, its cost cap and each model's rate limit."""

    def __init__(self, concurrency: int, cap: float, stall_minutes: float) -> None:
        self.slots = asyncio.Semaphore(concurrency)
        self.spent = 0.0
        self._cap, self._stall_minutes = cap, stall_minutes
        self._models: defaultdict[str, _Model] = defaultdict(_Model)
        self._in_flight: list[tuple[_Model, float]] = []
        self._one_finished = asyncio.Event()
        self._last_finished = 0.0
        self._stop: Incomplete | None = None

    async def call(self, model: str, estimate: float, attempt: Attempt) -> Reply:
        """`estimate` is the call's price until the model has answered once."""
        state = self._models[model]
        async with self.slots:
            await self._wait_for_money(entry := (state, estimate))
            if not self._in_flight:
                self._last_finished = time.monotonic()
            self._in_flight.append(entry)
            try:
                reply = await self._until_answered(model, attempt)
            except Incomplete as stop:
                self._stop = self._stop or stop
                raise
            finally:
                self._in_flight.remove(entry)
                self._one_finished.set()
            self._last_finished = time.monotonic()
            self.spent += (cost := reply["record"].get("cost_usd", 0.0))
            if not reply["record"].get("error"):
                state.dearest = max(state.dearest or 0, cost)
            return reply

    async def _wait_for_money(self, entry: tuple[_Model, float]) -> None:
        """Only as many calls are in flight as the rest of the cap covers, but at least one."""
        while not self._stop and self.spent <= self._cap:
            prices = (
                guess if it.dearest is None else it.dearest
                for it, guess in (entry, *self._in_flight)
            )
            if not self._in_flight or self.spent + sum(prices) <= self._cap:
                return
            self._one_finished.clear()
            await self._one_finished.wait()
        raise self._stop or failures.over_cap(self.spent, self._cap)

    async def _until_answered(self, model: str, attempt: Attempt) -> Reply:
        state, outage_waits = self._models[model], iter(OUTAGE_WAITS)
        while True:
            while (pause := state.paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if self._stop:
                raise self._stop
            started = time.monotonic()
            reply = await self._in_time(state, attempt)
            if not (error := reply["record"].get("error")):
                state.slowest = max(state.slowest or 0, time.monotonic() - started)
                # A call that was let in before the limit was reached says nothing about its end.
                if started > (state.limited_since or math.inf):
                    state.limited_since = None
                return reply
            asked_for = _asked_wait(reply)
            if failures.is_spent_quota(error, is_told_to_wait=asked_for is not None):
                raise failures.spent_quota(model, error)
            if reply["status"] == 429 or (asked_for is not None and reply["status"] >= 500):
                self._slow_down(model, asked_for, error)
            elif not failures.may_pass(error) or (wait := next(outage_waits, None)) is None:
                return reply
            else:
                await asyncio.sleep(wait)

    def _slow_down(self, model: str, asked_for: float | None, error: str) -> None:
        state, now = self._models[model], time.monotonic()
        if state.limited_since is None and not state.paused_until:
            runner.log(f"{model} has reached a rate limit, so its calls wait")
        state.limited_since = state.limited_since or now
        backoff = min(max(BACKOFF_SHARE * (now - state.limited_since), LEAST_WAIT), MOST_WAIT)
        wait = asked_for if asked_for and asked_for > 0 else backoff
        if wait >= self._time_left():
            raise failures.stalled(self._stall_minutes, error)
        state.paused_until = max(state.paused_until, now + wait)

    async def _in_time(self, state: _Model, attempt: Attempt) -> Reply:
        """A call that seems to hang is sent a second time, and the first answer to come counts."""
        calls, started = [asyncio.ensure_future(attempt())], time.monotonic()
        try:
            while (left := self._time_left()) > 0:
                usual = math.inf if state.slowest is None else HUNG_FACTOR * state.slowest
                patience = min(max(usual, LEAST_HUNG_SECONDS), 30 * self._stall_minutes)
                if len(calls) == 1 and time.monotonic() - started >= patience:
                    calls.append(asyncio.ensure_future(attempt()))
                step = min(left, LEAST_HUNG_SECONDS, patience) / 4 + 0.01
                done, _ = await asyncio.wait(calls, timeout=step, return_when="FIRST_COMPLETED")
                for call in done:
                    return call.result()
            raise failures.stalled(self._stall_minutes)
        finally:
            for call in calls:
                call.cancel()

    def _time_left(self) -> float:
        return self._last_finished + 60 * self._stall_minutes - time.monotonic()


def _asked_wait(reply: Reply) -> float | None:
    """Seconds, from a header or, as Gemini gives them, from the body."""
    headers = {name.lower(): value for name, value in reply["headers"].items()}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    if (seconds := retry_after(headers.get("retry-after", ""))) is not None:
        return seconds
    said = _WAIT_IN_BODY.search(reply["record"]["error"])
    return float(said[1]) / (1000 if said[2] else 1) if said else None
