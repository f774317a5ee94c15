"""Rate limits, hung calls and the cost cap, on a clock that skips every wait."""

import asyncio
import math
import selectors

import pytest

from evalshift_ci.compare.asking import most_tokens
from evalshift_ci.compare.pacing import Pacer
from evalshift_ci.errors import Incomplete

LIMITED = "litellm.RateLimitError: slow down"
GEMINI = "litellm.RateLimitError: You exceeded your current quota. quotaId: Requests"


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every call is waiting for another"
        self.now += timeout + 1e-9
        return super().select(0)


def skipping_loop():
    loop = asyncio.SelectorEventLoop(selector := SkippingSelector())
    loop.time = lambda: selector.now
    return loop


def now():
    return asyncio.get_running_loop().time()


def answer(cost=0.0):
    return {"record": {"text": "ok", "cost_usd": cost}}


def refused(error=LIMITED, status=429, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return {"record": {"error": error}, "status": status, "headers": headers}


class Trial:
    """`script` takes the number of an attempt, and gives its reply and how long that takes."""

    def __init__(self, script, models="m", concurrency=10, cap=50, estimate=0, **options):
        self.sent, self.script = [], script

        async def main():
            pacer = Pacer(concurrency, cap, stall_minutes=10)
            calls = (pacer.call(model, estimate, self.attempt, **options) for model in models)
            return await asyncio.gather(*calls, return_exceptions=True), now()

        with asyncio.Runner(loop_factory=skipping_loop) as loop:
            replies, self.seconds = loop.run(main())
        stops = [it for it in replies if isinstance(it, Exception)]
        assert all(isinstance(it, Incomplete) for it in stops), stops
        self.stop = stops[0] if stops else None
        self.records = [it["record"] for it in replies if it not in stops]
        self.answered = sum("text" in record for record in self.records)

    async def attempt(self):
        self.sent.append(round(now(), 3))
        reply, seconds = self.script(len(self.sent) - 1)
        await asyncio.sleep(seconds)
        return reply


def at_first(*replies):
    return lambda number: (replies[number] if number < len(replies) else answer(), 0)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (refused(Retry_After="17"), 17),
        (refused(retry_after="17", retry_after_ms="16250"), 16.25),
        (refused(f"{LIMITED}. Please try again in 1.5s."), 1.5),
        (refused(f"{LIMITED}. Please try again in 20ms."), 0.02),
        (refused(f"{LIMITED}. Please try again in 1m30.5s."), 90.5),
        (refused(f'{GEMINI}PerMinute "retryDelay": "34s"'), 34),
        (refused(f"{GEMINI}PerMinute"), 0.5),
        (refused("litellm.InternalServerError: Overloaded", 529, retry_after="9"), 9),
        (refused(), 0.5),
        (refused(retry_after="0"), 0.5),
        (refused(retry_after="soon", retry_after_ms="nan"), 0.5),
    ],
)
def test_it_waits_as_long_as_the_provider_asks(reply, seconds):
    trial = Trial(at_first(reply))
    assert (trial.sent, trial.answered) == ([0, seconds], 1)


def test_one_refusal_holds_back_every_call_to_that_model_and_no_other():
    def script(number):
        return (answer(), 1) if number else (refused(retry_after="20"), 0)

    assert Trial(script, "mmm", concurrency=2).sent == [0, 0, 20, 20]
    assert Trial(script, "mmx", concurrency=2).sent == [0, 0, 1, 20]


def window(is_sliding, states_wait):
    """30 calls in 10 seconds."""
    let_in = []

    def script(_):
        start = now() - 10 if is_sliding else now() // 10 * 10
        recent = [moment for moment in let_in if moment >= start]
        if len(recent) < 30:
            let_in.append(now())
            return answer(), 0.3
        wait = math.ceil((recent[0] if is_sliding else start) + 10 - now())
        return refused(retry_after=str(wait) * states_wait), 0.02

    return script


@pytest.mark.parametrize("states_wait", [True, False])
@pytest.mark.parametrize("is_sliding", [True, False])
def test_under_a_rate_limit_it_gets_most_of_what_is_allowed(is_sliding, states_wait):
    trial = Trial(window(is_sliding, states_wait), "m" * 120)
    fastest = 30.9  # three waits for the window, and the last 30 calls
    assert (trial.answered, fastest / trial.seconds > 0.85) == (120, True), trial.seconds


