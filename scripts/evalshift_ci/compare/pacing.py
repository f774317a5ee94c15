"""Decides when a call may start, and when to wait, try again or give up."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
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

_WAIT_IN_BODY = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )((?:\d+(?:\.\d+)? ?[hms]+)+)")
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}

Reply = dict[str, Any]
Attempt = Callable[[], Awaitable[Reply]]


@dataclass(eq=False)
class _Model:
    dearest: float | None = None
    slowest: float | None = None
    paused_until: float | None = None
    limited_since: float = math.inf
    limit_error: str = ""  # the provider's words, while its rate limit holds


def _now() -> float:
    return asyncio.get_running_loop().time()


class Pacer:
    """One suite's calls share its concurrency, its cost cap and each model's rate limit."""

    def __init__(self, concurrency: int, cap: float, stall_minutes: float) -> None:
        self.slots = asyncio.Semaphore(concurrency)
        self._spent, self._cap, self._stall_minutes = 0.0, cap, stall_minutes
        self._models: defaultdict[str, _Model] = defaultdict(_Model)
        self._in_flight: list[tuple[_Model, float]] = []
        self._one_finished = asyncio.Event()
        self._last_finished = 0.0
        self._stop: Incomplete | None = None

    async def call(
        self, model: str, estimate: float, attempt: Attempt, is_for_base: bool = False
    ) -> Reply:
        """`estimate` is the call's price until the model has answered once.

        A spent quota stops every call, unless only the base needs it. The pull request may be
        the one that leaves that provider.
        """
        state = self._models[model]
        async with self.slots:
            await self._wait_for_money(entry := (state, estimate))
            if not self._in_flight:
                self._last_finished = _now()
            self._in_flight.append(entry)
            try:
                reply = await self._until_answered(model, attempt)
                if not is_for_base and _is_spent_quota(reply):
                    raise failures.spent_quota(model, _error(reply))
            except Incomplete as stop:
                self._stop = self._stop or stop
                raise
            finally:
                self._in_flight.remove(entry)
                self._one_finished.set()
            self._last_finished = _now()
            self._spent += billed(reply)
            if not _error(reply):
                state.dearest = max(state.dearest or 0, reply["record"].get("cost_usd", 0.0))
            return reply

    async def _wait_for_money(self, entry: tuple[_Model, float]) -> None:
        """Only as many calls are in flight as the rest of the cap covers, but at least one."""
        while not self._stop and self._spent <= self._cap:
            prices = (
                estimate if state.dearest is None else state.dearest
                for state, estimate in (entry, *self._in_flight)
            )
            if not self._in_flight or self._spent + sum(prices) <= self._cap:
                return
            self._one_finished.clear()
            await self._one_finished.wait()
        raise self._stop or failures.over_cap(self._spent, self._cap)

    async def _until_answered(self, model: str, attempt: Attempt) -> Reply:
        """Waits out a rate limit for as long as it takes, and an outage a few times."""
        state, outage_waits = self._models[model], iter(OUTAGE_WAITS)
        while True:
            while state.paused_until and (pause := state.paused_until - _now()) > 0:
                await asyncio.sleep(pause)
            if self._stop:
                raise self._stop
            started = _now()
            reply = await self._in_time(state, attempt)
            if not (error := _error(reply)):
                state.slowest = max(state.slowest or 0, _now() - started)
                # A call that was let in before the limit was reached says nothing about its end.
                if started > state.limited_since:
                    state.limited_since, state.limit_error = math.inf, ""
                return reply
            if _is_rate_limit(reply):
                self._slow_down(model, reply)
            elif failures.may_pass(error) and (wait := next(outage_waits, None)) is not None:
                await asyncio.sleep(wait)
            else:
                return reply

    def _slow_down(self, model: str, reply: Reply) -> None:
        state, now, left = self._models[model], _now(), self._time_left()
        if (asked_for := _asked_wait(reply) or 0) >= left:
            raise failures.stalled(self._stall_minutes, _error(reply))
        if state.paused_until is None:
            runner.log(f"{model} has reached a rate limit, so its calls wait")
        state.limited_since, state.limit_error = min(state.limited_since, now), _error(reply)
        backoff = min(max(BACKOFF_SHARE * (now - state.limited_since), LEAST_WAIT), MOST_WAIT, left)
        wait = asked_for if asked_for > 0 else backoff
        state.paused_until = max(state.paused_until or now, now + wait)

    async def _in_time(self, state: _Model, attempt: Attempt) -> Reply:
        """A call that seems to hang is sent a second time, and the first answer to come counts."""
        calls, started = list[asyncio.Future[Reply]](), _now()
        try:
            while (left := self._time_left()) > 0:
                patience = self._patience(state)
                if not calls or (len(calls) == 1 and _now() - started >= patience):
                    calls.append(asyncio.ensure_future(attempt()))
                # Both limits move as other calls finish, so they are looked at in short steps.
                step = min(left, patience / 4, LEAST_HUNG_SECONDS / 4)
                done, _ = await asyncio.wait(calls, timeout=step, return_when="FIRST_COMPLETED")
                if done:
                    return done.pop().result() | {"sent": len(calls)}
            raise failures.stalled(self._stall_minutes, state.limit_error)
        finally:
            for call in calls:
                call.cancel()

    def _patience(self, state: _Model) -> float:
        """Never over half of `stall-minutes`, so that the second call has time to answer."""
        usual = math.inf if state.slowest is None else HUNG_FACTOR * state.slowest
        return min(max(usual, LEAST_HUNG_SECONDS), 60 * self._stall_minutes / 2)

    def _time_left(self) -> float:
        return self._last_finished + 60 * self._stall_minutes - _now()


def billed(reply: Reply) -> float:
    """A provider also bills the copy of a call that was given up."""
    return float(reply["sent"] * reply["record"].get("cost_usd", 0.0))


def _error(reply: Reply) -> str:
    return reply["record"].get("error") or ""


def _is_spent_quota(reply: Reply) -> bool:
    error = _error(reply)
    return bool(error) and failures.is_spent_quota(error, _asked_wait(reply) is not None)


def _is_rate_limit(reply: Reply) -> bool:
    """OpenAI also answers 429 to a request that is larger than a whole minute's allowance."""
    if _is_spent_quota(reply) or failures.is_rejection(_error(reply)):
        return False
    return reply["status"] == 429 or (reply["status"] >= 500 and _asked_wait(reply) is not None)


def _asked_wait(reply: Reply) -> float | None:
    """Seconds, from a header or, as Gemini gives them, from the body."""
    headers = {name.lower(): value for name, value in reply["headers"].items()}
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "s")):
        if (amount := retry_after(headers.get(name, ""))) is not None:
            return amount * _UNITS[unit]
    if said := _WAIT_IN_BODY.search(_error(reply)):
        parts = re.findall(r"([\d.]+) ?(ms|[hms])", said[1])
        return sum(float(amount) * _UNITS[unit] for amount, unit in parts)
    return None