def test_a_rate_limit_that_never_lifts_is_given_all_of_stall_minutes():
    trial = Trial(lambda _: (refused(), 0))
    assert trial.stop.cause == "the provider's rate limit lasts over 10 minutes (stall-minutes)"
    assert (round(trial.seconds), trial.stop.evidence) == (600, LIMITED)
    assert len(trial.sent) < 40


def test_a_wait_that_is_longer_than_stall_minutes_is_not_begun():
    trial = Trial(at_first(refused(retry_after="3600")))
    assert trial.stop.cause == "the provider's rate limit lasts over 10 minutes (stall-minutes)"
    assert round(trial.seconds) == 0


def test_slow_progress_is_no_stall():
    def script(number):
        return (answer() if number % 2 else refused(retry_after="400"), 0)

    assert Trial(script, "mmmm", concurrency=1).answered == 4


SPENT = [
    refused("litellm.RateLimitError: You exceeded your current quota (insufficient_quota)"),
    refused("litellm.BadRequestError: Your credit balance is too low", 400),
    refused(f'{GEMINI}PerDay "retryDelay": "34s"'),
]


@pytest.mark.parametrize("reply", SPENT)
def test_a_spent_quota_stops_at_once(reply):
    trial = Trial(at_first(reply), "mmm", concurrency=1)
    assert (trial.stop.cause, trial.sent) == ("the provider's quota for m is used up", [0])


@pytest.mark.parametrize("reply", SPENT)
def test_a_quota_that_only_the_base_needs_fails_that_call_and_stops_no_other(reply):
    trial = Trial(at_first(reply), "mm", concurrency=1, is_for_base=True)
    assert (trial.records, trial.sent) == ([reply["record"], answer()["record"]], [0, 0])


@pytest.mark.parametrize(
    ("reply", "sent"),
    [
        (refused("litellm.InternalServerError: down", 500), [0, 0.5, 1.5, 3.5]),
        (refused("litellm.BadRequestError: no", 400), [0]),
        (refused("litellm.AuthenticationError: no", 401), [0]),
        (refused("litellm.RateLimitError: Request too large for gpt-4o on tokens per min"), [0]),
    ],
)
def test_only_an_error_that_may_pass_is_tried_again(reply, sent):
    trial = Trial(lambda _: (reply, 0))
    assert (trial.sent, trial.records) == (sent, [reply["record"]])


@pytest.mark.parametrize(
    ("usual", "models", "again"), [(1, "mm", 30), (9, "mm", 90), (1, "m", 300)]
)
def test_a_call_that_hangs_is_sent_again(usual, models, again):
    trial = Trial(lambda number: (answer(), usual if number else 1e6), models)
    assert trial.answered == len(models)
    assert again <= trial.sent[-1] < again + 8


def test_a_call_that_is_only_slow_still_counts_after_it_was_sent_again():
    trial = Trial(lambda number: (answer(), (1, 50, 1e6)[number]), "mm")
    assert (trial.answered, round(trial.seconds)) == (2, 50)


def test_a_call_that_was_sent_twice_counts_twice_towards_the_cap():
    trial = Trial(lambda number: (answer(1), 1 if number else 1e6), "mm", 1, cap=1.5)
    assert trial.stop.cause.startswith("stopped at $2.00")


@pytest.mark.parametrize(
    ("parameters", "tokens"), [({}, 9), ({"max_tokens": 7}, 7), ({"max_completion_tokens": 8}, 8)]
)
def test_the_first_estimate_goes_by_the_limit_that_is_sent(parameters, tokens):
    assert most_tokens({"max_tokens": 9, "parameters": parameters}) == tokens


def test_a_call_that_hangs_twice_stops_the_run():
    trial = Trial(lambda _: (answer(), 1e6))
    assert trial.stop.cause.startswith("no call finished for 10 minutes (stall-minutes)")
    assert (len(trial.sent), round(trial.seconds)) == (2, 600)


@pytest.mark.parametrize("estimate", [0.04, 0.015, 7])
def test_calls_in_flight_overshoot_the_cap_by_one_call_at_most(estimate):
    trial = Trial(lambda _: (answer(0.015), 1), "m" * 200, 64, cap=0.1, estimate=estimate)
    assert (
        trial.stop.cause == "stopped at $0.1050 of live spend, over defaults.max_cost_usd of $0.1"
    )
    assert len(trial.sent) == 7


def test_a_high_estimate_holds_calls_back_only_until_the_first_answer():
    trial = Trial(lambda _: (answer(0.001), 1), "m" * 11, cap=0.1, estimate=7)
    assert trial.sent == [0] + [1] * 10
